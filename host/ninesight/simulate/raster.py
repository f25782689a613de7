"""Rasterises 3D shapes into one camera's image, with anti-aliasing.

There are two kinds. A limb is a cone with round ends, given by the two ends of its axis. A blade is a flat leaf or
slat, given by its centre, the middle of its tip and the middle of one side. Only these points are projected with
lens distortion, and the shape is interpolated in the image plane, so long objects must be split into short segments.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import kernel
from ninesight_calibration.camera import Camera

Floats = NDArray[np.floating]  # always float32
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
MIN_DEPTH_MM = 50.0


@dataclass(frozen=True)
class Shapes:
    """In drawing order, the farthest first."""

    points_mm: Floats  # (shapes, 2, 3) for limbs or (shapes, 3, 3) for blades, in the rig frame
    colour: Floats  # (shapes, 3) RGB levels
    # Limbs: radius in mm at each end, thickness over width, stripes' contrast, number of stripes.
    # Blades: taper (0 is a rectangle, 1 a pointed leaf), change of brightness from the middle to the side.
    style: Floats


def pack_lens_parameters(camera: Camera) -> NDArray[np.float64]:
    """The `lens` argument of `project_points`: rotation, position, focal length, centre and distortion."""
    parts = camera.camera_from_rig.ravel(), camera.position_mm, camera.focal_px, camera.centre_px, camera.distortion
    return np.concatenate(parts)


@kernel
def project_points(
    points_mm: Floats, velocity_mm_s: Floats, lens: NDArray[np.float64], delay_s: float, row_time_s: float
) -> Floats:
    """Pixel x, y and depth in mm of moving points, when the middle row is read out after `delay_s`."""
    out = np.empty(points_mm.shape, np.float32)
    for n in range(points_mm.shape[0]):
        for k in range(points_mm.shape[1]):
            readout_s = delay_s
            for _ in range(2 if row_time_s else 1):  # the first pass finds the row, and so its readout time
                dx = points_mm[n, k, 0] + velocity_mm_s[n, k, 0] * readout_s - lens[9]
                dy = points_mm[n, k, 1] + velocity_mm_s[n, k, 1] * readout_s - lens[10]
                dz = points_mm[n, k, 2] + velocity_mm_s[n, k, 2] * readout_s - lens[11]
                z = max(lens[6] * dx + lens[7] * dy + lens[8] * dz, MIN_DEPTH_MM)
                x = (lens[0] * dx + lens[1] * dy + lens[2] * dz) / z
                y = (lens[3] * dx + lens[4] * dy + lens[5] * dz) / z
                r2 = min(x * x + y * y, 1.0)  # beyond this the polynomial could fold far points into the view
                radial = 1 + r2 * (lens[16] + r2 * (lens[17] + r2 * lens[20]))
                column = lens[12] * (x * radial + 2 * lens[18] * x * y + lens[19] * (r2 + 2 * x * x))
                row = lens[13] * (y * radial + 2 * lens[19] * x * y + lens[18] * (r2 + 2 * y * y))
                out[n, k, 0], out[n, k, 1], out[n, k, 2] = column + lens[14], row + lens[15], z
                readout_s = delay_s + row * row_time_s
    return out


@kernel
def draw_limbs(image: Floats, depth_mm: Floats, ends: Floats, level: Floats, style: Floats, focal_px: float) -> None:
    """Draw matte limbs lit from the upper left, with `depth_mm` as the depth buffer."""
    height, width = image.shape
    for n in range(len(ends)):
        x0, y0, z0 = ends[n, 0, 0], ends[n, 0, 1], ends[n, 0, 2]
        dx, dy, dz = ends[n, 1, 0] - x0, ends[n, 1, 1] - y0, ends[n, 1, 2] - z0
        r0 = np.float32(focal_px * style[n, 0] / z0)
        dr = np.float32(focal_px * style[n, 1] / (z0 + dz)) - r0
        bulge_mm_px = np.float32(style[n, 2] * z0 / focal_px)
        albedo, contrast, stripes = level[n], style[n, 3], style[n, 4]
        inverse_length2 = ONE / (dx * dx + dy * dy + np.float32(1e-6))
        extent = max(r0, r0 + dr) + ONE
        left, right = max(int(x0 + min(dx, ZERO) - extent), 0), min(int(x0 + max(dx, ZERO) + extent) + 1, width)
        top, bottom = max(int(y0 + min(dy, ZERO) - extent), 0), min(int(y0 + max(dy, ZERO) + extent) + 1, height)
        for row in range(top, bottom):
            y = np.float32(row) - y0
            for step in range(right - left):
                column = np.uint32(left + step)  # unsigned, so that Numba adds no test for a negative index
                x = np.float32(np.int32(column)) - x0
                along = (x * dx + y * dy) * inverse_length2
                t = min(max(along, ZERO), ONE)
                radius = r0 + t * dr
                nx, ny = (x - t * dx) / radius, (y - t * dy) / radius
                inside = ONE - nx * nx - ny * ny
                nz = np.sqrt(max(inside, ZERO))
                z = z0 + t * dz - nz * radius * bulge_mm_px
                alpha = min(max(HALF * inside * radius + HALF, ZERO), ONE) * min(radius + radius, ONE)
                previous_depth_mm = depth_mm[row, column]
                alpha = alpha if z < previous_depth_mm else ZERO
                diffuse = max(np.float32(0.45) * nz - np.float32(0.2) * nx - np.float32(0.25) * ny, ZERO)
                phase = along * stripes
                stripe_gain = ONE + contrast * (abs(phase - np.floor(phase) - HALF) - np.float32(0.25))
                image[row, column] += alpha * (albedo * stripe_gain * (HALF + diffuse) - image[row, column])
                depth_mm[row, column] = z if alpha > HALF else previous_depth_mm


@kernel
def draw_blades(
    image: Floats, depth_mm: Floats, points: Floats, level: Floats, style: Floats, write_depth: bool
) -> None:
    """Draw blades in order, without a depth test. `depth_mm` is updated only if `write_depth`."""
    height, width = image.shape
    epsilon = np.float32(1e-6)
    for n in range(len(points)):
        x0, y0, z0 = points[n, 0, 0], points[n, 0, 1], points[n, 0, 2]
        ax, ay, az = points[n, 1, 0] - x0, points[n, 1, 1] - y0, points[n, 1, 2] - z0
        bx, by, bz = points[n, 2, 0] - x0, points[n, 2, 1] - y0, points[n, 2, 2] - z0
        area = ax * by - ay * bx
        extent_x, extent_y = abs(ax) + abs(bx) + ONE, abs(ay) + abs(by) + ONE
        if abs(area) < 1e-3 or x0 + extent_x < 0 or x0 - extent_x > width:
            continue
        # u runs from -1 to 1 along the blade, and v across it.
        ux, uy, vx, vy = by / area, -bx / area, -ay / area, ax / area
        u_px, v_px = ONE / np.sqrt(ux * ux + uy * uy), ONE / np.sqrt(vx * vx + vy * vy)
        inverse_ux, inverse_vx = (
            ONE / (ux if abs(ux) > epsilon else epsilon),
            ONE / (vx if abs(vx) > epsilon else epsilon),
        )
        u_span, v_span = abs(inverse_ux) * (ONE + HALF / u_px), abs(inverse_vx) * (ONE + HALF / v_px)
        albedo, taper, slope = level[n], style[n, 0], style[n, 1] * level[n]
        rib, max_alpha = taper * albedo * np.float32(0.2), min(v_px + v_px, ONE)
        for row in range(max(int(y0 - extent_y), 0), min(int(y0 + extent_y) + 1, height)):
            y = np.float32(row) - y0
            u_middle, v_middle = x0 - y * uy * inverse_ux, x0 - y * vy * inverse_vx
            left = int(np.ceil(max(u_middle - u_span, v_middle - v_span, ZERO)))
            right = int(min(u_middle + u_span + ONE, v_middle + v_span + ONE, np.float32(width)))
            for step in range(right - left):
                column = np.uint32(left + step)
                x = np.float32(np.int32(column)) - x0
                u, v = x * ux + y * uy, x * vx + y * vy
                edge_px = min((ONE - taper * u * u - abs(v)) * v_px, (ONE - abs(u)) * u_px)
                alpha = min(max(edge_px + HALF, ZERO), max_alpha)
                image[row, column] += alpha * (albedo + slope * v - rib * abs(v) - image[row, column])
                if write_depth and alpha > HALF:
                    depth_mm[row, column] = z0 + u * az + v * bz


@kernel
def expose_image(
    image: Floats, response: Floats, unit_noise: Floats, light: float, gain: float, noise: float
) -> NDArray:
    """Convert a flattened image to uint8, with shot and read noise scaled from the N(0, 1) `unit_noise`."""
    out = np.empty(len(image), np.uint8)
    scale, amplification = np.float32(light), np.float32(gain)
    read_variance, shot_variance = np.float32(0.5 * noise**2), np.float32(0.014 * noise**2)
    for n in range(len(image)):
        signal = max(image[n] * response[n] * scale, ZERO)
        value = amplification * (signal + unit_noise[n] * np.sqrt(read_variance + shot_variance * signal))
        out[n] = np.int32(min(max(value + HALF, ZERO), np.float32(255)))
    return out
