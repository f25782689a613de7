"""Tracks gains, ray weights and the scene over a stream of rectified views.

The estimate is recurrent: the opacities and the image of one frame are evidence for the next. Classifying the rays
costs most of a frame's time, so it runs only on key frames, whose weights are propagated to the frames between them.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import BoolArray, UInt8Array, stack_vertically
from ninesight.focus.clear.appearance import compute_appearance_features, compute_chroma_bins
from ninesight.focus.clear.gains import estimate_gain_errors
from ninesight.focus.clear.near_planes import NearPlaneSweep
from ninesight.focus.clear.network import Networks, QuantizedNetwork
from ninesight.focus.clear.propagation import propagate_values
from ninesight.focus.clear.refinement import SceneFilter
from ninesight.focus.clear.residuals import compute_residual_features
from ninesight.focus.clear.scene import PlaneSearch, SceneEstimate, SceneSweep
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.occlusion import scale_views
from ninesight.focus.parameters import DEFAULT_OCCLUSION
from ninesight.focus.photo_consistency import MAX_VOTE, sweep_plane

# Rows of `SceneTracker.features`.
_NEAR, _APPEARANCE, _RESIDUALS = slice(0, 4), slice(4, 8), slice(8, 13)
_FOCAL_CONSISTENCY, _OTHER_CONSISTENCY, _OPACITY, _LOCAL_OPACITY, _MEAN_OPACITY, RAY_FEATURE_COUNT = range(13, 19)
_FIRST_FRAME_ITERATIONS = 6
_FIRST_FRAME_NEAR_PLANE_COUNT, _NEAR_PLANE_COUNT = 10, 5
_FIRST_FRAME_SCENE_PLANE_COUNT, _SCENE_PLANE_COUNT = 7, 4  # besides the focal plane
_MAX_KEY_INTERVAL = 8  # frames; a power of 2, so that its reciprocals sum to exactly 1
_MAX_UNMATCHED_SUM = 0.16  # of the fractions of unmatched rays since the key frame, which wind and new objects raise
_SCENE_CHANGE_FRACTION = 0.25  # of unmatched rays: the tracker restarts, once the views have settled
_MIN_RESTART_INTERVAL = 64  # frames, since a restart takes as long as 30
_CONSISTENCY_PLANE_COUNT = 2
_REFERENCE_WEIGHT = 3.0  # the reference view is in register at every depth
_MAX_SCALE = 16  # limits the scale of a black frame
_SCALE_TOLERANCE = 0.08  # a constant scale keeps consecutive frames comparable


class _KeyFrame(NamedTuple):
    views: UInt8Array
    weights: UInt8Array
    present: BoolArray


class SceneTracker:
    opacities: UInt8Array
    weights: NDArray
    scene: SceneEstimate
    filter: SceneFilter

    def __init__(
        self, planes: DepthPlanes, valid_mask: UInt8Array, reference: int, near_mm: float, networks: Networks
    ) -> None:
        view_count, self._reference = len(valid_mask), reference
        self.planes, self.near_mm, self._valid_mask, self._frame_count = planes, near_mm, valid_mask, 0
        self._ray_network, self._pixel_network = QuantizedNetwork(networks.ray), networks.pixel
        self.view_weights = np.full(view_count, 1 / 255, np.float32)
        self.view_weights[reference] *= _REFERENCE_WEIGHT
        self.scratch = np.zeros((3, view_count, valid_mask[0].size), np.uint8)
        self._uniform_votes = np.minimum(valid_mask, MAX_VOTE)
        self._near_sweep = NearPlaneSweep(planes, near_mm, self._uniform_votes, self.scratch)
        self._scene_sweep = SceneSweep(planes, near_mm, self.view_weights, self.scratch)
        self.gains = np.ones(view_count)  # each view's brightness relative to the mean
        self.scale = 0.0  # `views` are the input times `scale`, divided by `gains`
        self.views = np.zeros_like(valid_mask)
        self.features = np.zeros((RAY_FEATURE_COUNT, *valid_mask.shape), np.uint8)
        self._key_frame: _KeyFrame | None = None
        self._staleness = 0.0  # of the key frame, which is replaced at 1
        self._has_scene_changed, self._next_restart_frame = False, 0
        self._occluder_level, self._next_gain_frame = 0.0, 0

    def update_scene(self, channels: UInt8Array, present: BoolArray, depth_mm: float) -> None:
        """`channels` is (channels, views, height, width), of which the first three are RGB if there are that many."""
        for _ in self.iterate_frame(channels, present, depth_mm):
            pass

    def iterate_frame(self, channels: UInt8Array, present: BoolArray, depth_mm: float) -> Iterator[bool]:
        """After each iteration, yield whether it classified the rays.

        The first frame has several iterations, since no earlier frame supplies its evidence.
        """
        grey_views = convert_channels_to_grey(channels)
        if (key := self._key_frame) is None:
            yield from self._iterate_first_frame(channels, grey_views, present, depth_mm)
            return
        self._frame_count += 1
        self._normalize_views(grey_views, present)
        self.weights, unmatched_fraction = propagate_values(self.views, key.views, key.weights)
        has_same_cameras = np.array_equal(present, key.present)
        if unmatched_fraction > _SCENE_CHANGE_FRACTION:
            self._has_scene_changed |= has_same_cameras
        elif self._has_scene_changed and self._frame_count >= self._next_restart_frame:
            self._next_restart_frame, self._has_scene_changed = self._frame_count + _MIN_RESTART_INTERVAL, False
            yield from self._iterate_first_frame(channels, grey_views, present, depth_mm)
            return
        self._staleness += max(1 / _MAX_KEY_INTERVAL, unmatched_fraction / _MAX_UNMATCHED_SUM)
        if is_key_frame := self._staleness >= 1 or not has_same_cameras:
            self.opacities = propagate_values(self.views, key.views, self.opacities)[0]
            if self._frame_count >= self._next_gain_frame:
                self._next_gain_frame = self._frame_count + DEFAULT_OCCLUSION.gain_interval_frames
                self._update_gains(grey_views, present, self.scene.depths_mm[:2], DEFAULT_OCCLUSION.gain_update_rate)
                self._normalize_views(grey_views, present)
            self._classify_rays(channels, grey_views, present, depth_mm, _NEAR_PLANE_COUNT)
        else:
            self.weights &= self._valid_mask
        self._update_image(
            present, depth_mm, PlaneSearch.PROBE if is_key_frame else PlaneSearch.NONE, _SCENE_PLANE_COUNT
        )
        yield is_key_frame

    def _iterate_first_frame(
        self, channels: UInt8Array, grey_views: UInt8Array, present: BoolArray, depth_mm: float
    ) -> Iterator[bool]:
        self._initialize_state(grey_views, present, depth_mm)
        for iteration in range(_FIRST_FRAME_ITERATIONS):
            self._update_gains(grey_views, present, self.scene.depths_mm[:2], rate=1)
            self._normalize_views(grey_views, present)
            self._classify_rays(channels, grey_views, present, depth_mm, _FIRST_FRAME_NEAR_PLANE_COUNT)
            search = PlaneSearch.ALL if iteration == 1 else PlaneSearch.PROBE
            self._update_image(present, depth_mm, search, _FIRST_FRAME_SCENE_PLANE_COUNT)
            yield True

    def _classify_rays(
        self,
        channels: UInt8Array,
        grey_views: UInt8Array,
        present: BoolArray,
        depth_mm: float,
        near_plane_count: int,
    ) -> None:
        """Update the opacities and weights, and make the current frame the key frame."""
        views, features = self.views, self.features
        chroma_bins = compute_chroma_bins(channels, grey_views) if len(channels) >= 3 else None
        valid_mask = self._valid_mask if present.all() else self._valid_mask * present[:, None, None]
        self._near_sweep.compute_features(views, present, self.opacities, near_plane_count, features[_NEAR])
        self._occluder_level = level = compute_appearance_features(
            views, chroma_bins, self.opacities, valid_mask, features[_APPEARANCE]
        )
        compute_residual_features(
            views, self.weights, present, self.planes, self.scene, self.filter.image, level, features[_RESIDUALS]
        )
        self._compute_opacity_features(present, depth_mm, self.scene.depths_mm[1 : 1 + _CONSISTENCY_PLANE_COUNT])
        self.opacities, self.weights = self._ray_network(features)
        self.weights &= valid_mask
        self._key_frame, self._staleness = _KeyFrame(views, self.weights, present), 0.0

    def _update_image(self, present: BoolArray, depth_mm: float, search: PlaneSearch, plane_count: int) -> None:
        views, weights, reference = self.views, self.weights, self._reference
        self.scene = self._scene_sweep.estimate_scene(views, weights, present, depth_mm, plane_count, search)
        self.filter.update_image(self.scene, views[reference], weights[reference], self._occluder_level)

    def _initialize_state(self, grey_views: UInt8Array, present: BoolArray, depth_mm: float) -> None:
        self.opacities, self.weights = np.full_like(self._valid_mask, 128), np.minimum(self._valid_mask, 16)
        self._update_gains(grey_views, present, [depth_mm], rate=1)
        views = self._normalize_views(grey_views, present)
        self._compute_opacity_features(present, depth_mm, ())
        self._near_sweep.rank_planes(views, present, self.features[_FOCAL_CONSISTENCY])
        self.scene = self._scene_sweep.estimate_scene(
            views, self.weights, present, depth_mm, _FIRST_FRAME_SCENE_PLANE_COUNT, PlaneSearch.ALL
        )
        self.filter = SceneFilter(self._pixel_network, self.scene)

    def _compute_opacity_features(self, present: BoolArray, depth_mm: float, other_depths_mm: Iterable[float]) -> None:
        """The previous opacities, and the photo-consistency on the scene's planes among the rays that they leave."""
        features, opacities = self.features, stack_vertically(self.opacities)
        votes: NDArray = cv2.convertScaleAbs(opacities, alpha=(1 - MAX_VOTE) / 255, beta=MAX_VOTE).reshape(
            self.views.shape
        )
        votes &= self._valid_mask
        features[_FOCAL_CONSISTENCY], features[_OTHER_CONSISTENCY], features[_OPACITY] = 0, 0, self.opacities
        features[_MEAN_OPACITY] = self.opacities[present, ::7, ::7].mean()
        for index, plane_mm in enumerate((depth_mm, *other_depths_mm)):
            scores = features[_OTHER_CONSISTENCY if index else _FOCAL_CONSISTENCY]
            sweep_plane(
                self.views,
                votes,
                self.planes.build_shift_plan(plane_mm, present),
                self.scratch,
                scores,
                self._valid_mask,
            )
        cv2.blur(opacities, (5, 5), stack_vertically(features[_LOCAL_OPACITY]))

    def _normalize_views(self, grey_views: UInt8Array, present: BoolArray) -> UInt8Array:
        """Equalise the gains, and approach the target brightness as far as possible without saturation."""
        levels = grey_views[present, ::7, ::7] / self.gains[present, None, None]
        scale = min(DEFAULT_OCCLUSION.target_brightness / max(levels.mean(), 1), 245 / max(levels.max(), 1), _MAX_SCALE)
        self.scale = self.scale if abs(self.scale / scale - 1) < _SCALE_TOLERANCE else scale
        self.views = scale_views(grey_views, self.scale / self.gains)
        return self.views

    def _update_gains(
        self, grey_views: UInt8Array, present: BoolArray, depths_mm: Iterable[float], rate: float
    ) -> None:
        plans = [self.planes.build_shift_plan(each, present) for each in (self._near_sweep.occluder_mm, *depths_mm)]
        self.gains *= estimate_gain_errors(grey_views, self._valid_mask, self.gains, plans, self.scratch) ** rate
        self.gains[present] /= self.gains[present].mean()


def convert_channels_to_grey(channels: UInt8Array) -> NDArray:
    if len(channels) < 3:
        return channels[0]
    red, green, blue = map(stack_vertically, channels[:3])
    return cv2.addWeighted(cv2.addWeighted(red, 0.5, blue, 0.5, 0), 0.5, green, 0.5, 0).reshape(channels.shape[1:])
