"""Downscales a stack of views for the stages that work at a coarser level."""

import cv2
import numpy as np

from ninesight.focus.arrays import UInt8Array, stack_vertically


def halve_views(views: UInt8Array) -> UInt8Array:
    """(count, height, width) images at half size, by 2x2 averaging. An odd last row or column is dropped."""
    count, height, width = views.shape[0], views.shape[1] // 2, views.shape[2] // 2
    stack = stack_vertically(views[:, : 2 * height, : 2 * width])
    halved = cv2.resize(stack, (width, count * height), interpolation=cv2.INTER_AREA)
    return np.asarray(halved, np.uint8).reshape(count, height, width)
