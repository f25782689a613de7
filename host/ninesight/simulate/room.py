"""The room behind the people: a wall with a door and paintings, a bookcase in front of it, and a floor."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ninesight.simulate.raster import Floats
from ninesight_calibration.camera import Camera

FLOOR_MM = 1330.0  # below the reference camera
DEFAULT_WALL_MM, BOOKCASE_DEPTH_MM = 4300.0, 350.0
TEXEL_MM = 8.0
WALL_SIZE_MM, BOOKCASE_SIZE_MM = (6400, 3600), (880, 1840)


@dataclass(frozen=True)
class Room:
    seed: int
    wall_mm: float = DEFAULT_WALL_MM


def _fill_rectangle(
    texture: Floats, x_mm: float, bottom_mm: float, width_mm: float, height_mm: float, colour: ArrayLike
) -> None:
    """`x_mm` and `bottom_mm` locate the rectangle's lower left corner relative to that of the texture."""
    left, right, low, high = (round(mm / TEXEL_MM) for mm in (x_mm, x_mm + width_mm, bottom_mm, bottom_mm + height_mm))
    texture[low:high, left:right] = colour


def _create_texture(rng: np.random.Generator, size_mm: tuple[int, int], colour: ArrayLike) -> Floats:
    """A slightly mottled texture, whose first row is the lowest."""
    width, height = (round(mm / TEXEL_MM) for mm in size_mm)
    mottle = cv2.resize(rng.normal(1, 0.012, (height // 12, width // 12)), (width, height), None, 0, 0, cv2.INTER_CUBIC)
    return mottle[..., None].astype(np.float32) * np.asarray(colour, np.float32)


@lru_cache(maxsize=2)
def _generate_panels(seed: int) -> list[tuple[Floats, float, float]]:
    """Upright panels that stand on the floor, the farthest first: texture, left edge and distance from the wall."""
    rng = np.random.default_rng([3, seed])
    side, centre_mm = rng.choice([-1, 1]), WALL_SIZE_MM[0] / 2
    wall = _create_texture(rng, WALL_SIZE_MM, rng.uniform(150, 195) * rng.uniform((1, 0.97, 0.88), (1.06, 1, 1)))
    _fill_rectangle(wall, 0, 0, WALL_SIZE_MM[0], 110, 215)
    door_mm, wood = centre_mm - side * rng.uniform(1200, 1500) - 450, rng.uniform(0.8, 1.2) * np.array([150, 112, 78])
    _fill_rectangle(wall, door_mm - 70, 0, 1040, 2100, 215)
    _fill_rectangle(wall, door_mm, 0, 900, 2030, wood)
    for column, row in np.ndindex(2, 2):
        _fill_rectangle(wall, door_mm + 110 + 380 * column, 180 + 920 * row, 300, 760, wood * 0.85)
    for x_mm in centre_mm + np.array([-620, 130]) + rng.uniform(-80, 80, 2):
        bottom_mm = rng.uniform(1500, 1850)
        _fill_rectangle(wall, x_mm, bottom_mm, 480, 400, 55)
        _fill_rectangle(wall, x_mm + 24, bottom_mm + 24, 432, 352, 220)
        for band in range(4):
            _fill_rectangle(
                wall, x_mm + 64, bottom_mm + 64 + 68 * band, 352, 68, rng.uniform(70, 200) * rng.uniform(0.8, 1.2, 3)
            )

    bookcase = _create_texture(rng, BOOKCASE_SIZE_MM, wood * 0.9)
    for shelf_mm in range(60, 1700, 355):
        _fill_rectangle(bookcase, 30, shelf_mm, 820, 325, wood * 0.35)
        x_mm, full_mm = 36.0, rng.uniform(520, 790)
        while x_mm < full_mm:
            thickness_mm, colour = rng.uniform(24, 56), rng.uniform(60, 180) * rng.uniform(0.7, 1.3, 3)
            _fill_rectangle(bookcase, x_mm, shelf_mm, thickness_mm - 6, rng.uniform(190, 290), colour)
            x_mm += thickness_mm
    return [(wall, -centre_mm, 0), (bookcase, float(side * rng.uniform(1100, 1350) - 440), BOOKCASE_DEPTH_MM)]


@lru_cache(maxsize=2)
def _generate_blurred_panels(seed: int, sigma_texels: float) -> list[tuple[np.ndarray, float, float]]:
    return [
        (cv2.GaussianBlur(texture, (0, 0), sigma_texels), x_mm, z_mm) for texture, x_mm, z_mm in _generate_panels(seed)
    ]


def draw_room(camera: Camera, rays: Floats, room: Room) -> tuple[Floats, Floats]:
    """The RGB image along a camera's (height, width, 3) `rays`, and its depth in mm."""
    x_mm, y_mm, z_mm = camera.position_mm
    image, depth_mm = np.zeros(rays.shape, np.float32), np.zeros(rays.shape[:2], np.float32)
    footprint_texels = room.wall_mm / camera.focal_px[0] / TEXEL_MM
    for index, (texture, left_mm, offset_mm) in enumerate(
        _generate_blurred_panels(room.seed, max(round(footprint_texels) * 0.4, 0.4))
    ):
        ray_depth_mm = (room.wall_mm - offset_mm - z_mm) / rays[..., 2]
        column = (x_mm - left_mm + ray_depth_mm * rays[..., 0]) / TEXEL_MM
        row = (FLOOR_MM - y_mm - ray_depth_mm * rays[..., 1]) / TEXEL_MM
        panel_image = cv2.remap(texture, column, row, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        inside_texels = np.minimum(np.minimum(column, texture.shape[1] - column), texture.shape[0] - row)
        alpha = np.clip(inside_texels / footprint_texels + 0.5, index == 0, 1)  # the wall is unbounded
        image += alpha[..., None] * (panel_image - image)
        depth_mm = np.where(alpha > 0.5, ray_depth_mm, depth_mm)
    floor_mm = (FLOOR_MM - y_mm) / np.maximum(rays[..., 1], 1e-6)
    image[floor_mm < depth_mm] = (116, 100, 84)
    return image, np.minimum(depth_mm, floor_mm)
