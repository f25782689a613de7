"""Random fronto-parallel layers of a scene: backgrounds, clutter, shadows and occluders."""

from dataclasses import dataclass

import cv2
import numpy as np

from ninesight.common.jit import kernel, uint64
from ninesight.focus.arrays import Float32Array
from ninesight.simulate.raster import draw_blades
from ninesight.simulate.skeleton import Array

Shape = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Layer:
    depth_mm: float
    planes: Float32Array  # (2, height, width): grey level times opacity, and opacity; larger than a view
    sway_px: float = 0.0


@kernel
def composite_layer(image: Float32Array, planes: Float32Array, x_px: float, y_px: float) -> None:
    """Draw `planes` over `image`, whose pixel (0, 0) is at (`x_px`, `y_px`) in them."""
    height, width = image.shape
    x_px, y_px = min(max(x_px, 0), planes.shape[2] - width - 1), min(max(y_px, 0), planes.shape[1] - height - 1)
    left, top = int(x_px), int(y_px)
    over, down, one = np.float32(x_px - left), np.float32(y_px - top), np.float32(1)
    a, b, c, d = (one - over) * (one - down), over * (one - down), (one - over) * down, over * down
    for row in range(height):
        level, level_below = planes[0, top + row, left:], planes[0, top + row + 1, left:]
        opacity, opacity_below, out = planes[1, top + row, left:], planes[1, top + row + 1, left:], image[row]
        for i in range(uint64(width)):
            j = i + uint64(1)
            alpha = a * opacity[i] + b * opacity[j] + c * opacity_below[i] + d * opacity_below[j]
            out[i] = out[i] * (one - alpha) + a * level[i] + b * level[j] + c * level_below[i] + d * level_below[j]


