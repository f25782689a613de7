"""Occluders, and their motion in wind."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ninesight.simulate.raster import Floats, Shapes, draw_blades, pack_lens_parameters, project_points
from ninesight.simulate.scene import OccluderKind
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

Array = NDArray[np.float64]
DEFAULT_DISTANCE_MM, MAX_HALF_DEPTH_MM = 900.0, 250.0
MAX_BLADE_COUNT = 1_000_000
SEGMENT_MM = 90.0  # short enough that lens distortion is negligible along it
TIE_PERIOD_MM = 420.0
R2_SEQUENCE_STEPS = np.array([0.7548776662, 0.5698402910])  # low discrepancy: any prefix fills a square evenly

# One row for each blade.
_BLADE_DTYPE = np.dtype(
    [
        ("points_mm", "f4", (3, 3)),
        ("colour", "f4", 3),
        ("style", "f4", 2),
        ("sway_mm", "f4"),  # at wind = 1
        ("phase", "f4"),  # of the sway, shared by the blades of one twig
        ("flutter", "f4"),  # radians about its own axis, at wind = 1
    ]
)


@dataclass(frozen=True)
class OccluderGeometry:
    """None selects the default of the occluder's kind."""

    distance_mm: float | None = None
    width_mm: float | None = None  # of one leaf or slat

    @property
    def distance_ratio(self) -> float:
        return (self.distance_mm or DEFAULT_DISTANCE_MM) / DEFAULT_DISTANCE_MM

    @property
    def depth_range_mm(self) -> tuple[float, float]:
        """The depths that foliage spans."""
        middle_mm = self.distance_mm or DEFAULT_DISTANCE_MM
        half_depth_mm = MAX_HALF_DEPTH_MM * min(self.distance_ratio, 1)
        return middle_mm - half_depth_mm, middle_mm + half_depth_mm


DEFAULT_GEOMETRY = OccluderGeometry()


def _check_blade_count(blade_count: float, width_mm: float) -> None:
    if blade_count > MAX_BLADE_COUNT:
        raise InputError(
            f"occluder_width_mm: elements {width_mm:g} mm wide need {blade_count:,.0f} shapes to fill the views; "
            f"the limit is {MAX_BLADE_COUNT:,}. Increase occluder_width_mm, or reduce occluder_mm."
        )


def _pack_blades(centre: Array, along: Array, across: Array, **fields: object) -> NDArray:
    blades = np.zeros(centre.shape[:-1], _BLADE_DTYPE)
    blades["points_mm"] = np.stack([centre, centre + along, centre + across], axis=-2)
    for name, value in fields.items():
        blades[name] = value
    return blades


def _compute_directions(angle: Array, tilt: Array) -> Array:
    """Unit vectors at `angle` from vertical and `tilt` out of the image plane, both in radians."""
    return np.stack([np.sin(angle) * np.cos(tilt), -np.cos(angle) * np.cos(tilt), np.sin(tilt)], axis=-1)


