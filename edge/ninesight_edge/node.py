"""The node: a capture thread streams frames, while the control thread handles requests and reports health.

Each thread has its own connection, so clock measurements are never queued behind image data.
"""

import logging
import os
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing

import zmq

from ninesight_edge import __version__, board, codec, systemd, wire
from ninesight_edge.cameras import FIRST_FRAME_TIMEOUT_S, Camera, CameraError, Capture
from ninesight_edge.connection import HostConnection
from ninesight_edge.errors import EdgeError, log_once
from ninesight_edge.health import HealthState, NodeHealth
from ninesight_edge.preview import encode_preview
from ninesight_edge.resize import downscale_depth, downscale_image
from ninesight_edge.settings import NodeSettings

READ_TIMEOUT_S = 0.25
STALL_TIMEOUT_S = 2.0  # time without a frame before the camera is reopened
DRIVER_TIMEOUT_S = 20.0  # time inside one driver call before the process exits
BACKOFF_S = (0.25, 2.0)
MAX_LEAKED_DESCRIPTORS = 64  # across camera failures, before the process exits; picamera2 leaks one per failed open
ANNOUNCE_INTERVAL_S = 0.1  # between unsolicited Status messages while no requests arrive
REQUEST_TIMEOUT_S = 0.8  # the host sends a request every 0.5 s
PREVIEW_TIMEOUT_S = 1.2  # time without an Extension before previews stop
HOST_TIMEOUT_S = 3.0  # time without a request before encoding is suspended

log = logging.getLogger(__name__)


