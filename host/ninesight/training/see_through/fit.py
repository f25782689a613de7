"""Losses and gradient descent for the two networks of `clear` fusion."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ninesight.focus.arrays import Float32Array, UInt8Array
from ninesight.focus.clear.network import FEATURE_CENTRE, FEATURE_SCALE, MAX_ACTIVATION, MAX_COEFFICIENT, Network
from ninesight.focus.clear.scene import FILL_WEIGHT
from ninesight.training.see_through.samples import PointSamples

_ERROR_SCALE = 35.0  # grey levels: the loss is quadratic below this and linear above
_OPACITY_LOSS_WEIGHT, _CLEAR_LOSS_WEIGHT = 0.025, 0.006
_GATE_DECAY = 4e-4  # keeps the gates, whose scale is arbitrary, in the range that 8 bits resolve
_WARM_UP_STEPS = 100

# Maps a network and a batch to the gradient of each layer, and the mean loss of the fused grey levels.
type GradientFunction = Callable[[Network, PointSamples], tuple[Network, float]]


def create_network(*sizes: int) -> Network:
    rng, shapes = np.random.default_rng(0), [(outputs, inputs + 1) for inputs, outputs in pairwise(sizes)]
    return [rng.normal(0, shape[1] ** -0.5, shape).astype(np.float32) for shape in shapes]


def fit_network(
    network: Network,
    compute_gradients: GradientFunction,
    samples: PointSamples,
    step_count: int,
    learning_rate: float,
    rng: np.random.Generator,
    batch_size: int = 256,
) -> float:
    """Update `network` in place by Adam with linear decay. Returns the mean loss of the last third of the steps."""
    means, variances = ([np.zeros(matrix.shape) for matrix in network] for _ in range(2))
    losses = []
    for step in range(step_count):
        indices = rng.integers(len(samples.opacities), size=batch_size)
        gradients, loss = compute_gradients(network, PointSamples._make(each[indices] for each in samples))
        losses.append(loss)
        rate = learning_rate * min(1 - step / step_count, (step + 1) / _WARM_UP_STEPS)
        for matrix, gradient, mean, variance in zip(network, gradients, means, variances, strict=True):
            mean += 0.1 * (gradient - mean)
            variance += 0.01 * (gradient**2 - variance)
            np.clip(matrix - rate * mean / (np.sqrt(variance) + 1e-8), -MAX_COEFFICIENT, MAX_COEFFICIENT, out=matrix)
    return float(np.mean(losses[-step_count // 3 :]))


def compute_ray_gradients(network: Network, batch: PointSamples) -> tuple[Network, float]:
    """The loss is the error of a point's weighted mean, plus each ray's cross entropy of opacity and of being clear."""
    activations, outputs = _run_network(network, batch.ray_features.reshape(batch.opacities.size, -1))
    opacities, clearness = outputs.reshape(2, *batch.opacities.shape)
    weights, is_valid = clearness * batch.view_weights, batch.view_weights > 0
    slopes, loss = _differentiate_mean(weights, batch.ray_errors, FILL_WEIGHT, batch.neighbourhood_errors)
    clear_slopes = np.float32(_CLEAR_LOSS_WEIGHT) * is_valid * (clearness - np.maximum(1 - 5 * batch.opacities, 0))
    opacity_slopes = np.float32(_OPACITY_LOSS_WEIGHT) * is_valid * (opacities - batch.opacities)
    logit_slopes = np.array([opacity_slopes, slopes * weights * (1 - clearness) + clear_slopes])
    return _backpropagate(network, activations, logit_slopes.reshape(2, -1)), loss


def compute_pixel_gradients(network: Network, batch: PointSamples) -> tuple[Network, float]:
    """The loss is the error of the mixed candidates."""
    activations, gates = _run_network(network, batch.pixel_features)
    slopes, loss = _differentiate_mean(gates.T, batch.candidate_errors, 1e-3, batch.candidate_errors[:, :1])
    slopes = slopes.T + _GATE_DECAY * (1 - 1.2 / (gates.sum(axis=0) + 1e-3))
    return _backpropagate(network, activations, slopes * gates * (1 - gates)), loss


def _differentiate_mean(
    weights: Float32Array, errors: Float32Array, fill_weight: float, fill_errors: Float32Array
) -> tuple[Float32Array, float]:
    """The Charbonnier loss of each row's weighted mean error: its slopes with respect to `weights`, and its mean."""
    total_weights = weights.sum(1, keepdims=True) + fill_weight
    means = ((weights * errors).sum(1, keepdims=True) + fill_weight * fill_errors) / total_weights
    norms = np.sqrt(means**2 + _ERROR_SCALE**2)
    return means / norms / _ERROR_SCALE * (errors - means) / total_weights, float(norms.mean() - _ERROR_SCALE)


def _run_network(network: Network, features: UInt8Array) -> tuple[list[NDArray], Float32Array]:
    """Each layer's input and the sigmoid outputs, with one column for each row of `features`."""
    activations = [(features.T.astype(np.float32) - FEATURE_CENTRE) / FEATURE_SCALE]
    for matrix in network[:-1]:
        activations.append(np.clip(matrix[:, :-1] @ activations[-1] + matrix[:, -1:], 0, MAX_ACTIVATION))
    logits = network[-1][:, :-1] @ activations[-1] + network[-1][:, -1:]
    return activations, expit(logits.clip(-MAX_ACTIVATION, MAX_ACTIVATION))


def _backpropagate(network: Network, activations: list[Float32Array], slopes: Float32Array) -> Network:
    gradients = []
    for matrix, inputs in zip(network[::-1], activations[::-1], strict=True):
        gradients.append(np.column_stack([slopes @ inputs.T, slopes.sum(1)]))
        if matrix is not network[0]:
            slopes = (matrix[:, :-1].T @ slopes) * (inputs > 0)
    return gradients[::-1]
