"""Pools any number of points into one vector by soft-assignment VLAD (Jegou and others, 2010)."""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans

from ninesight.common.onnx_file import create_session
from ninesight.common.onnx_graph import Graph
from ninesight.features.points import FLOW, POINT_COLUMN_COUNT, Points
from ninesight.focus.arrays import Float32Array

WORD_COUNT = 40
_TEMPERATURE = 0.15  # of the soft assignment, as a squared distance
_POINTS_PER_EXAMPLE = 80  # the strongest, for fitting the vocabulary
# The layers are far apart, so each gets separate words. Timing varies more between people than position does.
_COLUMN_SCALES = np.r_[2, 1, 3, 3, np.full(POINT_COLUMN_COUNT - FLOW, 0.24)].astype(np.float32)


class VladEncoder:
    """Training runs the same ONNX nodes that are exported, so the two cannot differ."""

    input_shape = ("points", POINT_COLUMN_COUNT)

    def __init__(self, point_sets: Sequence[Points]) -> None:
        sample = np.vstack([points[:_POINTS_PER_EXAMPLE, 1:] for points in point_sets]) * _COLUMN_SCALES
        word_count = min(WORD_COUNT, len(np.unique(sample, axis=0)))
        self._words = KMeans(word_count, n_init=1, max_iter=15, random_state=0).fit(sample).cluster_centers_
        graph = Graph()
        output_name = self.add_to_graph(graph, "points")
        self._session = create_session(graph.export({"points": self.input_shape}, {output_name: (1, self._words.size)}))

    def __call__(self, points: Points) -> Float32Array:
        return self._session.run(None, {"points": points})[0][0]

    def add_to_graph(self, graph: Graph, input_name: str) -> str:
        """Add the pooling nodes, and return the name of their (1, length) unit vector."""
        weights = graph("Slice", input_name, [0], [1], [1])
        scaled = graph("Mul", graph("Slice", input_name, [1], [POINT_COLUMN_COUNT], [1]), _COLUMN_SCALES)
        logits = graph("Gemm", scaled, 2 * self._words.T / _TEMPERATURE, -(self._words**2).sum(axis=1) / _TEMPERATURE)
        assignments = graph("Transpose", graph("Mul", graph("Softmax", logits), weights))
        sums = graph("MatMul", assignments, scaled)
        residuals = graph("Sub", sums, graph("Mul", graph("ReduceSum", assignments, [1]), self._words))
        # The signed square root keeps a burst of similar points from dominating the vector.
        roots = graph("Mul", graph("Sign", residuals), graph("Sqrt", graph("Abs", residuals)))
        vector = graph("Reshape", roots, [1, -1])
        return graph("Div", vector, graph("Add", graph("ReduceL2", vector, [1]), 1e-9))
