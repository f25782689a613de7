"""The interface that every camera and depth sensor implements.

A source is a module of this package, selected by `source` in a node's settings. It defines a frozen dataclass
`Settings`, whose fields are its keys in that file, and `open_camera(settings) -> Camera`.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

SOURCES = ("file", "picamera", "usb", "kinect", "realsense", "rtsp")
FIRST_FRAME_TIMEOUT_S = 10.0  # after opening; a depth sensor can take several seconds to start streaming


class CameraError(Exception):
    """A transient fault, such as a disconnected cable. The node reports the message and reopens the camera."""


@dataclass(frozen=True)
class Capture:
    time_ns: int  # mid-exposure, on the clock of time.monotonic_ns
    image: NDArray | bytes  # grey uint8, depth as uint16 millimetres with 0 for unknown, or the camera's own JPEG
    colour: NDArray[np.uint8] | None = None  # RGB: a depth sensor's colour image, or the source of a grey `image`
    crop: tuple[int, int, int, int] | None = None  # x, y, width and height on the sensor, where known
    exposure_us: int = 0  # exposure and gain as applied; 0 if the camera has no such control
    gain: float = 0.0
    chroma: tuple[NDArray[np.uint8], NDArray[np.uint8]] | None = None  # Cb and Cr of a grey `image`, subsampled


class Camera(Protocol):
    def read_frame(self, timeout_s: float) -> Capture | None:
        """Return the next frame, or None on timeout. Raises CameraError, or EOFError at the end of a file."""

    def set_exposure(self, exposure_us: int, gain: float) -> None:
        """Apply the rig's shared exposure and gain, rounded to what the device supports."""

    def close(self) -> None: ...
