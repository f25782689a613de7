"""The detector's result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import Float32Array


@dataclass(frozen=True)
class Stips:
    points: Float32Array  # (n, 5) t, y, x (from 0), sigma2, tau2
    descriptors: Float32Array  # (n, 162) HOG, then HOF
    responses: Float32Array  # (n,) Harris3D responses

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: NDArray | slice) -> Self:
        return type(self)(self.points[index], self.descriptors[index], self.responses[index])


def concatenate_stips(parts: Iterable[Stips]) -> Stips:
    fields = zip(*((part.points, part.descriptors, part.responses) for part in parts), strict=True)
    return Stips(*(np.concatenate(field) for field in fields))


def sort_stips(stips: Stips) -> Stips:
    """By t, then by tau2. The sort is stable."""
    return stips[np.lexsort((stips.points[:, 4], stips.points[:, 0]))]
