"""Fits the default model and exports it as one ONNX graph.

Two ridge regressions take the STIPs' VLAD vector, or the flow descriptor. The class regression separates the gestures.
The acceptance regression is also trained on non-gestures, and scores how well a class matches. Held-out outputs
calibrate both.
If the takes' arms were tracked, this evidence is added to the margins of the trajectory classifier.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.kernel_ridge import KernelRidge

from ninesight.common.onnx_graph import Graph, Shapes
from ninesight.features.flow_features import DescriptorEncoder, FlowFeatures
from ninesight.features.points import Points, flip_points_vertically
from ninesight.features.trajectories import WINDOW_SHAPE
from ninesight.features.vlad import VladEncoder
from ninesight.features.volume_features import VolumeFeatures
from ninesight.focus.arrays import Float32Array
from ninesight.recognition.model import (
    INPUT_NAME,
    MARGINS_OUTPUT,
    NONE_LABEL,
    OUTPUT_NAME,
    SIDES_INPUT,
    WINDOWS_INPUT,
    GestureModel,
    ModelMetadata,
)
from ninesight.recognition.rules import DEFAULT_MIN_SCORE
from ninesight.training.cross_validation import Split, get_person_groups, split_by_group
from ninesight.training.example import Example
from ninesight.training.flow_acceptance import PrototypeLimit
from ninesight.training.handedness import PointTransform, select_hand_transforms
from ninesight.training.prototypes import TrajectoryClassifier, list_untracked_labels
from ninesight.training.summary import FalseEventEstimate, HeldOutResult, HeldOutUnit

_RIDGE_ALPHA = 0.3
_MAX_FOLD_COUNT = 4
_MAX_ROW_COUNT = 5000  # beyond this, synthetic rows are subsampled, which bounds the cost
_FLICKER_EXTENT_CELLS = 9  # foliage flicker is smaller than this
_ACCEPTANCE_MARGIN = 0.35  # this far below the typical acceptance output, the acceptance score is 0.5
_ACCEPTANCE_SCALE = 0.06  # an increase of this size multiplies the odds by e
# How STIP evidence enters a gesture's trajectory margin, by the number of gestures. The regressions become reliable
# with many gestures, since each is a negative example for the others.
_GESTURE_COUNTS = 1, 2, 3, 8
_NEUTRAL_ACCEPTANCES = 0.75, 0.55, 0.42, 0.28  # the acceptance output that adds nothing
_ACCEPTANCE_WEIGHTS = 1.5, 1.5, 1.5, 10
_CLASS_WEIGHTS = 1.5, 1.5, 1.5, 12  # of the class output's shortfall from the best class
_MAX_ACCEPTANCE_BONUS = 5.0
_MARKED_ACCEPTANCE_WEIGHT = 6.0  # at least, if events were marked without trajectories, so that they still count
_MIN_MARGIN = -8.0  # lower margins count as this, so that STIPs decide where tracking failed
_SCORE_TEMPERATURE = 2.0


@dataclass(frozen=True)
class _ScoreCalibration:
    """The defaults apply when nothing can be held out."""

    inverse_temperature: float = 12.0
    typical_acceptance: float = 0.65  # the median acceptance output of held-out gestures and their augmentations


@dataclass(frozen=True)
class _HeldOutOutput:
    """The regression outputs for one example, from a fold that did not train on it."""

    label: str
    class_outputs: NDArray  # (gestures,)
    acceptance_outputs: NDArray  # (1 + positives, gestures): the example, then its positive augmentations


class _Classifiers:
    def __init__(self, examples: Sequence[Example], labels: list[str], features: VolumeFeatures | FlowFeatures) -> None:
        vlad = VladEncoder([example.points for example in examples]) if isinstance(features, VolumeFeatures) else None
        self.encoder = vlad or DescriptorEncoder()
        self.acceptance_limit = None if vlad else PrototypeLimit(examples, labels)
        points_by_label = {label: [each.points for each in examples if each.label == label] for label in labels}
        trained_points = {label: each for label, each in points_by_label.items() if each}
        transforms = select_hand_transforms(trained_points, vlad) if vlad else {}
        is_tracked = all(points_by_label.values()) and not list_untracked_labels(examples)
        self.trajectories = TrajectoryClassifier(examples, labels, transforms) if is_tracked else None
        self.has_marked_points = any(each.is_marked_event and not each.windows for each in examples)
        point_sets, row_labels = zip(*_build_rows(examples, transforms, has_stips=bool(vlad)), strict=True)
        vectors = np.array([self.encoder(points) for points in point_sets])
        targets, gram = _encode_one_hot(row_labels, labels), vectors @ vectors.T
        duals = np.zeros((2, *targets.shape), np.float32)
        for dual, rows in zip(duals, (targets.any(axis=1), np.ones(len(targets), bool)), strict=True):
            ridge = KernelRidge(alpha=_RIDGE_ALPHA, kernel="precomputed")
            dual[rows] = ridge.fit(gram[np.ix_(rows, rows)], targets[rows]).dual_coef_
        self.weights = vectors.T @ duals  # (class and acceptance, vector length, gestures)

    def compute_outputs(self, example: Example) -> _HeldOutOutput:
        point_sets = example.points, *example.positives
        vectors = np.array([self.encoder(points) for points in point_sets])
        class_outputs, acceptance_outputs = vectors @ self.weights
        if self.acceptance_limit:
            acceptance_outputs = self.acceptance_limit.limit_outputs(vectors, acceptance_outputs)
        return _HeldOutOutput(example.label, class_outputs[0].astype(float), acceptance_outputs.astype(float))


@dataclass(frozen=True)
class _Fold:
    classifiers: _Classifiers
    tested: list[Example]
    outputs: list[_HeldOutOutput]


def fit_model(
    examples: Sequence[Example], features: VolumeFeatures | FlowFeatures
) -> tuple[bytes, HeldOutResult | None, FalseEventEstimate | None]:
    """The content of the ONNX file, the cross-validated result on held-out people or takes, and the bank's result."""
    labels = _list_gesture_labels(examples)
    min_extent_cells = _compute_min_extent_cells(examples)
    metadata = ModelMetadata(
        format=1, labels=[*labels, NONE_LABEL], features=features, min_extent_cells=min_extent_cells
    )
    unit, splits = _split_examples(examples)
    folds = []
    for train_indices, test_indices in splits:
        classifiers = _Classifiers([examples[index] for index in train_indices], labels, features)
        tested = [examples[index] for index in test_indices]
        folds.append(_Fold(classifiers, tested, [*map(classifiers.compute_outputs, tested)]))
    calibration = _calibrate_scores([output for fold in folds for output in fold.outputs], labels, unit)
    classifiers = _Classifiers(examples, labels, features)
    false_events = classifiers.trajectories.false_events if classifiers.trajectories else None
    return _export_model(classifiers, calibration, metadata), _score_folds(folds, metadata, unit), false_events


