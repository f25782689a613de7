"""Replays annotated recordings, and matches the events to the annotations."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from statistics import median

import cv2
from joblib import delayed
from scipy.stats import chi2

from ninesight.common.child_processes import run_parallel
from ninesight.common.events import Gesture, JsonObject, Movement, RejectionReason
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pipeline import Pipeline
from ninesight.takes import Annotation, open_take, read_annotations
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.training.feature_cache import ProgressReporter, ignore_progress
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

MAX_DELAY_S = 1.0  # after an annotation's end, an event no longer belongs to it


class OutcomeKind(StrEnum):
    FOUND = "found"
    MISSED = "missed"
    WRONG_OR_REPEATED = "wrong_or_repeated"
    UNTRAINED_RAISED = "untrained_raised"  # an annotated movement whose label the model does not have
    FALSE_IN_EVERYDAY_MOTION = "false_in_everyday_motion"


@dataclass(frozen=True)
class Outcome:
    kind: OutcomeKind
    path: Path
    annotation: Annotation | None
    event: Gesture | Movement | None  # for a missed gesture, the rejected movement that explains it

    @property
    def span_s(self) -> tuple[float, float]:
        if self.annotation:
            return self.annotation.start_s or 0.0, self.annotation.end_s or 0.0
        assert self.event
        return self.event.start_s, self.event.end_s


@dataclass(frozen=True)
class TakeReplay:
    path: Path
    duration_s: float
    annotations: list[Annotation]  # each with both times
    events: list[Gesture | Movement]


@dataclass(frozen=True)
class AuditResult:
    labels: Sequence[str]  # the model's gestures
    replays: Sequence[TakeReplay]

    @property
    def hours(self) -> float:
        return sum(replay.duration_s for replay in self.replays) / 3600

    def match_events(self, min_score: float | None = None) -> list[Outcome]:
        """With `min_score`, as if that had been every gesture's threshold."""
        return [outcome for replay in self.replays for outcome in _match_take(replay, self.labels, min_score)]

    def summarize_outcomes(self, min_score: float | None = None) -> AuditSummary:
        outcomes = self.match_events(min_score)
        delays_s = [
            outcome.event.emitted_s - outcome.span_s[1]
            for outcome in outcomes
            if outcome.kind == OutcomeKind.FOUND and outcome.event
        ]
        untrained_count = sum(each.label not in self.labels for replay in self.replays for each in replay.annotations)
        counts = Counter(outcome.kind for outcome in outcomes)
        return AuditSummary(counts, untrained_count, self.hours, median(delays_s) if delays_s else None)


@dataclass(frozen=True)
class AuditSummary:
    counts: Counter[OutcomeKind]
    untrained_count: int
    hours: float
    median_delay_s: float | None

    @property
    def found_count(self) -> int:
        return self.counts[OutcomeKind.FOUND]

    @property
    def gesture_count(self) -> int:
        return self.found_count + self.counts[OutcomeKind.MISSED]

    @property
    def false_count(self) -> int:
        return self.counts.total() - self.gesture_count

    @property
    def false_per_hour_95(self) -> tuple[float, float]:
        """The exact (Garwood) interval of a Poisson rate."""
        lower = chi2.ppf(0.025, 2 * self.false_count) if self.false_count else 0.0
        return float(lower) / 2 / self.hours, float(chi2.ppf(0.975, 2 * self.false_count + 2)) / 2 / self.hours

    def to_json_object(self) -> JsonObject:
        return {
            "gestures": self.gesture_count,
            "false_events": self.false_count,
            "hours": self.hours,
            "false_per_hour_95": self.false_per_hour_95,
            "median_delay_s": self.median_delay_s,
            "untrained": self.untrained_count,
        } | {kind.value: self.counts[kind] for kind in OutcomeKind}


