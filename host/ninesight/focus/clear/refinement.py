"""Spatial and temporal filtering of the scene: a network mixes six candidate grey levels for each pixel."""

import cv2
import numpy as np

from ninesight.common.jit import float32, inline, kernel, uint64
from ninesight.focus.arrays import Float32Array, UInt8Array
from ninesight.focus.clear.moments import PAIR_WEIGHT, SCATTER, WEIGHT
from ninesight.focus.clear.network import Network, QuantizedNetwork
from ninesight.focus.clear.residuals import encode_feature
from ninesight.focus.clear.scene import SceneEstimate

_BLENDED, _FOCAL, _MEDIAN, _NEIGHBOURHOOD, _PREVIOUS, _REFERENCE, CANDIDATE_COUNT = range(7)
PIXEL_FEATURE_COUNT = 21
_HISTORY_RATE = 0.3
_SQUARE = np.ones((3, 3), np.uint8)


class SceneFilter:
    def __init__(self, network: Network, scene: SceneEstimate) -> None:
        self._network, self._past_support = QuantizedNetwork(network), np.zeros_like(scene.support)
        self.image = scene.blended
        self.features = np.empty((PIXEL_FEATURE_COUNT, *self.image.shape), np.uint8)
        self.candidates = np.empty((CANDIDATE_COUNT, *self.image.shape), np.uint8)

    def update_image(
        self, scene: SceneEstimate, reference_view: UInt8Array, reference_weights: UInt8Array, occluder_level: float
    ) -> None:
        candidates, features = self.candidates, self.features
        candidates[_BLENDED], candidates[_FOCAL], candidates[_PREVIOUS] = scene.blended, scene.focal, self.image
        cv2.medianBlur(scene.blended, 5, candidates[_MEDIAN])
        cv2.convertScaleAbs(scene.neighbourhood, candidates[_NEIGHBOURHOOD])
        candidates[_REFERENCE] = scene.blended
        cv2.copyTo(reference_view, reference_weights, candidates[_REFERENCE])
        _compute_features(
            candidates.reshape(CANDIDATE_COUNT, -1),
            scene.focal_moments.reshape(4, -1),
            scene.support.ravel(),
            self._past_support.ravel(),
            occluder_level,
            features.reshape(PIXEL_FEATURE_COUNT, -1),
        )
        features[13] = scene.fractions[0]
        cv2.blur(features[0], (5, 5), features[14])
        cv2.blur(features[5], (7, 7), features[15])
        cv2.blur(features[6], (5, 5), features[16])
        cv2.convertScaleAbs(cv2.morphologyEx(candidates[_MEDIAN], cv2.MORPH_GRADIENT, _SQUARE), features[17], 4)
        features[18] = reference_weights
        cv2.blur(reference_weights, (5, 5), features[19])
        cv2.convertScaleAbs(cv2.absdiff(candidates[_REFERENCE], scene.blended), features[20], 4)
        self.image = np.empty_like(self.image)
        gates = self._network(features).reshape(CANDIDATE_COUNT, -1)
        _mix_candidates(candidates.reshape(CANDIDATE_COUNT, -1), gates, self.image.ravel())
        cv2.accumulateWeighted(scene.support, self._past_support, _HISTORY_RATE)


@inline
def _encode_root(value: float, scale: float) -> np.int32:
    return encode_feature(float32(scale) * np.sqrt(abs(value)))


@kernel
def _compute_features(
    candidates: UInt8Array,
    focal_moments: Float32Array,
    support: Float32Array,
    past_support: Float32Array,
    occluder_level: float,
    out: UInt8Array,
) -> None:
    """Write rows 0 to 12: the amounts of evidence, and the differences between the candidates."""
    count, level = uint64(len(support)), float32(occluder_level)
    for row, values in enumerate((support, past_support, focal_moments[WEIGHT], focal_moments[PAIR_WEIGHT])):
        for i in range(count):
            out[row, i] = _encode_root(values[i], 110)
    for i in range(count):
        out[4, i] = _encode_root(focal_moments[SCATTER, i] / (focal_moments[PAIR_WEIGHT, i] + float32(0.1)), 8)
    pairs = (_BLENDED, _PREVIOUS), (_BLENDED, _MEDIAN), (_BLENDED, _FOCAL), (_FOCAL, _MEDIAN), (_PREVIOUS, _MEDIAN)
    for row, (a, b) in enumerate(pairs):
        for i in range(count):
            out[5 + row, i] = _encode_root(float32(candidates[a, i]) - float32(candidates[b, i]), 28)
    # An error usually lies towards the occluder's grey level.
    for row, other in enumerate((_MEDIAN, _NEIGHBOURHOOD, _PREVIOUS)):
        for i in range(count):
            nearness = abs(float32(candidates[other, i]) - level) - abs(float32(candidates[_BLENDED, i]) - level)
            out[10 + row, i] = encode_feature(float32(128) + float32(4) * nearness)


@kernel
def _mix_candidates(candidates: UInt8Array, gates: UInt8Array, out: UInt8Array) -> None:
    for i in range(uint64(len(out))):
        total, total_weight = float32(0), float32(0)
        for row in range(CANDIDATE_COUNT):
            weight = float32(gates[row, i]) - float32(0.95)
            total += weight * float32(candidates[row, i])
            total_weight += weight
        out[i] = np.int32(total / total_weight + float32(0.5))
