"""Read a file or a take as a capture, distinguishing integral images from single images."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import NDArray

from ninesight.objects.capture import Capture
from ninesight.objects.images import SIDE_PX
from ninesight.objects.lens_grid import LensGrid, find_grid
from ninesight.objects.model import InputGeometry
from ninesight.takes import open_take, read_image
from ninesight.takes.layout import parse_position
from ninesight.takes.media import is_video
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

_MIN_ELEMENTAL_PX = 16  # a finer grid in a training image is treated as texture, such as cloth


@dataclass(frozen=True)
class CaptureReader:
    """Reads single images, integral images and takes as captures."""

    layout: str = "auto"  # or single, or integral
    rig: Rig | None = None
    grid: tuple[int, int] | None = None
    geometry: InputGeometry | None = None  # of the model that the captures are for

    def __call__(self, path: Path) -> Capture:
        if path.is_dir() or path.suffix.lower() == ".mcap" or is_video(path):
            return self._read_take(path)
        image = read_image(path, colour=True)
        with prefix_errors_with_path(path):
            lens_grid = None if self.layout == "single" else self._detect_lens_grid(image)
        return Capture.from_integral(image, lens_grid) if lens_grid else Capture([image])

    def _read_take(self, path: Path) -> Capture:
        take = open_take(path, self.rig, grid=self.grid, timed=False)
        middle_s = take.times_ns[len(take) // 2] / 1e9
        views = list(next(take.frame_sets(colour=True, start_s=middle_s, depth=False)).views)
        if len({(view.shape, view.dtype) for view in views if view is not None}) != 1 and not self.rig:
            raise InputError(f"{path}: the views differ in size or colour. Give a take, or name each image.")
        if self.rig:
            return Capture(views, (self.rig.rows, self.rig.cols), self.rig)
        if self.grid or len(views) == 1:
            return Capture(views, self.grid or (1, 1))
        if not (last_position := parse_position(take.names[-1])):
            raise InputError(
                f"{path}: its views are not named by position, like r0c0. "
                "For a take give --rig or --grid; for separate images name each one."
            )
        return Capture(views, (last_position[0] + 1, last_position[1] + 1))

    def _detect_lens_grid(self, image: NDArray) -> LensGrid | None:
        if self.layout == "integral":
            return find_grid(image)
        geometry, (height, width) = self.geometry, image.shape[:2]
        if geometry and (width, height) == geometry.picture_px:
            return None
        detected_grid = None
        with suppress(InputError):
            detected_grid = find_grid(image)
        if geometry and geometry.lenses and geometry.integral_px == (width, height):
            # The sensor is that of training, so its stored grid applies if an occluder prevents detection.
            is_same_pitch = detected_grid and abs(detected_grid.pitch_px[0] / geometry.lenses.pitch_px[0] - 1) < 0.01
            return detected_grid if is_same_pitch else geometry.lenses
        # A fence or a mesh is a grid too, but a finer one than the training images.
        min_pitch_px = 0.5 * min(SIDE_PX, *geometry.picture_px) if geometry else _MIN_ELEMENTAL_PX
        if (
            detected_grid
            and min(detected_grid.pitch_px) >= min_pitch_px
            and min(detected_grid.rows, detected_grid.cols) > 2
        ):
            return detected_grid
        return None


@contextmanager
def prefix_errors_with_path(path: Path) -> Iterator[None]:
    """Prefix `path` to any InputError from code that has only the arrays."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
