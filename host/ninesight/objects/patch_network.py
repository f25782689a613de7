"""A bag-of-patches classifier, which tolerates changes of viewpoint, position and scale.

A small network classifies every 21x21 patch of an image, regardless of its position, and the patches' posteriors are
pooled. It is trained on warped copies of the training images. Two more outputs, trained on synthetic images, tell
whether a patch belongs to no class and whether it is occluded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, chain, islice
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.onnx_file import create_session
from ninesight.common.onnx_graph import Graph, Shapes
from ninesight.objects.augmentation import render_distractor, render_occluder, warp_image
from ninesight.objects.images import BATCH_SIZE, LUMA, SIDE_PX, Images
from ninesight.objects.inference import run_nodes
from ninesight.objects.perceptron import BATCH_SIZE as TRAINING_BATCH_SIZE
from ninesight.objects.perceptron import Perceptron

_CELL_PX = 3
_CELLS_PER_SIDE = (SIDE_PX - 1) // _CELL_PX
_DILATION = 2  # a patch is 3x3 cells at this spacing
_DIRECTION_COUNT, _LEVEL_COUNT = 8, 12
_EDGE_GAIN, _LEVEL_WEIGHT, _HUE_GAIN, _HUE_WEIGHT = 10, 0.5, 3, 0.25
_COMPONENT_COUNT, _WHITENING_EXPONENT = 64, 0.35  # an exponent of 0.5 would whiten fully
_HIDDEN_SIZES = (160, 160)
_SYNTHETIC_PER_SOURCE, _MIN_SYNTHETIC_COUNT, _MAX_SYNTHETIC_COUNT = 25, 300, 5000  # images; more above 25 classes
_PATCHES_PER_IMAGE, _EPOCH_COUNT, _MIN_STEP_COUNT = 80, 3, 300
_OCCLUDED_FRACTION, _DISTRACTOR_FRACTION = 0.22, 0.15  # of the synthetic images
_FAMILIARITY_RAMP = (0.55, 0.7)  # mean posteriors of any class, below which scores fall to nearly 0
_NO_SOURCE = -1


@dataclass(frozen=True)
class PatchSamples:
    """Training patches, one per row."""

    features: NDArray[np.float32]
    class_indices: NDArray[np.intp]  # the class count stands for no class
    is_occluded: NDArray[np.bool_]
    source_indices: NDArray[np.intp]  # of the training image, or _NO_SOURCE for a distractor


class PatchOutputs(NamedTuple):
    """Tensor names."""

    scores: str  # (images, classes), from 0 to 1
    occlusion: str  # (images, 1) the fraction of patches that contain an occluder


class PatchNetwork:
    """Construction generates the training patches. `train_network` may then be called repeatedly."""

    def __init__(self, images: Images, class_indices: NDArray[np.intp]) -> None:
        """`images` are normalized to the range from 0 to 255."""
        self._class_count, self._channel_count = int(class_indices.max()) + 1, images.shape[3]
        rng = np.random.default_rng(0)
        max_count = max(_MAX_SYNTHETIC_COUNT, _MAX_SYNTHETIC_COUNT * self._class_count // 25)
        image_count = int(np.clip(_SYNTHETIC_PER_SOURCE * len(images), _MIN_SYNTHETIC_COUNT, max_count))
        batches = _sample_patches(images, class_indices, image_count, rng)
        # Each batch is projected as it is generated, which needs a third of the memory of the raw patches.
        first_batches = list(islice(batches, 10))
        self._mean, self._projection = _fit_projection(np.concatenate([batch.features for batch in first_batches]))
        columns = [
            (
                (batch.features - self._mean) @ self._projection,
                batch.class_indices,
                batch.is_occluded,
                batch.source_indices,
            )
            for batch in chain(first_batches, batches)
        ]
        self._samples = PatchSamples(*map(np.concatenate, zip(*columns, strict=True)))
        self._perceptron = Perceptron((_COMPONENT_COUNT, *_HIDDEN_SIZES, self._class_count + 2), rng)

    def train_network(self, excluded_indices: NDArray | tuple[()] = (), duration: float = 1) -> None:
        """Continue training without the images at `excluded_indices`, for a fraction `duration` of the usual steps."""
        samples = self._samples
        rows = np.flatnonzero(~np.isin(samples.source_indices, excluded_indices))
        step_count = int(duration * max(_EPOCH_COUNT * len(samples.features) / TRAINING_BATCH_SIZE, _MIN_STEP_COUNT))
        self._perceptron.fit_samples(samples.features, samples.class_indices, samples.is_occluded, rows, step_count)

    def compute_scores(self, images: Images) -> NDArray[np.float32]:
        graph = Graph()
        return run_nodes(graph, "images", self.add_outputs(graph, "images").scores, images)

    def add_outputs(self, graph: Graph, images: str) -> PatchOutputs:
        cells, edge_energy = _add_cell_histograms(graph, images, self._channel_count)
        kernels = self._projection.T.reshape(_COMPONENT_COUNT, 3, 3, -1).transpose(0, 3, 1, 2)
        layer = graph("Conv", cells, kernels, -self._mean @ self._projection, dilations=[_DILATION] * 2)
        for index, (weight, bias) in enumerate(zip(self._perceptron.weights, self._perceptron.biases, strict=True)):
            layer = graph("Conv", graph("Relu", layer) if index else layer, weight.T[..., None, None], bias)
        count, logits = self._class_count, graph("Reshape", layer, [0, 0, -1])  # images, outputs, patches
        posteriors = graph("Softmax", graph("Slice", logits, [0], [count + 1], [1]), axis=1)
        occlusion = graph("Sigmoid", graph("Slice", logits, [count + 1], [count + 2], [1]))
        # Weighting by edge energy discounts plain background. Squaring favours the patches that are decisive.
        weights = graph("LpNormalization", graph("Reshape", edge_energy, [0, -1, 1]), axis=1, p=1)

        def add_pooling(values: str) -> str:
            return graph("Flatten", graph("MatMul", values, weights))

        class_posteriors = graph("Slice", posteriors, [0], [count], [1])
        familiarity = graph("ReduceSum", class_posteriors, [1])
        evidence = add_pooling(graph("Mul", class_posteriors, class_posteriors))
        max_evidence = graph("Add", add_pooling(graph("Mul", familiarity, familiarity)), 0.1)
        mean_familiarity, (low, high) = add_pooling(familiarity), _FAMILIARITY_RAMP
        gate = graph("Clip", graph("Div", graph("Sub", mean_familiarity, low), high - low), 0.01, 1.0)
        scores = graph(
            "Mul", graph("Div", evidence, max_evidence), graph("Mul", graph("Pow", mean_familiarity, 2.0), gate)
        )
        return PatchOutputs(scores, graph("ReduceMean", occlusion, [2], keepdims=0))


def _add_cell_histograms(graph: Graph, images: str, channel_count: int) -> tuple[str, str]:
    """Add nodes for each cell's square-rooted histograms of edge direction, level and hue, and for the edge energy.

    Their shapes are (images, bins, 26, 26), including one cell of padding, and (images, 1, 22, 22), one per patch.
    """
    luma = (LUMA if channel_count == 3 else np.ones(1))[:, None, None] / 255
    angles, box = 2 * np.pi * np.arange(_DIRECTION_COUNT) / _DIRECTION_COUNT, np.full((2, 2), 0.25)
    edges = _EDGE_GAIN * np.array([[-np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    filters = [luma * edge for edge in edges.transpose(2, 0, 1)] + [luma * box * (_LEVEL_COUNT - 1)] * _LEVEL_COUNT
    if channel_count == 3:
        hues = np.cos(angles[:, None] - 2 * np.pi * np.arange(3) / 3)
        filters += [_HUE_GAIN / 255 * hue[:, None, None] * box for hue in hues]
    count, levels = len(filters), slice(_DIRECTION_COUNT, _DIRECTION_COUNT + _LEVEL_COUNT)
    bias, mixing = np.zeros(count), np.eye(count) * _HUE_WEIGHT
    bias[levels] = 1 - np.arange(_LEVEL_COUNT)
    mixing[:_DIRECTION_COUNT, :_DIRECTION_COUNT] = np.eye(_DIRECTION_COUNT)
    mixing[levels, levels] = _LEVEL_WEIGHT * (np.eye(_LEVEL_COUNT) - np.eye(_LEVEL_COUNT, k=1))  # ramps to bins

    planes = graph("Transpose", images, perm=[0, 3, 1, 2])
    responses = graph("Clip", graph("Conv", planes, np.array(filters), bias), 0.0, 1.0)
    cells = graph("AveragePool", responses, kernel_shape=[_CELL_PX] * 2, strides=[_CELL_PX] * 2)
    is_edge = np.arange(count)[None, :, None, None] < _DIRECTION_COUNT
    edge_energy = graph("Conv", cells, is_edge * np.full((3, 3), 1 / 9), [1e-4])
    cells = graph("Pad", cells, [0, 0, 1, 1] * 2, mode="edge")
    gaussian = cv2.getGaussianKernel(3, 0.7) @ cv2.getGaussianKernel(3, 0.7).T
    cells = graph("Conv", cells, np.broadcast_to(gaussian, (count, 1, 3, 3)), group=count)
    cells = graph("Sqrt", graph("Relu", graph("Conv", cells, mixing[..., None, None], np.full(count, 1e-4))))
    return graph("Pad", cells, [0, 0, 1, 1] * 2, mode="edge"), edge_energy


def _sample_patches(
    images: Images, class_indices: NDArray[np.intp], image_count: int, rng: np.random.Generator
) -> Iterator[PatchSamples]:
    """Yield the patches of `image_count` synthetic images in batches, with the classes equally frequent."""
    graph, class_count = Graph(), int(class_indices.max()) + 1
    cells_name, energy_name = _add_cell_histograms(graph, "images", images.shape[3])
    shapes: Shapes = {cells_name: ["n", "bins", "rows", "cols"], energy_name: ["n", 1, "y", "x"]}
    session = create_session(graph.export({"images": ["n", *images.shape[1:]]}, shapes))
    members = [rng.permutation(np.flatnonzero(class_indices == index)) for index in range(class_count)]
    schedule = np.column_stack([np.resize(indices, image_count // class_count + 1) for indices in members]).ravel()
    taps_y, taps_x = _DILATION * np.indices((3, 3)).reshape(2, -1)
    for batch in batched(schedule, BATCH_SIZE, strict=False):
        kinds = rng.random(len(batch))
        sources = np.where(kinds > 1 - _DISTRACTOR_FRACTION, _NO_SOURCE, batch)
        synthetic = np.stack(
            [
                render_distractor(images, rng) if index == _NO_SOURCE else warp_image(images[index], rng)
                for index in sources
            ]
        )
        shape = (len(batch), _CELLS_PER_SIDE - 2, _CELLS_PER_SIDE - 2)
        labels = np.full(shape, np.where(sources == _NO_SOURCE, class_count, class_indices[sources])[:, None, None])
        is_occluded = np.zeros(shape, bool)
        for index in np.flatnonzero(kinds < _OCCLUDED_FRACTION):
            energy = session.run([energy_name], {"images": synthetic[index, None]})[0][0, 0]
            opacity, occluder = render_occluder(images.shape[3], rng)
            synthetic[index] += opacity * (occluder - synthetic[index])
            coverage = cv2.resize(opacity[:-1, :-1], (_CELLS_PER_SIDE,) * 2, interpolation=cv2.INTER_AREA)[1:-1, 1:-1]
            is_occluded[index] = cv2.blur(coverage, (5, 5)) > 0.1
            # A patch in which few of the object's edges remain visible has no class.
            visible_energy = cv2.blur(energy * (1 - coverage), (5, 5))
            labels[index, visible_energy < 0.3 * np.average(energy, weights=energy)] = class_count
        cells, energy = session.run(None, {"images": synthetic})
        # Weighted sampling without replacement (Efraimidis and Spirakis), in proportion to the edge energy.
        keys = rng.exponential(size=(len(batch), energy[0].size)) / (energy.reshape(len(batch), -1) + 0.05)
        y, x = np.divmod(keys.argpartition(_PATCHES_PER_IMAGE)[:, :_PATCHES_PER_IMAGE].ravel(), shape[2])
        rows = np.arange(len(batch)).repeat(_PATCHES_PER_IMAGE)
        cells = np.ascontiguousarray(cells.transpose(0, 2, 3, 1))
        features = cells[rows[:, None], y[:, None] + taps_y, x[:, None] + taps_x].reshape(len(rows), -1)
        yield PatchSamples(features, labels[rows, y, x], is_occluded[rows, y, x], sources[rows])


def _fit_projection(features: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the mean, and a partly whitening PCA projection whose outputs have a mean variance of 1."""
    mean = features.mean(axis=0)
    variances, axes = np.linalg.eigh((features - mean).T @ (features - mean) / len(features))
    variances, axes = variances[-_COMPONENT_COUNT:] + 1e-6, axes[:, -_COMPONENT_COUNT:]
    gains = variances**-_WHITENING_EXPONENT
    return mean, np.asarray(axes * gains / np.sqrt(np.mean(variances * gains**2)), np.float32)