def _generate_foliage(
    rng: np.random.Generator,
    geometry: OccluderGeometry,
    half_extent_mm: Array,
    density: float,
    leaf_mm: tuple[float, float],
    leaf_count: int,
) -> NDArray:
    """Twigs that fan out from below, each with `leaf_count` leaves on alternating sides."""
    width_mm = geometry.width_mm or leaf_mm[1]
    length_mm, (near_mm, far_mm) = leaf_mm[0] * (width_mm / leaf_mm[1]), geometry.depth_range_mm
    twig_mm = 0.42 * length_mm * leaf_count
    max_twig_count = int(4 * 4 * half_extent_mm.prod() / (leaf_count * 0.5 * length_mm * width_mm))
    _check_blade_count(max_twig_count * (leaf_count + 1), width_mm)
    inset_mm = (far_mm - near_mm) / 10
    z_mm = rng.uniform(near_mm + inset_mm, far_mm - inset_mm, (max_twig_count, 1))
    unit_positions = (rng.uniform(size=2) + np.arange(max_twig_count)[:, None] * R2_SEQUENCE_STEPS) % 1 * 2 - 1
    twig_centre = np.hstack(
        [unit_positions * half_extent_mm * (0.15 + 0.85 * z_mm / far_mm) + rng.normal(0, 12, (max_twig_count, 2)), z_mm]
    )[:, None]
    lean = 0.7 * unit_positions[:, :1] + rng.normal(0, 0.45, (max_twig_count, 1))
    twig = twig_mm * _compute_directions(lean, rng.uniform(-0.25, 0.25, (max_twig_count, 1)))
    sway_fields = {
        "sway_mm": 10 * (1 - 0.4 * unit_positions[:, 1:]),
        "phase": twig_centre[..., 0] / 250 + rng.normal(0, 0.7, (max_twig_count, 1)),
    }

    shape = (max_twig_count, leaf_count)
    side = np.where(np.arange(leaf_count) < leaf_count - 1, (-1) ** np.arange(leaf_count), 0)
    angle, size = lean + side * rng.uniform(0.6, 1.2, shape), rng.uniform(0.75, 1.2, (*shape, 1)) / 2
    along = length_mm * size * _compute_directions(angle, rng.uniform(-0.5, 0.5, shape))
    across = width_mm * size * _compute_directions(angle + np.pi / 2, rng.uniform(-0.7, 0.7, shape))
    brightness = rng.uniform(0.65, 1.35, (*shape, 1)) * np.interp(z_mm, (near_mm, far_mm), (1.2, 0.75))[..., None]
    leaf_colour = brightness * rng.uniform((55, 112, 40), (98, 135, 62), (max_twig_count, 1, 3))
    style = np.stack([np.ones(shape), rng.uniform(-0.25, 0.25, shape)], axis=-1)
    centre = twig_centre + twig * np.linspace(-0.35, 0.5, leaf_count)[:, None] + along
    flutter = rng.uniform(0.05, 0.2, shape)
    blades = _pack_blades(centre, along, across, colour=leaf_colour, style=style, flutter=flutter, **sway_fields)
    stalk = width_mm / 22 * _compute_directions(lean + np.pi / 2, 0 * lean)
    twigs = _pack_blades(twig_centre, twig / 2, stalk, colour=(78, 66, 40), style=(0, 0.3), **sway_fields)
    return np.hstack([twigs, blades])[: round(density * max_twig_count)].ravel()


def _get_tie_width_mm(is_fence: bool) -> float:
    """Of a fence's rails or a blind's cords, at a density of 1."""
    return 60 if is_fence else 6


def _generate_slats(
    rng: np.random.Generator, geometry: OccluderGeometry, half_extent_mm: Array, density: float, is_fence: bool
) -> NDArray:
    """A picket fence or Venetian blinds, with a small random roll and yaw."""
    period_mm = rng.uniform(52, 68) if is_fence else rng.uniform(28, 36)
    roll, yaw, distance_mm = rng.uniform(-0.04, 0.04), rng.uniform(-0.15, 0.15), rng.uniform(800, 1000)
    distance_mm, scale = geometry.distance_mm or distance_mm, max(geometry.distance_ratio, 1)
    yaw, segment_mm = yaw / scale, SEGMENT_MM * scale  # a distant fence is longer, and must stay within its depth range
    if geometry.width_mm:
        period_mm = geometry.width_mm / density
    right = np.array([np.cos(roll) * np.cos(yaw), np.sin(roll), np.sin(yaw)])
    down = np.array([-np.sin(roll), np.cos(roll), 0])
    base_colour = rng.uniform(0.8, 1.15) * np.array((160, 128, 92) if is_fence else (202, 198, 190))

    def generate_bars(vertical: bool, step_mm: float, width_mm: float, z_mm: float, shade: float) -> NDArray:
        (along, across), (long_mm, wide_mm) = (
            ((down, right), half_extent_mm[::-1]) if vertical else ((right, down), half_extent_mm)
        )
        offsets_mm = np.arange(-wide_mm - rng.uniform(0, step_mm), wide_mm + step_mm, step_mm)[:, None, None]
        segments_mm = np.arange(-long_mm, long_mm + segment_mm, segment_mm)[:, None]
        centre = offsets_mm * across + segments_mm * along + (0, 0, z_mm)
        colour = shade * base_colour * rng.uniform(0.88, 1.08, offsets_mm.shape)
        # Segments overlap, as their anti-aliased ends would otherwise show as seams.
        half = along * 0.56 * segment_mm, across * width_mm / 2
        style, sway_mm = (0, -0.08 if is_fence else -0.2), 0.3 if is_fence else 3
        return _pack_blades(centre, *half, colour=colour, style=style, sway_mm=sway_mm).ravel()

    ties = generate_bars(not is_fence, TIE_PERIOD_MM, density * _get_tie_width_mm(is_fence), distance_mm + 20, 0.75)
    return np.concatenate([ties, generate_bars(is_fence, period_mm, density * period_mm, distance_mm, 1)])


