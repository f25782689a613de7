"""Six toy cars of one size, 25 x 25 x 45 mm, that differ only in paint and trim."""

import numpy as np

from ninesight.simulate.raster import Shapes

CAR_COUNT = 6
_TILT_RAD = np.radians(12)  # the view is from slightly above
_LIGHT_DIRECTION = np.array([-0.35, -0.6, -0.72])
_GLASS, _TYRE, _LAMP = (50, 62, 75), (22, 22, 22), (240, 235, 205)


def build_toy_car(car_index: int, angle_deg: float) -> Shapes:
    """Flat panels in mm relative to the car's centre. `angle_deg` is its yaw; at 0 it faces the lenses."""
    rng = np.random.default_rng([7, car_index])
    paint, trim = rng.uniform(110, 190, 3), np.full(3, rng.uniform(40, 220))
    bonnet, roof, screen, cabin = rng.uniform((-1.5, -11, -9, 9.5), (0.5, -9.5, -5, 11))
    lamp_x, lamp_size, grille, stripe = rng.uniform((7.5, 1.2, 3, 0.4), (9.5, 2, 5.5, 2))
    panels: list[tuple] = []  # centre, two half edges whose cross product points outwards, colour

    def add_front_panel(x: float, y: float, z: float, half_x: float, half_y: float, colour: object) -> None:
        panels.append(((x, y, z), (0, half_y, 0), (half_x, 0, 0), colour))

    def add_side_panels(x: float, y: float, z: float, half_z: float, half_y: float, colour: object) -> None:
        panels.extend(((side * x, y, z), (0, side * half_y, 0), (0, 0, half_z), colour) for side in (-1, 1))

    def add_top_panel(y: float, z: float, half_x: float, half_z: float, colour: object) -> None:
        panels.append(((0, y, z), (half_x, 0, 0), (0, 0, half_z), colour))

    for x in -10, 10:
        add_front_panel(x, 9, -17, 2.2, 3, _TYRE)
    body_y, body_half_height = (bonnet + 8.5) / 2, (8.5 - bonnet) / 2
    add_side_panels(12.5, body_y, 0, 22.5, body_half_height, paint)
    add_side_panels(12.5, body_y - 1.5, 0, 22.5, stripe / 2, trim)
    for z in -13, 13:
        for corner_rad in np.linspace(0.2, 1.37, 5):  # approximate a disc with inscribed rectangles
            add_side_panels(12.5, 8, z, 4.2 * np.cos(corner_rad), 4.2 * np.sin(corner_rad), _TYRE)
    add_top_panel(bonnet, 0, 12.5, 22.5, paint)
    add_top_panel(bonnet, 0, stripe, 22.5, trim)
    add_front_panel(0, body_y, -22.5, 12.5, body_half_height, paint)
    add_front_panel(0, 7.5, -22.5, 12.5, 1, trim)
    for y in np.linspace(1.8, 5, rng.integers(2, 5)):
        add_front_panel(0, y, -22.5, grille, 0.35, _TYRE)
    for x in -lamp_x, lamp_x:
        add_front_panel(x, 3, -22.5, lamp_size, 1.3, _LAMP)
    window_y, window_half_height = (bonnet + roof) / 2, (bonnet - roof) / 2
    for inset, colour in (0, paint), (1.2, _GLASS):
        add_side_panels(cabin, window_y, screen + 11, 11 - inset, window_half_height - inset, colour)
        add_front_panel(0, window_y, screen, cabin - inset, window_half_height - inset, colour)
    add_top_panel(roof, screen + 11, cabin, 11, paint)

    angle = np.radians(angle_deg)
    yaw = np.array([[np.cos(angle), 0, np.sin(angle)], [0, 1, 0], [-np.sin(angle), 0, np.cos(angle)]])
    tilt = np.array([[1, 0, 0], [0, np.cos(_TILT_RAD), -np.sin(_TILT_RAD)], [0, np.sin(_TILT_RAD), np.cos(_TILT_RAD)]])
    table = np.array(panels, float)
    centre, along, across = (table[:, :3] @ (tilt @ yaw).T).swapaxes(0, 1)
    normal = np.cross(along, across)
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    is_visible = np.sum(normal * (centre + np.array([0, 0, 100])), axis=1) < 0
    colours = table[:, 3] * (0.55 + 0.5 * (normal @ _LIGHT_DIRECTION).clip(0))[:, None]
    points = np.stack([centre, centre + along, centre + across], axis=1)
    return Shapes(
        points[is_visible].astype("f4"), colours[is_visible].astype("f4"), np.zeros((is_visible.sum(), 2), "f4")
    )
