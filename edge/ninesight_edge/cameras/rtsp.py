"""Network cameras, through OpenCV's FFmpeg back end. docs/deployment.md states the limits of their timing."""

import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import cv2
from numpy.typing import NDArray

from ninesight_edge import wire
from ninesight_edge.cameras import CameraError, Capture
from ninesight_edge.cameras.device_clock import DeviceClock
from ninesight_edge.errors import EdgeError

TIMEOUT_MS = 5000  # to connect, and for each frame
# A backlog in the TCP connection must appear as age, and not be absorbed into the clock offset.
_CLOCK_WINDOW_FRAMES = 3000


@dataclass(frozen=True)
class Settings:
    url: str = field(repr=False)
    latency_ms: float = 0.0  # the camera's minimum delay from exposure to arrival, which RTSP does not reveal

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("rtsp", "rtsps") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not (is_valid and self.url.isprintable()):  # the message omits the URL, which may contain a password
            raise EdgeError("url must be like rtsp://USER:PASSWORD@HOST:554/PATH, with the password percent-encoded")
        if not 0 <= self.latency_ms <= 5000:
            raise EdgeError(f"latency_ms must be from 0 to 5000, not {self.latency_ms:g}")

    @property
    def has_secret(self) -> bool:
        """Some cameras take their password in the query."""
        parts = urlsplit(self.url)
        return bool(parts.password) or "pass" in (parts.path + parts.query).lower()

    @property
    def public_name(self) -> str:
        return f"the stream from {urlsplit(self.url).netloc.rpartition('@')[2]}"


class RtspCamera:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._clock = settings, DeviceClock(_CLOCK_WINDOW_FRAMES)
        parameters = {
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: TIMEOUT_MS,
            cv2.CAP_PROP_READ_TIMEOUT_MSEC: TIMEOUT_MS,
            cv2.CAP_PROP_N_THREADS: 1,  # each further decoding thread delays the output by one frame
        }
        self._video = cv2.VideoCapture(settings.url, cv2.CAP_FFMPEG, [n for pair in parameters.items() for n in pair])
        if not self._video.isOpened():
            raise CameraError(f"{settings.public_name} failed to open; check url, its password and the network")

    def read_frame(self, timeout_s: float) -> Capture | None:
        """Blocks for up to TIMEOUT_MS whatever `timeout_s` is, because OpenCV cannot resume an interrupted read."""
        has_frame = self._video.grab()
        arrived_ns = time.monotonic_ns()
        is_decoded, bgr = self._video.retrieve() if has_frame else (False, None)
        if not is_decoded or bgr is None:
            raise CameraError(f"{self._settings.public_name} has stopped; check the camera and the network")
        if not wire.is_within_limits(bgr.shape[:2]):
            raise EdgeError(f"{self._settings.public_name} exceeds {wire.MAX_PIXELS} pixels. Use its substream.")
        stream_ns = round(self._video.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
        time_ns = self._clock.to_monotonic_ns(stream_ns, arrived_ns) - round(self._settings.latency_ms * 1e6)
        rgb: NDArray = bgr[..., ::-1]
        return Capture(time_ns, cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), rgb)

    def set_exposure(self, exposure_us: int, gain: float) -> None:
        """No effect: RTSP has no exposure control."""

    def close(self) -> None:
        self._video.release()


def open_camera(settings: Settings) -> RtspCamera:
    cv2.setNumThreads(0)
    return RtspCamera(settings)
