"""Encoding and decoding of a frame's pixel data."""

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from ninesight_edge.mjpeg import normalize_jpeg
from ninesight_edge.resize import Size, downscale_image
from ninesight_edge.wire import DropReason, Frame, WireError, is_within_limits

MAX_RAW_PIXELS = 32_768  # at this size JPEG saves little, and removes low-contrast detail that recognition needs
UNDECODABLE_JPEG_MESSAGE = (
    'its JPEGs are damaged or non-standard; set pixel_format = "YUYV", or use a shorter cable or a powered hub'
)
_RAW_DTYPES: dict[str, np.dtype] = {"mono8": np.dtype("u1"), "depth16": np.dtype("<u2")}


def encode_image(image: NDArray, quality: int) -> tuple[str, bytes]:
    """Return the encoding name and the bytes of a grey or depth image."""
    if image.dtype == np.uint16:
        return "depth16", image.astype("<u2", copy=False).tobytes()
    if image.size <= MAX_RAW_PIXELS:
        return "mono8", image.tobytes()
    return "jpeg", encode_jpeg(image, quality)


def decode_frame(frame: Frame, requested_size: tuple[int, ...] = ()) -> NDArray:
    """Return the grey or depth image of `frame`, read-only if raw. A JPEG is downscaled to `requested_size`.

    Raises WireError if the pixel data does not match the header.
    """
    width, height = frame.size
    if frame.encoding == "jpeg" and read_jpeg_size(frame.pixels) == frame.size:
        return downscale_jpeg(frame.pixels, limit_size(requested_size, frame.size))
    dtype = _RAW_DTYPES.get(frame.encoding)
    if dtype is None or len(frame.pixels) != width * height * dtype.itemsize:
        raise WireError(DropReason.GARBLED)
    return np.ndarray((height, width), dtype, frame.pixels)


def limit_size(requested_size: tuple[int, ...], native_size: tuple[int, ...]) -> Size:
    """Limit `requested_size` to `native_size`, so that no image is upscaled. An empty request means native size."""
    width, height = requested_size or native_size
    return min(width, native_size[0]), min(height, native_size[1])


def encode_jpeg(image: NDArray[np.uint8], quality: int) -> bytes:
    planes = np.ascontiguousarray(np.atleast_3d(image))
    colour_space, sampling = ("RGB", "420") if image.ndim == 3 else ("GRAY", "Gray")
    return bytes(simplejpeg.encode_jpeg(planes, quality, colour_space, sampling, fastdct=True))


def read_jpeg_size(data: bytes) -> tuple[int, int]:
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(normalize_jpeg(data)[0])
    except (ValueError, KeyError) as error:
        raise WireError(DropReason.GARBLED) from error
    if not is_within_limits((width, height)):
        raise WireError(DropReason.OVERSIZE)
    return width, height


def decode_jpeg(data: bytes, colour: bool = False, divisor: int = 1, is_fast: bool = False) -> NDArray[np.uint8]:
    """Return a grey or RGB image. Missing bytes raise WireError, which a lenient decoder would conceal.

    `is_fast` selects a less accurate inverse DCT and chroma filter, which suffice for display.
    """
    width, height = read_jpeg_size(data)
    colour_space = "RGB" if colour else "GRAY"
    minimum_size = {"min_width": width // divisor, "min_height": height // divisor} if divisor > 1 else {}
    data, has_end_marker = normalize_jpeg(data)
    height, width, *_ = simplejpeg.decode_jpeg_header(data, **minimum_size)
    image = np.zeros((height, width, 3) if colour else (height, width), np.uint8)
    try:
        simplejpeg.decode_jpeg(
            data, colour_space, fastdct=is_fast, fastupsample=is_fast, buffer=image.reshape(-1), **minimum_size
        )
    except ValueError as error:
        # A warning is raised after `image` is filled, also in simplejpeg 1.6, which has no `strict` parameter.
        # Many webcams pad the scan. Only the first warning is reported, so padding before a restart marker can mask
        # a truncation, and is accepted only with an end marker.
        padding_warning = "extraneous bytes before marker" + ("" if has_end_marker else " 0xd9")
        if padding_warning not in str(error):
            raise WireError(DropReason.GARBLED) from error
    return image


def downscale_jpeg(data: bytes, size: Size) -> NDArray[np.uint8]:
    """Return the grey image at `size`. DCT scaling stops at twice `size`, because more would add blur."""
    sides = list(zip(read_jpeg_size(data), size, strict=True))
    divisor = next(
        (d for d in (8, 4, 2) if all(native % d == 0 and native >= 2 * d * side for native, side in sides)), 1
    )
    return downscale_image(decode_jpeg(data, divisor=divisor), size)
