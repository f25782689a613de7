"""Fleets of similar glossy toy cars on a plain background, rendered from any point of the upper hemisphere."""

from itertools import pairwise

import cv2
import numpy as np

SIDE_PX, SUPERSAMPLING = 73, 4
# Elevation and azimuth in degrees: 41 viewpoints, about 25 degrees from their nearest neighbours.
VIEWPOINTS = [
    (elevation_deg, 360 * index / count)
    for elevation_deg, count in ((2, 16), (23, 12), (48, 8), (68, 4), (90, 1))
    for index in range(count)
]
PAINT, GLASS, TRIM, TYRE, METAL = range(5)


def build_car(rng):
    """Return quadrilaterals (n, 4, 3), with x forward and z up, and the albedo and gloss of each."""
    half_width, waist, cabin_height = rng.uniform((0.36, 0.33, 0.17), (0.44, 0.41, 0.26))
    rear_base, rear_top, front_top, front_base = rng.uniform((-0.9, -0.5, 0.0, 0.3), (-0.55, -0.35, 0.17, 0.5))
    nose_drop, tail_drop, roundness, roof_ratio = rng.uniform((0.03, 0.0, 4, 0.65), (0.13, 0.08, 10, 0.85))
    has_stripe, has_painted_roof, has_bumpers, has_door_panel = rng.random(4) < (0.25, 0.8, 0.6, 0.2)
    albedos = rng.uniform((0.15, 0.05, 0.05, 0.04, 0.5), (0.85, 0.25, 0.9, 0.08, 0.95))
    quads, materials = [], []

    def make_section(x):
        """Return 9 points of the left half of the cross-section, from the sill to the middle of the roof."""
        width = half_width * (1 - abs(0.97 * x) ** roundness) ** 0.4
        deck = waist - (nose_drop if x > 0 else tail_drop) * abs(x) ** 3
        cabin = np.interp(x, (rear_base, rear_top, front_top, front_base), (0, cabin_height, cabin_height, 0))
        roof_width = width * (0.88 - (0.88 - roof_ratio) * cabin / cabin_height)
        y = [0.92 * width, width, width, 0.96 * width, 0.9 * width, roof_width, 0.85 * roof_width, 0.2 * width, 0]
        z = [0.08, 0.15, 0.7 * deck, 0.9 * deck, deck, *(deck + cabin + np.array([0.002, 0.02, 0.035, 0.037]))]
        return np.column_stack([np.full(len(y), x), y, z])

    def select_material(x, strip):
        is_side_window = strip == 4 and rear_top - 0.05 < x < front_base and abs(x - pillar_x) > 0.035
        if is_side_window or (strip > 5 and (rear_base + 0.05 < x < rear_top or front_top < x < front_base)):
            return GLASS
        is_roof, is_door = strip > 4 and rear_top < x < front_top, strip in (1, 2) and abs(x) < 0.15
        if (strip == 7 and has_stripe) or (is_roof and not has_painted_roof) or (is_door and has_door_panel):
            return TRIM
        return METAL if strip == 0 and abs(x) > 0.8 and has_bumpers else PAINT

    pillar_x = rng.uniform(-0.25, -0.1)
    stations = np.unique([*np.linspace(-1, 1, 33), -0.98, 0.98, rear_base, rear_top, front_top, front_base])
    for start, end in pairwise(map(make_section, stations)):
        for strip in range(8):
            quads.append([start[strip], start[strip + 1], end[strip + 1], end[strip]])
            materials.append(select_material((start[0, 0] + end[0, 0]) / 2, strip))
    for x in -1, 1:
        section, lamp_strip, grille_strip = make_section(x), rng.integers(1, 4), rng.integers(1, 3)
        for strip in range(8):
            for outer, inner in (1, 0.6), (0.6, 0):
                edge = section[[strip, strip + 1]]
                quads.append([*edge * (1, outer, 1), *edge[::-1] * (1, inner, 1)][::x])
                is_metal = (strip == 0 and has_bumpers) or (strip == lamp_strip and inner > 0)
                is_grille = strip == grille_strip and not inner and x > 0
                materials.append(METAL if is_metal else TYRE if is_grille else PAINT)
    radius, hub_ratio, axle_x = rng.uniform((0.13, 0.4, 0.54), (0.17, 0.75, 0.66))
    angles = np.linspace(0, 2 * np.pi, 13)
    circle = radius * np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)])
    for x in -axle_x, axle_x:
        profile = (1, -0.1), (1, 0.02), (hub_ratio, 0.03), (0, 0.04)
        rings = [scale * circle + (x, half_width + offset, radius) for scale, offset in profile]
        for material, (outer, inner) in zip((TYRE, TYRE, METAL), pairwise(rings), strict=True):
            quads += [[outer[index], inner[index], inner[index + 1], outer[index + 1]] for index in range(12)]
            materials += [material] * 12
    quads, materials = np.array(quads), np.tile(materials, 2)
    quads = np.concatenate([quads, quads[:, ::-1] * (1, -1, 1)])
    gloss = np.array([1, 1.3, 1, 0.1, 1]) * rng.uniform(0.15, 0.35)
    return quads - (0, 0, 0.3), albedos[materials], gloss[materials]


