"""The host's end of the link: receives frames from every node, and returns those captured at the same time.

with FrameReceiver("tcp://127.0.0.1:5909") as receiver:
    for shot in receiver.shots():
        print(shot.time_ns, shot.pictures["r1c1"].shape)
"""

import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from threading import Event
from typing import Self

import zmq
from numpy.typing import NDArray

from ninesight.ingest.keys import Keyring
from ninesight.ingest.listener import Listener
from ninesight.ingest.peer import Peer
from ninesight.ingest.registry import PeerRegistry
from ninesight.ingest.scheduling import CompletionEstimator, RequestScheduler
from ninesight.ingest.shot import Shot
from ninesight.ingest.synchronizer import FrameGroup, Synchronizer
from ninesight_calibration.camera import Size
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig
from ninesight_edge import address, codec, wire
from ninesight_edge.resize import downscale_image
from ninesight_edge.wire import DEPTH, DropReason, Frame, Status, WireError

DEADLINE_MS = 70.0
MAX_AGE_MS = 240.0
_PASS_THROUGH_FPS, _MIN_PASS_THROUGH_FPS = 15, 12  # recognition keeps its full accuracy at these rates
_MIN_REDUCTION = 6  # of a JPEG's sides, from which its quarter-size image holds the detail of the requested size
_MAX_BATCH_MESSAGES = 1024  # per iteration, so that a flood of messages cannot block the output
_SNDMORE, _DONTWAIT = int(zmq.SNDMORE | zmq.DONTWAIT), int(zmq.DONTWAIT)  # pyzmq's flag arithmetic is slow


