"""Selection of the few depth planes that are worth sweeping on every frame."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

_RANKED_PLANE_COUNT = 14
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class PlaneRanking:
    """Ranks planes by how much each improved on those swept before it, so the best spread over all layers."""

    def __init__(self, depths_mm: NDArray[np.float64], min_ratio: float) -> None:
        self.depths_mm, self.improvements = depths_mm, np.zeros(len(depths_mm))
        self._min_ratio = min_ratio
        # In steps of the golden ratio, so that any few consecutive probes spread over all depths.
        ranks = (np.arange(len(depths_mm)) * _GOLDEN_RATIO % 1).argsort().argsort()
        self._probe_order = cycle(ranks.tolist())

    def rank_planes(self, measure_plane: Callable[[int, NDArray], tuple[float, NDArray]], scores: NDArray) -> None:
        """Lazy greedy selection. `measure_plane(index, scores)` returns the improvement and the improved scores."""
        bounds, self.improvements[:] = np.full(len(self.depths_mm), np.inf), 0
        for _ in range(min(_RANKED_PLANE_COUNT, len(bounds))):
            measured = set()
            while (index := int(bounds.argmax())) not in measured:
                bounds[index] = measure_plane(index, scores)[0]
                measured.add(index)
            self.improvements[index], scores = measure_plane(index, scores)
            bounds[index] = -1
            if self.improvements[index] <= self._min_ratio * self.improvements.max():
                break

    def select_planes(self, max_count: int, min_improvement: float = 0) -> list[int]:
        """The best planes in order, without those under `min_ratio` of the best improvement."""
        ranked = np.argsort(-self.improvements, kind="stable")[:max_count]
        return list(ranked[self.improvements[ranked] > max(self._min_ratio * self.improvements.max(), min_improvement)])

    def select_probe(self, selected: list[int]) -> list[int]:
        """The next plane in rotation, unless it is `selected`."""
        index = next(self._probe_order)
        return [] if index in selected else [index]