def fit_uncalibrated_model(examples: Sequence[Example], features: VolumeFeatures | FlowFeatures) -> bytes:
    """A model with the same best gestures as that of `fit_model`, but approximate scores. It needs no folds."""
    labels = _list_gesture_labels(examples)
    metadata = ModelMetadata(format=1, labels=[*labels, NONE_LABEL], features=features)
    return _export_model(_Classifiers(examples, labels, features), _ScoreCalibration(), metadata)


def _list_gesture_labels(examples: Sequence[Example]) -> list[str]:
    return sorted({example.label for example in examples} - {NONE_LABEL})


def _compute_min_extent_cells(examples: Sequence[Example]) -> int:
    """A normalised volume hides how little moved, so flicker can match a wave. Small gestures lower the limit."""
    extents = (example.extent_cells for example in examples if example.label != NONE_LABEL)
    return min([_FLICKER_EXTENT_CELLS, *(cells // 2 for cells in extents if cells is not None)])


def _export_model(classifiers: _Classifiers, calibration: _ScoreCalibration, metadata: ModelMetadata) -> bytes:
    graph, gesture_count = Graph(), len(metadata.labels) - 1
    vector = classifiers.encoder.add_to_graph(graph, INPUT_NAME)
    class_outputs, acceptance_outputs = (graph("MatMul", vector, weights) for weights in classifiers.weights)
    if classifiers.acceptance_limit:
        acceptance_outputs = classifiers.acceptance_limit.add_to_graph(graph, vector, acceptance_outputs)
    scores = _add_stip_scores(graph, class_outputs, acceptance_outputs, calibration)
    inputs: Shapes = {INPUT_NAME: classifiers.encoder.input_shape}
    outputs: Shapes = {OUTPUT_NAME: (1, gesture_count + 1)}
    if trajectories := classifiers.trajectories:
        # Optional inputs, so that the points alone still give scores.
        graph.set_default(WINDOWS_INPUT, np.empty((0, *WINDOW_SHAPE)))
        graph.set_default(SIDES_INPUT, np.empty(0))
        margins = trajectories.add_to_graph(graph, WINDOWS_INPUT, SIDES_INPUT, MARGINS_OUTPUT)
        fused_scores = _add_fused_scores(
            graph, margins, class_outputs, acceptance_outputs, gesture_count, classifiers.has_marked_points
        )
        scores = graph("Where", graph("Greater", graph("Size", SIDES_INPUT), 0), fused_scores, scores)
        inputs = {**inputs, WINDOWS_INPUT: ("windows", *WINDOW_SHAPE), SIDES_INPUT: ("windows",)}
        outputs = {**outputs, MARGINS_OUTPUT: ("windows", gesture_count)}
        metadata = metadata.model_copy(update={"format": 2, "window_durations_s": trajectories.durations_s})
    elif isinstance(metadata.features, FlowFeatures):
        metadata = metadata.model_copy(update={"format": 2})
    graph("Identity", scores, output=OUTPUT_NAME)
    return graph.export(inputs, outputs, metadata)


def _add_stip_scores(graph: Graph, class_outputs: str, acceptance_outputs: str, calibration: _ScoreCalibration) -> str:
    probabilities = graph("Softmax", graph("Mul", class_outputs, calibration.inverse_temperature))
    best_output = graph("ReduceSum", graph("Mul", graph("Hardmax", probabilities), acceptance_outputs), [1])
    excess = graph("Sub", best_output, calibration.typical_acceptance - _ACCEPTANCE_MARGIN)
    acceptance_score = graph("Sigmoid", graph("Div", excess, _ACCEPTANCE_SCALE))
    gesture_scores, none_score = graph("Mul", probabilities, acceptance_score), graph("Sub", 1.0, acceptance_score)
    return graph("Concat", gesture_scores, none_score, axis=1)


def _add_fused_scores(
    graph: Graph, margins: str, class_outputs: str, acceptance_outputs: str, count: int, has_marked_points: bool
) -> str:
    """A softmax over the `count` gestures' evidence, in which `none` has the evidence 0."""
    best_margins = graph("ReduceMax", graph("Concat", margins, np.full((1, count), _MIN_MARGIN), axis=0), [0])
    neutral, acceptance_weight, class_weight = (
        float(np.interp(count, _GESTURE_COUNTS, each))
        for each in (_NEUTRAL_ACCEPTANCES, _ACCEPTANCE_WEIGHTS, _CLASS_WEIGHTS)
    )
    acceptance_weight = max(acceptance_weight, _MARKED_ACCEPTANCE_WEIGHT * has_marked_points)
    acceptance = graph("Mul", graph("Sub", acceptance_outputs, neutral), acceptance_weight)
    shortfall = graph("Mul", graph("Sub", class_outputs, graph("ReduceMax", class_outputs, [1])), class_weight)
    evidence = graph("Sum", best_margins, graph("Min", acceptance, _MAX_ACCEPTANCE_BONUS), shortfall)
    logits = graph("Concat", graph("Div", evidence, _SCORE_TEMPERATURE), np.zeros((1, 1)), axis=1)
    return graph("Softmax", logits)


def _build_rows(
    examples: Sequence[Example], transforms: Mapping[str, PointTransform], has_stips: bool
) -> list[tuple[Points, str]]:
    """The labelled rows of the regressions: the examples, then the synthetic rows derived from them."""
    synthetic_rows: list[tuple[Points, str]] = []
    for example in examples:
        negatives = (*example.negatives, flip_points_vertically(example.points)) if has_stips else example.negatives
        synthetic_rows += [(points, example.label) for points in example.positives]
        synthetic_rows += [(points, NONE_LABEL) for points in negatives]
        if transform := transforms.get(example.label):
            sources = example.points, *example.mirrorable_positives
            synthetic_rows += [(transform(points), example.label) for points in sources]
    max_synthetic_count = max(_MAX_ROW_COUNT - len(examples), len(examples))
    indices = np.random.default_rng(0).permutation(len(synthetic_rows))[:max_synthetic_count]
    return [(example.points, example.label) for example in examples] + [synthetic_rows[index] for index in indices]


def _encode_one_hot(row_labels: Sequence[str], labels: list[str]) -> Float32Array:
    return (np.array(row_labels)[:, None] == labels).astype(np.float32)


def _split_examples(examples: Sequence[Example]) -> tuple[HeldOutUnit, list[Split]]:
    """Folds by subject if at least two people performed each gesture, and otherwise by take.

    Marked events are never tested, nor is a label that has no training example in the fold.
    """
    labels, is_marked = [each.label for each in examples], [each.is_marked_event for each in examples]
    performers = {
        (each.label, each.subject) for each in examples if each.label != NONE_LABEL and not each.is_marked_event
    }
    if min(Counter(label for label, _ in performers).values(), default=0) > 1:
        unit, groups = HeldOutUnit.SUBJECT, get_person_groups([each.subject for each in examples], is_marked)
    else:
        take_ids = [None if each.is_marked_event else each.take_id or str(k) for k, each in enumerate(examples)]
        unit, groups = HeldOutUnit.TAKE, take_ids
    splits = []
    for train_indices, test_indices in split_by_group(labels, groups, _MAX_FOLD_COUNT):
        trained_labels = {labels[index] for index in train_indices}
        testable_labels = trained_labels | {NONE_LABEL} if trained_labels - {NONE_LABEL} else set()
        if test_indices := [k for k in test_indices if labels[k] in testable_labels and not is_marked[k]]:
            splits.append((train_indices, test_indices))
    return unit, splits


def _calibrate_scores(outputs: Sequence[_HeldOutOutput], labels: list[str], unit: HeldOutUnit) -> _ScoreCalibration:
    gestures, default = [output for output in outputs if output.label != NONE_LABEL], _ScoreCalibration()
    if not gestures:
        return default
    targets = _encode_one_hot([output.label for output in gestures], labels)
    inverse_temperature = _fit_inverse_temperature(np.array([output.class_outputs for output in gestures]), targets)
    if unit is HeldOutUnit.TAKE:  # one person's takes are more alike than another person's will be
        return _ScoreCalibration(inverse_temperature)
    acceptances = np.concatenate([output.acceptance_outputs[:, labels.index(output.label)] for output in gestures])
    # The lower bound keeps a poor dataset from accepting every movement.
    return _ScoreCalibration(inverse_temperature, max(float(np.median(acceptances)), default.typical_acceptance))


def _fit_inverse_temperature(class_outputs: NDArray, targets: NDArray) -> float:
    """The softmax scale that minimises the cross-entropy of held-out gestures."""
    # Label smoothing by one sample keeps a small error-free dataset from giving overconfident scores.
    smoothed = (targets * len(targets) + 1 / targets.shape[1]) / (len(targets) + 1)
    result = minimize_scalar(lambda scale: -(smoothed * log_softmax(scale * class_outputs, 1)).sum(), bounds=(2, 30))
    return float(result.x)


def _score_folds(folds: list[_Fold], metadata: ModelMetadata, unit: HeldOutUnit) -> HeldOutResult | None:
    """The events that each fold's exported model would raise. None if no gesture was held out."""
    confusion: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for fold in folds:
        # Calibrated on the other folds, since a threshold fitted to the tested outputs would inflate the accuracy.
        other_outputs = [output for other in folds if other is not fold for output in other.outputs]
        calibration = _calibrate_scores(other_outputs, metadata.labels[:-1], unit)
        model = GestureModel(_export_model(fold.classifiers, calibration, metadata))
        for example in fold.tested:
            label, score = model.predict_gesture(example.points, example.windows)
            confusion[example.label][label if score >= DEFAULT_MIN_SCORE else NONE_LABEL] += 1
    if not confusion.keys() - {NONE_LABEL}:
        return None
    accuracy = sum(row[label] for label, row in confusion.items()) / sum(len(fold.tested) for fold in folds)
    return HeldOutResult(unit, accuracy, {label: dict(row) for label, row in confusion.items()})
