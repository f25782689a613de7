"""A microlens array of 1 mm pitch and 3 mm focal length, with a toy car 100 mm in front of it."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ninesight.simulate.cars import CAR_COUNT, build_toy_car
from ninesight.simulate.occluders import Occluder
from ninesight.simulate.raster import Shapes, draw_blades, expose_image, pack_lens_parameters, project_points
from ninesight.simulate.sensor import LUMA
from ninesight_calibration.rig import Rig

GRID, SIDE_PX = (5, 6), 73
POSES = [(car, angle_deg) for car in range(CAR_COUNT) for angle_deg in range(-18, 19, 3)]
# Rendered at 20 times the real size, so that the simulator's plant becomes leaves of 3 mm, 35 to 55 mm from the lenses.
_SCALE = 20
_BACKGROUND_LEVEL = 70


def render_integral_image(car: int, angle_deg: float, cover: float = 0, seed: int = 0) -> NDArray[np.uint8]:
    """The sensor image of 6x5 lenses, rotated upright. Leaves occlude `cover` of each elemental image."""
    rng = np.random.default_rng([8, seed, car, round(angle_deg) % 360])
    shapes = build_toy_car(car, angle_deg)
    position_mm = rng.normal((0, 0, 100), 0.3)  # placement error
    views = np.full((GRID[0] * GRID[1], SIDE_PX, SIDE_PX), _BACKGROUND_LEVEL, np.float32)
    rig = _build_lens_array(GRID, (SIDE_PX, SIDE_PX))
    _draw_shapes(views, replace(shapes, points_mm=(_SCALE * (shapes.points_mm + position_mm)).astype("f4")), rig)
    # Each lens inverts its image, so the upright mosaic has the lenses in reverse order.
    views = add_leaf_occluder(views[::-1], GRID, cover, int(rng.integers(2**31))) if cover else views[::-1]
    coordinate = np.linspace(-1, 1, SIDE_PX, dtype=np.float32)
    falloff = (1 - 0.12 * coordinate**2) * (1 - 0.85 * coordinate**40)  # vignetting, and the gap between lenses
    mosaic = views.reshape(*GRID, SIDE_PX, SIDE_PX).swapaxes(1, 2).ravel()
    response = np.tile(np.outer(falloff, falloff), GRID)
    noise = rng.standard_normal(mosaic.size, np.float32)
    return expose_image(mosaic, response.ravel(), noise, rng.uniform(0.95, 1.05), 1.0, 2.0).reshape(response.shape)


def add_leaf_occluder(views: NDArray, grid: tuple[int, int], cover: float, seed: int) -> NDArray[np.float32]:
    """Draw leaves over the fraction `cover` of each elemental image. `views` are grey or RGB, from 0 to 255."""
    rig = _build_lens_array(grid, (views.shape[2], views.shape[1]))
    occluded_views = views[::-1].astype(np.float32)
    _draw_shapes(occluded_views, _build_plant(grid, rig.resolution, cover, seed), rig)
    return occluded_views[::-1]


@lru_cache(maxsize=4)
def _build_lens_array(grid: tuple[int, int], size: tuple[int, int]) -> Rig:
    return Rig(
        rows=grid[0],
        cols=grid[1],
        pitch_mm=(_SCALE, _SCALE),
        focal_length_mm=3,
        sensor_mm=(1, size[1] / size[0]),
        resolution=size,
        working_distance_mm=(70 * _SCALE, 130 * _SCALE),
    )


@lru_cache(maxsize=32)
def _build_plant(grid: tuple[int, int], size: tuple[int, int], cover: float, seed: int) -> Shapes:
    return Occluder("plant", cover, 0, _build_lens_array(grid, size), seed).compute_shapes(0)


def _draw_shapes(views: NDArray[np.float32], shapes: Shapes, rig: Rig) -> None:
    levels = shapes.colour.T if views.ndim == 4 else [shapes.colour @ LUMA[0]]
    for view, camera in zip(views, rig.cameras, strict=True):
        points_px = project_points(shapes.points_mm, shapes.points_mm, pack_lens_parameters(camera), 0.0, 0.0)
        for channel, level in zip(np.moveaxis(np.atleast_3d(view), 2, 0), levels, strict=True):
            plane = np.ascontiguousarray(channel)
            draw_blades(plane, plane, points_px, np.ascontiguousarray(level), shapes.style, False)
            channel[:] = plane
