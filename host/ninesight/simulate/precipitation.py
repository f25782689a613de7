"""Rain and snow, as particles in front of the rig that every camera sees with their own parallax."""

from dataclasses import dataclass

import numpy as np

from ninesight.simulate.raster import Shapes

_DEPTH_RANGE_MM = (250.0, 2500.0)  # a farther particle covers too little of a pixel to be seen
_HALF_EXTENT = np.array([0.6, 0.5])  # x and y of the filled volume, over the depth
_MARGIN_MM = 150.0
_EXPOSURE_S = 0.01
_WIND_SLOPE = 0.2
_LEVEL, _STYLE = 235.0, (1.0, 0.0)  # white, with pointed ends


@dataclass(frozen=True)
class ParticleKind:
    max_count: int
    radius_mm: float
    speed_mm_s: float
    flutter_mm: float


RAIN = ParticleKind(max_count=1200, radius_mm=0.6, speed_mm_s=7000.0, flutter_mm=0.0)
SNOW = ParticleKind(max_count=900, radius_mm=4.0, speed_mm_s=1000.0, flutter_mm=40.0)


class Precipitation:
    def __init__(self, kind: ParticleKind, intensity: float, rng: np.random.Generator) -> None:
        count = round(kind.max_count * intensity)
        self._kind, self._depths_mm = kind, np.sort(rng.uniform(*_DEPTH_RANGE_MM, count))[::-1]
        self._extents_mm = 2 * (self._depths_mm[:, None] * _HALF_EXTENT + _MARGIN_MM)
        self._origins_mm = rng.random((count, 2)) * self._extents_mm
        self._velocities_mm_s = kind.speed_mm_s * rng.normal((_WIND_SLOPE, 1), (0.05, 0.12), (count, 2))
        self._radii_mm, self._phases = kind.radius_mm * rng.uniform(0.5, 1.5, (count, 1)), rng.random(count)

    def compute_shapes(self, time_s: float) -> Shapes:
        """One blade for each particle's streak during the exposure."""
        positions_mm, count = self._origins_mm + self._velocities_mm_s * time_s, len(self._depths_mm)
        positions_mm[:, 0] += self._kind.flutter_mm * np.sin(2 * np.pi * (time_s + self._phases))
        centres_mm = positions_mm % self._extents_mm - self._extents_mm / 2
        tips_mm = centres_mm + self._velocities_mm_s * _EXPOSURE_S / 2 + self._radii_mm * (0, 1)
        points_mm = np.empty((count, 3, 3), np.float32)
        points_mm[..., :2] = np.stack([centres_mm, tips_mm, centres_mm + self._radii_mm * (1, 0)], axis=1)
        points_mm[..., 2] = self._depths_mm[:, None]
        return Shapes(points_mm, np.full((count, 3), _LEVEL, np.float32), np.full((count, 2), _STYLE, np.float32))
