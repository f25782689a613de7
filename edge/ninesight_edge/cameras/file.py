"""A source that plays a video, an image or a directory of images in real time, in place of a camera."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, repeat
from pathlib import Path

import cv2
from numpy.typing import NDArray

from ninesight_edge import wire
from ninesight_edge.cameras import Capture
from ninesight_edge.cameras.file_tracks import open_track
from ninesight_edge.errors import EdgeError

_MAX_LAG_NS = 250_000_000  # frames that are later than this are skipped, as a live camera would skip them


@dataclass(frozen=True)
class Settings:
    path: Path
    start_at: float | None = None  # Unix time of frame 0; default: when the node starts
    loop: bool = False
    fps: float | None = None  # for images or a raw stream without timestamps
    depth_colour: Path | None = None  # the depth sensor's colour images; default: those beside a `depth` directory
    crop: tuple[int, int, int, int] | None = None  # the sensor area to report

    def __post_init__(self) -> None:
        if self.fps is not None and not 0.01 <= self.fps <= 1000:
            raise EdgeError(f"fps must be from 0.01 to 1000, not {self.fps:g}")
        if self.start_at is not None and not 0 <= self.start_at < 8e9:
            raise EdgeError(f"start_at must be a Unix time in seconds, not {self.start_at:g}")


class FileCamera:
    def __init__(self, settings: Settings) -> None:
        path, colour_path = settings.path, settings.depth_colour
        if not colour_path and path.name == wire.DEPTH:
            colour_path = next(path.parent.glob("depth_colour*"), None)
        self._settings, self._track = settings, open_track(path, settings.fps)
        self._colour_track = open_track(colour_path, settings.fps) if colour_path else None
        delay_ns = 0 if settings.start_at is None else round(settings.start_at * 1e9) - time.time_ns()
        self._start_ns = time.monotonic_ns() + delay_ns
        self._captures = self._generate_captures()
        self._pending: Capture | None = None

    def read_frame(self, timeout_s: float) -> Capture | None:
        end_ns = time.monotonic_ns() + round(timeout_s * 1e9)
        try:
            while not self._pending and time.monotonic_ns() < end_ns:
                self._pending = next(self._captures)
        except StopIteration:
            raise EOFError from None
        due_ns = self._pending.time_ns if self._pending else end_ns + 1
        time.sleep(max(min(due_ns, end_ns) - time.monotonic_ns(), 0) / 1e9)
        if due_ns > end_ns:
            return None
        capture, self._pending = self._pending, None
        return capture

    def set_exposure(self, exposure_us: int, gain: float) -> None:
        """No effect on a recording."""

    def close(self) -> None:
        self._captures = iter(())

    def _generate_captures(self) -> Iterator[Capture | None]:
        """Yield each frame in order, or None for a frame that is more than _MAX_LAG_NS late."""
        settings, duration_s = self._settings, self._track.duration_s
        elapsed_loops = max(int((time.monotonic_ns() - self._start_ns) / 1e9 / duration_s), 0)
        if elapsed_loops and not settings.loop:
            raise EdgeError(f"{settings.path}: the file ended before now, given start_at. Change or remove start_at.")
        for loop_index in count(elapsed_loops) if settings.loop else [0]:
            colour_frames = iter(self._colour_track) if self._colour_track else repeat(None)
            for time_s, decode_image in self._track:
                colour_frame = next(colour_frames, None)
                time_ns = self._start_ns + round((loop_index * duration_s + time_s) * 1e9)
                if time.monotonic_ns() - time_ns > _MAX_LAG_NS:
                    yield None
                    continue
                image = decode_image()
                if not wire.is_within_limits(image.shape[:2]):
                    raise EdgeError(f"{settings.path}: exceeds the limit of {wire.MAX_PIXELS} pixels. Downscale it.")
                rgb: NDArray | None = cv2.cvtColor(colour_frame[1](), cv2.COLOR_BGR2RGB) if colour_frame else None
                if image.ndim == 3:
                    if rgb is None and image.itemsize == 1:
                        rgb = image[..., ::-1]
                    image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
                yield Capture(time_ns, image, rgb, settings.crop)


def open_camera(settings: Settings) -> FileCamera:
    cv2.setNumThreads(0)  # on small images, the thread pool's overhead exceeds its gain
    return FileCamera(settings)
