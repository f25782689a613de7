"""The connected nodes: authorization of senders, validation of frames, and drop accounting."""

from collections import Counter

import zmq

from ninesight.ingest.keys import Keyring
from ninesight.ingest.peer import Peer
from ninesight.ingest.synchronizer import TimestampedFrame
from ninesight_calibration.camera import Camera
from ninesight_calibration.rig import MAX_CAMERAS, Rig
from ninesight_edge.wire import DEPTH, DropReason, Frame, WireError

_EXPIRY_NS = 10_000_000_000  # time without a message before a peer is removed
_DECODE_ERROR = (
    'sends frames that do not decode; for a USB camera set pixel_format = "YUYV", or check its cable and power supply'
)


class PeerRegistry:
    def __init__(self, keyring: Keyring | None, drop_counts: Counter[str]) -> None:
        self.peers: dict[str, Peer] = {}
        self.cameras: dict[str, Camera] = {}  # the rig's, by name; empty accepts any camera
        self._keyring, self._drop_counts = keyring, drop_counts

    def set_rig(self, rig: Rig | None) -> None:
        self.cameras = {camera.name: camera for camera in rig.cameras} | {DEPTH: rig.depth_camera} if rig else {}
        for peer in self.peers.values():
            peer.validated_geometry = ()

    def authorize_sender(self, name: str, part: zmq.Frame, now_ns: int) -> Peer:
        """Return the peer `name`, registering it if new. Raises WireError if the key of `part` is not that camera's."""
        if self._keyring and self._keyring.cameras.get(name) != part.get("User-Id"):
            raise WireError(DropReason.FORBIDDEN)
        if not (peer := self.peers.get(name)):
            if len(self.peers) > MAX_CAMERAS:
                raise WireError(DropReason.UNKNOWN_CAMERA)
            peer = self.peers[name] = Peer(name)
            peer.last_message_ns = now_ns
        return peer

    def validate_frame(self, peer: Peer, frame: Frame, now_ns: int, max_age_ns: int) -> TimestampedFrame:
        """Check `frame` against the rig, and convert its time to the host's clock. Raises WireError."""
        peer.register_message(frame.boot, now_ns)
        if lost_count := peer.count_lost_frames(frame):
            self._drop_counts[DropReason.LOST] += lost_count
            peer.drop_count += lost_count
        peer.native_size = frame.native
        camera = self.cameras.get(peer.name)
        if self.cameras and not camera:
            raise WireError(DropReason.UNKNOWN_CAMERA, "is not in the rig; correct its name, or calibrate again")
        peer.check_geometry(frame, camera)
        return TimestampedFrame(peer.compute_capture_time_ns(frame, now_ns, max_age_ns), now_ns, frame)

    def record_drop(self, peer: Peer | None, error: WireError, now_ns: int) -> None:
        self._drop_counts[error.reason] += 1
        if peer:
            peer.drop_count += 1
            peer.record_error(error.detail or _DECODE_ERROR, now_ns)

    def remove_expired_peers(self, now_ns: int) -> list[str]:
        """Return the names of the removed peers."""
        expired = [
            name
            for name, peer in self.peers.items()
            if now_ns - peer.last_message_ns > _EXPIRY_NS and not peer.get_recent_error(now_ns)
        ]
        for name in expired:
            del self.peers[name]
        return expired

    def list_faults(self, now_ns: int) -> list[str]:
        faults = {name: peer.status.fault or peer.get_recent_error(now_ns) for name, peer in self.peers.items()}
        return [f"{name}: {fault}" for name, fault in faults.items() if fault]
