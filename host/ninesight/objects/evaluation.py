"""The paper's experiments, on any labelled captures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from ninesight.objects.capture import Capture
from ninesight.objects.dataset import ObjectDataset
from ninesight.objects.lens_grid import find_grid
from ninesight.objects.model import InputGeometry, Method, ObjectModel, Prediction, SampleOrigin
from ninesight.simulate.microlens import POSES, SIDE_PX, add_leaf_occluder, render_integral_image
from ninesight.takes.images import convert_to_uint8
from ninesight_calibration.errors import InputError

OCCLUDED_FRACTION = 0.5
ELEMENTAL_COUNTS, REFERENCE_COUNT = (3, 5, 10, 20), 10  # training images from each capture of an array
ANGLE_STRIDES, REFERENCE_STRIDE = (18, 9, 6, 3), 3  # of single images, every nth is a training image
_OCCLUDER_SEED_COUNT = 16  # single images share occluders, as rendering one for each is slow


class Condition(StrEnum):
    CLEAN = "clean"
    OCCLUDED = "occluded"
    OCCLUDED_PAIR = "occluded pair"  # trained and tested on the first two classes only


class Unit(StrEnum):
    """The input of one prediction."""

    IMAGE = "image"
    CAPTURE = "capture"


class Split(NamedTuple):
    description: str
    is_reference_size: bool  # the training size that the paper reports in detail
    training_indices: dict[int, list[int]]  # image indices, by capture index


class EvaluationRecord(BaseModel):
    """The record that `ninesight objects evaluate --json` prints."""

    method: Method
    training: str
    training_images: int
    condition: Condition
    unit: Unit
    tests: int
    accuracy: float
    per_class: dict[str, float]
    per_angle: dict[str, float]


@dataclass(frozen=True)
class EvaluationResult:
    method: Method
    training: str  # the split's description
    training_images: int
    condition: Condition
    unit: Unit
    predictions: list[tuple[SampleOrigin, Prediction]]  # each with its ground truth
    is_reference_size: bool

    def to_record(self) -> EvaluationRecord:
        """`unknown` counts as an error."""
        by_class, by_angle = defaultdict(list), defaultdict(list)
        for truth, prediction in self.predictions:
            by_class[truth.label].append(is_correct := prediction.label == truth.label)
            if truth.angle_deg is not None:
                by_angle[truth.angle_deg].append(is_correct)
        return EvaluationRecord(
            method=self.method,
            training=self.training,
            training_images=self.training_images,
            condition=self.condition,
            unit=self.unit,
            tests=len(self.predictions),
            accuracy=sum(map(sum, by_class.values())) / len(self.predictions),
            per_class={label: float(np.mean(outcomes)) for label, outcomes in by_class.items()},
            per_angle={f"{angle_deg:g}": float(np.mean(by_angle[angle_deg])) for angle_deg in sorted(by_angle)},
        )


def simulate_car_dataset() -> ObjectDataset:
    """Simulate the paper's data: integral images of six cars at 13 angles, sliced at the grid of the first."""
    images = [render_integral_image(*pose) for pose in POSES]
    lens_grid = find_grid(images[0])
    return ObjectDataset(
        [Capture.from_integral(image, lens_grid) for image in images],
        [SampleOrigin(label=f"car{car + 1}", angle_deg=angle_deg) for car, angle_deg in POSES],
        InputGeometry(picture_px=(SIDE_PX, SIDE_PX)),
    )


