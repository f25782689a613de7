"""Random layered scenes with exact opacities, for a 3x3 array. Lengths are in pixels of the rectified views."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import BoolArray
from ninesight_calibration.rig import Rig

SIZE = (256, 192)
RIG = Rig(
    rows=3,
    cols=3,
    pitch_mm=(80, 80),
    focal_length_mm=6,
    sensor_mm=(3.84, 2.88),
    resolution=SIZE,
    working_distance_mm=(1350, 3200),
)
PARALLAX_PX_MM = 32_000.0
GRID_OFFSETS = RIG.offsets_mm / 80
_MARGIN_PX = 56
_CANVAS_SHAPE = (SIZE[1] + 2 * _MARGIN_PX, SIZE[0] + 2 * _MARGIN_PX)
_SUPERSAMPLING = 2


@dataclass(frozen=True)
class _Layer:
    image: NDArray  # premultiplied RGBA
    disparity_px: float
    slant: NDArray  # disparity per pixel of x and y
    amplitude_px: NDArray  # of an oscillation in x and y
    rad_per_frame: float

    def render(self, grid_offset: NDArray, error_px: NDArray, frame: int) -> NDArray:
        linear = np.eye(2) + np.outer(grid_offset, self.slant)
        motion_px = self.amplitude_px * np.sin(self.rad_per_frame * frame + np.array([0, 1]))
        centre = np.array(SIZE) / 2
        shift_px = _MARGIN_PX + centre - linear @ centre + grid_offset * self.disparity_px + error_px + motion_px
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.image, np.column_stack([linear, shift_px]), SIZE, None, flags, cv2.BORDER_REFLECT)


@dataclass(frozen=True)
class SyntheticFrame:
    channels: NDArray  # (grey or RGB, views, height, width)
    opacities: NDArray  # of the occluder, in each view
    unoccluded: NDArray  # the reference view in grey
    disparities_px: NDArray  # of each pixel of `unoccluded`
    moving_mask: BoolArray


@dataclass(frozen=True)
class SyntheticClip:
    frames: list[SyntheticFrame]
    depth_mm: float
    present: BoolArray


def generate_clip(seed: int, frame_count: int) -> SyntheticClip:
    rng = np.random.default_rng([16, seed])
    focal_px = rng.uniform(10.5, 19)
    scene_layers, occluder_layers = _generate_scene(rng, focal_px), _generate_occluder(rng)
    is_reference = np.arange(9) == RIG.reference
    errors_px = rng.normal(0, rng.uniform(0.03, 0.2), (9, 2)) * ~is_reference[:, None]
    gains, noise, is_colour = 1 + rng.normal(0, 0.008, 9) * ~is_reference, rng.uniform(0.7, 3.5), rng.random() < 0.3
    present = rng.random(9) > (0.4 if rng.random() < 0.12 else 0)
    present[rng.choice(9, 3, replace=False)] = True
    noise_pool = np.rint(rng.normal(0, noise, (SIZE[1] + 200, SIZE[0], 3 if is_colour else 1))).astype(np.int16)
    frames = []
    for frame in range(frame_count):
        views, opacities = [], []
        for k, (grid_offset, error_px) in enumerate(zip(GRID_OFFSETS, errors_px, strict=True)):
            scene = [layer.render(grid_offset, error_px, frame) for layer in scene_layers]
            behind = _composite_layers(scene)
            occluder = _composite_layers([layer.render(grid_offset, error_px, frame) for layer in occluder_layers])
            view = cv2.cvtColor(
                _composite_layers([behind, occluder]), cv2.COLOR_RGBA2RGB if is_colour else cv2.COLOR_RGBA2GRAY
            )
            view_noise = noise_pool[rng.integers(200) :][: SIZE[1]]
            views.append(np.atleast_3d(cv2.addWeighted(view, gains[k], view_noise, 1, 0, dtype=cv2.CV_8U)))
            opacities.append(occluder[..., 3])
            if is_reference[k]:
                disparities_px = np.zeros(SIZE[::-1], np.float32)
                for layer, image in zip(scene_layers, scene, strict=True):
                    disparities_px[image[..., 3] > 127] = layer.disparity_px
                truth = cv2.cvtColor(behind, cv2.COLOR_RGBA2GRAY), disparities_px, scene[-1][..., 3] > 0
        frames.append(SyntheticFrame(np.moveaxis(np.array(views), 3, 0).copy(), np.array(opacities), *truth))
    return SyntheticClip(frames, PARALLAX_PX_MM / focal_px, present)


def _composite_layers(images: list[NDArray]) -> NDArray:
    """Premultiplied RGBA images, from back to front."""
    result = images[0]
    for image in images[1:]:
        transmission = cv2.merge([cv2.bitwise_not(cv2.extractChannel(image, 3))] * 4)
        result = cv2.add(image, cv2.multiply(result, transmission, scale=1 / 255))
    return result


def _sample_colour(rng: np.random.Generator, level: float, saturation: float) -> NDArray:
    return level * (1 + saturation * rng.normal(0, 1, 3))


def _generate_noise(rng: np.random.Generator, cell_px: float) -> NDArray:
    coarse = rng.standard_normal([int(side / cell_px) + 2 for side in _CANVAS_SHAPE], np.float32)
    return cv2.resize(coarse, _CANVAS_SHAPE[::-1], interpolation=cv2.INTER_CUBIC)


def _finish_canvas(rng: np.random.Generator, canvas: NDArray, shading: float, grain: float) -> NDArray:
    """Downscale a supersampled canvas, and modulate it by smooth `shading` and fine `grain`."""
    image = cv2.resize(canvas, _CANVAS_SHAPE[::-1], interpolation=cv2.INTER_AREA)
    if rng.random() < 0.35:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.4, 1))
    factor = (
        1 + shading * _generate_noise(rng, rng.uniform(30, 120)) + grain * _generate_noise(rng, rng.uniform(1.3, 5))
    )
    image[..., :3] = np.clip(image[..., :3] * factor[..., None], 0, image[..., 3:])
    return image


def _create_canvas() -> NDArray:
    return np.zeros((*(_SUPERSAMPLING * side for side in _CANVAS_SHAPE), 4), np.uint8)


def _draw_shape(
    canvas: NDArray, centre: NDArray, axes: NDArray, angle_deg: float, colour: NDArray, is_box: bool = False
) -> None:
    box = (tuple(_SUPERSAMPLING * centre), tuple(2 * _SUPERSAMPLING * np.asarray(axes, float)), angle_deg)
    if is_box:
        cv2.fillConvexPoly(canvas, cv2.boxPoints(box).astype(np.int32), (*colour.tolist(), 255))
    else:
        cv2.ellipse(canvas, box, (*colour.tolist(), 255), -1)


def _sample_position(rng: np.random.Generator) -> NDArray:
    return rng.uniform(0, 1, 2) * _CANVAS_SHAPE[::-1]


def _generate_scene(rng: np.random.Generator, focal_px: float) -> list[_Layer]:
    """A wall, furniture, a torso and moving limbs. Some scenes are shallow, with everything near the focal plane."""
    saturation, (darkest, brightest) = rng.uniform(0.02, 0.2), (rng.uniform(0, 70), rng.uniform(150, 275))
    is_shallow = rng.random() < 0.3

    def sample_colour() -> NDArray:
        return _sample_colour(rng, darkest + (brightest - darkest) * rng.beta(0.7, 0.6), saturation)

    def draw_clutter(canvas: NDArray, count: int, max_px: float) -> None:
        for _ in range(count):
            axes = max_px * rng.random() ** 3 * rng.uniform(0.1, 1, 2) + 0.5
            angle_deg = rng.normal(0, 2) if rng.random() < 0.7 else rng.uniform(0, 180)
            _draw_shape(canvas, _sample_position(rng), axes, angle_deg, sample_colour(), rng.random() < 0.6)

    wall, furniture, torso, limbs = (_create_canvas() for _ in range(4))
    cv2.rectangle(wall, (0, 0), wall.shape[1::-1], (*sample_colour().tolist(), 255), -1)
    cv2.rectangle(wall, (0, int(rng.integers(len(wall)))), wall.shape[1::-1], (*sample_colour().tolist(), 255), -1)
    draw_clutter(wall, int(rng.integers(0, 60)), 110)
    draw_clutter(wall, int(700 * rng.random() ** 2), 14)
    for _ in range(rng.integers(25)):
        axes = rng.uniform((0.5, 8), (1.5, 40))
        _draw_shape(wall, _sample_position(rng), axes, 90 * int(rng.integers(2)), sample_colour(), is_box=True)
    draw_clutter(furniture, int(rng.integers(3, 25)), 60)
    centre = np.array(_CANVAS_SHAPE[::-1]) / 2 + rng.normal(0, 25, 2)
    _draw_shape(torso, centre + np.array([0, 30]), rng.uniform((20, 50), (40, 90)), 0, sample_colour())
    _draw_shape(torso, centre - (0, 50), np.array((13, 17)), 0, sample_colour())
    for _ in range(rng.integers(40)):
        _draw_shape(torso, centre + rng.normal(0, (10, 25)), rng.uniform(0.5, 4, 2), 0, sample_colour())
    for _ in range(6):
        axes = rng.uniform((1.5, 8), (7, 35))
        _draw_shape(limbs, centre + rng.normal(0, 45, 2), axes, rng.uniform(0, 180), sample_colour())
    wall_px = rng.uniform(0.1, 0.8) * focal_px
    disparities_px = [
        wall_px,
        rng.uniform(wall_px, focal_px),
        focal_px - rng.uniform(-0.5, 2),
        focal_px + rng.normal(0, 0.6),
    ]
    if is_shallow:
        disparities_px = list(focal_px + np.sort(rng.normal(0, 0.3 * rng.random(), 4)))
    amplitudes_px = 0, 0, rng.exponential(1), rng.uniform(0, 30)
    return [
        _Layer(
            _finish_canvas(rng, canvas, rng.uniform(0, 0.12), 0.12 * rng.random() ** 4),
            disparity_px,
            np.zeros(2),
            amplitude_px * rng.normal(0, 1, 2),
            rng.uniform(0.1, 0.3),
        )
        for canvas, disparity_px, amplitude_px in zip(
            (wall, furniture, torso, limbs), disparities_px, amplitudes_px, strict=True
        )
    ]


def _generate_occluder(rng: np.random.Generator) -> list[_Layer]:
    kind = str(rng.choice(["sprigs", "leaves", "bars", "none"], p=[0.32, 0.38, 0.23, 0.07]))
    layer_count = rng.choice({"sprigs": [1, 2, 2, 3, 8], "leaves": [2, 3, 12, 12, 12]}.get(kind, [1, 1, 2]))
    layer_cover = 1 - (1 - rng.triangular(0.1, 0.62, 0.7) * (kind != "none")) ** (1 / layer_count)
    level = rng.uniform(60, 220) if kind == "bars" else rng.uniform(45, 140)
    base_colour, variation = (
        _sample_colour(rng, level, rng.uniform(0.05, 0.3)),
        rng.uniform(0.03, 0.12 if kind == "bars" else 0.5),
    )
    sway_px = rng.exponential(0.4 if kind == "bars" else 1.6) * (rng.random() < 0.85)
    grain = rng.uniform(0.02, 0.25) if kind == "sprigs" else 0.12 * rng.random() ** 3
    leaf_px = np.exp(rng.uniform(np.log(6), np.log(36)))
    sprigs = [_draw_sprig(rng, base_colour * rng.uniform(0.55, 1.4), variation) for _ in range(4 * (kind == "sprigs"))]
    layers = []
    for disparity_px in np.sort(rng.uniform(25, rng.uniform(40 if layer_count > 3 else 33, 50), layer_count)):
        canvas = _create_canvas()
        if kind == "bars":
            _draw_bars(rng, canvas, layer_cover, base_colour, variation)
        while kind != "bars" and canvas[64:-64:8, 64:-64:8, 3].mean() < 255 * layer_cover:
            if kind == "sprigs":
                _paste_sprig(rng, canvas, sprigs[rng.integers(len(sprigs))])
            else:
                centre, angle_deg = _sample_position(rng), rng.uniform(0, 180)
                axes = leaf_px * rng.uniform(0.6, 1.2) * np.array([1, rng.uniform(0.25, 0.6)])
                colour = base_colour * rng.uniform(1 - 1.4 * variation, 1 + 1.4 * variation)
                _draw_shape(canvas, centre, axes, angle_deg, colour)
                _draw_shape(canvas, centre, np.array([axes[0], 0.3]), angle_deg, colour * rng.normal(1, variation))
        image = _finish_canvas(rng, canvas, rng.uniform(0, 0.1), grain)
        slant = rng.normal(0, 0.012, 2) * (rng.random() < 0.6)
        layers.append(_Layer(image, disparity_px, slant, sway_px * rng.normal(0, (1, 0.5)), rng.uniform(0.08, 0.4)))
    return layers


def _draw_bars(rng: np.random.Generator, canvas: NDArray, cover: float, colour: NDArray, variation: float) -> None:
    """Blinds, pickets or a diagonal trellis. Each bar is lighter along one edge."""
    period_px, angle_deg = rng.uniform(9, 32), rng.choice([0, 0, 90, 90, 45]) + rng.uniform(-2.5, 2.5)
    normal = np.array([-np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg))])
    gradient = rng.uniform(-0.25, 0.25)
    for offset_px in np.arange(-250, 250, period_px):
        bar_colour, strip_px = colour * rng.normal(1, variation), cover * period_px / 4
        for strip in range(4):
            centre = np.array(_CANVAS_SHAPE[::-1]) / 2 + normal * (offset_px + strip * strip_px)
            strip_colour = bar_colour * (1 + gradient * (strip / 1.5 - 1))
            _draw_shape(canvas, centre, np.array([300, strip_px / 2 - 0.1]), angle_deg, strip_colour, is_box=True)


def _draw_sprig(rng: np.random.Generator, colour: NDArray, variation: float) -> NDArray:
    """A cluster of leaflets or needles, finer than a pixel at its edges."""
    sprig: NDArray = np.zeros((256, 256, 4), np.uint8)
    spread_px = rng.uniform((5, 12), (20, 26))
    leaflet_px, aspect_ratio = np.exp(rng.uniform(0, 2.3)), rng.uniform(0.1, 0.7)
    clumps = 64 + rng.normal(0, spread_px, (rng.integers(4, 14), 2)).clip(-45, 45)
    for _ in range(min(int(rng.uniform(600, 2200) / (leaflet_px**2 * aspect_ratio)), 700)):
        centre = clumps[rng.integers(len(clumps))] + rng.normal(0, 6, 2)
        axes = leaflet_px * np.array([1, aspect_ratio])
        _draw_shape(sprig, centre, axes, rng.uniform(0, 180), colour * rng.normal(1, 0.8 * variation))
    sprig = cv2.GaussianBlur(cv2.pyrDown(sprig), (3, 3), rng.uniform(0.2, 1))
    if rng.random() < 0.5:  # glints or shadow along the edges
        opacity = cv2.GaussianBlur(sprig[..., 3], (0, 0), rng.uniform(0.5, 1.5))[..., None] / 255
        rim = rng.uniform(0.3, 1) * np.minimum(2 * (1 - opacity), 1)
        sprig[..., :3] = (1 - rim) * sprig[..., :3] + rim * rng.choice([0, 1]) * sprig[..., 3:]
    return sprig


def _paste_sprig(rng: np.random.Generator, canvas: NDArray, sprig: NDArray) -> None:
    matrix = cv2.getRotationMatrix2D((64, 64), rng.uniform(0, 360), rng.uniform(0.45, 1))
    top, left = rng.integers(0, np.array(canvas.shape[:2]) - 127)
    region = canvas[top : top + 128, left : left + 128]
    region[:] = _composite_layers([region, cv2.warpAffine(sprig, matrix, (128, 128))])
