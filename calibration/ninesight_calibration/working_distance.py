"""Estimate the working distance from the depths at which the operator waves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

BACKGROUND_SAMPLE_COUNT = 10  # the first samples, taken while the operator is still
MIN_OPERATOR_DEPTH_COUNT = 40
NEAR_MARGIN_MM, FAR_MARGIN_MM = 400, 600


class WorkingDistanceEstimator:
    def __init__(self) -> None:
        self._samples: list[Sequence[float]] = []

    def add_depths(self, depths_mm: Sequence[float]) -> None:
        """Add one sample: the depths of the points that moved between two image sets."""
        self._samples.append(depths_mm)

    @property
    def has_background(self) -> bool:
        """Whether the background motion has been sampled, so that the operator may wave."""
        return len(self._samples) >= BACKGROUND_SAMPLE_COUNT

    @property
    def progress(self) -> float:
        return min(1, len(self._classify_depths()[0]) / MIN_OPERATOR_DEPTH_COUNT)

    def estimate_range_mm(self) -> tuple[float, float] | None:
        """Return the operator's depth range with margins, excluding occluders; None until `progress` is 1."""
        if self.progress < 1:
            return None
        operator_mm, background_mm = self._classify_depths()
        nearest_mm, farthest_mm = np.percentile(operator_mm, (5, 90))
        occluder_mm = background_mm[background_mm < nearest_mm]
        clearance_mm = (np.percentile(occluder_mm, 95) + nearest_mm) / 2 if len(occluder_mm) else 0
        near_mm = max(nearest_mm - NEAR_MARGIN_MM, nearest_mm / 2, clearance_mm)
        return float(round(near_mm, -1)), float(round(farthest_mm + FAR_MARGIN_MM, -1))

    def _classify_depths(self) -> tuple[NDArray, NDArray]:
        """Return the operator's depths without isolated mismatches, and the depths of the background motion."""
        background_mm = np.concatenate([[], *self._samples[:BACKGROUND_SAMPLE_COUNT]])
        moving_mm = np.concatenate([[], *self._samples[BACKGROUND_SAMPLE_COUNT:]])
        background_mm = background_mm[_count_neighbours(background_mm, background_mm, 1.05) > BACKGROUND_SAMPLE_COUNT]
        moving_mm = moving_mm[_count_neighbours(moving_mm, background_mm, 1.15) == 0]
        density = _count_neighbours(moving_mm, moving_mm, 1.05)
        return moving_mm[density >= max(5, 0.15 * density.max(initial=0))], background_mm


def _count_neighbours(depths_mm: NDArray, candidates_mm: NDArray, ratio: float) -> NDArray[np.intp]:
    """Return for each depth the number of candidates within a factor of `ratio`."""
    candidates_mm = np.sort(candidates_mm)
    return np.searchsorted(candidates_mm, depths_mm * ratio) - np.searchsorted(candidates_mm, depths_mm / ratio)
