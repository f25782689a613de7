"""An audit's HTML report and its CSV of outcomes."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from ninesight.common.events import Gesture, Movement
from ninesight.common.percentages import format_accuracy
from ninesight.evaluation.audit import AuditResult, AuditSummary, Outcome, OutcomeKind
from ninesight.focus.refocus import Refocuser
from ninesight.takes import open_take
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.takes.tables import write_rows
from ninesight.takes.take import sample_indices
from ninesight.training.feature_cache import ProgressReporter
from ninesight_calibration.files import back_up_file, write_with_backup
from ninesight_calibration.html_report import PLOT_STYLE, render_template
from ninesight_calibration.rig import Rig

_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_STRIP_LENGTH = 6
_COLUMNS = ("path", "outcome", "start_s", "end_s", "label", "predicted_label", "score", "reason", "emitted_s")


def describe_summary(summary: AuditSummary) -> list[str]:
    lower, upper = summary.false_per_hour_95
    lines = [
        f"False or wrong events: {summary.false_count} in {60 * summary.hours:.1f} minutes, or "
        f"{summary.false_count / summary.hours:.1f} an hour (95% interval {lower:.1f} to {upper:.1f})."
    ]
    if summary.gesture_count:
        recall = format_accuracy(summary.found_count / summary.gesture_count)
        lines.insert(0, f"Found {summary.found_count} of {summary.gesture_count} gestures ({recall}%).")
    if summary.untrained_count:
        raised_count = summary.counts[OutcomeKind.UNTRAINED_RAISED]
        lines.append(f"Of those, {raised_count} came from the {summary.untrained_count} other annotated movements.")
    if summary.median_delay_s is not None:
        lines.append(f"Median delay after the annotated end: {summary.median_delay_s:.2f} s.")
    return lines


def write_audit_report(
    path: Path, title: str, result: AuditResult, rig: Rig | None, fps: float | None, progress: ProgressReporter
) -> Path | None:
    """Write the page, and `outcomes.csv` beside it. Returns the path at which an earlier page was kept, if any."""
    outcomes, csv_path = result.match_events(), path.with_name("outcomes.csv")
    errors = [outcome for outcome in outcomes if outcome.kind != OutcomeKind.FOUND]
    trade_off = [(threshold, result.summarize_outcomes(threshold)) for threshold in _THRESHOLDS]
    with rc_context(PLOT_STYLE):
        page = render_template(
            "ninesight.evaluation",
            "audit.html",
            title=title,
            lines=describe_summary(result.summarize_outcomes()),
            trade_off=[
                (
                    threshold,
                    f"{each.found_count} of {each.gesture_count}",
                    each.false_count,
                    f"{each.false_count / each.hours:.1f}",
                )
                for threshold, each in trade_off
            ],
            error_count=len(errors),
            errors=(
                (_describe_error(outcome), _plot_strip(outcome, rig, fps))
                for outcome in progress(errors, "Rendering the errors", len(errors))
            ),
        )
    if (backup_path := write_with_backup(path, page, private=True)) and csv_path.exists():
        back_up_file(csv_path)
    write_rows(csv_path, [_COLUMNS, *map(_build_row, outcomes)])
    return backup_path


def _build_row(outcome: Outcome) -> list[object]:
    row: list[object] = [str(outcome.path), outcome.kind.value, *(round(time_s, 3) for time_s in outcome.span_s)]
    row.append(outcome.annotation.label if outcome.annotation else "none")
    match outcome.event:
        case Gesture() as event:
            return [*row, event.label, round(event.score, 3), "", round(event.emitted_s, 3)]
        case Movement() as event:
            return [*row, event.best_label, round(event.score, 3), event.reason.value, round(event.emitted_s, 3)]
    return [*row, "", "", "no_movement", ""]


def _describe_error(outcome: Outcome) -> str:
    subject = f"{outcome.annotation.label} at " if outcome.annotation else ""
    cause = outcome.event or "no movement was detected"
    return f"{outcome.kind.replace('_', ' ')}: {subject}{outcome.span_s[0]:.1f} s of {outcome.path.name}; {cause}"


def _plot_strip(outcome: Outcome, rig: Rig | None, fps: float | None) -> Figure:
    rig = load_take_rig(outcome.path, rig)
    take, refocuser = open_take(outcome.path, rig, fps), Refocuser(rig, "clear")
    depth_mm = (outcome.event and outcome.event.depth_mm) or rig.middle_distance_mm
    first, last = np.searchsorted(take.times_ns, np.multiply(outcome.span_s, 1e9)).clip(0, len(take) - 1)
    set_indices = [first + offset for offset in sample_indices(last - first + 1, _STRIP_LENGTH)]
    figure = Figure(figsize=(12, 1.75))
    figure.subplots_adjust(0, 0, 1, 0.86, wspace=0.02)
    views_by_set = zip(*(take.read_views(index, set_indices) for index in range(len(rig.names))), strict=True)
    for column, (set_index, views) in enumerate(zip(set_indices, views_by_set, strict=True), 1):
        axes = figure.add_subplot(1, _STRIP_LENGTH, column, title=f"{take.times_ns[set_index] / 1e9:.1f} s")
        axes.set_axis_off()
        if any(view is not None for view in views):
            axes.imshow(refocuser(list(views), depth_mm), cmap="gray", vmin=0, vmax=255)
    return figure
