"""An H.264 video of generated images."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
from av.container import OutputContainer
from numpy.typing import NDArray

from ninesight.takes.media import open_container
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write, check_writable
from ninesight_edge.pixels import IntensityRange, convert_to_uint8, estimate_intensity_range

VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")
_SIGNATURE = "ninesight refocus"  # the comment that marks a video as replaceable
_TIME_BASE = Fraction(1, 90_000)
_ENCODER_OPTIONS = {"crf": "15", "preset": "veryfast"}


class VideoWriter:
    """Encodes grey or RGB images at the first one's size. 16-bit images are scaled by the first one's range."""

    def __init__(self, container: OutputContainer, fps: float) -> None:
        self._container, self._last_pts = container, -1
        self._stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), _ENCODER_OPTIONS)
        self._stream.cctx.pix_fmt, self._stream.cctx.time_base = "yuv420p", _TIME_BASE
        self._intensity_range: IntensityRange | None = None

    def write_image(self, image: NDArray, time_s: float) -> None:
        height, width = image.shape[:2]
        image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)  # 4:2:0 needs even sides
        if self._last_pts < 0:
            self._stream.cctx.height, self._stream.cctx.width = image.shape[:2]
            self._intensity_range = estimate_intensity_range([image]) if image.itemsize > 1 else None
        image = convert_to_uint8(image, self._intensity_range)
        frame = av.VideoFrame.from_ndarray(image, "gray" if image.ndim == 2 else "rgb24")
        self._last_pts = max(round(time_s / _TIME_BASE), self._last_pts + 1)
        frame.pts, frame.time_base = self._last_pts, _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def flush_frames(self) -> None:
        self._container.mux(self._stream.encode())


def check_output_video(path: Path, source: Path) -> None:
    """Raise InputError unless `path` is new or an earlier result, and lies outside the take at `source`."""
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        raise InputError(f"{path}: this format cannot be written. Choose one of {', '.join(VIDEO_SUFFIXES)}.")
    check_writable(path)
    if source.resolve() in (path.resolve(), *path.resolve().parents[:2]):
        raise InputError(f"{path}: this would change {source}, which is being read. Choose another --out.")
    if path.exists() and not (path.is_file() and _is_empty_or_signed(path)):
        raise InputError(f"{path}: this exists, and this command did not write it. Choose another name, or remove it.")


@contextmanager
def create_video(path: Path, fps: float) -> Iterator[VideoWriter]:
    """Yield a writer whose video replaces `path` if the block raises no exception. `fps` is the nominal rate."""
    with atomic_write(path, private=True) as temporary_path, av.open(str(temporary_path), "w") as container:
        container.metadata["comment"] = _SIGNATURE
        writer = VideoWriter(container, fps)
        yield writer
        writer.flush_frames()


def _is_empty_or_signed(path: Path) -> bool:
    with suppress(av.FFmpegError), open_container(path) as container:
        return _SIGNATURE in container.metadata.values()
    return not path.stat().st_size
