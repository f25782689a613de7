"""The shipped trajectory encoder, and its embeddings of banks of synthetic movements.

`ninesight.training.trajectories` makes both. Each model holds a copy of the encoder, so new weights never change it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ninesight.common.onnx_file import create_session
from ninesight.common.onnx_graph import Graph
from ninesight.features.trajectories import WINDOW_SHAPE
from ninesight.focus.arrays import Float32Array

# An embedding is a unit vector and then a bias, which is high for a complete, deliberate movement. A window's score
# for a gesture is the encoder's scale times the cosine to that gesture's unit vector, plus the window's bias.
EMBEDDING_LENGTH = 49
WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
ENCODER_PATH = WEIGHTS_DIRECTORY / "trajectory_encoder.npz"
_STRIDES = (1, 2, 1, 2, 1)
_RESIDUAL_LAYERS = (2, 4)
_BATCH_SIZE = 256


class TrajectoryEncoder:
    def __init__(self, weights: Mapping[str, NDArray]) -> None:
        self._weights, self._scale = weights, float(weights["scale"])
        graph = Graph()
        outputs = {self.add_to_graph(graph, "windows"): ("windows", EMBEDDING_LENGTH)}
        self._session = create_session(graph.export({"windows": ("windows", *WINDOW_SHAPE)}, outputs))

    def embed_windows(self, windows: Float32Array) -> Float32Array:
        batches = np.split(windows, range(_BATCH_SIZE, len(windows), _BATCH_SIZE))
        return np.vstack([self._session.run(None, {"windows": batch})[0] for batch in batches])

    def build_prototype(self, embeddings: Float32Array) -> Float32Array:
        """The vector whose dot product with an embedding is its score for the movement that `embeddings` show."""
        direction = embeddings[:, :-1].mean(axis=0)
        return np.append(self._scale * direction / np.linalg.norm(direction), 1).astype(np.float32)

    def add_to_graph(self, graph: Graph, input_name: str) -> str:
        """Add the network, and return the name of its (windows, EMBEDDING_LENGTH) output."""
        weights, hidden = self._weights, graph("Transpose", input_name, perm=[0, 2, 1])
        for index, stride in enumerate(_STRIDES):
            kernel, bias = weights[f"conv{index}_weight"], weights[f"conv{index}_bias"]
            padding = [kernel.shape[2] // 2] * 2
            output = graph("Relu", graph("Conv", hidden, kernel, bias, strides=[stride], pads=padding))
            hidden = graph("Add", hidden, output) if index in _RESIDUAL_LAYERS else output

        def add_dense(index: int, source: str) -> str:
            return graph("Gemm", source, weights[f"dense{index}_weight"], weights[f"dense{index}_bias"])

        pooled = graph("AveragePool", hidden, kernel_shape=[2], strides=[2])
        hidden = graph("Relu", add_dense(0, graph("Flatten", pooled)))
        output = add_dense(2, graph("Add", hidden, graph("Relu", add_dense(1, hidden))))
        vector = graph("Slice", output, [0], [-1], [1])
        unit_vector = graph("Div", vector, graph("ReduceL2", vector, [1]))
        return graph("Concat", unit_vector, graph("Slice", output, [-1], [EMBEDDING_LENGTH], [1]), axis=1)


class BankName(StrEnum):
    EVERYDAY_MOTION = auto()
    OTHER_GESTURES = auto()


@dataclass(frozen=True)
class MovementBank:
    """Windows of movements that must raise no event. It keeps only those that can be a movement's best window."""

    embeddings: Float32Array
    movement_indices: NDArray[np.integer]  # sorted
    size: float  # what it was drawn from: hours of everyday motion, or a number of gestures

    def score_movements(self, window_scores: NDArray) -> NDArray:
        """The best of each movement's rows of `window_scores`."""
        return np.maximum.reduceat(window_scores, np.unique(self.movement_indices, return_index=True)[1])


@cache
def load_encoder() -> TrajectoryEncoder:
    with np.load(ENCODER_PATH) as arrays:
        return TrajectoryEncoder(dict(arrays))


@cache
def load_bank(name: BankName) -> MovementBank:
    with np.load(WEIGHTS_DIRECTORY / f"{name}.npz") as arrays:
        return MovementBank(arrays["quantized"] * arrays["steps"], arrays["movement_indices"], float(arrays["size"]))
