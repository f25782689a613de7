"""The frames and times of one camera's video or images, read with OpenCV, since boards do not install PyAV."""

import csv
import mimetypes
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight_edge import pixels
from ninesight_edge.errors import EdgeError
from ninesight_edge.frame_names import pair_frames, sort_frame_names
from ninesight_edge.paths import make_natural_key
from ninesight_edge.timecodes import read_timecodes_ns

_SECONDS_PER_UNIT = {"time_s": 1, "time_ms": 1e-3, "time_us": 1e-6, "time_ns": 1e-9}
_GRAY16 = int.from_bytes(b"Y1\x00\x10", "little")  # FFmpeg's tag for the pixel format gray16le

TimedFrames = Iterator[tuple[float, Callable[[], NDArray]]]  # time in seconds, and a function that decodes the frame


class VideoTrack:
    def __init__(self, path: Path, fps: float | None = None) -> None:
        self._path = path
        self._mirroring_matrix = _read_mirroring_matrix(path)
        video = self._open_capture()
        self.fps, self._stated_count = video.get(cv2.CAP_PROP_FPS), video.get(cv2.CAP_PROP_FRAME_COUNT)
        self._is_gray16 = video.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) == _GRAY16
        self.duration_s = self._stated_count / self.fps
        self._times_s: list[float] = []  # only for a raw stream, which has neither a frame count nor times
        if self._stated_count <= 0:
            count = 0 if _has_mime_type(path, "video") else _count_frames(video)
            if not count:
                raise EdgeError(f"{path}: the video is truncated, or was never finished. Copy or record it again.")
            self._times_s = _read_timestamps_s(path, count) or [t / 1e9 for t in read_timecodes_ns(path, count) or ()]
            if not (self._times_s or fps):
                raise EdgeError(f"{path}: this raw stream has no frame times. Set fps, or add {path.stem}.pts.")
            self._times_s = self._times_s or [index / (fps or 1) for index in range(count)]
            self.duration_s = _compute_duration_s(self._times_s)

    def __iter__(self) -> TimedFrames:
        video, time_s = self._open_capture(), -1 / self.fps
        decode = partial(self._decode_frame, video)
        if self._times_s:
            yield from ((listed_s, decode) for listed_s in self._times_s if video.grab())
            return
        while video.grab():
            time_s = max(video.get(cv2.CAP_PROP_POS_MSEC) / 1000, time_s + 0.5 / self.fps)
            yield time_s, decode
        if time_s + 3 / self.fps < self.duration_s and not self._has_all_packets():
            extent = f"it ends at {max(time_s, 0):.2f} of {self.duration_s:.2f} s"
            raise EdgeError(f"{self._path}: the video is truncated or damaged ({extent}). Copy or record it again.")

    def _has_all_packets(self) -> bool:
        """A cut by stream copy has packets that yield no frame: they precede its start, or lack a reference."""
        video = self._open_capture()
        video.set(cv2.CAP_PROP_FORMAT, -1)
        return _count_frames(video) >= self._stated_count

    @cached_property
    def _intensity_range(self) -> pixels.IntensityRange:
        video, samples = self._open_capture(), []
        for index in np.unique(np.linspace(0, self._stated_count - 1, pixels.RANGE_SAMPLE_COUNT).astype(int)):
            video.set(cv2.CAP_PROP_POS_FRAMES, int(index))
            samples.append(video.read()[1])
        return pixels.estimate_intensity_range(sample for sample in samples if sample is not None)

    def _decode_frame(self, video: cv2.VideoCapture) -> NDArray:
        image: NDArray = video.retrieve()[1]
        if self._is_gray16:
            image = pixels.convert_to_uint8(image, self._intensity_range)
        return pixels.apply_display_matrix(image, self._mirroring_matrix) if self._mirroring_matrix else image

    def _open_capture(self) -> cv2.VideoCapture:
        video = cv2.VideoCapture(str(self._path.absolute()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        if not video.isOpened() or video.get(cv2.CAP_PROP_FPS) <= 0:
            raise EdgeError(f"{self._path}: this is not a video, or it is truncated. Copy or record it again.")
        video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0 if self._mirroring_matrix else 1)
        if video.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) == _GRAY16:
            video.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        return video


class ImageTrack:
    def __init__(self, path: Path, fps: float | None) -> None:
        self._files = _sort_frames([*filter(_is_image, _list_files(path))]) if path.is_dir() else [path]
        if not self._files:
            raise EdgeError(f"{path}: there are no images here. Name one camera's video or directory of images.")
        self._times_s = _read_timestamps_s(path, len(self._files))
        if self._times_s:
            self.duration_s = _compute_duration_s(self._times_s)
            return
        frame_indices, times_ns = _locate_frames(path, self._files)
        videos = (VideoTrack(file) for file in _list_files(path.parent) if _has_mime_type(file, "video"))
        if fps := fps or next((video.fps for video in videos), None):
            self._times_s = [int(index) / fps for index in frame_indices]
            self.duration_s = self._times_s[-1] + 1 / fps
        elif times_ns is not None:
            self._times_s = [int(time_ns) / 1e9 for time_ns in times_ns]
            self.duration_s = _compute_duration_s(self._times_s)
        else:
            raise EdgeError(f"{path}: the images have no frame rate. Set fps, or add timestamps.csv beside them.")

    def __iter__(self) -> TimedFrames:
        return ((time_s, partial(_read_image, file)) for time_s, file in zip(self._times_s, self._files, strict=True))


