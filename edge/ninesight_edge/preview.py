"""The colour JPEG that an array node attaches to its frames while someone views the see-through stream."""

import numpy as np
from numpy.typing import NDArray

from ninesight_edge import codec
from ninesight_edge.cameras import Capture
from ninesight_edge.resize import Size, downscale_image

_QUALITY = 80
_RGB_FROM_CB_CR = np.array([[0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)  # BT.601, full range


def encode_preview(capture: Capture, max_width_px: int) -> bytes:
    """Return a JPEG in colour if the source has it. A camera's own JPEG is returned unchanged, at any width."""
    if isinstance(capture.image, bytes):
        return capture.image
    size = limit_width((capture.image.shape[1], capture.image.shape[0]), max_width_px)
    image = downscale_image(capture.image if capture.colour is None else capture.colour, size)
    return codec.encode_jpeg(_convert_to_rgb(image, capture.chroma) if capture.chroma else image, _QUALITY)


def decode_preview(jpeg: bytes, max_width_px: int) -> NDArray[np.uint8]:
    """Return an RGB image at most `max_width_px` wide. Raises WireError."""
    native_size = codec.read_jpeg_size(jpeg)
    size = limit_width(native_size, max_width_px)
    divisor = next((d for d in (8, 4, 2) if native_size[0] >= d * size[0] and not np.mod(native_size, d).any()), 1)
    return downscale_image(codec.decode_jpeg(jpeg, colour=True, divisor=divisor, is_fast=True), size)


def limit_width(size: Size, max_width_px: int) -> Size:
    width = min(size[0], max_width_px)
    return width, max(round(size[1] * width / size[0]), 1)


def _convert_to_rgb(luma: NDArray[np.uint8], chroma: tuple[NDArray, NDArray]) -> NDArray[np.uint8]:
    """The conversion runs at half resolution, which is all that the JPEG keeps of the chroma."""
    height, width = luma.shape
    half_size = (width + 1) // 2, (height + 1) // 2
    cb_cr = np.dstack([downscale_image(plane, half_size) for plane in chroma]) - np.float32(128)
    offsets = np.rint(cb_cr @ _RGB_FROM_CB_CR).astype(np.int16).repeat(2, 0).repeat(2, 1)[:height, :width]
    return np.asarray((offsets + luma[..., None]).clip(0, 255), np.uint8)
