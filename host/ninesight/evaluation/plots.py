"""The figures of the evaluation report."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ninesight.evaluation.results import EvaluationResult
from ninesight.takes import Annotation

# Different markers and dashes keep coinciding lines distinguishable.
_LINE_STYLES = {"integral": "C0o-", "monocular": "C1s-", "rgbd": "C2^--", "rgb": "C4x:"}
_FIGURE_SIZE_INCHES = (9.6, 3.6)
_COVER_BIN_WIDTH = 0.1


def plot_accuracy_by_vocabulary(results: Sequence[EvaluationResult]) -> Figure:
    """One panel per condition, with one line per modality."""
    figure = Figure(figsize=_FIGURE_SIZE_INCHES, layout="tight")
    conditions, word_counts = (
        sorted({each.condition for each in results}),
        sorted({each.word_count for each in results}),
    )
    for axes, condition in zip(figure.subplots(1, len(conditions), squeeze=False)[0], conditions, strict=True):
        for modality, line_style in _LINE_STYLES.items():
            if series := [each for each in results if (each.modality, each.condition) == (modality, condition)]:
                x, y, errors = np.transpose([(r.word_count, r.accuracy, r.standard_error or 0) for r in series])
                axes.errorbar(x, y, errors, fmt=line_style, markersize=5, capsize=2, label=modality)
        axes.set(title=condition.capitalize(), xscale="log", xlabel="K")
        axes.set_xticks(word_counts, list(map(str, word_counts)))
        axes.minorticks_off()
        _format_accuracy_axis(axes)
    figure.axes[0].legend()
    return figure


def plot_accuracy_by_cover(results: Sequence[EvaluationResult], covers: Mapping[Annotation, float]) -> Figure:
    """One line per modality, over takes binned by their occluded fraction in `covers`."""
    figure = Figure(figsize=_FIGURE_SIZE_INCHES, layout="tight")
    axes = figure.subplots()
    for index, modality in enumerate(dict.fromkeys(result.modality for result in results)):
        series = [result for result in results if result.modality == modality]
        take_covers = np.array([covers[annotation] for result in series for annotation in result.annotations])
        take_accuracies = np.concatenate([result.correct_mask.mean(axis=0) for result in series])
        bins = np.rint(take_covers / _COVER_BIN_WIDTH)
        bin_masks = [bins == each for each in np.unique(bins)]
        points = [(take_covers[mask].mean(), take_accuracies[mask].mean()) for mask in bin_masks]
        axes.plot(*np.transpose(points), _LINE_STYLES[modality], markersize=5, label=modality)
        if index == 0:  # the counts are the same for every modality
            for point, mask in zip(points, bin_masks, strict=True):
                axes.annotate(str(mask.sum()), point, (0, 6), textcoords="offset points", ha="center")
    axes.set(xlim=(-0.02, 1), xlabel="Cover")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _format_accuracy_axis(axes)
    axes.legend()
    return figure


def _format_accuracy_axis(axes: Axes) -> None:
    axes.set(ylim=(0, 1.08), ylabel="Accuracy")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
