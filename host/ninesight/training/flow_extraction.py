"""Extracts the flow recogniser's training examples from takes."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ninesight.features.flow_features import FlowFeatures, describe_cells
from ninesight.recognition.model import NONE_LABEL
from ninesight.takes import Annotation, open_take
from ninesight.tracking.flow import FlowCells, FlowEstimator, FlowFrame
from ninesight.tracking.flow_segmentation import FlowSegmenter
from ninesight.training.example import Example
from ninesight.training.flow_augmentation import sample_negative, sample_positive
from ninesight_calibration.rig import Rig

_POSITIVE_COUNT, _NEGATIVE_COUNT = 16, 16  # for each take
_MIN_GESTURE_WEIGHT = 0.2  # noise and compression alone stay below this


def read_gesture_cells(annotation: Annotation, rig: Rig, fps: float | None, features: FlowFeatures) -> FlowCells | None:
    """The cells of a whole take, in which the features find the gesture's limits. None if nothing moves."""
    cells = [frame.cells for frame in _iterate_frames(annotation, rig, fps, features)]
    return np.concatenate(cells) if any(each["weight"].max() > _MIN_GESTURE_WEIGHT for each in cells) else None


def extract_flow_examples(
    annotation: Annotation, rig: Rig, fps: float | None, features: FlowFeatures, augment: bool
) -> list[Example]:
    """One example for a gesture, or one for each movement in a `none` take. `augment` adds positives and negatives."""
    if annotation.label == NONE_LABEL:
        segmenter = FlowSegmenter()
        segments = [*map(segmenter.add_frame, _iterate_frames(annotation, rig, fps, features)), segmenter.end_segment()]
        movements = [segment.cells for segment in segments if segment]
    else:
        movements = [] if (cells := read_gesture_cells(annotation, rig, fps, features)) is None else [cells]
    take_id, examples = repr((annotation.path.resolve(), annotation.start_s, annotation.end_s)), []
    for cells in movements:
        example = Example(annotation.label, annotation.subject, describe_cells(cells), take_id=take_id)
        if augment:
            rng = np.random.default_rng(zlib.crc32(example.points.tobytes()))  # independent of the take's path and row
            positives = [describe_cells(sample_positive(cells, rng)) for _ in range(_POSITIVE_COUNT)]
            negatives = [describe_cells(sample_negative(cells, rng)) for _ in range(_NEGATIVE_COUNT)]
            example = replace(example, positives=positives, negatives=negatives)
        examples.append(example)
    return examples


def drop_ambiguous_negatives(examples: Sequence[Example]) -> list[Example]:
    """Remove each random negative that is as similar to some gesture take as that take's typical positive is."""
    gestures = [example for example in examples if example.label != NONE_LABEL and example.positives]
    if not gestures:
        return [*examples]
    descriptors = np.vstack([example.points for example in gestures])
    limits = [np.median(np.vstack(example.positives) @ example.points[0]) for example in gestures]
    return [
        replace(example, negatives=[each for each in example.negatives if (descriptors @ each[0] < limits).all()])
        for example in examples
    ]


def _iterate_frames(annotation: Annotation, rig: Rig, fps: float | None, features: FlowFeatures) -> Iterator[FlowFrame]:
    estimator, take = FlowEstimator(features.flow), open_take(annotation.path, rig, fps)
    for frame_set in take.frame_sets(start_s=annotation.start_s, end_s=annotation.end_s, depth=False):
        view = frame_set.views[rig.reference]
        if view is not None and (frame := estimator.add_image(frame_set.time_ns / 1e9, view)):
            yield frame