def sample_noise(rng: np.random.Generator, shape: Shape, cell_px: float) -> Float32Array:
    """Smooth noise of about unit deviation."""
    coarse = rng.standard_normal((int(shape[0] / cell_px) + 2, int(shape[1] / cell_px) + 2), np.float32)
    return np.asarray(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def _draw_shapes(
    shape: Shape, centres: Array, halves_px: Array, angles: Array, levels: Array, taper: float
) -> Float32Array:
    """Rectangles (`taper` 0) or leaves (1) with (count, 2) half lengths and half widths, as a layer's planes."""
    points = np.zeros((len(centres), 3, 3), np.float32)
    points[..., :2] = centres[:, None]
    points[:, 1, :2] += halves_px[:, :1] * np.column_stack([np.cos(angles), np.sin(angles)])
    points[:, 2, :2] += halves_px[:, 1:] * np.column_stack([-np.sin(angles), np.cos(angles)])
    planes, styles = np.zeros((2, *shape), np.float32), np.zeros((len(centres), 2), np.float32)
    styles[:, 0] = taper
    # The level 2 saturates the opacity despite the darker rim that `draw_blades` gives a leaf.
    draw_blades(planes[1], planes[1], points, np.full(len(centres), 1 + 0.15 * taper, np.float32), styles, False)
    styles[:, 1] = 0.2 * np.sin(7 * levels)
    draw_blades(planes[0], planes[0], points, levels.astype(np.float32), styles, False)
    np.minimum(planes[1], 1, out=planes[1])
    return planes


def sample_clutter(rng: np.random.Generator, shape: Shape, count: int, mm_per_px: float) -> Float32Array:
    """Furniture, poles, branches and blobs, with sizes from a hand's to a door's."""
    halves_px = np.exp(rng.uniform(np.log(12), np.log((900, 300)), (count, 2))) / mm_per_px
    halves_px = halves_px[np.argsort(-halves_px.prod(axis=1))]
    is_upright = rng.random(count) < rng.choice([0.3, 0.85, 1])
    angles = np.where(
        is_upright, rng.integers(2, size=count) * np.pi / 2 + rng.normal(0, 0.03), rng.uniform(0, 7, count)
    )
    levels = rng.normal(rng.uniform(50, 190), rng.uniform(10, 80), count).clip(3, 270)
    centres = rng.uniform(0, 1, (count, 2)) * shape[::-1]
    return _draw_shapes(shape, centres, halves_px, angles, levels, float(rng.choice([0, 0, 0, 0.5, 1])))


def sample_foliage(rng: np.random.Generator, shape: Shape, cover: float, leaf_px: float) -> Float32Array:
    """Sprigs of leaves whose half length is about `leaf_px`, which cover about the fraction `cover`."""
    aspect, sprig_size = rng.uniform(0.12, 0.6), rng.choice([1, 4, 12])
    count = min(int(-np.log(1 - cover) * shape[0] * shape[1] / (2.6 * aspect * leaf_px**2)) + 1, 12000)
    sprigs = np.arange(count) // sprig_size
    centres = rng.uniform(0, 1, (count, 2))[sprigs] * shape[::-1] + rng.normal(0, 1.1 * leaf_px, (count, 2))
    halves_px = leaf_px * rng.uniform(0.55, 1.4, (count, 1)) * (1, aspect)
    halves_px[rng.random(count) < 0.06] *= (3, 0.3)  # stems
    angles = rng.normal(np.pi / 2, rng.choice([0.3, 1, 3, 3]), count)
    spread = rng.uniform(0.08, 0.5)
    levels = rng.uniform(35, 175) * (1 + rng.normal(0, spread, count)[sprigs] + rng.normal(0, spread / 2, count))
    planes = _draw_shapes(shape, centres, halves_px, angles, levels.clip(5, 260), 1)
    planes[0] *= 1 + rng.uniform(0, 0.25) * sample_noise(rng, shape, rng.uniform(1, 4))
    return planes


def sample_lattice(rng: np.random.Generator, shape: Shape, cover: float, period_px: float) -> Float32Array:
    """A fence, blinds or a wire mesh."""
    y, x = np.mgrid[: shape[0], : shape[1]].astype(np.float32)
    first_rad, direction_count = rng.integers(4) * np.pi / 4 + rng.normal(0, 0.05), rng.integers(1, 3)
    half_width_px = period_px * (1 - (1 - cover) ** (1 / direction_count)) / 2
    clear = np.ones(shape, np.float32)
    for angle in first_rad + np.arange(direction_count) * np.pi / 2:
        distance_px = abs((x * np.cos(angle) + y * np.sin(angle)) % period_px - period_px / 2)
        clear *= (distance_px - half_width_px + 0.5).clip(0, 1)
    level = rng.uniform(20, 230) * (1 + rng.uniform(0.01, 0.15) * sample_noise(rng, shape, rng.uniform(2, 20)))
    return np.array([level * (1 - clear), 1 - clear], np.float32)


def sample_wall(rng: np.random.Generator, shape: Shape, mm_per_px: float) -> Float32Array:
    """An opaque background, from plain to densely cluttered."""
    wall = np.full(shape, rng.uniform(35, 230), np.float32)
    for cell_px in (rng.uniform(40, 120), rng.uniform(8, 30), rng.uniform(1.5, 6)):
        wall += rng.choice([0.1, 0.4, 1]) * rng.uniform(2, 6) * cell_px**0.45 * sample_noise(rng, shape, cell_px)
    kind = rng.random()
    if kind < 0.65:
        if kind < 0.5:
            planes = sample_clutter(rng, shape, int(np.exp(rng.uniform(1.5, 5.5))), mm_per_px)
        elif kind < 0.6:
            planes = sample_foliage(rng, shape, rng.uniform(0.2, 0.9), rng.uniform(2.5, 12))
        else:
            planes = sample_lattice(rng, shape, rng.uniform(0.1, 0.5), rng.uniform(4, 30))
        planes *= rng.uniform(0.3, 1.5, 1).clip(0, 1).astype(np.float32)
        wall = wall * (1 - planes[1]) + planes[0]
    for _ in range(rng.choice([0, 0, 0, 2, 5])):
        _add_patterned_panel(rng, wall)
    return np.array([wall.clip(2), np.ones(shape)], np.float32)


def _add_patterned_panel(rng: np.random.Generator, wall: Float32Array) -> None:
    """Shelves, signs and window panes: as large and as rich in contrast as a patterned torso."""
    top, left = (rng.uniform(0.1, 0.7, 2) * wall.shape).astype(int)
    panel = wall[top : top + rng.integers(15, 110), left : left + rng.integers(15, 70)]
    row_px, column_px = np.exp(rng.uniform(np.log((3, 1.5)), np.log((22, 10))))
    rows, columns = np.ogrid[: panel.shape[0], : panel.shape[1]]
    levels = rng.normal(rng.uniform(50, 170), rng.uniform(15, 60), panel.shape)
    panel[:] = levels[(rows / row_px).astype(int), (columns / column_px).astype(int)]
    panel[rows[:, 0] % row_px < rng.uniform(0, 0.45) * row_px] = rng.uniform(10, 140)


def sample_shadows(rng: np.random.Generator, shape: Shape) -> Float32Array:
    """Leaf shadows with sun patches between them."""
    pattern = (rng.uniform(1, 4) * (sample_noise(rng, shape, rng.uniform(4, 25)) + rng.uniform(-0.5, 1))).clip(0, 1)
    return np.array([0 * pattern, rng.uniform(0.15, 0.6) * pattern], np.float32)
