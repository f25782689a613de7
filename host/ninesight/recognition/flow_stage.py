"""The pipeline's stage for a model of flow features, which needs neither a person nor a still camera."""

import numpy as np

from ninesight.common.events import Gesture
from ninesight.features.flow_features import FlowFeatures, describe_cells
from ninesight.focus.arrays import UInt8Array
from ninesight.recognition.model import GestureModel
from ninesight.recognition.rules import EventRules
from ninesight.tracking.flow import FlowEstimator
from ninesight.tracking.flow_segmentation import FlowSegment, FlowSegmenter
from ninesight.tracking.segmentation import MAX_DURATION_S, MAX_HOLD_S


class FlowStage:
    """Classifies each movement alone and joined to the rejected ones before it, since a gesture may include a pause."""

    def __init__(self, model: GestureModel, features: FlowFeatures, rules: EventRules) -> None:
        self._rules = rules
        self._model, self._estimator, self._segmenter = model, FlowEstimator(features.flow), FlowSegmenter()
        self._rejected: list[FlowSegment] = []
        self._now_s = 0.0

    def add_image(self, time_s: float, image: UInt8Array) -> Gesture | None:
        """The best gesture, at any score, for the movement that ends with this image."""
        self._now_s, frame = time_s, self._estimator.add_image(time_s, image)
        return self._classify_segment(segment) if frame and (segment := self._segmenter.add_frame(frame)) else None

    def end_stream(self) -> Gesture | None:
        return self._classify_segment(segment) if (segment := self._segmenter.end_segment()) else None

    def _classify_segment(self, segment: FlowSegment) -> Gesture:
        is_resumed = bool(self._rejected) and 0 < segment.start_s - self._rejected[-1].end_s < MAX_HOLD_S
        parts = [each for each in self._rejected if is_resumed and segment.end_s - each.start_s < MAX_DURATION_S]
        parts.append(segment)
        candidates = (self._build_candidate(parts[index:]) for index in range(len(parts)))
        best = max(candidates, key=lambda candidate: candidate.score)
        self._rejected = [] if self._rules.meets_min_score(best) else parts
        return best

    def _build_candidate(self, parts: list[FlowSegment]) -> Gesture:
        descriptor = describe_cells(np.concatenate([part.cells for part in parts]))
        label, score = self._model.predict_gesture(descriptor)
        return Gesture(label, score, parts[0].start_s, parts[-1].end_s, self._now_s, None, 1, descriptor)
