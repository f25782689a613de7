"""The default method: fuse the patch network with the part templates, and calibrate the threshold for `unknown`.

The network tolerates a new viewpoint, position and scale, but not a fine occluder. The templates tolerate occlusion,
but only at a trained pose. Each is scaled so that 1 is its own threshold, and the templates' weight rises with the
occlusion that the network detects. So an unoccluded object must meet a far higher standard than an occluded one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ninesight.common.onnx_graph import Graph
from ninesight.objects.augmentation import warp_image
from ninesight.objects.images import Images
from ninesight.objects.inference import run_nodes
from ninesight.objects.parts import add_class_maxima, add_matches
from ninesight.objects.patch_network import PatchNetwork

MIN_SCORE = 0.1  # the score of fused evidence 1
_TYPICAL_ODDS_RATIO = 27  # of a typical training image to MIN_SCORE, which is a score of 0.75
_OCCLUSION_RAMP = (0.12, 0.38)  # fractions of occluded patches, between which the templates reach full weight
_MIN_TEMPLATE_WEIGHT, _MAX_CLEAN_TEMPLATE_WEIGHT = 0.02, 0.3  # without occlusion
_MAX_TEMPLATE_WEIGHT = 1.25
_AGREEMENT_WEIGHT = 0.5  # of the weaker evidence, added to the stronger
_MAX_TEMPLATE_THRESHOLD = 0.13
# Relative to the network's median score for the class's own training images.
_MAX_NETWORK_THRESHOLD, _UNVALIDATED_NETWORK_THRESHOLD = 0.68, 0.25
_PROBE_COUNT, _MAX_IMAGES_PER_CLASS = 128, 24


class _TemplateCalibration(NamedTuple):
    self_match: float  # the median match of a training image with itself
    threshold: float  # as a fraction of `self_match`, low enough for a half-occluded object
    separability: float  # 0 if held-out captures often match another class, and 1 if they rarely do

    @property
    def density(self) -> float:
        """1 if the training views are about 15 degrees apart or closer, and about 0.5 at 60 degrees."""
        return min(self.threshold / 0.11, 1)


def add_default_method(
    graph: Graph, images: str, training: Images, class_indices: NDArray[np.intp], group_indices: NDArray[np.intp]
) -> tuple[str, str]:
    """Train, and add nodes for the scores and the matches. Images with equal `group_indices` share a capture."""
    black_level, white_level = map(float, np.quantile(training[:, ::3, ::3], (0.001, 0.999)))
    black_level = black_level if black_level > white_level / 2 else 0.0  # a sensor's offset, as in thermal counts
    gain = 255 / max(white_level - black_level, 1e-6)
    images, training = graph("Mul", graph("Sub", images, black_level), gain), (training - black_level) * gain

    matches = add_matches(graph, images, training, int(class_indices.max()) + 1)
    templates = _calibrate_templates(graph, images, matches, training, class_indices, group_indices)
    matches = graph("Div", matches, templates.self_match)
    network = PatchNetwork(training, class_indices)
    relative_threshold, typical_scores = _train_and_calibrate_network(
        network, training, class_indices, group_indices, templates.separability
    )
    network_scores, occlusion = network.add_outputs(graph, images)
    network_evidence = graph("Div", network_scores, relative_threshold * typical_scores)

    clean_weight = max(_MAX_CLEAN_TEMPLATE_WEIGHT * templates.separability * templates.density, _MIN_TEMPLATE_WEIGHT)
    slope = (_MAX_TEMPLATE_WEIGHT - clean_weight) / (_OCCLUSION_RAMP[1] - _OCCLUSION_RAMP[0])
    weight = graph("Add", graph("Mul", graph("Sub", occlusion, _OCCLUSION_RAMP[0]), slope), clean_weight)
    weight = graph("Div", graph("Clip", weight, clean_weight, _MAX_TEMPLATE_WEIGHT), templates.threshold)
    class_matches = add_class_maxima(graph, matches, class_indices)
    template_evidence = graph("Mul", graph("Relu", class_matches), weight)
    # Compressed above its threshold, so that an occluded object does not outscore an unoccluded one.
    pair = graph("Min", template_evidence, graph("Sqrt", template_evidence)), network_evidence
    evidence = graph("Add", graph("Max", *pair), graph("Mul", graph("Min", *pair), _AGREEMENT_WEIGHT))
    # An image without contrast has no match above 0, and nothing for the network to classify.
    evidence = graph("Where", graph("Greater", graph("ReduceMax", class_matches, [1]), 0.0), evidence, 0.0)
    exponent = np.log(_TYPICAL_ODDS_RATIO) / -np.log(min(relative_threshold, 0.45))
    odds = graph("Mul", graph("Pow", evidence, exponent), MIN_SCORE / (1 - MIN_SCORE))
    return graph("Div", odds, graph("Add", odds, 1.0)), matches


def _calibrate_templates(
    graph: Graph, images: str, matches: str, training: Images, class_indices: NDArray, group_indices: NDArray
) -> _TemplateCalibration:
    probes = np.random.default_rng(0).permutation(len(training))[:_PROBE_COUNT]
    values = run_nodes(graph, images, matches, training[probes])
    self_match = max(float(np.median(values.max(axis=1))), 1e-6)
    values[np.arange(len(probes)), probes] = 0
    # A new image of a trained object matches about as well as a training image matches its neighbours. Half occluded,
    # it may reach only a third of that, and less if the training views are sparse.
    neighbour_match = float(np.median(values.max(axis=1))) / self_match
    threshold = np.clip(neighbour_match * min(0.36, 0.9 * neighbour_match), 0.01, _MAX_TEMPLATE_THRESHOLD)
    values[group_indices[probes, None] == group_indices] = -np.inf
    accuracy = np.mean(class_indices[values.argmax(axis=1)] == class_indices[probes])
    return _TemplateCalibration(self_match, float(threshold), float(np.interp(accuracy, (0.65, 0.9), (0, 1))))


def _train_and_calibrate_network(
    network: PatchNetwork,
    training: Images,
    class_indices: NDArray,
    group_indices: NDArray,
    separability: float,
) -> tuple[float, NDArray]:
    """Return the threshold as a fraction of a typical score, and each class's typical score.

    The threshold comes from a short first training run without some captures, which then serve as test images.
    """
    rng, threshold = np.random.default_rng(0), _UNVALIDATED_NETWORK_THRESHOLD
    is_held_out, reference_indices = np.zeros(len(training), bool), []
    for class_index in range(class_indices.max() + 1):
        members = rng.permutation(np.flatnonzero(class_indices == class_index))
        groups = rng.permutation(np.unique(group_indices[members]))
        is_held_out |= np.isin(group_indices, groups[: min((len(groups) + 2) // 5, 8)])
        reference_indices.append(np.resize(members, _MAX_IMAGES_PER_CLASS))
    reference_images = np.stack([warp_image(training[index], rng) for index in np.ravel(reference_indices)])

    def measure_typical_scores(is_excluded: NDArray) -> NDArray:
        """A class with little texture, or with a similar class beside it, scores lower than the others."""
        scores = network.compute_scores(reference_images).reshape(len(reference_indices), _MAX_IMAGES_PER_CLASS, -1)
        own_scores = np.ma.masked_array(scores.diagonal(axis1=0, axis2=2).T, is_excluded[reference_indices])
        return np.maximum(np.ma.median(own_scores, axis=1).filled(1), 0.05)

    if is_held_out.any():
        held_out_indices = np.flatnonzero(is_held_out)
        network.train_network(held_out_indices, duration=0.4)
        probes = rng.permutation(held_out_indices)[: 2 * _PROBE_COUNT]
        scores = network.compute_scores(training[probes]) / measure_typical_scores(is_held_out)
        # Among similar classes, an unusual view scores far below any held-out one, so the margin must be wide. Among
        # distinct classes, the held-out scores are pessimistic, as this run is short and its views are sparser.
        margin = np.interp(separability, (0, 1), (0.2, 1.2))
        # With few captures per class, some sides of an object are in no training image, nor in a held-out one.
        captures_per_class = len(np.unique(group_indices)) / len(reference_indices)
        max_threshold = _MAX_NETWORK_THRESHOLD * np.interp(captures_per_class, (4, 8, 20), (0.25, 0.78, 1))
        threshold = float(np.clip(margin * np.quantile(scores.max(axis=1), 0.1), 0.02, max_threshold))
    network.train_network()
    return threshold, measure_typical_scores(np.zeros_like(is_held_out))
