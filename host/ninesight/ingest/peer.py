"""The host's state for one node, and the validation of that node's messages."""

from ninesight.ingest.clock import ClockEstimator
from ninesight_calibration.camera import Camera, Size
from ninesight_edge.wire import DEPTH, DropReason, Frame, Status, WireError

MAX_RATE_HZ = 300  # messages from one camera
SILENCE_TIMEOUT_NS = 1_200_000_000  # more than two request intervals
_TAKEOVER_DELAY_NS = 700_000_000  # silence required before another process may use the camera's name
_ERROR_LIFETIME_NS = 1_000_000_000
_MAX_FUTURE_NS = 25_000_000
_MAX_SEQUENCE_GAP = 10_000  # frames; a peer expires before a longer gap can occur


class Peer:
    def __init__(self, name: str) -> None:
        self.name = name
        self.clock = ClockEstimator()
        self.route = b""  # ZeroMQ routing ID of the node's control connection
        self.boot: int | None = None
        self.last_message_ns = self.last_frame_ns = self.next_request_ns = 0
        self.status = Status(name, 0, 0, 0)
        self.release: str | None = None  # None until the node identifies itself, which the first release never does
        self.native_size: tuple[int, ...] = ()
        self.requested_size: tuple[int, ...] = ()
        self.frame_count = self.drop_count = self.age_ns = 0
        self.validated_geometry: tuple[object, ...] = ()  # cache of the last geometry that passed validation
        self._sequence: int | None = None
        self._last_error, self._last_error_ns = "", 0
        self._duplicate_span_ns = 0, 0  # first and last message of a second process with this name
        self._rate_window_s = self._message_count = 0

    def record_error(self, message: str, now_ns: int) -> None:
        self._last_error, self._last_error_ns = message, now_ns

    def get_recent_error(self, now_ns: int) -> str:
        """Return the last error message, or "" if it is older than _ERROR_LIFETIME_NS."""
        return self._last_error if now_ns - self._last_error_ns < _ERROR_LIFETIME_NS else ""

    def get_duplicate_error(self, now_ns: int) -> str:
        """Return an error message if a second process has used this name for longer than a restart takes."""
        first_ns, last_ns = self._duplicate_span_ns
        is_persistent = self._has_recent_duplicate(now_ns) and last_ns - first_ns > 2 * _TAKEOVER_DELAY_NS
        return "is the name of two nodes; give each its own" if is_persistent else ""

    def _has_recent_duplicate(self, now_ns: int) -> bool:
        return now_ns - self._duplicate_span_ns[1] < _ERROR_LIFETIME_NS

    def register_message(self, boot: int, now_ns: int) -> None:
        """Record a message from the process with ID `boot`. Raises WireError for a duplicate or an excessive rate."""
        if boot != self.boot:
            if self.boot is not None and now_ns - self.last_message_ns < _TAKEOVER_DELAY_NS and not self.status.ended:
                first_ns = self._duplicate_span_ns[0] if self._has_recent_duplicate(now_ns) else now_ns
                self._duplicate_span_ns = first_ns, now_ns
                raise WireError(DropReason.DUPLICATE, "is restarting")
            self.boot, self.clock, self.status = boot, ClockEstimator(), Status(self.name, boot, 0, 0)
            self.route, self.next_request_ns, self._sequence, self.release = b"", 0, None, None
        self.last_message_ns = now_ns
        if self._rate_window_s != (second := now_ns // 1_000_000_000):
            self._rate_window_s, self._message_count = second, 0
        self._message_count += 1
        if self._message_count > MAX_RATE_HZ:
            raise WireError(DropReason.RATE, f"sends over {MAX_RATE_HZ} messages a second; lower its frame rate")

    def update_requested_size(self, size: Size | None, camera: Camera | None) -> None:
        """Adapt `size` to the aspect ratio of this node, which differs for a depth sensor or an uncalibrated camera."""
        native_size = camera.resolution if camera else self.native_size
        if size and native_size and not (camera and camera.has_same_aspect_ratio(size)):
            size = size[0], max(1, round(size[0] * native_size[1] / native_size[0]))
        self.requested_size = tuple(size or ())

    def count_lost_frames(self, frame: Frame) -> int:
        """Return the number of sequence numbers skipped since the previous frame."""
        step = 1 if self._sequence is None else frame.sequence - self._sequence
        if -_MAX_SEQUENCE_GAP < step <= 0:  # a delayed frame from a connection that the node has closed
            return 0
        self._sequence = frame.sequence
        return step - 1 if 0 < step < _MAX_SEQUENCE_GAP else 0

    def check_geometry(self, frame: Frame, camera: Camera | None) -> None:
        """Raise WireError unless the encoding, aspect ratio and sensor crop match those calibrated for `camera`."""
        if self.validated_geometry == (geometry := (frame.native, frame.size, frame.crop, frame.encoding)):
            return
        if (frame.encoding == "depth16") != (self.name == DEPTH):
            remedy = f'name the depth sensor, and no other camera, "{DEPTH}"'
            raise WireError(DropReason.KIND, f"sends the wrong image type; {remedy}")
        if camera and not camera.has_same_aspect_ratio((frame.native[0], frame.native[1])):
            sizes = *frame.native, *camera.resolution
            raise WireError(
                DropReason.ASPECT, "captures {}x{}, not the aspect ratio of {}x{}; restore its mode".format(*sizes)
            )
        if camera and camera.crop and frame.crop and frame.crop != camera.crop:
            remedy = "restore its sensor mode, or calibrate it again"
            raise WireError(
                DropReason.CROP, f"reads the sensor area {list(frame.crop)}, not {list(camera.crop)}; {remedy}"
            )
        if camera and not camera.has_same_aspect_ratio((frame.size[0], frame.size[1])):
            raise WireError(DropReason.ASPECT)
        self.validated_geometry = geometry

    def compute_capture_time_ns(self, frame: Frame, now_ns: int, max_age_ns: int) -> int:
        """Return the mid-exposure time on the host's clock. Raises WireError if it is unknown, future or stale."""
        self.clock.add_message(frame.sent_ns, now_ns)
        if not self.clock.is_usable:
            latency_error = "has a link too slow to measure its clock; use Ethernet"
            raise WireError(DropReason.CLOCK, latency_error if self.clock.is_measured else "is joining")
        time_ns = self.clock.to_host_ns(frame.time_ns)
        self.age_ns = now_ns - time_ns
        if self.age_ns < -_MAX_FUTURE_NS:
            raise WireError(DropReason.CLOCK, "sends timestamps in the future; its driver uses another clock")
        if self.age_ns > max_age_ns:
            raise WireError(DropReason.STALE, "delivers its frames too late; check its network and the host's load")
        return time_ns
