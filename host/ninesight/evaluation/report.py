"""Writes an evaluation as one self-contained HTML page, and a table of each take's predictions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from sklearn.metrics import confusion_matrix

from ninesight.common.percentages import format_accuracy, format_error
from ninesight.evaluation.occlusion import measure_occluded_fraction
from ninesight.evaluation.plots import plot_accuracy_by_cover, plot_accuracy_by_vocabulary
from ninesight.evaluation.results import EvaluationResult
from ninesight.takes import Annotation
from ninesight.takes.label_directories import UNKNOWN_SUBJECT
from ninesight.takes.tables import write_rows
from ninesight.training.feature_cache import ProgressReporter, map_annotations
from ninesight_calibration.files import back_up_file, check_replaceable, write_with_backup
from ninesight_calibration.html_report import PLOT_STYLE, render_template
from ninesight_calibration.rig import Rig

_PREDICTIONS_NAME = "predictions.csv"
_COLUMNS = (
    "path",
    "label",
    "predicted_label",
    "correct",
    "subject",
    "condition",
    "start_s",
    "end_s",
    "modality",
    "words",
    "repeat",
)


@dataclass(frozen=True)
class _Table:
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class _ConfusionMatrix:
    """Rendered as a table and not as a figure, so that labels in any script are legible."""

    result: EvaluationResult
    predicted_labels: list[str]
    rows: dict[str, list[tuple[float, str]]]  # by true label: each cell's fraction of the row, and its text


def check_report_directory(directory: Path) -> None:
    """Raise InputError if the report would replace a file that is not an earlier report's."""
    check_replaceable(directory / "index.html", "<title>Ninesight evaluation")
    check_replaceable(directory / _PREDICTIONS_NAME, ",".join(_COLUMNS[:3]))


def write_report(
    path: Path,
    title: str,
    results: Sequence[EvaluationResult],
    word_count: int,
    resolution_results: Sequence[EvaluationResult],
    rig: Rig | None,
    fps: float | None,
    progress: ProgressReporter,
) -> Path | None:
    """Write the page, and the predictions beside it. Returns the path at which an earlier page was kept, if any."""
    annotations = list(dict.fromkeys(annotation for result in results for annotation in result.annotations))
    fractions = map_annotations(measure_occluded_fraction, [(each, rig, fps) for each in annotations], progress)
    covers = dict(zip(annotations, fractions, strict=True))
    backup_path = write_with_backup(path, render_report(title, results, word_count, resolution_results, covers))
    if (csv_path := path.with_name(_PREDICTIONS_NAME)).exists() and backup_path:
        back_up_file(csv_path)
    write_rows(csv_path, [_COLUMNS, *(row for result in results for row in _iterate_prediction_rows(result))])
    return backup_path


def _iterate_prediction_rows(result: EvaluationResult) -> Iterator[list[object]]:
    for repeat, predictions in enumerate(result.predictions.tolist(), 1):
        for take, prediction in zip(result.annotations, predictions, strict=True):
            outcome = [str(take.path), take.label, prediction, int(prediction == take.label)]
            yield [
                *outcome,
                take.subject,
                take.condition,
                take.start_s,
                take.end_s,
                result.modality,
                result.word_count,
                repeat,
            ]


def render_report(
    title: str,
    results: Sequence[EvaluationResult],
    word_count: int,
    resolution_results: Sequence[EvaluationResult],
    covers: Mapping[Annotation, float],
) -> str:
    """`word_count` is the vocabulary size that is shown in detail; `resolution_results` are for it at other widths."""
    keys = dict.fromkeys((result.modality, result.condition) for result in results)
    detailed = [_select_nearest_result(results, modality, condition, word_count) for modality, condition in keys]
    integral = [result for result in (*detailed, *resolution_results) if result.modality == "integral"]
    vocabulary_cells = {(each.word_count, f"{each.modality}, {each.condition}"): each.summary for each in results}
    with rc_context(PLOT_STYLE):
        return render_template(
            "ninesight.evaluation",
            "evaluation.html",
            title=title,
            take_count=len(covers),
            subject_count=len({annotation.subject for annotation in covers} - {UNKNOWN_SUBJECT}),
            repeat_count=len(results[0].predictions),
            word_count=word_count,
            vocabulary_figure=plot_accuracy_by_vocabulary(results),
            vocabulary_table=_build_table("K", vocabulary_cells),
            kept_fractions={each.condition: each.kept_fraction for each in results if each.kept_fraction is not None},
            resolution_table=_build_table("Width, px", {(r.width_px, r.condition): r.summary for r in integral}),
            cover_figure=plot_accuracy_by_cover(detailed, covers),
            confusion_matrices=list(map(_build_confusion_matrix, detailed)),
        )


def _select_nearest_result(
    results: Sequence[EvaluationResult], modality: str, condition: str, word_count: int
) -> EvaluationResult:
    candidates = (result for result in results if (result.modality, result.condition) == (modality, condition))
    return min(candidates, key=lambda result: abs(result.word_count - word_count))


def _build_table(row_heading: str, cells: Mapping[tuple[int, str], str]) -> _Table:
    """Pivot `cells`, whose keys are (row, column)."""
    rows, columns = sorted({row for row, _ in cells}), list(dict.fromkeys(column for _, column in cells))
    body = [[str(row), *(cells.get((row, column), "") for column in columns)] for row in rows]
    return _Table([row_heading, *columns], body)


def _build_confusion_matrix(result: EvaluationResult) -> _ConfusionMatrix:
    true_labels = np.broadcast_to(result.true_labels, result.predictions.shape).ravel().tolist()
    predictions = result.predictions.ravel().tolist()
    row_labels = sorted({*true_labels})
    column_labels = [*row_labels, *sorted({*predictions} - {*row_labels})]
    fractions = confusion_matrix(true_labels, predictions, labels=column_labels, normalize="true").tolist()
    rows = {
        label: [(fraction, _format_cell(fraction, column == row)) for column, fraction in enumerate(fractions[row])]
        for row, label in enumerate(row_labels)
    }
    return _ConfusionMatrix(result, column_labels, rows)


def _format_cell(fraction: float, is_correct: bool) -> str:
    return (format_accuracy if is_correct else format_error)(fraction, 0) if fraction else ""
