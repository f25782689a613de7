"""Identification of images and videos by Pillow and FFmpeg, and directory listings."""

import logging
import mimetypes
import warnings
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cache
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from PIL import Image, ImageFile

from ninesight_calibration.errors import InputError
from ninesight_edge.paths import make_natural_key

_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")
_MAX_NAMED_FILES = 8
log = logging.getLogger(__name__)


class MediaType(StrEnum):
    IMAGE = "image"
    VIDEO = "video"


def is_image(path: Path) -> bool:
    return identify_media(path) is MediaType.IMAGE


def is_video(path: Path) -> bool:
    return identify_media(path) is MediaType.VIDEO


def identify_media(path: Path) -> MediaType | None:
    """Identify a file by content. An unreadable file has the type that its name declares, so that it is reported."""
    if not path.is_file():
        return None
    declared_type = get_declared_type(path)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if _is_decodable(image.format):
                if image.format in ("GIF", "PNG") and getattr(image, "is_animated", False):
                    return MediaType.VIDEO
                # A raw MJPEG stream starts with a valid JPEG.
                is_stream = image.format == "JPEG" and declared_type is not MediaType.IMAGE and _has_video(path, 2)
                return MediaType.VIDEO if is_stream else MediaType.IMAGE
    except Image.DecompressionBombError:
        return MediaType.IMAGE
    except OSError, ValueError, EOFError, SyntaxError:
        pass
    if declared_type is MediaType.IMAGE:  # of a tiled HEIC, FFmpeg would return one tile
        return MediaType.VIDEO if _has_video(path, 2) else declared_type
    return declared_type or (MediaType.VIDEO if not _is_text(path) and _has_video(path, 1) else None)


def get_declared_type(path: Path) -> MediaType | None:
    """Return the type that the suffix has in Pillow's registry or in Python's table of MIME types."""
    return _load_suffix_types().get(path.suffix.lower())


def open_container(path: Path) -> InputContainer:
    # An absolute path, because FFmpeg parses a name with a colon as a URL. A playlist must not reach the network.
    return av.open(str(path.absolute()), container_options={"protocol_whitelist": "file"})


def find_video_stream(container: InputContainer) -> VideoStream | None:
    """Return the first decodable video stream that is not cover art."""
    streams = (stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic)
    return next((stream for stream in streams if stream.codec_context), None)


def list_entries(directory: Path) -> list[Path]:
    """Return the entries in natural order, without hidden and operating system files."""
    try:
        entries = [entry for entry in directory.iterdir() if not entry.name.startswith(_SYSTEM_PREFIXES)]
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}. Check the path.") from error
    return sorted(entries, key=lambda entry: make_natural_key(entry.name))


def list_images(directory: Path) -> list[Path]:
    """Return the images in natural order. Files with an image suffix are not opened, since there may be millions."""
    entries = drop_companion_files(list_entries(directory))
    return [
        entry
        for entry in entries
        if (get_declared_type(entry) is MediaType.IMAGE and not entry.is_dir()) or is_image(entry)
    ]


def drop_companion_files(entries: Sequence[Path]) -> list[Path]:
    """Remove files of undeclared type that share their stem with a declared one, such as a.dng beside a.jpg."""
    declared_stems = {entry.stem for entry in entries if get_declared_type(entry)}
    return [e for e in entries if e.stem not in declared_stems or get_declared_type(e) or e.is_dir()]


def warn_skipped(directory: Path, entries: Iterable[Path]) -> None:
    """Name the `entries` of `directory` that were not read, except text files and empty directories."""
    names = [
        entry.name + "/" * entry.is_dir()
        for entry in entries
        if (list_entries(entry) if entry.is_dir() else get_declared_type(entry) or not _is_text(entry))
    ]
    if names:
        remainder = f" and {len(names) - _MAX_NAMED_FILES} more" if len(names) > _MAX_NAMED_FILES else ""
        log.warning("%s: skipped %s%s.", directory, ", ".join(names[:_MAX_NAMED_FILES]), remainder)


@cache
def _load_suffix_types() -> dict[str, MediaType]:
    mime_types = mimetypes.MimeTypes().types_map[True]  # the built-in table, which is the same on every machine
    types = {suffix: kind for suffix, mime in mime_types.items() for kind in MediaType if mime.startswith(kind)}
    extensions = Image.registered_extensions()
    return types | {suffix: MediaType.IMAGE for suffix, name in extensions.items() if _is_decodable(name)}


def _is_decodable(format_name: str | None) -> bool:
    """Pillow also identifies formats for which it has no decoder, or needs Ghostscript."""
    factory = Image.OPEN.get(format_name or "", (None,))[0]
    is_stub = isinstance(factory, type) and issubclass(factory, ImageFile.StubImageFile)
    return format_name == "MPO" or (factory is not None and not is_stub and format_name not in ("MPEG", "EPS"))


def _has_video(path: Path, min_packet_count: int) -> bool:
    try:
        with open_container(path) as container:
            if not (stream := find_video_stream(container)) or not stream.codec_context.width:
                return False
            packets = (packet for packet in container.demux(stream) if packet.size)
            return any(count >= min_packet_count for count, _ in enumerate(packets, start=1))
    except av.FFmpegError:
        return False


def _is_text(path: Path) -> bool:
    """FFmpeg would accept a text file as ANSI art."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            header = file.read(4096)
    except OSError:
        return False
    return not header.startswith(b"YUV4MPEG") and all(byte >= 32 or byte in b"\t\n\r" for byte in header)
