"""Rasterises textured, shaded capsules (cones with rounded ends) into one grey view."""

from enum import IntEnum

import numpy as np

from ninesight.common.jit import kernel
from ninesight.focus.arrays import Float32Array
from ninesight.simulate.raster import HALF, ONE, ZERO

TEXTURE_PX = 64


class Style(IntEnum):
    """Column index in a capsule's style."""

    START_RADIUS_MM = 0
    END_RADIUS_MM = 1
    THICKNESS = 2  # radius along the line of sight over the visible radius
    CAP_LENGTH = 3  # of the rounded ends, over the radius
    ALBEDO = 4  # in grey levels; a negative value is a shadow of that opacity on what lies behind
    TEXTURE_INDEX = 5
    TEXTURE_OFFSET_MM = 6  # along the axis
    ROUGHNESS_MM = 7  # of the outline


@kernel
def draw_capsules(
    image: Float32Array,
    depth_mm: Float32Array,
    ends: Float32Array,
    styles: Float32Array,
    textures: Float32Array,
    shading: Float32Array,
    focal_px: float,
) -> None:
    """`ends` is (capsules, 2, 3): pixel x, y and depth in mm, the farthest first.

    `textures` are added to the albedo; the last one is unit noise that roughens outlines. `shading` holds the
    ambient light, the directional light's x, y and z, the texel size in mm, a reference depth in mm, and the gain in
    brightness for each mm nearer than that, as under an illuminator on the rig.
    """
    height, width = image.shape
    ambient, light_x, light_y, light_z = shading[0], shading[1], shading[2], shading[3]
    texel_mm, reference_mm, falloff_per_mm = shading[4], shading[5], shading[6]
    wrap = TEXTURE_PX - 1
    for n in range(len(ends)):
        x0, y0, z0 = ends[n, 0, 0], ends[n, 0, 1], ends[n, 0, 2]
        dx, dy, dz = ends[n, 1, 0] - x0, ends[n, 1, 1] - y0 + np.float32(1e-3), ends[n, 1, 2] - z0
        mm_per_px = np.float32((z0 + HALF * dz) / focal_px)
        r0, dr = styles[n, 0] / mm_per_px, (styles[n, 1] - styles[n, 0]) / mm_per_px
        bulge_mm, cap_gain, albedo = styles[n, 2] * mm_per_px, ONE / styles[n, 3], styles[n, 4]
        texture, noise = textures[int(styles[n, 5])], textures[-1]
        texels_per_px, offset, roughness_px = mm_per_px / texel_mm, styles[n, 6] / texel_mm, styles[n, 7] / mm_per_px
        length = np.sqrt(dx * dx + dy * dy)
        axis_x, axis_y = dx / length, dy / length
        margin = max(r0, r0 + dr) + ONE + np.float32(2) * roughness_px
        for row in range(max(int(y0 + min(dy, ZERO) - margin), 0), min(int(y0 + max(dy, ZERO) + margin) + 1, height)):
            y = np.float32(row) - y0
            left, right = int(x0 + min(dx, ZERO) - margin), int(x0 + max(dx, ZERO) + margin) + 1
            for column in range(max(left, 0), min(right, width)):
                x = np.float32(column) - x0
                across = x * axis_y - y * axis_x
                if abs(across) > margin:
                    continue
                along = x * axis_x + y * axis_y
                clamped = min(max(along, ZERO), length)
                beyond, t = (along - clamped) * cap_gain, clamped / length
                distance = np.sqrt(across * across + beyond * beyond)
                u = across * texels_per_px + np.float32(4.5 * TEXTURE_PX)
                v = along * texels_per_px + offset + np.float32(4 * TEXTURE_PX)
                radius = max(r0 + t * dr + roughness_px * noise[int(v) & wrap, int(u) & wrap], np.float32(0.05))
                if distance > radius + HALF:
                    continue
                if albedo < 0:
                    if depth_mm[row, column] > z0 + t * dz:
                        image[row, column] *= ONE + albedo * min(max(ONE - distance / radius, ZERO) * 2, ONE)
                    continue
                nz = np.sqrt(max(ONE - (distance / radius) ** 2, ZERO))
                z = z0 + t * dz - nz * radius * bulge_mm
                if z >= depth_mm[row, column]:
                    continue
                alpha = min(radius - distance + HALF, ONE, radius + radius)
                nx, ny = (across * axis_y + beyond * axis_x) / radius, (beyond * axis_y - across * axis_x) / radius
                light = ambient + max(light_x * nx + light_y * ny + light_z * nz, ZERO)
                light *= max(ONE + falloff_per_mm * (reference_mm - z), np.float32(0.3))
                i, j = int(v), int(u)
                down, over = v - np.float32(i), u - np.float32(j)
                upper = texture[i & wrap, j & wrap] * (ONE - over) + texture[i & wrap, (j + 1) & wrap] * over
                i = (i + 1) & wrap
                lower = texture[i, j & wrap] * (ONE - over) + texture[i, (j + 1) & wrap] * over
                level = max(albedo + upper + down * (lower - upper), ZERO) * light
                image[row, column] += alpha * (level - image[row, column])
                if alpha > HALF:
                    depth_mm[row, column] = z