def evaluate_methods(dataset: ObjectDataset, methods: Sequence[Method]) -> Iterator[EvaluationResult]:
    """Train on each split and test on the remaining images: unoccluded, and at the reference size occluded too."""
    labels = list(dict.fromkeys(origin.label for origin in dataset.origins))
    if len(labels) == len(dataset.origins) and not _has_only_arrays(dataset):
        raise InputError("one image per class leaves none to test on. Add more images.")
    occluded_captures = [occlude_capture(capture, seed) for seed, capture in enumerate(dataset.captures)]
    for split in generate_splits(dataset):
        for method in methods:
            training_indices = split.training_indices
            model = ObjectModel(select_subset(dataset, training_indices).train_model(method))
            for condition in Condition if split.is_reference_size else [Condition.CLEAN]:
                captures = dataset.captures if condition == Condition.CLEAN else occluded_captures
                if condition == Condition.OCCLUDED_PAIR:
                    training_indices = {
                        index: image_indices
                        for index, image_indices in training_indices.items()
                        if dataset.origins[index].label in labels[:2]
                    }
                    model = ObjectModel(select_subset(dataset, training_indices).train_model(method))
                test_samples = [
                    (dataset.origins[index], image)
                    for index, image_indices in training_indices.items()
                    for image_index, image in enumerate(captures[index].images)
                    if image_index not in image_indices
                ]
                if not test_samples:
                    continue
                origins, images = zip(*test_samples, strict=True)
                predictions = list(zip(origins, model.classify_images(images), strict=True))
                image_count = sum(map(len, training_indices.values()))
                result = EvaluationResult(
                    method, split.description, image_count, condition, Unit.IMAGE, predictions, split.is_reference_size
                )
                yield result
                if condition != Condition.CLEAN and _has_only_arrays(dataset):
                    predictions = [
                        (dataset.origins[index], model.classify_capture(captures[index])) for index in training_indices
                    ]
                    yield replace(result, unit=Unit.CAPTURE, predictions=predictions)


def generate_splits(dataset: ObjectDataset) -> Iterator[Split]:
    """Yield one split per training size: random elemental images of each array capture, or else every nth angle."""
    image_counts = [len(capture.images) for capture in dataset.captures]
    if _has_only_arrays(dataset):
        sizes = [size for size in ELEMENTAL_COUNTS if size < min(image_counts)] or [1]
        for size in sizes:
            rng = np.random.default_rng(size)
            indices = {index: rng.permutation(count)[:size].tolist() for index, count in enumerate(image_counts)}
            yield Split(f"{size} of each {min(image_counts)}", size == min(REFERENCE_COUNT, sizes[-1]), indices)
        return
    ranks: dict[int, int] = {}  # of each capture's angle within its class
    for _, members in groupby(range(len(image_counts)), lambda index: dataset.origins[index].label):
        by_angle = sorted(members, key=lambda index: dataset.origins[index].angle_deg or 0)
        ranks |= {index: rank for rank, index in enumerate(by_angle)}
    for stride in ANGLE_STRIDES:
        if stride == REFERENCE_STRIDE or stride < max(ranks.values()):
            indices = {
                index: [] if ranks[index] % stride else list(range(count)) for index, count in enumerate(image_counts)
            }
            yield Split(f"1 angle in {stride}", stride == REFERENCE_STRIDE, indices)


def select_subset(dataset: ObjectDataset, indices: dict[int, list[int]]) -> ObjectDataset:
    """`indices` holds image indices, by capture index."""
    captures = [
        Capture([dataset.captures[index].images[image_index] for image_index in image_indices])
        for index, image_indices in indices.items()
    ]
    return replace(dataset, captures=captures, origins=[dataset.origins[index] for index in indices])


def occlude_capture(capture: Capture, seed: int) -> Capture:
    """Render leaves over OCCLUDED_FRACTION of each view, with the parallax of the paper's lens array."""
    blank = np.zeros_like(capture.images[0])
    views = np.stack([blank if view is None else view for view in capture.views])
    seed, max_level = seed if len(views) > 1 else seed % _OCCLUDER_SEED_COUNT, np.iinfo(views.dtype).max
    rendered = add_leaf_occluder(convert_to_uint8(views), capture.grid, OCCLUDED_FRACTION, seed) * (max_level / 255)
    pairs = zip(capture.views, rendered.clip(0, max_level).astype(views.dtype), strict=True)
    return Capture([None if view is None else occluded_view for view, occluded_view in pairs], capture.grid)


def _has_only_arrays(dataset: ObjectDataset) -> bool:
    return all(len(capture.images) > 1 for capture in dataset.captures)
