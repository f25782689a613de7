"""Convert images to a model's input format."""

from collections.abc import Iterable
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

SIDE_PX = 73  # the paper's elemental images
BATCH_SIZE = 32  # images per inference call; a larger batch exceeds the CPU cache
Images = NDArray[np.float32]  # (count, SIDE_PX, SIDE_PX, 1 or 3), from 0 to 255
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class LevelRange(BaseModel, frozen=True):
    """The range of the training images' brightest levels, on the scale of the model's input."""

    min_peak: float
    max_peak: float
    is_16_bit: bool

    @classmethod
    def from_images(cls, images: Images, is_16_bit: bool) -> Self:
        peaks = images.max(axis=(1, 2, 3)).clip(1e-3)
        return cls(min_peak=float(peaks.min()), max_peak=float(peaks.max()), is_16_bit=is_16_bit)

    def estimate_gain(self, peak: float, is_16_bit: bool) -> float:
        """Return the power of 4 that converts an image to the training images' bit depth.

        A 16-bit file may hold 10, 12, 14 or 16 bits, and does not say which. So this is 1 unless `peak` is far
        outside the trained range, in a direction that such a file explains.
        """
        if not ((is_16_bit and 0 < peak < self.min_peak / 2) or (self.is_16_bit and peak > 2 * self.max_peak)):
            return 1
        return float(4 ** np.clip(np.rint(np.log2(np.sqrt(self.min_peak * self.max_peak) / peak) / 2), -4, 4))


def prepare_images(images: Iterable[NDArray], colour: bool, levels: LevelRange | None = None) -> Images:
    """Resize grey or RGB images of any size. 16-bit levels are scaled to 255, and other types are unchanged."""
    if isinstance(images, np.ndarray) and images.shape[1:] == (SIDE_PX, SIDE_PX) and not colour and not levels:
        return _scale_levels(images)[..., None]
    pairs = ((_prepare_image(source, colour), source.dtype == np.uint16) for source in images)
    return np.stack(
        [image * levels.estimate_gain(float(image.max()), is_16_bit) if levels else image for image, is_16_bit in pairs]
    )


def _scale_levels(images: NDArray) -> NDArray[np.float32]:
    return images / np.float32(257) if images.dtype == np.uint16 else images.astype(np.float32, copy=False)


def _prepare_image(source: NDArray, colour: bool) -> NDArray:
    image: NDArray = _scale_levels(source)
    if image.shape[:2] != (SIDE_PX, SIDE_PX):
        image = cv2.resize(image, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA)
    image = np.atleast_3d(image)
    if colour:
        return np.broadcast_to(image, (SIDE_PX, SIDE_PX, 3))
    return image @ LUMA[:, None] if image.shape[2] == 3 else image
