"""One observation of an object: a single image, or the elemental images of an array."""

from dataclasses import dataclass, replace

from numpy.typing import NDArray

from ninesight.objects.images import SIDE_PX
from ninesight.objects.lens_grid import LensGrid
from ninesight_calibration.rig import Rig
from ninesight_edge.resize import downscale_image

_MAX_LENSES_PER_SIDE = 9  # the object is outside the view of lenses further out
_MAX_SHORT_SIDE_PX = 2 * SIDE_PX  # of the views that are stored and refocused


@dataclass(frozen=True)
class Capture:
    views: list[NDArray | None]  # row by row, grey or RGB; None where a camera has no frame
    grid: tuple[int, int] = (1, 1)  # rows, columns
    rig: Rig | None = None
    lens_grid: LensGrid | None = None  # if the views were sliced from an integral image

    @classmethod
    def from_integral(cls, image: NDArray, lens_grid: LensGrid) -> Capture:
        cells = lens_grid.extract_elemental_images(image)
        cells = cells.reshape(lens_grid.rows, lens_grid.cols, *cells.shape[1:])
        top, left = (max(count - _MAX_LENSES_PER_SIDE, 0) // 2 for count in cells.shape[:2])
        cells = cells[top : top + _MAX_LENSES_PER_SIDE, left : left + _MAX_LENSES_PER_SIDE]
        return cls([cell for row in cells for cell in row], cells.shape[:2], lens_grid=lens_grid)

    @property
    def images(self) -> list[NDArray]:
        return [view for view in self.views if view is not None]

    @property
    def has_colour(self) -> bool:
        return all(image.ndim == 3 for image in self.images)

    def downscale_views(self) -> Capture:
        """Return the capture at no more than the resolution that recognition needs."""
        height, width = self.images[0].shape[:2]
        scale = min(_MAX_SHORT_SIDE_PX / min(height, width), 1)
        size = round(width * scale), round(height * scale)
        return replace(self, views=[None if view is None else downscale_image(view, size) for view in self.views])
