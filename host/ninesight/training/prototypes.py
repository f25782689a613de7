"""Fits the trajectory classifier: a prototype for each take and hand, and a threshold for each gesture.

A window's margin for a gesture is its score against that gesture's prototypes, less the gesture's threshold or, if
that is higher, its score against the nearest of the user's `none` movements. A window that is shorter than the
gesture's takes is penalised.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from ninesight.common.onnx_file import create_session
from ninesight.common.onnx_graph import Graph
from ninesight.features.trajectories import COLUMNS, WINDOW_DURATIONS_S, ArmWindows
from ninesight.focus.arrays import Float32Array
from ninesight.recognition.model import NONE_LABEL
from ninesight.training.encoder import EMBEDDING_LENGTH, BankName, load_bank, load_encoder
from ninesight.training.example import Example
from ninesight.training.handedness import PointTransform, is_time_reversed
from ninesight.training.summary import FalseEventEstimate

# Each budget is that of a model of one gesture. With n gestures, each gets more than 1 / n of it, since a movement
# that matches one gesture often matches others too.
_EVERYDAY_EVENTS_PER_HOUR = 20.0  # of the bank, in which people never rest
_OTHER_GESTURE_FRACTION = 0.1
_BUDGET_EXPONENT = -0.88
# The banks lack many real gestures, so a threshold also follows how far the takes score above the banks' limit.
_TYPICAL_HEADROOM, _HEADROOM_GAIN, _HEADROOM_RANGE = 3.0, 0.4, (-2.0, 5.0)
_SAME_SUBJECT_BONUS = 1.0  # by which one person's takes agree better than two people's
_SHORTNESS_PENALTY = 2.5  # for each factor of e by which a window is shorter than a gesture's takes
_SOFTNESS = 8.0  # of the maximum over a gesture's prototypes, in units of score
_MIN_NEGATIVE_MARGIN = -4.0  # a `none` movement further below every threshold adds nothing
_DURATION_RATIOS = (0.42, 2.7)  # of the windows that are searched, to each gesture's median duration
_EXCLUDED_SCORE = -150.0  # added for a prototype of the other hand


def list_untracked_labels(examples: Sequence[Example]) -> list[str]:
    """The gestures in most of whose takes no arm was tracked."""
    takes = [each for each in examples if each.label != NONE_LABEL and not each.is_marked_event]
    tracked = {each.label: [bool(other.windows) for other in takes if other.label == each.label] for each in takes}
    labels = {each.label for each in examples} - {NONE_LABEL}
    return sorted(label for label in labels if np.mean(tracked.get(label, [False])) < 0.5)


class TrajectoryClassifier:
    """Training runs the same ONNX nodes that are exported, so the two cannot differ."""

    def __init__(
        self, examples: Sequence[Example], labels: list[str], transforms: Mapping[str, PointTransform]
    ) -> None:
        self._labels, self._encoder = labels, load_encoder()
        movements = [(each.label, each.windows) for each in examples if each.windows and each.label != NONE_LABEL]
        rows = [
            (label, side, prototype)
            for label, windows in movements
            for side, prototype in self._build_prototypes(windows, transforms.get(label))
        ]
        row_labels, row_sides, prototypes = map(np.array, zip(*rows, strict=True))
        self._prototypes = _append_side_weights(prototypes, row_sides)
        counts = [((row_labels == label) & (row_sides == side)).sum() for label, side, _ in rows]
        self._memberships = (row_labels[:, None] == labels) / np.array(counts)[:, None]
        graph = Graph()
        outputs = {self._add_scores(graph, "features"): ("windows", len(labels))}
        self._session = create_session(graph.export({"features": ("windows", EMBEDDING_LENGTH + 2)}, outputs))

        self._thresholds, self.false_events = self._fit_thresholds(examples)
        self._negatives = self._select_negatives([each.windows for each in examples if each.label == NONE_LABEL])
        medians_s = [np.median([w.durations_s[0] for label, w in movements if label == each]) for each in labels]
        self._log_durations = np.log(medians_s)
        lower_s, upper_s = min(medians_s) * _DURATION_RATIOS[0], max(medians_s) * _DURATION_RATIOS[1]
        self.durations_s = [round(float(each), 2) for each in WINDOW_DURATIONS_S if lower_s <= each <= upper_s]

    def add_to_graph(self, graph: Graph, windows_name: str, sides_name: str, output_name: str) -> str:
        """Add the nodes that compute the (windows, gestures) margins."""
        side = graph("Unsqueeze", sides_name, [1])
        embeddings = self._encoder.add_to_graph(graph, windows_name)
        features = graph("Concat", embeddings, graph("Sub", 1.0, side), side, axis=1)
        limits: str | Float32Array = self._thresholds
        if len(self._negatives):
            limits = graph("Max", graph("ReduceMax", graph("MatMul", features, self._negatives.T), [1]), limits)
        log_durations = graph("Gather", graph("Gather", windows_name, 0, axis=1), [COLUMNS], axis=1)
        penalties = graph("Mul", graph("Relu", graph("Sub", self._log_durations, log_durations)), _SHORTNESS_PENALTY)
        return graph("Sub", self._add_scores(graph, features), graph("Add", limits, penalties), output=output_name)

    def _add_scores(self, graph: Graph, features_name: str) -> str:
        likelihoods = graph("Exp", graph("MatMul", features_name, self._prototypes.T / _SOFTNESS))
        return graph("Mul", graph("Log", graph("MatMul", likelihoods, self._memberships)), _SOFTNESS)

    def _compute_scores(self, embeddings: Float32Array, sides: np.ndarray) -> Float32Array:
        features = np.column_stack([embeddings, 1 - sides, sides]).astype(np.float32)
        return self._session.run(None, {"features": features})[0]

    def _build_prototypes(
        self, windows: ArmWindows, transform: PointTransform | None
    ) -> list[tuple[int, Float32Array]]:
        """Each moving arm's side and prototype. A one-armed movement is also converted to the other arm."""
        sides = np.unique(windows.sides).tolist()
        samples = {side: windows.samples[windows.sides == side] for side in sides}
        if len(sides) == 1 and transform:  # the encoder sees either arm as the same one, so mirroring changes nothing
            samples[1 - sides[0]] = (windows.reverse_time() if is_time_reversed(transform) else windows).samples
        return [(side, self._encoder.build_prototype(self._encoder.embed_windows(s))) for side, s in samples.items()]

    def _rank_bank(self, name: BankName) -> tuple[np.ndarray, float]:
        """The (movements, gestures) scores with whichever arm matches better, and the bank's size."""
        bank = load_bank(name)
        scores = [self._compute_scores(bank.embeddings, np.full(len(bank.embeddings), side)) for side in (0, 1)]
        return bank.score_movements(np.maximum(*scores)), bank.size

    def _measure_headroom(self, takes: Sequence[Example], limit: float) -> float:
        """How far a gesture's takes typically score above `limit`, against other people's takes if there are any."""
        if len(takes) < 2:
            return _TYPICAL_HEADROOM
        embeddings = [self._encoder.embed_windows(each.windows.samples) for each in takes if each.windows]
        prototypes = np.array([*map(self._encoder.build_prototype, embeddings)])
        is_one_subject = len({each.subject for each in takes}) == 1
        groups = np.arange(len(takes)) if is_one_subject else np.array([each.subject for each in takes])
        scores = [
            np.log(np.exp(each @ prototypes[groups != group].T / _SOFTNESS).mean(axis=1)).max() * _SOFTNESS
            for each, group in zip(embeddings, groups, strict=True)
        ]
        return float(np.median(scores)) - _SAME_SUBJECT_BONUS * is_one_subject - limit

    def _fit_thresholds(self, examples: Sequence[Example]) -> tuple[Float32Array, FalseEventEstimate]:
        (everyday, hours), (others, other_count) = map(self._rank_bank, BankName)
        fraction = len(self._labels) ** _BUDGET_EXPONENT
        everyday_limits = np.sort(everyday, axis=0)[-1 - int(_EVERYDAY_EVENTS_PER_HOUR * hours * fraction)]
        other_limits = np.sort(others, axis=0)[-1 - int(_OTHER_GESTURE_FRACTION * other_count * fraction)]
        thresholds = np.maximum(everyday_limits, other_limits)
        for index, label in enumerate(self._labels):
            takes = [each for each in examples if each.label == label and each.windows and not each.is_marked_event]
            excess = self._measure_headroom(takes, thresholds[index]) - _TYPICAL_HEADROOM
            thresholds[index] += _HEADROOM_GAIN * np.clip(excess, *_HEADROOM_RANGE)
        return thresholds, FalseEventEstimate(
            per_hour=round(int((everyday > thresholds).any(axis=1).sum()) / hours, 1),
            other_gesture_fraction=round(int((others > thresholds).any(axis=1).sum()) / other_count, 3),
            everyday_labels=[self._labels[index] for index in np.flatnonzero(everyday_limits > other_limits + 1)],
        )

    def _select_negatives(self, movements: Sequence[ArmWindows | None]) -> Float32Array:
        """For each `none` movement and gesture, the prototype of the window that comes closest to an event."""
        prototypes, sides = [], []
        for windows in filter(None, movements):
            embeddings = self._encoder.embed_windows(windows.samples)
            margins = self._compute_scores(embeddings, windows.sides) - self._thresholds
            for index in np.unique(margins.argmax(axis=0)[margins.max(axis=0) > _MIN_NEGATIVE_MARGIN]):
                prototypes.append(self._encoder.build_prototype(embeddings[[index]]))
                sides.append(windows.sides[index])
        return _append_side_weights(np.reshape(prototypes, (-1, EMBEDDING_LENGTH)), np.array(sides))


def _append_side_weights(prototypes: np.ndarray, sides: np.ndarray) -> Float32Array:
    """Two more columns, which weight a window's one-hot side and so restrict each prototype to its own."""
    return np.column_stack([prototypes, _EXCLUDED_SCORE * sides, _EXCLUDED_SCORE * (1 - sides)]).astype(np.float32)
