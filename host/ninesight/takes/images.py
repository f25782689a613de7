"""Decoding and encoding of still images. Colour is RGB."""

import io
import warnings
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from ninesight_calibration.camera import MAX_SIDE_PX
from ninesight_calibration.errors import InputError
from ninesight_edge import codec, wire
from ninesight_edge.pixels import composite_alpha
from ninesight_edge.pixels import convert_to_uint8 as convert_to_uint8

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 10**9
JPEG_QUALITY = 92
_JPEG_MAGIC = b"\xff\xd8"
_PHOTOMETRIC_TAG, _ORIENTATION_TAG = 262, 274  # of TIFF and EXIF
# By EXIF orientation: anticlockwise quarter turns, and whether to mirror first.
_ORIENTATIONS = {2: (0, True), 3: (2, False), 4: (2, True), 5: (1, True), 6: (3, False), 7: (3, True), 8: (1, False)}
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # the others are their own inverses
_DECODE_ERRORS = (OSError, ValueError, KeyError, EOFError, TypeError, SyntaxError)


def check_image_size(width: int, height: int, source: Path | str) -> None:
    if max(width, height) > MAX_SIDE_PX or width * height > MAX_PIXELS:
        raise _make_size_error(source)


def read_image(path: Path, colour: bool = False, *, apply_exif: bool = True, background: float = 0.0) -> NDArray:
    """Read an image file; see `decode_image`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: exceeds the limit of 1 GB for an image file. Give one frame in each file.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    return decode_image(data, path, colour, apply_exif=apply_exif, background=background)


def decode_image(
    data: bytes, source: Path | str, colour: bool = False, *, apply_exif: bool = True, background: float = 0.0
) -> NDArray:
    """Return grey, or with `colour` as stored, in 8 or 16 bits as stored. A damaged image raises InputError.

    `apply_exif=False` returns the sensor's pixels, without the rotation that a viewer applies. Transparent pixels
    are blended over `background`, from 0 (black) to 1 (white). `source` names the image in error messages.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            if data.startswith(_JPEG_MAGIC):
                image, orientation = _decode_jpeg(data, source, colour)
            else:
                image, orientation = _decode_other_format(data, source, colour, background)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _make_size_error(source) from error
    except _DECODE_ERRORS as error:
        raise InputError(
            f"{source}: the image is truncated, damaged or in an unsupported format. Copy it again, or export a PNG."
        ) from error
    return _apply_orientation(image, orientation) if apply_exif else image


def encode_png(image: NDArray) -> bytes:
    return cv2.imencode(".png", image if image.ndim == 2 else image[..., ::-1])[1].tobytes()


def encode_jpeg(image: NDArray[np.uint8]) -> bytes:
    return codec.encode_jpeg(image, JPEG_QUALITY)


def _decode_jpeg(data: bytes, source: Path | str, colour: bool) -> tuple[NDArray, int]:
    """Return the stored pixels and the EXIF orientation."""
    height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    check_image_size(width, height, source)  # before memory is allocated
    colour = colour and colour_space != "Gray"
    orientation = Image.open(io.BytesIO(data)).getexif().get(_ORIENTATION_TAG, 1) if b"Exif\0\0" in data else 1
    if wire.is_within_limits((width, height)):  # the decoder of live frames, so that a replay sees the same pixels
        return codec.decode_jpeg(data, colour), orientation
    return simplejpeg.decode_jpeg(data, "RGB" if colour else "GRAY").squeeze(), orientation


def _decode_other_format(data: bytes, source: Path | str, colour: bool, background: float) -> tuple[NDArray, int]:
    """Return the stored pixels and the EXIF orientation. Pillow reads the header, and OpenCV what it can decode.

    OpenCV is faster, and keeps 16 bits in colour images, which Pillow reduces to 8.
    """
    header = Image.open(io.BytesIO(data))
    check_image_size(*header.size, source)
    if header.format == "EPS":  # Pillow would run Ghostscript
        raise ValueError("PostScript is not an image format")
    is_inverted = header.mode.startswith("I;16") and getattr(header, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == 0
    # For a PNG, getexif() decodes the whole image.
    orientation = header.getexif().get(_ORIENTATION_TAG, 1) if header.format != "PNG" or b"eXIf" in data else 1
    if _has_multiple_frames(header):
        raise InputError(f"{source}: it contains several frames. Export them as one image each, or as a video.")

    has_alpha, is_grey = header.has_transparency_data, Image.getmodebase(header.mode) == "L"
    image = None
    # OpenCV ignores the colour key of a grey PNG, and mishandles the alpha of other formats.
    if not has_alpha or (header.format == "PNG" and header.mode in ("RGBA", "LA")):
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        is_deep = header.mode.startswith(("I", "F"))
        image = np.array(header if is_deep else header.convert("RGBA" if has_alpha else "L" if is_grey else "RGB"))
    elif image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_BGRA2RGBA if has_alpha else cv2.COLOR_BGR2RGB)
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{source}: its pixels are {image.dtype}. Save it with 8 or 16 unsigned bits.")
    if header.format == "TIFF":  # both decoders apply a TIFF's orientation unconditionally
        image = _apply_orientation(image, _INVERSE_ORIENTATIONS.get(orientation, orientation))
    if image.ndim == 2:
        return cv2.bitwise_not(image) if is_inverted else image, orientation  # OpenCV inverts only 8-bit WhiteIsZero
    image = composite_alpha(image, background) if has_alpha else image
    return image if colour and not is_grey else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), orientation


def _apply_orientation(image: NDArray, orientation: int) -> NDArray:
    turn_count, is_mirrored = _ORIENTATIONS.get(orientation, (0, False))
    return np.ascontiguousarray(np.rot90(image[:, ::-1] if is_mirrored else image, turn_count))


def _has_multiple_frames(header: Image.Image) -> bool:
    """A second frame of another size, such as a TIFF's thumbnail, does not count."""
    size, is_animated = header.size, getattr(header, "is_animated", False)
    if not is_animated or header.format != "TIFF":
        return is_animated and header.format != "PSD"  # the frames of a PSD are its layers
    header.seek(1)
    second_size = header.size
    header.seek(0)
    return second_size == size


def _make_size_error(source: Path | str) -> InputError:
    return InputError(
        f"{source}: exceeds the limit of {MAX_SIDE_PX} pixels a side or {MAX_PIXELS // 10**6} megapixels. Downscale it."
    )
