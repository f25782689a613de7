"""Cross-validation of the default method."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ninesight.evaluation.results import EvaluationResult, group_by_condition
from ninesight.features.vlad import WORD_COUNT
from ninesight.focus.rectify import compute_view_size
from ninesight.recognition.model import NONE_LABEL, GestureModel
from ninesight.recognition.rules import DEFAULT_MIN_SCORE
from ninesight.takes import Annotation, read_training_annotations
from ninesight.training.candidates import NOMINAL_RIG, Candidate, extract_candidates, fit_best_model
from ninesight.training.feature_cache import ProgressReporter, ignore_progress
from ninesight.training.fitting import fit_uncalibrated_model
from ninesight.training.folds import Fold, build_subject_folds, is_detection_task, select_training_indices
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig


def evaluate_default_method(
    clips: Path, rig: Rig | None, fps: float | None = None, progress: ProgressReporter = ignore_progress
) -> list[EvaluationResult]:
    """One result per condition. Each fold's predictions come from an exported model, as those of `classify` do."""
    annotations = read_training_annotations(clips)
    folds = build_subject_folds(annotations, clips)
    candidates = extract_candidates(annotations, set(select_training_indices(annotations)), rig, fps, progress)
    predictions = [
        label
        for fold in progress(folds, "Cross-validating", len(folds))
        for label in _predict_fold(annotations, candidates, fold, clips)
    ]
    groups = group_by_condition(annotations, folds, np.array([predictions]))
    width_px = compute_view_size(rig or NOMINAL_RIG)[0]
    return [EvaluationResult("integral", name, WORD_COUNT, width_px, *group) for name, group in groups.items()]


def _predict_fold(
    annotations: Sequence[Annotation], candidates: Sequence[Candidate], fold: Fold, clips: Path
) -> list[str]:
    """The recogniser is selected, and its scores calibrated, on the fold's training takes alone."""
    empty_counts = [len(each.list_empty_takes(annotations, fold.train_indices)) for each in candidates]
    candidates = [each for each, count in zip(candidates, empty_counts, strict=True) if count == min(empty_counts)]
    candidate, is_detection = candidates[0], is_detection_task(annotations)
    examples = candidate.select_examples(fold.train_indices)
    if not any(example.label != NONE_LABEL for example in examples):
        raise InputError(
            f"{clips}: without {fold.name}, no training take shows movement. Check the rig's working_distance_mm."
        )
    if is_detection or len(candidates) > 1:
        fitted = fit_best_model(candidates, fold.train_indices)
        candidate, model = fitted.candidate, GestureModel(fitted.content)
    else:
        model = GestureModel(fit_uncalibrated_model(examples, candidate.features))
    labels, min_score = [], DEFAULT_MIN_SCORE if is_detection else 0
    for index in fold.test_indices:
        predictions = (model.predict_gesture(each.points, each.windows) for each in candidate.example_lists[index])
        labels.append(next((label for label, score in predictions if score >= min_score), NONE_LABEL))
    return labels
