"""Limits the flow recogniser's acceptance by a descriptor's distance from the gesture's prototype.

The acceptance regression learns only the directions in which its negatives differ, so with few gestures it accepts
many other movements. The distance covers every direction, and the regression still rejects near misses.
"""

from collections.abc import Sequence

import numpy as np

from ninesight.common.onnx_graph import Graph
from ninesight.focus.arrays import Float32Array
from ninesight.training.example import Example

_REGRESSION_OFFSET = 0.1  # flow descriptors give higher outputs than VLAD vectors
# Cosine distances of a take from the prototype of the gesture's other takes.
_TYPICAL_SPREAD, _MIN_SPREAD = 0.1, 0.04
_MAX_DISTANCE_RATIO = 1.6  # to the geometric mean of the gesture's spread and _TYPICAL_SPREAD
_THRESHOLD_OUTPUT, _MAX_OUTPUT = 0.3, 1.0  # the limit at that distance, and at the prototype


class PrototypeLimit:
    def __init__(self, examples: Sequence[Example], labels: Sequence[str]) -> None:
        prototypes, spreads = (
            np.zeros((len(labels), examples[0].points.shape[1])),
            np.full(len(labels), _TYPICAL_SPREAD),
        )
        for index, label in enumerate(labels):
            takes = [example for example in examples if example.label == label]
            sums = [np.vstack([take.points, *take.positives]).sum(axis=0) for take in takes]
            if takes:
                prototypes[index] = _normalize_vector(np.sum(sums, axis=0))
            if len(takes) > 1:
                pairs = zip(takes, sums, strict=True)
                spreads[index] = 1 - np.median(
                    [take.points @ _normalize_vector(np.sum(sums, axis=0) - each) for take, each in pairs]
                )
        spreads = np.maximum((spreads + spreads.mean()) / 2, _MIN_SPREAD)  # a few takes estimate a spread poorly
        slopes = (_MAX_OUTPUT - _THRESHOLD_OUTPUT) / (_MAX_DISTANCE_RATIO * np.sqrt(spreads * _TYPICAL_SPREAD))
        self._weights, self._biases = prototypes.T * slopes, _MAX_OUTPUT - slopes

    def limit_outputs(self, vectors: Float32Array, outputs: Float32Array) -> Float32Array:
        return np.minimum(outputs - _REGRESSION_OFFSET, vectors @ self._weights + self._biases)

    def add_to_graph(self, graph: Graph, vector: str, outputs: str) -> str:
        return graph(
            "Min", graph("Sub", outputs, _REGRESSION_OFFSET), graph("Gemm", vector, self._weights, self._biases)
        )


def _normalize_vector(vector: Float32Array) -> Float32Array:
    return vector / np.linalg.norm(vector)
