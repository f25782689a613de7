"""Band-limited random signals that can be evaluated at any time, so that frames render in any order."""

import numpy as np
from numpy.typing import NDArray

_COMPONENT_COUNT = 8


class RandomOscillation:
    """`channel_count` independent sums of sinusoids from half to twice `frequency_hz`, each with an RMS of 1."""

    def __init__(self, rng: np.random.Generator, channel_count: int, frequency_hz: float) -> None:
        shape = channel_count, _COMPONENT_COUNT
        self._frequencies_hz, self._phases = frequency_hz * 2 ** rng.uniform(-1, 1, shape), rng.random(shape)

    def compute_values(self, time_s: float) -> NDArray[np.float64]:
        components = np.sin(2 * np.pi * (self._frequencies_hz * time_s + self._phases))
        return components.sum(axis=1) * (2 / _COMPONENT_COUNT) ** 0.5
