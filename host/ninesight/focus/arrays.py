"""Array types and shape helpers that the imaging code shares."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight_calibration.camera import Size

UInt8Array = NDArray[np.uint8]
Float32Array = NDArray[np.float32]
BoolArray = NDArray[np.bool_]


def get_image_size(image: NDArray) -> Size:
    """(width, height) of an image."""
    return image.shape[1], image.shape[0]


def stack_vertically(views: NDArray) -> NDArray:
    """Reshape (views, height, width) to one 2D image, so that one OpenCV call processes all views."""
    return views.reshape(-1, views.shape[2])


def downscale_by_area(image: NDArray, size: Size) -> NDArray:
    """OpenCV's area filter. It is vectorised only at a ratio of 2, so a ratio of 4 takes two such steps."""
    if get_image_size(image) == (4 * size[0], 4 * size[1]):
        image = cv2.resize(image, (2 * size[0], 2 * size[1]), interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