def audit_model(
    events_csv: Path,
    model_path: Path,
    rig: Rig | None,
    fps: float | None = None,
    progress: ProgressReporter = ignore_progress,
) -> AuditResult:
    """A row labelled `none` without times lists a recording that holds no gesture."""
    labels = [label for label in load_model(model_path).labels if label != "none"]
    spellings = {label.casefold(): label for label in labels}
    annotations_by_take = defaultdict[Path, list[Annotation]](list)
    for annotation in read_annotations(events_csv):
        label = spellings.get(annotation.label.casefold(), annotation.label)
        annotations_by_take[annotation.path.resolve()].append(replace(annotation, label=label))
    if not annotations_by_take:
        raise InputError(f"{events_csv}: there are no rows. List a recording without gestures with the label `none`.")
    calls = [delayed(_replay_take)(path, rows, model_path, rig, fps) for path, rows in annotations_by_take.items()]
    replays = run_parallel(calls, worker_count=1 if len(calls) == 1 else -1)
    return AuditResult(labels, list(progress(replays, "Replaying", len(calls))))


def _replay_take(
    path: Path, rows: list[Annotation], model_path: Path, rig: Rig | None, fps: float | None
) -> TakeReplay:
    cv2.setNumThreads(0)
    rig = load_take_rig(path, rig)
    take = open_take(path, rig, fps)
    if not take.fps:
        raise InputError(f"{path}: the take has a single frame. An audit needs video.")
    duration_s = take.duration_s + 1 / take.fps
    if late_row := next((row for row in rows if (row.start_s or 0) >= duration_s), None):
        raise InputError(f"{path}: start_s is {late_row.start_s:g}, but the take lasts {duration_s:.1f} s. Correct it.")
    annotations = [
        replace(row, start_s=row.start_s or 0.0, end_s=row.end_s or duration_s)
        for row in rows
        if (row.label, row.start_s, row.end_s) != ("none", None, None)
    ]
    events = Pipeline(rig, load_model(model_path)).process_stream(take.frame_sets())
    return TakeReplay(path, duration_s, annotations, [replace(event, points=None) for event in events])


def _match_take(replay: TakeReplay, labels: Sequence[str], min_score: float | None) -> list[Outcome]:
    """An event belongs to the first annotation that is in progress, or just over, when the event is emitted."""
    outcomes, matched_indices, explanations = [], set(), dict[int, Movement]()
    spans_s = [(each.start_s or 0, (each.end_s or 0) + MAX_DELAY_S) for each in replay.annotations]
    for event in replay.events:
        index = next((k for k, (start_s, end_s) in enumerate(spans_s) if start_s <= event.emitted_s <= end_s), None)
        if (label := _get_raised_label(event, min_score)) is None:
            if isinstance(event, Movement):
                for k, (start_s, end_s) in enumerate(spans_s):
                    is_best = k not in explanations or event.score > explanations[k].score
                    if is_best and event.start_s < end_s - MAX_DELAY_S and event.end_s > start_s:
                        explanations[k] = event
        elif index is None:
            outcomes.append(Outcome(OutcomeKind.FALSE_IN_EVERYDAY_MOTION, replay.path, None, event))
        elif (annotation := replay.annotations[index]).label not in labels:
            if index not in matched_indices:
                outcomes.append(Outcome(OutcomeKind.UNTRAINED_RAISED, replay.path, annotation, event))
            matched_indices.add(index)
        elif annotation.label != label or index in matched_indices:
            outcomes.append(Outcome(OutcomeKind.WRONG_OR_REPEATED, replay.path, annotation, event))
        else:
            outcomes.append(Outcome(OutcomeKind.FOUND, replay.path, annotation, event))
            matched_indices.add(index)
    outcomes += [
        Outcome(OutcomeKind.MISSED, replay.path, annotation, explanations.get(index))
        for index, annotation in enumerate(replay.annotations)
        if annotation.label in labels and index not in matched_indices
    ]
    return sorted(outcomes, key=lambda outcome: outcome.span_s)


def _get_raised_label(event: Gesture | Movement, min_score: float | None) -> str | None:
    if isinstance(event, Gesture):
        return event.label if event.score >= (min_score or 0) else None
    is_raised = min_score is not None and event.reason == RejectionReason.LOW_SCORE and event.score >= min_score
    return event.best_label if is_raised else None
