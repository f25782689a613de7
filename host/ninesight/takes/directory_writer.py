"""Writing a take as a directory."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.takes.images import encode_jpeg, encode_png
from ninesight.takes.layout import DEPTH_COLOUR
from ninesight_calibration.files import check_new_directory, chown_to_directory_owner, create_directories, create_file
from ninesight_calibration.rig import DEPTH_CAMERA


def write_take(directory: Path, names: Sequence[str], frame_sets: Iterable[FrameSet], fps: float) -> None:
    """Atomically write evenly spaced 8-bit views as one MJPEG AVI per camera, and depth as PNG files."""
    check_new_directory(directory)
    create_directories(directory.parent)
    rate = Fraction(fps).limit_denominator(1001)
    with tempfile.TemporaryDirectory(prefix=".", dir=directory.parent) as parent:
        temporary_path = Path(parent).absolute() / "take"
        chown_to_directory_owner(Path(parent))
        create_directories(temporary_path, 0o700)
        with ExitStack() as stack:
            videos: dict[str, OutputContainer] = {}
            for index, frame_set in enumerate(frame_sets):
                images = [*zip(names, frame_set.views, strict=True), (DEPTH_COLOUR, frame_set.depth_colour)]
                for name, image in images:
                    if image is not None:
                        if name not in videos:
                            create_file(video_path := temporary_path / f"{name}.avi", private=True).close()
                            videos[name] = stack.enter_context(av.open(str(video_path), "w"))
                        _append_frame(videos[name], image, index, rate)
                if frame_set.depth_mm is not None:
                    create_directories(temporary_path / DEPTH_CAMERA)
                    with create_file(temporary_path / DEPTH_CAMERA / f"{index:06}.png", private=True) as file:
                        file.write(encode_png(frame_set.depth_mm))
        temporary_path.replace(directory)


def _append_frame(video: OutputContainer, image: NDArray, index: int, rate: Fraction) -> None:
    if not video.streams:
        height, width = image.shape[:2]
        video.add_stream("mjpeg", rate, width=width, height=height, pix_fmt="yuvj420p")
    packet = av.Packet(encode_jpeg(image))
    packet.stream, packet.time_base, packet.is_keyframe = video.streams[0], 1 / rate, True
    packet.pts = packet.dts = index
    video.mux(packet)
