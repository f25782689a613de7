"""A take stored as one video, one image or one directory of images per camera."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.takes import layout, timing
from ninesight.takes.image_sequence import ImageSequence
from ninesight.takes.layout import DEPTH_COLOUR, Grid
from ninesight.takes.media import MediaType, identify_media, list_entries, warn_skipped
from ninesight.takes.take import Take, Times, check_aspect_ratio, check_set_size, estimate_period_ns, sample_indices
from ninesight.takes.video import VideoReader
from ninesight_calibration.camera import Camera
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import DEPTH_CAMERA, Rig
from ninesight_edge.pixels import RANGE_SAMPLE_COUNT, IntensityRange, convert_to_uint8, estimate_intensity_range

log = logging.getLogger(__name__)


class DirectoryTake(Take):
    def __init__(
        self, path: Path, rig: Rig | None, grid: Grid | None, fps: float | None, timed: bool, apply_exif: bool
    ) -> None:
        self.path, self._rig, self._has_grid, self._timed = path, rig, grid is not None, timed
        if path.is_dir():
            sources, depth_streams = layout.list_sources(path)
            candidates = {entry: kind for entry, kind in sources.items() if entry not in depth_streams.values()}
            cameras = layout.select_cameras(candidates, rig.names if rig else (), grid, path)
        else:
            sources, depth_streams, cameras = {path: identify_media(path) or MediaType.VIDEO}, {}, [path]
            layout.check_fills_grid([path.name], grid, path)
        self._cameras = [layout.get_stream_name(entry) for entry in cameras]
        if len({*self._cameras}) < len(cameras):
            raise InputError(f"{path}: two cameras' files differ only in their extensions. Keep one, or rename it.")
        self.names, self.crops = rig.names if rig else tuple(self._cameras), {}
        self.has_depth = DEPTH_CAMERA in depth_streams
        self._tracks: dict[str, timing.Track] = {
            name: self._open_video(name, entry)
            if sources[entry] is MediaType.VIDEO
            else ImageSequence(entry, apply_exif)
            for name, entry in [*zip(self._cameras, cameras, strict=True), *depth_streams.items()]
        }
        self._group_frames(*timing.resolve_frame_times(path, self._tracks, self._cameras, fps, timed))

    def log_warnings(self) -> None:
        """Name the files that are not read, and the cameras that are absent from many sets."""
        if self.path.is_dir():
            used = {track.path for track in self._tracks.values()}
            warn_skipped(self.path, (entry for entry in list_entries(self.path) if entry not in used))
        for name, track in self._tracks.items():
            if isinstance(track, ImageSequence) and track.path.is_dir():
                frames = {*track.files}
                warn_skipped(track.path, (entry for entry in list_entries(track.path) if entry not in frames))
            if self._timed and (absent_count := int((self._frame_indices[name] < 0).sum())) > max(2, len(self) // 20):
                log.warning("%s has no image for %d of %d frames.", track.path, absent_count, len(self))

    def read_views(self, camera_index: int, set_indices: Sequence[int]) -> Iterator[NDArray | None]:
        name = self._cameras[camera_index]
        return self._read_track(name, self._frame_indices[name][[*set_indices]], colour=False)

    def _get_calibration(self, name: str) -> Camera | None:
        if self._rig and name in self._cameras:
            return self._rig.cameras[self._cameras.index(name)]
        return self._rig.depth_camera if self._rig else None

    def _open_video(self, name: str, path: Path) -> VideoReader:
        video, camera = VideoReader(path), self._get_calibration(name)
        if camera and camera.has_same_aspect_ratio(video.stored_size):  # calibrated with non-square pixels
            video.output_size = video.stored_size
        return video

    def _group_frames(self, times: Mapping[str, Times], paired_names: Collection[str]) -> None:
        """Compute `times_ns`, and the index of each track's frame in each set, which is -1 where it has none."""
        camera_times = [times[name] for name in self._cameras]
        is_paired = all(name in paired_names for name in self._cameras)
        if is_paired:
            sets_ns = reduce(np.union1d, camera_times)
        else:
            sets_ns = timing.build_timeline(camera_times, self._rig.reference if self._rig else len(camera_times) // 2)
        self.times_ns, set_period_ns = sets_ns - sets_ns[0], estimate_period_ns(sets_ns)
        self._frame_indices = {}
        for name, frames_ns in times.items():
            period_ns = estimate_period_ns(frames_ns)
            # File names pair frames exactly. Only a slower camera in a timed take repeats a frame.
            is_exact = is_paired and name in self._cameras and not (self._timed and period_ns > 1.5 * set_period_ns)
            tolerance_ns = 0 if is_exact else 0.75 * max(period_ns, set_period_ns)
            self._frame_indices[name] = timing.find_nearest_frames(frames_ns, sets_ns, tolerance_ns)

    def _read_sets(self, first: int, stop: int, colour: bool, depth: bool) -> Iterator[FrameSet]:
        names = [*self._tracks] if depth else self._cameras
        streams = [self._read_track(name, self._frame_indices[name][first:stop], colour) for name in names]
        first_shapes: dict[str, tuple[int, ...]] = {}
        for time_ns, *images in zip(self.times_ns[first:stop], *streams, strict=True):
            by_name = dict(zip(names, images, strict=True))
            views = images[: len(self._cameras)]
            if self._has_grid:
                self._check_equal_sizes(views)
                views = [self._resize_to_first_shape(name, by_name[name], first_shapes) for name in self._cameras]
            yield FrameSet(int(time_ns), views, by_name.get(DEPTH_CAMERA), by_name.get(DEPTH_COLOUR))

    def _read_track(self, name: str, indices: NDArray[np.int64], colour: bool) -> Iterator[NDArray | None]:
        """Yield the validated frame at each of the non-decreasing `indices`, or None for -1."""
        track, camera = self._tracks[name], self._get_calibration(name)
        images = track.read_images(map(int, np.unique(indices[indices >= 0])), colour or name == DEPTH_CAMERA)
        last_index = -1
        for index in indices:
            if index > last_index:
                last_index, image = index, next(images)
                source = track.files[index] if isinstance(track, ImageSequence) else track.path
                check_set_size(image, len(self._cameras), source)
                if camera:
                    check_aspect_ratio(image, camera, source)
                if name == DEPTH_CAMERA:
                    if image.dtype != np.uint16 or image.ndim != 2:
                        raise InputError(f"{source}: this is not a depth map. Save 16-bit grey PNGs, in millimetres.")
                elif image.dtype != np.uint8 and (name == DEPTH_COLOUR or not colour):
                    image = convert_to_uint8(image, self._colour_range if name == DEPTH_COLOUR else self._view_range)
            yield image if index >= 0 else None

    @cached_property
    def _view_range(self) -> IntensityRange:
        """One range for all cameras and frames, since a varying scale would look like motion."""
        return self._estimate_range(self._cameras)

    @cached_property
    def _colour_range(self) -> IntensityRange:
        return self._estimate_range([DEPTH_COLOUR])

    def _estimate_range(self, names: Sequence[str]) -> IntensityRange:
        tracks = [self._tracks[name] for name in names]
        return estimate_intensity_range(
            image
            for track in tracks
            for image in track.read_images(sample_indices(len(track), RANGE_SAMPLE_COUNT), False)
        )

    def _resize_to_first_shape(
        self, name: str, view: NDArray | None, first_shapes: dict[str, tuple[int, ...]]
    ) -> NDArray | None:
        """Give a camera's images one size throughout a read, as a video's frames have."""
        if view is None or view.shape[:2] == first_shapes.setdefault(name, view.shape[:2]):
            return view
        height, width = first_shapes[name]
        if abs(view.shape[1] * height / (view.shape[0] * width) - 1) > 0.02:
            raise InputError(
                f"{self._tracks[name].path}: the images change from {width}x{height} to "
                f"{view.shape[1]}x{view.shape[0]}. Give images of one aspect ratio and orientation."
            )
        return cv2.resize(view, (width, height), interpolation=cv2.INTER_AREA)

    def _check_equal_sizes(self, views: Sequence[NDArray | None]) -> None:
        """A camera at another scale than the rest may be cropped, which would blur the refocused image."""
        widths = [camera.resolution[0] for camera in self._rig.cameras] if self._rig else [1] * len(views)
        entries = zip(views, widths, self._cameras, strict=True)
        shapes = [(view.shape[:2], width, name) for view, width, name in entries if view is not None]
        if not shapes:
            return
        median_shape, median_width, _ = sorted(shapes, key=lambda s: s[0][0] * s[0][1] / s[1] ** 2)[len(shapes) // 2]
        for shape, width, name in shapes:
            if width == median_width and shape != median_shape:
                raise InputError(
                    f"{self._tracks[name].path}: the image is {shape[1]}x{shape[0]} and the others are "
                    f"{median_shape[1]}x{median_shape[0]}, so it may be cropped. Give uncropped images of one size."
                )
