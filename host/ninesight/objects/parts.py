"""Template matching by parts: each cell of an image votes for the training images that are similar at that position.

A part distributes one vote over the training images in proportion to `exp(-distance^2)`, and abstains if none is
near. So an occluded part contributes nothing, a common part (such as background) little, and a distinctive part much.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from ninesight.common.onnx_graph import Graph
from ninesight.objects.images import LUMA, SIDE_PX, Images
from ninesight.objects.inference import run_nodes

_PARTS_PER_SIDE = 12
_STRIDE_PX = (SIDE_PX - 1) // _PARTS_PER_SIDE
_DENSE_IMAGES_PER_CLASS = 32  # from this count, every second part is sufficient
_WINDOW_PX = (6, 8)  # height and width: parts move horizontally as an object rotates
_DIRECTION_COUNT, _LEVEL_COUNT = 8, 8
_EDGE_GAIN, _LEVEL_WEIGHT, _HUE_GAIN, _HUE_WEIGHT = 10, 0.5, 3, 0.25
_COMPONENT_COUNT = 14  # of a grey part; a colour part has 18
_BANDWIDTH = 0.32  # the descriptor distance at which a vote falls to 1/e
_ABSTENTION = 0.08  # the mean similarity to the training images at which a part casts half of its vote
# Single pixels vote too, because a fine mesh or speckle intersects every part.
_PIXEL_STRIDE, _PIXEL_BANDWIDTH, _PIXEL_ABSTENTION, _PIXEL_WEIGHT = 4, 0.07, 0.3, 2.5
_PIXEL_TABLE_RANK = 224
_MAX_OUTLINE_COUNT = 128
_MIN_MEAN_VOTE = 0.7  # about that of a half-occluded object; a lower divisor would inflate an unrelated image's match
_MIN_RELATIVE_CONTRAST = 0.25  # of a low-contrast training image


def add_matches(graph: Graph, images: str, training: Images, class_count: int) -> str:
    """Add nodes that compute each image's votes for each training image, as their excess over its mean vote."""
    votes = _add_part_votes(graph, images, training, class_count)
    mean_vote = graph("ReduceMean", votes, [1])
    # A half-occluded object casts few votes and an untrained object many, so an exponent above 1 separates them.
    excess = graph("Div", graph("Sub", votes, mean_vote), graph("Pow", graph("Max", mean_vote, _MIN_MEAN_VOTE), 1.8))
    # A blank or noise image has no contrast between 8x8 blocks, and matches nothing.
    blocks = graph("AveragePool", graph("Transpose", images, perm=[0, 3, 1, 2]), kernel_shape=[8, 8], strides=[8, 8])
    deviations = graph("Flatten", graph("Sub", blocks, graph("ReduceMean", blocks, [2, 3])))
    training_blocks = training[:, :-1, :-1].reshape(len(training), 9, 8, 9, 8, -1).mean(axis=(2, 4))
    min_energy = _MIN_RELATIVE_CONTRAST**2 * 81 * np.quantile(training_blocks.var(axis=(1, 2)).sum(axis=1), 0.1)
    has_contrast = graph("Greater", graph("ReduceSumSquare", deviations, [1]), float(min_energy))
    return graph("Where", has_contrast, excess, 0.0)


def add_class_maxima(graph: Graph, matches: str, class_indices: NDArray[np.intp]) -> str:
    """Add nodes that reduce the matches with each training image to the best match in each class."""
    counts = np.bincount(class_indices)
    members = [np.resize(np.flatnonzero(class_indices == index), counts.max()) for index in range(len(counts))]
    return graph("ReduceMax", graph("Gather", matches, members, axis=1), [2], keepdims=0)