_GENERATORS: dict[OccluderKind, Callable[[np.random.Generator, OccluderGeometry, Array, float], NDArray]] = {
    "plant": partial(_generate_foliage, leaf_mm=(58, 28), leaf_count=7),
    "broad_leaves": partial(_generate_foliage, leaf_mm=(150, 95), leaf_count=2),
    "fence": partial(_generate_slats, is_fence=True),
    "blinds": partial(_generate_slats, is_fence=False),
}


class Occluder:
    """An occluder whose density is found by bisection, so that it occludes `cover` of the reference view."""

    def __init__(
        self,
        kind: OccluderKind,
        cover: float,
        wind: float,
        rig: Rig,
        seed: int,
        geometry: OccluderGeometry = DEFAULT_GEOMETRY,
    ) -> None:
        camera = rig.cameras[rig.reference]
        half_view = np.array(camera.resolution) / camera.focal_px / 2
        half_extent_mm = 1.1 * half_view * geometry.depth_range_mm[1] + np.abs(rig.offsets_mm).max(axis=0) + 60
        size = (96, max(96 * camera.resolution[1] // camera.resolution[0], 1))
        lens, low, high = pack_lens_parameters(camera.scale_to_size(size)), 0.0, 1.0
        for _ in range(9):
            density = (low + high) / 2
            blades = _GENERATORS[kind](np.random.default_rng([4, seed]), geometry, half_extent_mm, density)
            if geometry.width_mm and kind in ("fence", "blinds"):
                # The view may hold only a few slats, so its coverage would depend on their phase.
                tie_fraction = density * _get_tie_width_mm(kind == "fence") / TIE_PERIOD_MM
                low, high = (density, high) if density + (1 - density) * tie_fraction < cover else (low, density)
                continue
            points, style = blades["points_mm"].copy(), blades["style"].copy()
            style[:, 1] = 0
            coverage = np.zeros(size[::-1], np.float32)
            points_px = project_points(points, points, lens, 0.0, 0.0)
            draw_blades(coverage, coverage, points_px, np.ones(len(points), np.float32), style, False)
            low, high = (density, high) if np.mean(coverage > 0.5) < cover else (low, density)

        blades = blades[np.argsort(-blades["points_mm"][:, 0, 2], kind="stable")]
        self._rest_shapes = Shapes(*(blades[name].copy() for name in ("points_mm", "colour", "style")))
        self._sway_mm, self._flutter = wind * blades["sway_mm"], min(wind, 4) * blades["flutter"]
        self._phase = blades["phase"].astype(float)
        rng = np.random.default_rng([5, seed])
        self._gust_phase, self._flutter_rad_s = rng.uniform(0, 2 * np.pi), rng.uniform(5, 14, len(blades))
        centre, tip, side = self._rest_shapes.points_mm.swapaxes(0, 1)
        normal = np.cross(tip - centre, side - centre)
        self._across, self._normal = side - centre, normal / np.linalg.norm(tip - centre, axis=1, keepdims=True)

    def compute_shapes(self, time_s: float) -> Shapes:
        gust = np.float32(0.75 + 0.35 * np.sin(0.5 * time_s + self._gust_phase))

        def compute_oscillation(rad_s: float | Array, lag: float) -> Floats:
            return np.sin((rad_s * time_s + lag * self._phase).astype(np.float32))

        points_mm, sway_mm = self._rest_shapes.points_mm.copy(), gust * self._sway_mm
        points_mm[..., 0] += (sway_mm * (compute_oscillation(2.3, -1) + 0.45 * compute_oscillation(5.3, 2)))[:, None]
        points_mm[..., 1] += (sway_mm * 0.35 * compute_oscillation(3.7, 3))[:, None]
        twist = (gust * self._flutter * compute_oscillation(self._flutter_rad_s, 5))[:, None]
        points_mm[:, 2] += (np.cos(twist) - 1) * self._across + np.sin(twist) * self._normal
        return Shapes(points_mm, self._rest_shapes.colour * (1 + 0.4 * twist), self._rest_shapes.style)
