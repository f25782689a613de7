"""Small perceptrons that run on every ray or pixel, in 16-bit fixed point."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, inline, kernel, uint64
from ninesight.focus.arrays import Float32Array, UInt8Array

COEFFICIENTS_NAME = "networks.npz"
FEATURE_CENTRE, FEATURE_SCALE = 96, 64  # a feature enters the network as (value - centre) / scale
MAX_COEFFICIENT, MAX_ACTIVATION = 7.9, 15.9
_CHUNK_LENGTH = 512  # the activations then fit the L1 cache
# An activation of 1 is 2048 and a coefficient of 1 is 4096, so 1 is 128 in the high halves of their products.
_COEFFICIENT_ONE, _SUM_ONE, _MAX_SUM = 4096, 128, 2047

Network = list[Float32Array]  # three dense layers as (outputs, inputs + 1), with the bias last and even output counts


class Networks(NamedTuple):
    ray: Network  # a ray's opacity and its weight
    pixel: Network  # the weights of a pixel's candidate grey levels


@cache
def load_networks() -> Networks:
    with (files(__package__) / COEFFICIENTS_NAME).open("rb") as file, np.load(file) as arrays:
        return Networks(*([arrays[f"{name}_{layer}"] for layer in range(3)] for name in Networks._fields))


class QuantizedNetwork:
    def __init__(self, network: Network) -> None:
        self._layers, self._output_count = [_quantize_layer(matrix) for matrix in network], len(network[-1])
        self._run_chunks = _compile_network(network[0].shape[1] - 1, *map(len, network))

    def __call__(self, features: UInt8Array) -> UInt8Array:
        """Map (features, ...) to (outputs, ...), as sigmoids from 1 to 255."""
        out = np.empty((self._output_count, *features.shape[1:]), np.uint8)
        self._run_chunks(features.reshape(len(features), -1), *self._layers, out.reshape(len(out), -1))
        return out


def _quantize_layer(matrix: Float32Array) -> NDArray[np.int16]:
    coefficients = matrix[:, :-1] * _COEFFICIENT_ONE
    biases = matrix[:, -1] * _SUM_ONE + coefficients.shape[1] / 2  # each product is rounded down
    return np.column_stack([coefficients, biases]).round().astype(np.int16).ravel()


@inline
def _multiply_high(a: int, b: int) -> np.int16:
    return np.int16((np.int32(a) * np.int32(b)) >> 16)


@inline
def _apply_layer(
    matrix: NDArray, inputs: NDArray, outputs: NDArray, input_count: int, output_count: int, lowest: int
) -> None:
    """Two outputs at a time share their loads. `lowest` is 0 for a ReLU."""
    for row in range(0, output_count, 2):
        a, b, start = (
            uint64(row * (input_count + 1)),
            uint64((row + 1) * (input_count + 1)),
            uint64(row * _CHUNK_LENGTH),
        )
        for i in range(uint64(_CHUNK_LENGTH)):
            sum_a, sum_b = matrix[a + uint64(input_count)], matrix[b + uint64(input_count)]
            for column in range(input_count):
                value = inputs[uint64(column * _CHUNK_LENGTH) + i]
                sum_a = np.int16(sum_a + _multiply_high(value, matrix[a + uint64(column)]))
                sum_b = np.int16(sum_b + _multiply_high(value, matrix[b + uint64(column)]))
            outputs[start + i] = min(max(sum_a, np.int16(lowest)), np.int16(_MAX_SUM)) << 4
            outputs[start + uint64(_CHUNK_LENGTH) + i] = min(max(sum_b, np.int16(lowest)), np.int16(_MAX_SUM)) << 4


@inline
def _compute_sigmoid(logit: float) -> float:
    """Uses (1 + x / 32) ** 32 for exp(x), because `exp` does not vectorise."""
    power = float32(1) + abs(logit) * float32(1 / 32)
    for _ in range(5):
        power *= power
    tail = float32(1) / (float32(1) + power)
    return tail if logit < float32(0) else float32(1) - tail


@cache
def _compile_network(feature_count: int, first_count: int, second_count: int, output_count: int) -> Callable:
    """The layer sizes are compile-time constants, because only unrolled sums vectorise."""

    @kernel
    def run_chunks(features: UInt8Array, first: NDArray, second: NDArray, third: NDArray, out: UInt8Array) -> None:
        inputs = np.zeros(feature_count * _CHUNK_LENGTH, np.int16)
        first_hidden = np.empty(first_count * _CHUNK_LENGTH, np.int16)
        second_hidden = np.empty(second_count * _CHUNK_LENGTH, np.int16)
        logits = np.empty(output_count * _CHUNK_LENGTH, np.int16)
        for chunk in range(0, out.shape[1], _CHUNK_LENGTH):
            start, count = uint64(chunk), uint64(min(_CHUNK_LENGTH, out.shape[1] - chunk))
            for row in range(feature_count):
                for i in range(count):
                    inputs[uint64(row * _CHUNK_LENGTH) + i] = (np.int16(features[row, start + i]) - FEATURE_CENTRE) << 5
            _apply_layer(first, inputs, first_hidden, feature_count, first_count, 0)
            _apply_layer(second, first_hidden, second_hidden, first_count, second_count, 0)
            _apply_layer(third, second_hidden, logits, second_count, output_count, -_MAX_SUM)
            for row in range(output_count):
                for i in range(count):
                    logit = float32(np.int32(logits[uint64(row * _CHUNK_LENGTH) + i])) * float32(1 / 2048)
                    out[row, start + i] = np.int32(float32(254) * _compute_sigmoid(logit) + float32(1.5))

    return run_chunks
