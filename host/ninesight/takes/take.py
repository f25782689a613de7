"""The interface of every take format, and the size limits that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight_calibration.camera import Camera
from ninesight_calibration.errors import InputError

MAX_FRAMES = 5_000_000  # 46 hours at 30 fps
MAX_SET_PIXELS = 500_000_000  # nine views of 55 megapixels
Times = NDArray[np.int64]  # nanoseconds, increasing


class Take(ABC):
    """One recording. It keeps no file open between reads, and can be read repeatedly."""

    path: Path
    names: tuple[str, ...]  # of the views, in order
    times_ns: Times  # of each frame set, from 0
    has_depth: bool
    crops: dict[str, tuple[int, ...]]  # x, y, width and height on the sensor, for the `names` that recorded one

    def __len__(self) -> int:
        return len(self.times_ns)

    @property
    def fps(self) -> float | None:
        """The typical frame rate; None for a single frame set."""
        return 1e9 / estimate_period_ns(self.times_ns) if len(self) > 1 else None

    @property
    def duration_s(self) -> float:
        return int(self.times_ns[-1]) / 1e9

    def frame_sets(
        self, colour: bool = False, start_s: float | None = None, end_s: float | None = None, depth: bool = True
    ) -> Iterator[FrameSet]:
        """Yield the sets from `start_s` to `end_s` inclusive, on the take's clock, decoding one at a time.

        Views are 8-bit grey, or with `colour` as stored: grey or RGB, 8 or 16 bits. Sets may share an image, so copy
        it before modifying it. `depth=False` skips decoding the depth sensor's images.
        """
        # Half a millisecond of tolerance, because annotated times are rounded to milliseconds.
        first = 0 if start_s is None else int(np.searchsorted(self.times_ns, start_s * 1e9 - 5e5))
        stop = len(self) if end_s is None else int(np.searchsorted(self.times_ns, end_s * 1e9 + 5e5))
        if first >= stop:
            raise InputError(
                f"{self.path}: no frame lies between start_s and end_s, as the take runs from 0 to "
                f"{self.duration_s:.2f} s. Correct them."
            )
        return self._read_sets(first, stop, colour, depth)

    @abstractmethod
    def read_views(self, camera_index: int, set_indices: Sequence[int]) -> Iterator[NDArray | None]:
        """Yield one camera's grey view in each of the sets with the increasing `set_indices`, decoding only those."""

    @abstractmethod
    def _read_sets(self, first: int, stop: int, colour: bool, depth: bool) -> Iterator[FrameSet]: ...


def estimate_period_ns(times_ns: Times) -> float:
    """Return the typical frame interval, robust to gaps and to millisecond rounding; 0 for one frame."""
    steps = np.diff(times_ns)
    if not len(steps):
        return 0.0
    median = np.sort(steps)[(len(steps) - 1) // 2]
    return float(steps[abs(steps - median) <= median / 4].mean())


def sample_indices(length: int, max_count: int) -> list[int]:
    """Return up to `max_count` evenly spaced indices, including the first and the last."""
    return sorted({round(index) for index in np.linspace(0, length - 1, max_count)})


def check_aspect_ratio(image: NDArray, camera: Camera, source: Path | str) -> None:
    height, width = image.shape[:2]
    if not camera.has_same_aspect_ratio((width, height)):
        raise InputError(
            f"{source}: the image is {width}x{height}, a different aspect ratio from the rig's "
            f"{camera.resolution[0]}x{camera.resolution[1]}. Use uncropped images, or the rig that recorded them."
        )


def check_set_size(view: NDArray, camera_count: int, source: Path | str) -> None:
    """Check the size of a set from its first view, before the others are allocated."""
    if view.shape[0] * view.shape[1] * camera_count > MAX_SET_PIXELS:
        raise InputError(
            f"{source}: {camera_count} views of this size exceed the limit of {MAX_SET_PIXELS // 10**6} megapixels "
            "together. Downscale them."
        )


def check_frame_count(frame_count: int, source: Path, file_size_bytes: int = 0) -> None:
    """Past MAX_FRAMES, the table of 8-byte times may be as large as the file, and no larger."""
    if frame_count > (max_frames := max(MAX_FRAMES, file_size_bytes // 8)):
        raise InputError(f"{source}: exceeds the limit of {max_frames:,} frames in a take. Split it.")
