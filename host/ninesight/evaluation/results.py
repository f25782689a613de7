"""The result of an evaluation for one modality, condition and vocabulary size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ninesight.common.percentages import format_accuracy, format_error
from ninesight.takes import Annotation
from ninesight.training.folds import Fold


@dataclass(frozen=True)
class EvaluationResult:
    modality: str
    condition: str
    word_count: int
    width_px: int
    annotations: list[Annotation]  # of the tested takes
    predictions: NDArray[np.str_]  # (repeats, takes); `none` where a take gave nothing to classify
    kept_fraction: float | None = None  # of the points, after depth-based filtering

    @property
    def true_labels(self) -> NDArray[np.str_]:
        return np.array([annotation.label for annotation in self.annotations])

    @property
    def correct_mask(self) -> NDArray[np.bool_]:
        return self.predictions == self.true_labels

    @property
    def accuracy(self) -> float:
        return float(self.correct_mask.mean())

    @property
    def standard_error(self) -> float | None:
        """Of the mean over repeats, which differ only in their vocabulary."""
        accuracies = self.correct_mask.mean(axis=1)
        return float(accuracies.std(ddof=1) / len(accuracies) ** 0.5) if len(accuracies) > 1 else None

    @property
    def summary(self) -> str:
        error = self.standard_error
        return f"{format_accuracy(self.accuracy)}%" + ("" if error is None else f" ± {format_error(error)}")

    def to_record(self) -> dict[str, object]:
        """One line of `ninesight evaluate --json`. Fields that do not apply are omitted."""
        record = {
            "modality": self.modality,
            "condition": self.condition,
            "words": self.word_count,
            "accuracy": self.accuracy,
            "standard_error": self.standard_error,
            "kept": self.kept_fraction,
            "takes": len(self.annotations),
            "repeats": len(self.predictions),
        }
        return {key: value for key, value in record.items() if value is not None}


def group_by_condition(
    annotations: Sequence[Annotation], folds: Sequence[Fold], predictions: NDArray[np.str_]
) -> dict[str, tuple[list[Annotation], NDArray[np.str_]]]:
    """Split (repeats, takes) `predictions`, whose takes are in fold order, into each condition's takes and columns."""
    tested = [annotations[index] for fold in folds for index in fold.test_indices]
    conditions = np.array([annotation.condition for annotation in tested])
    return {
        condition: ([each for each in tested if each.condition == condition], predictions[:, conditions == condition])
        for condition in sorted({annotation.condition for annotation in tested})
    }
