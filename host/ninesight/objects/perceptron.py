"""A multilayer perceptron with a softmax head and one logistic output, trained by Adam.

scikit-learn's has neither two heads nor a decaying learning rate with Adam.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

BATCH_SIZE = 256
_LEARNING_RATE, _WARM_UP_STEPS = 4e-3, 50


class Perceptron:
    def __init__(self, layer_sizes: tuple[int, ...], rng: np.random.Generator) -> None:
        """The last unit of the last layer is the logistic output."""
        self.weights = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in pairwise(layer_sizes)]
        self.biases = [np.zeros(size, np.float32) for size in layer_sizes[1:]]
        self._rng = rng

    def fit_samples(
        self, features: NDArray, class_indices: NDArray, flags: NDArray, row_indices: NDArray, step_count: int
    ) -> None:
        """Continue training on random batches from `row_indices`, with a learning rate that decays linearly to 0."""
        parameters = self.weights + self.biases
        moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
        for step in range(1, step_count + 1):
            rows = row_indices[self._rng.integers(len(row_indices), size=BATCH_SIZE)]
            gradients = self._compute_gradients(features[rows], class_indices[rows], flags[rows])
            learning_rate = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1) * (1 - step / step_count)
            for parameter, gradient, (mean, mean_square) in zip(parameters, gradients, moments, strict=True):
                gradient += 1e-12  # keeps the moments of inactive units from becoming denormal, which is slow
                mean += 0.1 * (gradient - mean)
                mean_square += max(0.01, 1 / step) * (gradient * gradient - mean_square)
                parameter -= learning_rate * mean / (np.sqrt(mean_square) + 1e-6)

    def _compute_gradients(self, features: NDArray, class_indices: NDArray, flags: NDArray) -> list[NDArray]:
        """Backpropagate the sum of both cross-entropy losses, to the weights and then the biases."""
        activations = [features]
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            activations.append(np.maximum(activations[-1] @ weight + bias, 0))
        error = (activations[-1] @ self.weights[-1] + self.biases[-1]).clip(-25, 25)
        error[:, :-1], error[:, -1] = softmax(error[:, :-1], axis=1), expit(error[:, -1]) - flags
        error[np.arange(len(error)), class_indices] -= 1
        weight_gradients, bias_gradients = [], []
        for activation, weight in zip(activations[::-1], self.weights[::-1], strict=True):
            weight_gradients.append(activation.T @ error)
            bias_gradients.append(error.sum(axis=0))
            if activation is not features:
                error = (error @ weight.T) * (activation > 0)
        return weight_gradients[::-1] + bias_gradients[::-1]