class Node:
    def __init__(self, settings: NodeSettings, report: Callable[[NodeHealth], None] = lambda _: None) -> None:
        self.settings, self._report_health = settings, report
        self.stop_event = threading.Event()
        self._boot_id = secrets.randbits(63)
        self._started_ns = time.monotonic_ns()
        self._request = wire.Request(settings.camera, 0)
        self._last_request_s = -HOST_TIMEOUT_S
        self._last_iteration_s = time.monotonic()  # of the capture loop
        self._preview_width_px, self._preview_deadline_s = 0, 0.0
        self._fault = self._warning = self._version_error = ""
        self._temperature_c = 0.0
        self._sequence = self._age_ns = 0
        self._drop_counts = Counter[str]()

    def run(self) -> None:
        """Stream until `stop_event` is set or a file source ends. Raises EdgeError on a permanent source error."""
        context: zmq.Context = zmq.Context()
        capture_result: Future[bool] = Future()  # True if the source reached its end
        # A daemon thread, so that a blocked driver call cannot prevent process exit.
        capture = threading.Thread(
            target=self._run_capture_thread, args=(HostConnection(context, self.settings), capture_result), daemon=True
        )
        wakeup_reader, wakeup_writer = socket.socketpair()  # interrupts select() when the capture thread ends
        capture_result.add_done_callback(lambda _: wakeup_writer.close())
        with wakeup_reader, closing(HostConnection(context, self.settings)) as connection:
            capture.start()
            systemd.notify_systemd("READY=1")
            try:
                self._run_control_loop(connection, capture_result, wakeup_reader)
            finally:
                self.stop_event.set()
            if capture_result.done() and not capture_result.exception() and capture_result.result():
                self._send_status(connection, ended=True)
        capture.join(STALL_TIMEOUT_S)
        if capture_result.done():
            context.term()
            capture_result.result()

    def _to_node_time_ns(self, monotonic_ns: int) -> int:
        drift_ns = (monotonic_ns - self._started_ns) * self.settings.clock_drift_ppm * 1e-6
        return monotonic_ns + round(self.settings.clock_offset_s * 1e9 + drift_ns)

    def _run_control_loop(
        self, connection: HostConnection, capture_result: Future[bool], wakeup_reader: socket.socket
    ) -> None:
        reported_s, sequence, report_count = time.monotonic(), 0, 0
        logged_status: tuple[str, str] | None = None
        while not (self.stop_event.is_set() or capture_result.done()):
            timeout_s = max(
                min(self._last_request_s + REQUEST_TIMEOUT_S, reported_s + 1) - time.monotonic(), ANNOUNCE_INTERVAL_S
            )
            if connection.socket in zmq.select([connection.socket, wakeup_reader], [], [], timeout_s)[0]:
                self._handle_request(connection, connection.socket.recv())
            elif time.monotonic() - self._last_request_s > REQUEST_TIMEOUT_S:
                self._send_status(connection)
            if (now_s := time.monotonic()) - reported_s < 1:
                continue
            if now_s - self._last_iteration_s > DRIVER_TIMEOUT_S:
                raise EdgeError(f"{self.settings.camera}: its driver has hung. Check the cable and the power supply.")
            if report_count % 5 == 0:
                self._temperature_c, self._warning = board.read_temperature_c() or 0.0, "; ".join(board.read_warnings())
            health = self._build_health((self._sequence - sequence) / (now_s - reported_s))
            reported_s, sequence, report_count = now_s, self._sequence, report_count + 1
            if logged_status != (logged_status := (health.state, health.reason)):
                level, status = systemd.LOG_LEVEL_BY_STATE[health.state], health.reason or "streaming"
                log.log(level, "%s %s: %s", self.settings.camera, health.state, status)
                systemd.notify_systemd(f"STATUS={status}")
            if now_s - self._last_iteration_s < STALL_TIMEOUT_S:
                systemd.notify_systemd("WATCHDOG=1")
            self._report_health(health)

    def _handle_request(self, connection: HostConnection, data: bytes) -> None:
        try:
            request = wire.unpack_message(data)
        except wire.WireError as error:
            self._version_error = f"the host {error.detail}" if error.detail else ""
            log_once(f"dropped a message from the host: {error}")
            return
        if isinstance(request, wire.Request):
            self._send_status(connection, request.host_ns)
            self._request, self._last_request_s, self._version_error = request, time.monotonic(), ""
        elif isinstance(request, wire.Extension):
            self._preview_width_px = request.preview_width_px
            self._preview_deadline_s = time.monotonic() + PREVIEW_TIMEOUT_S
            connection.send_message(wire.Identity(self.settings.camera, self._boot_id, __version__))

    def _send_status(self, connection: HostConnection, request_ns: int = 0, ended: bool = False) -> None:
        fault, warning = wire.sanitize_text(self._fault), wire.sanitize_text(self._warning)
        header = self.settings.camera, self._boot_id, request_ns, self._to_node_time_ns(time.monotonic_ns())
        connection.send_message(wire.Status(*header, fault, warning, float(self._temperature_c), ended))

    def _is_host_timed_out(self) -> bool:
        return time.monotonic() - self._last_request_s > HOST_TIMEOUT_S

    def _build_health(self, fps: float) -> NodeHealth:
        timeout_message = f"no answer from {self.settings.host}; is it running, and is this board enrolled there?"
        fault = self._fault or (self._version_error or timeout_message if self._is_host_timed_out() else "")
        return NodeHealth(
            state=HealthState.UNAVAILABLE if fault else HealthState.DEGRADED if self._warning else HealthState.OK,
            reason=fault or self._warning,
            fps=round(fps, 1),
            frame_age_ms=round(self._age_ns / 1e6, 1),
            cameras_live=int(fps > 0),
            dropped=dict(self._drop_counts),
            camera=self.settings.camera,
            temperature_c=self._temperature_c or None,
        )

    def _run_capture_thread(self, connection: HostConnection, capture_result: Future[bool]) -> None:
        try:
            with closing(connection):
                self._run_reopen_loop(connection)
        except EOFError:
            capture_result.set_result(True)
        except Exception as error:
            capture_result.set_exception(error)
        else:
            capture_result.set_result(False)

    def _run_reopen_loop(self, connection: HostConnection) -> None:
        backoff_s, initial_descriptor_count = BACKOFF_S[0], 0
        while not self.stop_event.is_set():
            sequence = self._sequence
            try:
                with closing(self.settings.open_camera()) as camera:
                    self._stream_frames(camera, connection)
            except CameraError as error:
                self._fault = str(error)
                descriptor_count = len(os.listdir("/dev/fd"))  # noqa: PTH208
                initial_descriptor_count = initial_descriptor_count or descriptor_count
                if (leaked_count := descriptor_count - initial_descriptor_count) >= MAX_LEAKED_DESCRIPTORS:
                    raise EdgeError(
                        f"{self.settings.camera}: {error}. Its driver has leaked {leaked_count} file descriptors, so "
                        "the node exits to be restarted."
                    ) from error
            self._last_iteration_s = time.monotonic()
            backoff_s = BACKOFF_S[0] if self._sequence > sequence else min(2 * backoff_s, BACKOFF_S[1])
            self.stop_event.wait(backoff_s)

    def _stream_frames(self, camera: Camera, connection: HostConnection) -> None:
        exposure, timeout_s = (0, 0.0), FIRST_FRAME_TIMEOUT_S
        last_frame_s = decoded_s = time.monotonic()
        while not self.stop_event.is_set():
            request = self._request
            if request.exposure_us and exposure != (exposure := (request.exposure_us, request.gain)):
                camera.set_exposure(*exposure)
            capture = camera.read_frame(READ_TIMEOUT_S)
            self._last_iteration_s = time.monotonic()
            if capture:
                last_frame_s, timeout_s = self._last_iteration_s, STALL_TIMEOUT_S
                self._sequence += 1
                if reason := self._send_capture(capture, connection):
                    self._drop_counts[reason] += 1
                if reason != wire.DropReason.GARBLED:
                    decoded_s = last_frame_s
                self._fault = codec.UNDECODABLE_JPEG_MESSAGE if last_frame_s - decoded_s > STALL_TIMEOUT_S else ""
            # A file source may be waiting for `start_at`.
            elif self._last_iteration_s - last_frame_s > STALL_TIMEOUT_S and self.settings.source != "file":
                if self._last_iteration_s - last_frame_s > timeout_s:
                    raise CameraError("the camera has stopped delivering frames; check its cable")
                self._fault = self._fault or "the camera is open, and has not delivered its first frame yet"

    def _send_capture(self, capture: Capture, connection: HostConnection) -> str | None:
        """Encode and send `capture`. Return the drop reason, or None if it was sent."""
        if self._is_host_timed_out():
            return "no_host"
        try:
            frame = self._encode_capture(capture, self._request)
        except wire.WireError as error:
            return error.reason
        self._age_ns = frame.sent_ns - frame.time_ns
        return None if connection.send_message(frame) else "unsent"

    def _encode_capture(self, capture: Capture, request: wire.Request) -> wire.Frame:
        image, quality = capture.image, self.settings.jpeg_quality
        native_size = codec.read_jpeg_size(image) if isinstance(image, bytes) else (image.shape[1], image.shape[0])
        size = codec.limit_size(request.size, native_size)
        if not isinstance(image, bytes):
            encoding, pixels = codec.encode_image(
                (downscale_depth if image.itemsize == 2 else downscale_image)(image, size), quality
            )
        elif size == native_size or self.settings.pass_through:
            size, encoding, pixels = native_size, "jpeg", image
        else:
            encoding, pixels = codec.encode_image(codec.downscale_jpeg(image, size), quality)
        colour = b""
        if encoding == "depth16":
            if request.colour and capture.colour is not None:
                colour = codec.encode_jpeg(capture.colour, quality)
        elif (
            (width_px := self._preview_width_px) and time.monotonic() < self._preview_deadline_s and pixels is not image
        ):
            colour = encode_preview(capture, width_px)
        return wire.Frame(
            camera=self.settings.camera,
            boot=self._boot_id,
            sequence=self._sequence,
            time_ns=self._to_node_time_ns(int(capture.time_ns)),
            native=native_size,
            crop=tuple(map(int, capture.crop or ())),
            exposure_us=int(capture.exposure_us),
            gain=float(capture.gain),
            size=size,
            encoding=encoding,
            pixels=pixels,
            colour=colour,
            sent_ns=self._to_node_time_ns(time.monotonic_ns()),
        )