def render_car(car, elevation_deg, azimuth_deg, scale, rng):
    """The car is on a turntable under fixed lamps, so its shading and highlights change with the viewpoint."""
    quads, albedos, gloss = car
    elevation, azimuth = np.radians(np.add((elevation_deg, azimuth_deg), rng.normal(0, 1, 2)))
    quads = quads @ cv2.Rodrigues(np.array([0, 0, azimuth]))[0]
    to_camera = np.array([np.cos(elevation), 0, np.sin(elevation)])
    image_axes = np.array([[0, 1, 0], [np.sin(elevation), 0, -np.cos(elevation)]])
    normals = np.cross(quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    lamps = np.array([[0.5, 0.6, 0.62], [0.5, -0.7, 0.5], [-0.1, 0.1, 0.99]])
    reflected = 2 * (normals @ to_camera)[:, None] * normals - to_camera
    diffuse = 0.35 + (normals @ lamps.T).clip(0) @ (0.4, 0.3, 0.2)
    levels = 235 * (albedos * diffuse + 2 * gloss * ((reflected @ lamps.T).clip(0) ** 25).sum(axis=1))

    side_px = SIDE_PX * SUPERSAMPLING
    points = np.stack([quads, quads * (1.08, 1.08, 0) - (0, 0, 0.3)])  # the car, and its shadow
    projected = points @ image_axes.T / (1 - points @ to_camera / 9)[..., None]
    centre = (projected[0].min(axis=(0, 1)) + projected[0].max(axis=(0, 1))) / 2 + rng.normal(0, 0.015, 2)
    outlines, shadow_points = np.rint(16 * side_px * ((projected - centre) * scale + 0.5)).astype(np.int32)
    shadow = np.zeros((side_px, side_px), np.float32)
    cv2.fillConvexPoly(shadow, cv2.convexHull(shadow_points.reshape(-1, 2)), 1, shift=4)
    y, x = np.ogrid[-1 : 1 : side_px * 1j, -1 : 1 : side_px * 1j]
    background = 85 + 15 * np.sin(elevation) + rng.normal(0, 3) + rng.normal(0, 2) * x + 10 * np.cos(elevation) * y
    image = (background * (1 - 0.4 * cv2.blur(shadow, (21, 21)))).astype(np.float32)
    order = np.argsort(quads.mean(axis=1) @ to_camera)
    for index in order[normals[order] @ to_camera > -0.15]:
        cv2.fillConvexPoly(image, outlines[index], min(levels[index], 255), shift=4)
    image = cv2.resize(cv2.blur(image, (3, 3)), (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA)
    return np.rint(image * rng.normal(1, 0.025) + rng.normal(0, 1.2, image.shape)).clip(0, 255).astype(np.uint8)


def render_fleet(seed, car_count=10):
    """Return (cars, viewpoints, 73, 73) grey images."""
    rng = np.random.default_rng([11, seed])
    cars = [(build_car(rng), rng.uniform(0.36, 0.39)) for _ in range(car_count)]
    return np.array([[render_car(car, *viewpoint, scale, rng) for viewpoint in VIEWPOINTS] for car, scale in cars])
