"""The streaming STIP detector: it takes frames in order, and returns each point once its patch is complete."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise, product

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.stips.buffers import Arena
from ninesight.stips.descriptors import DESCRIPTOR_LENGTH
from ninesight.stips.points import Stips, concatenate_stips, sort_stips
from ninesight.stips.scales import BATCH_LENGTH, PyramidLevel, ScaleDetector, SpatialScale
from ninesight.stips.settings import BORDER_PX, DEFAULT_SETTINGS, SIGMA2, StipSettings
from ninesight_calibration.errors import InputError

type _Scales = list[tuple[int, float]]  # pyramid levels, each with a sigma2 on that level


def _list_scales(settings: StipSettings) -> _Scales:
    return list(product(range(settings.levels), SIGMA2))


class StipStream:
    """Multi-scale Harris3D with HOG and HOF, in constant memory. `scales` restricts it to some spatial scales."""

    def __init__(
        self,
        shape: tuple[int, int],
        settings: StipSettings = DEFAULT_SETTINGS,
        *,
        scales: _Scales | None = None,
        arena: Arena | None = None,
    ) -> None:
        self._shape, self._settings, self._frame_count = shape, settings, 0
        scales, arena = scales or _list_scales(settings), arena or Arena()
        self._levels: list[PyramidLevel] = []
        for index in range(max(scales)[0] + 1):
            self._levels.append(level := PyramidLevel(arena, index, shape))
            shape = level.grid[:2]
        self._scales = [
            SpatialScale(arena, self._levels[index], sigma2, max(settings.tau2)) for index, sigma2 in scales
        ]
        self._detectors = [
            [ScaleDetector(arena, scale, tau2, settings) for tau2 in settings.tau2] for scale in self._scales
        ]
        length = DESCRIPTOR_LENGTH * len(settings.patch_sigmas)
        self._empty = Stips(np.empty((0, 5), np.float32), np.empty((0, length), np.float32), np.empty(0, np.float32))

    def update(self, frame: NDArray[np.uint8]) -> Stips:
        """Add the next frame, and return the points that it completes. At the defaults they lag by 11 to 17 frames."""
        return self._add_batch([frame])

    def finish(self) -> Stips:
        """Return the points of the last frames. No frame may be added afterwards."""
        max_lag = max(detector.lag for detectors in self._detectors for detector in detectors)
        ticks = range(self._frame_count, self._frame_count + max_lag)
        batches = (ticks[start : start + BATCH_LENGTH] for start in range(0, max_lag, BATCH_LENGTH))
        return concatenate_stips(map(self._advance_scales, batches))

    def follow(self, frames: Iterable[NDArray[np.uint8]]) -> Iterator[Stips]:
        """Yield the points that each batch of `frames` completes, then those of `finish`. Faster than `update`."""
        frames = iter(frames)
        for first_frame in frames:
            yield self._add_batch(chain([first_frame], islice(frames, BATCH_LENGTH - 1)))
        yield self.finish()

    def _add_batch(self, frames: Iterable[NDArray[np.uint8]]) -> Stips:
        first_tick = self._frame_count
        for index, frame in enumerate(frames):
            if frame.shape != self._shape or frame.dtype != np.uint8:
                raise InputError(
                    f"frame: got {frame.dtype} with shape {frame.shape}; this stream requires uint8 with {self._shape}."
                )
            self._levels[0].images[index] = frame
            for source, target in pairwise(self._levels):
                cv2.pyrDown(source.images[index], target.images[index])
            self._frame_count += 1
        return self._advance_scales(range(first_tick, self._frame_count))

    def _advance_scales(self, ticks: range) -> Stips:
        parts: list[Stips | None] = []
        for scale, detectors in zip(self._scales, self._detectors, strict=True):
            if ticks.start < self._frame_count:
                scale.smooth_frames(ticks)
            parts += [detector.advance_stages(ticks, self._frame_count) for detector in detectors]
        stips = concatenate_stips([self._empty, *filter(None, parts)])
        _, y, x, sigma2, _ = stips.points.T
        margin_px = np.minimum(np.minimum(y, self._shape[0] - 1 - y), np.minimum(x, self._shape[1] - 1 - x))
        if self._settings.has_scaled_margins:
            margin_px /= 2 ** (np.log2(sigma2 / SIGMA2[0]) // 2)
        return stips[margin_px >= BORDER_PX]


def detect_stips(video: NDArray[np.uint8], settings: StipSettings = DEFAULT_SETTINGS) -> Stips:
    """The space-time interest points of a (frames, height, width) uint8 video, in time order."""
    video = np.asarray(video)
    if video.ndim != 3 or video.dtype != np.uint8 or not all(video.shape[1:]):
        raise InputError(
            f"video: got {video.dtype} with shape {video.shape}; a (frames, height, width) uint8 video is required."
        )
    # Three passes of similar size share a third of the memory that one would need, so more of it stays in the cache.
    scales, arena, parts = _list_scales(settings), Arena(), list[Stips]()
    for group in filter(None, (scales[:1], scales[1:2], scales[2:])):
        parts += StipStream(video.shape[1:], settings, scales=group, arena=arena).follow(video)
        arena.release_arrays()
    return sort_stips(concatenate_stips(parts))