def add_focus(graph: Graph, images: str, training: Images) -> str:
    """Add nodes that compute the strength of the best trained outline in each image, which peaks in focus.

    This is a matched filter, and so linear: it still works when a defocused occluder has reduced the contrast.
    """
    differences = np.kron([[[-1, 1], [0, 0]], [[-1, 0], [1, 0]]], np.ones((3, 3)))  # between blocks of 3x3 pixels
    filters = np.repeat(differences[:, None], training.shape[3], axis=1)
    sample = training[:: len(training) // _MAX_OUTLINE_COUNT + 1, 3:-3, 3:-3].sum(axis=3)  # without the lens border
    outlines = np.einsum("nyxij,fij->nfyx", sliding_window_view(sample, (6, 6), axis=(1, 2))[:, ::3, ::3], differences)
    outlines = outlines.reshape(len(sample), -1)
    outlines /= np.linalg.norm(outlines, axis=1, keepdims=True) + 1e-12
    interior = graph("Transpose", graph("Slice", images, [3, 3], [-3, -3], [1, 2]), perm=[0, 3, 1, 2])
    gradients = graph("Flatten", graph("Conv", interior, filters, strides=[3, 3]))
    return graph("ReduceMax", graph("MatMul", gradients, outlines.T), [1], keepdims=0)


def _add_part_votes(graph: Graph, images: str, training: Images, class_count: int) -> str:
    white_level = max(float(np.quantile(training[:, ::3, ::3], 0.999)), 1e-6)  # normalizes a dim or 12-bit set
    channel_count, image_count = training.shape[3], len(training)
    descriptors = _compute_descriptors(training, white_level)
    mean = descriptors.mean(axis=(0, 1))
    projection = _fit_projection(training, descriptors - mean, white_level) / _BANDWIDTH
    checkerboard = np.indices((_PARTS_PER_SIDE, _PARTS_PER_SIDE)).sum(axis=0) % 2
    part_indices = np.flatnonzero(checkerboard | (image_count < _DENSE_IMAGES_PER_CLASS * class_count))
    templates = ((descriptors[:, part_indices] - mean) @ projection).transpose(1, 2, 0)  # part, component, image

    # The softmax of `2 query.template - |template|^2` is that of `-distance^2`, if the abstention gains `|query|^2`.
    queries = graph("Gather", _add_descriptors(graph, images, white_level, channel_count), part_indices, axis=1)
    queries = graph("MatMul", graph("Sub", queries, mean), projection)
    queries = graph("Concat", queries, graph("ReduceSumSquare", queries, [2]), axis=2)
    queries = graph("Transpose", graph("Pad", queries, [0, 0, 0, 0, 0, 1], 1.0), perm=[1, 0, 2])
    table = np.zeros((len(templates), templates.shape[1] + 2, image_count + 1), np.float32)
    table[:, :-2, :-1], table[:, -1, :-1] = 2 * templates, -np.sum(templates**2, axis=1)
    table[:, -2:, -1] = 1, np.log(_ABSTENTION * image_count)
    votes = _add_pixel_votes(graph, images, training, white_level)
    for start in range(0, len(table), _PARTS_PER_SIDE):  # in chunks, so that a batch stays in the CPU cache
        stop = start + _PARTS_PER_SIDE
        fractions = graph("Softmax", graph("MatMul", graph("Slice", queries, [start], [stop], [0]), table[start:stop]))
        weights = np.full((1, _PARTS_PER_SIDE), image_count / len(table))
        total = graph("Reshape", graph("MatMul", weights, graph("Flatten", fractions, axis=1)), [-1, image_count + 1])
        votes = graph("Add", votes, graph("Slice", total, [0], [image_count], [1]))
    return votes


def _add_descriptors(graph: Graph, images: str, white_level: float, channel_count: int) -> str:
    """Add nodes for (images, parts, features): square-rooted histograms of edge direction, grey level and hue."""
    luma = LUMA if channel_count == 3 else np.ones(1)
    angles = 2 * np.pi * np.arange(_DIRECTION_COUNT) / _DIRECTION_COUNT
    edges = _EDGE_GAIN * np.array([[-np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    impulse = np.array([[0, 0], [0, 1]])
    filters = [luma[:, None, None] * edge for edge in edges.transpose(2, 0, 1)]
    filters += [luma[:, None, None] * impulse * (_LEVEL_COUNT - 1)] * _LEVEL_COUNT
    if channel_count == 3:
        hues = np.cos(angles[:, None] - 2 * np.pi * np.arange(3) / 3)
        filters += [_HUE_GAIN * hue[:, None, None] * impulse for hue in hues]
    count, levels = len(filters), slice(_DIRECTION_COUNT, _DIRECTION_COUNT + _LEVEL_COUNT)
    bias, mixing = np.zeros(count), np.eye(count) * _HUE_WEIGHT
    bias[levels] = 1 - np.arange(_LEVEL_COUNT)
    mixing[:_DIRECTION_COUNT, :_DIRECTION_COUNT] = np.eye(_DIRECTION_COUNT)
    mixing[levels, levels] = _LEVEL_WEIGHT * (np.eye(_LEVEL_COUNT) - np.eye(_LEVEL_COUNT, k=1))  # ramps to bins

    planes = graph("Transpose", images, perm=[0, 3, 1, 2])
    responses = graph("Clip", graph("Conv", planes, np.array(filters) / white_level, bias), 0.0, 1.0)
    window = np.outer(*(np.exp(-(np.linspace(-1, 1, side) ** 2)) for side in _WINDOW_PX))
    pads = [(side - _STRIDE_PX) // 2 for side in _WINDOW_PX] * 2
    windows = np.broadcast_to(window / window.sum(), (count, 1, *window.shape))
    pooled = graph("Conv", responses, windows, group=count, strides=[_STRIDE_PX] * 2, pads=pads)
    histograms = graph("Relu", graph("Conv", pooled, mixing[..., None, None], np.full(count, 1e-4)))
    return graph("Transpose", graph("Reshape", graph("Sqrt", histograms), [0, count, -1]), perm=[0, 2, 1])


def _compute_descriptors(images: Images, white_level: float) -> NDArray[np.float32]:
    """Run the nodes of `_add_descriptors`."""
    graph = Graph()
    descriptors = graph("Flatten", _add_descriptors(graph, "images", white_level, images.shape[3]))
    return run_nodes(graph, "images", descriptors, images).reshape(len(images), _PARTS_PER_SIDE**2, -1)


def _fit_projection(training: Images, centred_descriptors: NDArray[np.float32], white_level: float) -> NDArray:
    """Return the PCA of the descriptors, after whitening the change that a small rotation of the object causes."""
    sample, feature_count = training[:: len(training) // 64 + 1], centred_descriptors.shape[2]
    x, y = np.meshgrid(*[np.linspace(-1, 1, SIDE_PX, dtype=np.float32)] * 2)
    map_x, map_y = ((coordinate + 1) * (SIDE_PX - 1) / 2 for coordinate in (0.9 * x + 0.1 * (1 - x**2), y))
    rotated = np.stack([cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR) for image in sample], dtype=np.float32)
    changes = _compute_descriptors(rotated.reshape(sample.shape), white_level) - _compute_descriptors(
        sample, white_level
    )
    changes = changes.reshape(-1, feature_count)
    variances, axes = np.linalg.eigh(changes.T @ changes)
    whitening = axes / np.sqrt((2 * variances / (variances.mean() + 1e-12) + 1) / 3)
    whitened = centred_descriptors.reshape(-1, feature_count) @ whitening
    dropped_count = (_DIRECTION_COUNT + _LEVEL_COUNT - _COMPONENT_COUNT) * training.shape[3]
    return whitening @ np.linalg.eigh(whitened.T @ whitened)[1][:, dropped_count:]


def _add_pixel_votes(graph: Graph, images: str, training: Images, white_level: float) -> str:
    """Add nodes for the votes of single pixels: their soft-binned levels times a low-rank table of log-likelihoods."""
    luma = (LUMA if training.shape[3] == 3 else np.ones(1, np.float32)) / np.float32(white_level)
    start, levels = _PIXEL_STRIDE // 2, np.linspace(0, 1, _LEVEL_COUNT, dtype=np.float32)
    templates = (training[:, start::_PIXEL_STRIDE, start::_PIXEL_STRIDE] @ luma).clip(0, 1)
    similarity = np.exp(-0.5 * ((templates.reshape(len(training), 1, -1) - levels[:, None]) / _PIXEL_BANDWIDTH) ** 2)
    table = np.log1p(similarity / (similarity.mean(axis=0) + _PIXEL_ABSTENTION)) * _PIXEL_WEIGHT / similarity.shape[2]
    table[table < 1e-9] = 0  # denormal numbers are slow to multiply
    left, singular_values, right = randomized_svd(
        table.reshape(len(training), -1).T, _PIXEL_TABLE_RANK, n_iter=2, random_state=0
    )

    pixels = graph("Slice", images, [start] * 2, [SIDE_PX] * 2, [1, 2], [_PIXEL_STRIDE] * 2)
    grey = graph("Clip", graph("Reshape", graph("MatMul", pixels, luma[:, None]), [0, 1, -1]), 0.0, 1.0)
    bin_distances = graph("Mul", graph("Abs", graph("Sub", grey, levels[:, None])), _LEVEL_COUNT - 1.0)
    bin_weights = graph("Flatten", graph("Relu", graph("Sub", 1.0, bin_distances)))
    return graph("MatMul", graph("MatMul", bin_weights, left * singular_values), right)
