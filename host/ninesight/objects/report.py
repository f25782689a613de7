"""Format an object evaluation as a self-contained HTML report."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from ninesight.common.percentages import format_accuracy
from ninesight.objects.dataset import ObjectDataset
from ninesight.objects.evaluation import (
    Condition,
    EvaluationResult,
    Unit,
    generate_splits,
    occlude_capture,
    select_subset,
)
from ninesight.objects.ica import learn_basis
from ninesight.objects.images import SIDE_PX, prepare_images
from ninesight.objects.model import ObjectModel
from ninesight_calibration.html_report import PLOT_STYLE, render_template

HEADINGS = ("Method", "Training", "Condition", "Prediction from", "Tests", "Correct")
_BASIS_IMAGE_COUNT = 20


def format_result_row(result: EvaluationResult) -> tuple[str, ...]:
    """Return one cell for each of HEADINGS."""
    record, unit = result.to_record(), "one image" if result.unit == Unit.IMAGE else "all images"
    accuracy = f"{format_accuracy(record.accuracy)}%"
    return record.method, record.training, record.condition, unit, str(record.tests), accuracy


def render_report(title: str, dataset: ObjectDataset, results: Sequence[EvaluationResult]) -> str:
    reference_split = next(split for split in generate_splits(dataset) if split.is_reference_size)
    training_set = select_subset(dataset, reference_split.training_indices)
    basis = learn_basis(prepare_images((image for capture in training_set.captures for image in capture.images), False))
    records = {
        f"{result.method}, {result.condition}": result.to_record()
        for result in results
        if result.is_reference_size and result.unit == Unit.IMAGE and result.condition != Condition.OCCLUDED_PAIR
    }
    by_class = {name: record.per_class for name, record in records.items()}
    by_angle = {
        name: {float(angle_deg): accuracy for angle_deg, accuracy in record.per_angle.items()}
        for name, record in records.items()
    }
    with rc_context(PLOT_STYLE):
        figures = {
            "Accuracy by the number of training images": _plot_accuracy_by_size(results),
            "Accuracy by class": _plot_accuracy(by_class, "o"),
            "Accuracy by angle, in degrees": _plot_accuracy(by_angle, ".-"),
            "The first principal components": _plot_images(basis.principal[:_BASIS_IMAGE_COUNT], 10),
            "The first ICA basis images": _plot_images(basis.independent[:_BASIS_IMAGE_COUNT], 10),
            "The occluded pair: clean, behind leaves and, from an array, refocused": _plot_pair(dataset, training_set),
        }
        rows = list(map(format_result_row, results))
        return render_template(
            "ninesight.objects", "objects.html", title=title, headings=HEADINGS, rows=rows, figures=figures
        )


def _plot_accuracy_by_size(results: Sequence[EvaluationResult]) -> Figure | None:
    series: dict[str, dict[int, float]] = {}
    for result in results:
        if result.condition == Condition.CLEAN:
            series.setdefault(result.method, {})[result.training_images] = result.to_record().accuracy
    return _plot_accuracy(series, "o-")


def _plot_accuracy(series: Mapping[str, Mapping], style: str) -> Figure | None:
    """`series` maps each legend entry to its accuracy by x value. Return None if there are no values."""
    if not any(series.values()):
        return None
    figure = Figure(figsize=(9.6, 3), layout="tight")
    panel = figure.subplots()
    for name, points in series.items():
        panel.plot(list(points), list(points.values()), style, label=name, alpha=0.75)
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.tick_params("x", labelrotation=45)
    panel.grid(alpha=0.3)
    panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _plot_pair(dataset: ObjectDataset, training_set: ObjectDataset) -> Figure:
    images: list[NDArray] = []
    model = ObjectModel(training_set.train_model("default", grey=True))
    for label in model.metadata.labels[:2]:
        members = [index for index, origin in enumerate(dataset.origins) if origin.label == label]
        index = members[len(members) // 2]
        occluded = occlude_capture(clean := dataset.captures[index], index)
        images.extend(
            prepare_images([capture.images[len(capture.images) // 2] for capture in (clean, occluded)], False)
        )
        if len(occluded.images) > 1:
            images.append(model.refocus_capture(occluded)[0])
    return _plot_images(np.stack(images), len(images))


def _plot_images(images: NDArray, column_count: int) -> Figure:
    """`images` are grey, and may be flattened."""
    row_count = -(-len(images) // column_count)
    figure = Figure(figsize=(9.6, row_count * 9.6 / column_count))
    figure.subplots_adjust(0, 0, 1, 1, 0.04, 0.04)
    for index, image in enumerate(images):
        panel = figure.add_subplot(row_count, column_count, index + 1)
        panel.imshow(image.reshape(SIDE_PX, SIDE_PX), "gray")
        panel.set_axis_off()
    return figure