class FrameReceiver:
    """Runs the socket loop: PeerRegistry validates, Synchronizer groups, and RequestScheduler times the requests.

    Not thread-safe. `requested_size`, `colour`, `exposure` and `rig` may be changed between calls, and
    `preview_width_px` at any time.
    """

    def __init__(
        self,
        listen: str,
        keys: Keyring | None = None,
        *,
        rig: Rig | None = None,
        size: Size | None = None,
        colour: bool = False,
        deadline_ms: float = DEADLINE_MS,
        max_age_ms: float = MAX_AGE_MS,
    ) -> None:
        self.listen = listen
        self.requested_size = size  # None requests the native size
        self.colour = colour  # whether to request the depth sensor's colour image
        self.preview_width_px = 0  # if not 0, array nodes attach an image for Shot.decode_preview
        self.exposure = (0, 0.0)  # microseconds and gain; zeros leave the cameras unchanged
        self.max_age_ns = round(max_age_ms * 1e6)
        self.keyring = keys if keys and (keys.is_in_use or not address.is_loopback(listen)) else None
        self.drop_counts: Counter[str] = Counter()
        self.synchronizer = Synchronizer(round(deadline_ms * 1e6), self.drop_counts)
        self._registry = PeerRegistry(self.keyring, self.drop_counts)
        self.peers: dict[str, Peer] = self._registry.peers
        self.rig = rig
        self._scheduler, self._completion = RequestScheduler(), CompletionEstimator()
        self._decimation, self._next_shot_ns = 1, 0
        self._ready_groups: deque[FrameGroup] = deque()
        self.listener = Listener(keys)
        try:
            # Nodes send the heartbeats, whose time to live closes a dead node's connection here.
            limits = {"maxmsgsize": wire.MAX_MESSAGE_BYTES, "rcvhwm": 32, "sndhwm": 8}
            self._socket = self.listener.bind_socket(zmq.ROUTER, listen, secure=self.keyring is not None, **limits)
        except BaseException:
            self.close()
            raise
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)

    @property
    def rig(self) -> Rig | None:
        """If set, only its cameras are accepted, and only with its aspect ratios and sensor crops."""
        return self._rig

    @rig.setter
    def rig(self, rig: Rig | None) -> None:
        self._rig = rig
        self._registry.set_rig(rig)
        self.synchronizer.reference = rig.names[rig.reference] if rig else ""

    @property
    def has_ended(self) -> bool:
        """Whether every node is a file source that has reached its end."""
        peers = self.peers.values()
        return bool(peers) and not self.synchronizer.wake_ns and all(peer.status.ended for peer in peers)

    @property
    def shot_period_ns(self) -> int:
        """The expected interval between shots: a multiple of the frame period if JPEGs are passed through."""
        return self.synchronizer.period_ns * self._decimation

    def poll_shot(self, timeout_s: float) -> Shot | None:
        """Return the next shot, or None on timeout. If the caller falls behind, old groups are dropped."""
        end_ns = time.monotonic_ns() + round(timeout_s * 1e9)
        has_slept = False
        while True:
            self._receive_messages()
            now_ns = time.monotonic_ns()
            if now_ns >= self._scheduler.next_due_ns:
                self._run_periodic_tasks(now_ns)
            self._ready_groups += self.synchronizer.pop_ready_groups(now_ns)
            if has_slept:
                self._completion.update_latency(bool(self._ready_groups), self.synchronizer.period_ns)
            if shot := self._pop_fresh_shot(now_ns):
                return shot
            if now_ns >= end_ns:
                return None
            has_slept = self._wait_for_frames(now_ns, end_ns)

    def shots(self, timeout_s: float = 10.0, stop: Event | None = None) -> Iterator[Shot]:
        """Yield shots until `stop` is set or the file sources end. Raises InputError after `timeout_s` without one."""
        last_shot_s, has_received = time.monotonic(), False
        while time.monotonic() - last_shot_s < timeout_s:
            if stop and stop.is_set():
                return
            if shot := self.poll_shot(0.1):
                yield shot
                last_shot_s, has_received = time.monotonic(), True
            elif has_received and self.has_ended:
                return
        faults = "; ".join(self._registry.list_faults(time.monotonic_ns()))
        remedy = faults or "Start the nodes, and check that they are enrolled and name this host."
        raise InputError(f"no frames reached {self.listen} in {timeout_s:g} s. {remedy}")

    def close(self) -> None:
        self.listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait_for_frames(self, now_ns: int, end_ns: int) -> bool:
        """Sleep until the next group should be complete and return True, or else poll the socket and return False."""
        wake_ns = min(end_ns, self._scheduler.next_due_ns, self.synchronizer.wake_ns or end_ns)
        completion_ns = self.synchronizer.next_group_ns + self._completion.latency_ns
        # One sleep per group takes a third less CPU time than one wakeup per frame.
        if now_ns < completion_ns <= wake_ns and not self._scheduler.is_reply_pending(now_ns):
            time.sleep((completion_ns - now_ns) / 1e9)
            return True
        self._poller.poll((wake_ns - now_ns) // 1_000_000 + 1)
        return False

    def _receive_messages(self) -> None:
        receive = self._socket.recv
        for _ in range(_MAX_BATCH_MESSAGES):
            try:
                route = receive(_DONTWAIT)
            except zmq.Again:
                return
            part = receive(_DONTWAIT, False)
            if part.more:
                self._socket.recv_multipart(copy=False)
                self.drop_counts[DropReason.GARBLED] += 1
            else:
                self._dispatch_message(route, part, time.monotonic_ns())

    def _dispatch_message(self, route: bytes, part: zmq.Frame, now_ns: int) -> None:
        registry, peer = self._registry, None
        try:
            try:
                message = wire.unpack_message(part.buffer)
            except WireError as error:
                peer = registry.authorize_sender(error.camera, part, now_ns) if error.camera else None
                if peer and error.reason == DropReason.VERSION and now_ns >= peer.next_request_ns:
                    peer.route = route  # a request lets the node detect and report the version mismatch too
                raise
            peer = registry.authorize_sender(message.camera, part, now_ns)
            if isinstance(message, Frame):
                self.synchronizer.add_frame(registry.validate_frame(peer, message, now_ns, self.max_age_ns))
            elif isinstance(message, Status):
                self._scheduler.handle_status(peer, message, route, now_ns)
            elif isinstance(message, wire.Identity):
                peer.register_message(message.boot, now_ns)
                peer.release = message.release
            else:
                raise WireError(DropReason.GARBLED)
        except WireError as error:
            registry.record_drop(peer, error, now_ns)

    def _run_periodic_tasks(self, now_ns: int) -> None:
        self.listener.disconnect_revoked_keys()
        for name in self._registry.remove_expired_peers(now_ns):
            self.synchronizer.queues.pop(name, None)
        for peer in self._scheduler.pop_due_peers(self.peers.values(), now_ns):
            self._send_request(peer)

    def _send_request(self, peer: Peer) -> None:
        peer.update_requested_size(self.requested_size, self._registry.cameras.get(peer.name))
        request = wire.Request(peer.name, time.monotonic_ns(), peer.requested_size, self.colour, *self.exposure)
        messages: list[wire.Message] = [request]
        if peer.release is None or self.preview_width_px:
            messages.append(wire.Extension(peer.name, min(self.preview_width_px, wire.MAX_SIDE_PX)))
        with suppress(zmq.Again):
            for message in messages:
                self._socket.send(peer.route, _SNDMORE)
                self._socket.send(wire.pack_message(message), _DONTWAIT)

    def _pop_fresh_shot(self, now_ns: int) -> Shot | None:
        """Decode the oldest group that is not too old. Dropped groups are never decoded."""
        groups = self._ready_groups
        while groups:
            group = groups.popleft()
            age_ns = now_ns - group.time_ns
            if self._decimation > 1 and group.time_ns < self._next_shot_ns:
                continue
            if age_ns > self.max_age_ns or (groups and age_ns > self.max_age_ns // 2):
                self.drop_counts[DropReason.OVERLOAD if groups else DropReason.STALE] += len(group.frames)
            elif (shot := self._decode_group(group, now_ns)).pictures.keys() - {DEPTH}:
                self._decimation = self._compute_decimation(shot)
                self._next_shot_ns = shot.time_ns + self.shot_period_ns - self.synchronizer.period_ns // 2
                return shot
        return None

    def _compute_decimation(self, shot: Shot) -> int:
        """Decoding JPEGs that nodes pass through dominates the host's load, so only every nth group is decoded."""
        if self.preview_width_px or not any(
            frame.encoding == "jpeg" and name in shot.pictures and frame.size[0] > 1.5 * shot.pictures[name].shape[1]
            for name, (_, _, frame) in shot.frames.items()
        ):
            return 1
        fps = 1e9 / self.synchronizer.period_ns
        return max(min(round(fps / _PASS_THROUGH_FPS), int(fps / _MIN_PASS_THROUGH_FPS + 0.05)), 1)

    def _decode_group(self, group: FrameGroup, now_ns: int) -> Shot:
        images, depth_colour = {}, None
        for name, (_, _, frame) in group.frames.items():
            peer = self.peers.get(name)
            try:
                if name == DEPTH and self.colour and frame.colour:
                    depth_colour = codec.decode_jpeg(frame.colour, colour=True)
                images[name] = _decode_frame(frame, peer.requested_size if peer else ())
            except WireError as error:
                self._registry.record_drop(peer, error, now_ns)
            else:
                if peer:
                    peer.frame_count, peer.last_frame_ns = peer.frame_count + 1, now_ns
        return Shot(group.time_ns, images, group.frames, depth_colour)


def _decode_frame(frame: Frame, requested_size: tuple[int, ...]) -> NDArray:
    """`codec.decode_frame`, with a faster decoder for a JPEG that is much larger than requested. Raises WireError."""
    size = codec.limit_size(requested_size, frame.size)
    is_large = all(side >= _MIN_REDUCTION * requested for side, requested in zip(frame.size, size, strict=True))
    if is_large and frame.encoding == "jpeg" and codec.read_jpeg_size(frame.pixels) == frame.size:
        from ninesight.ingest.reduced_jpeg import decode_reduced_luma  # only now, because importing Numba is slow

        if (image := decode_reduced_luma(frame.pixels)) is not None:
            return downscale_image(image, size)
    return codec.decode_frame(frame, requested_size)