def open_track(path: Path, fps: float | None) -> VideoTrack | ImageTrack:
    if not path.exists():
        raise EdgeError(f"{path}: there is no such file or directory. Paths are relative to the node's settings.")
    # OpenCV identifies a GIF or a raw MJPEG stream as an image, and would read only its first frame.
    if path.is_dir() or (
        _is_image(path) and _count_frames(cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG), 2) < 2
    ):
        return ImageTrack(path, fps)
    return VideoTrack(path, fps)


def _has_mime_type(path: Path, category: str) -> bool:
    return (mimetypes.guess_type(f"file{path.suffix}")[0] or "").startswith(f"{category}/")


def _is_image(path: Path) -> bool:
    """By name too, so that a damaged image causes an error and is not skipped."""
    return _has_mime_type(path, "image") or cv2.haveImageReader(str(path))


def _count_frames(video: cv2.VideoCapture, limit: float = np.inf) -> int:
    count = 0
    while count < limit and video.grab():
        count += 1
    return count


def _list_files(directory: Path, pattern: str = "*") -> list[Path]:
    files = (file for file in directory.glob(pattern) if not file.name.startswith(".") and file.is_file())
    return sorted(files, key=lambda file: make_natural_key(file.name))


def _sort_frames(files: list[Path]) -> list[Path]:
    return [files[index] for index in sort_frame_names([file.stem for file in files])] if files else []


def _locate_frames(path: Path, files: list[Path]) -> tuple[NDArray[np.int64], NDArray[np.int64] | None]:
    """Return the frame index and time of each file, counted from the first frame of any camera of the take."""
    camera_stems = {path.name: [file.stem for file in files]}
    siblings = (entry for entry in path.parent.glob("*") if path.is_dir() and entry.is_dir() and entry != path)
    sequences = {entry.name: _sort_frames(_list_files(entry, f"*{files[0].suffix}")) for entry in siblings}
    sibling_stems = {name: [file.stem for file in sequence] for name, sequence in sequences.items() if sequence}
    pairing = pair_frames(camera_stems)
    with suppress(EdgeError):  # the neighbouring directories may be unrelated
        pairing = pair_frames(camera_stems | sibling_stems)
    instants = pairing.instants[path.name]
    return pairing.frame_indices[instants], None if pairing.times_ns is None else pairing.times_ns[instants]


def _compute_duration_s(times_s: list[float]) -> float:
    return times_s[-1] + (float(np.median(np.diff(times_s))) if len(times_s) > 1 else 1.0)


def _read_timestamps_s(path: Path, frame_count: int) -> list[float]:
    """Return this track's times in timestamps.csv, from the take's start; empty if it lists none for the track."""
    table = path.parent / "timestamps.csv"
    if not table.exists():
        return []
    try:
        lines = table.read_text(encoding="utf-8-sig").lower().splitlines()
        rows = list(csv.DictReader(lines, skipinitialspace=True))
        (column,) = _SECONDS_PER_UNIT.keys() & rows[0].keys()
        entries = [(row.get("camera"), float(row[column]) * _SECONDS_PER_UNIT[column]) for row in rows]
    except (ValueError, TypeError, IndexError, csv.Error) as error:
        raise EdgeError(f"{table}: a node reads comma-separated columns time_s and, optionally, camera.") from error
    start_s, name = min(time_s for _, time_s in entries), path.stem.lower().removesuffix("_colour")
    times_s = [time_s - start_s for camera, time_s in entries if camera in (None, name)]
    if times_s and (len(times_s) != frame_count or not all(a < b for a, b in pairwise(times_s))):
        raise EdgeError(
            f"{table}: {path.name} needs {frame_count} increasing times, and has {len(times_s)}. Give one per frame."
        )
    return times_s


def _read_image(file: Path) -> NDArray:
    data = file.read_bytes()
    # OpenCV either keeps alpha or applies the EXIF orientation.
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR if b"exif" in data[:4096].lower() else cv2.IMREAD_UNCHANGED
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if image is None or image.dtype not in (np.uint8, np.uint16):
        raise EdgeError(f"{file}: the image is truncated, damaged or in an unsupported format. Copy it again.")
    return pixels.composite_alpha(image) if image.shape[2:] == (4,) else image


def _read_mirroring_matrix(path: Path) -> tuple[int, ...]:
    """Return the display matrix of an MP4 if it mirrors, which OpenCV would misread as a rotation; else ()."""
    with path.open("rb") as file, suppress(struct.error):
        for _ in _find_boxes(file, path.stat().st_size, (b"moov", b"trak", b"tkhd")):
            header = file.read(88)
            matrix = struct.unpack_from(">9i", header, 52 if header[:1] == b"\1" else 40)  # by box version
            if matrix[0] * matrix[4] < matrix[1] * matrix[3]:
                return matrix
    return ()


def _find_boxes(file: BinaryIO, end: int, box_types: tuple[bytes, ...]) -> Iterator[None]:
    """Position `file` at the content of each ISO base media box with the nested path `box_types`."""
    while (start := file.tell()) + 8 <= end:
        size, box_type = struct.unpack(">I4s", file.read(8))
        size = struct.unpack(">Q", file.read(8))[0] if size == 1 else size
        if size < 8 or start + size > end:
            return
        if box_type == box_types[0]:
            yield from _find_boxes(file, start + size, box_types[1:]) if box_types[1:] else [None]
        file.seek(start + size)
