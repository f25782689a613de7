"""The measurement errors of a structured-light depth sensor."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import kernel
from ninesight.simulate.raster import Floats

BASELINE_MM = 75.0  # from the projector to the camera
RANGE_MM = (500, 8000)
STEP_PER_MM = 3.0711e-6  # quantisation step of inverse depth: 3 mm at 1 m and 12 mm at 2 m


@kernel
def _compute_illuminated_mask(disparity_px: Floats) -> NDArray[np.bool_]:
    """True where no nearer surface blocks the projector's ray."""
    height, width = disparity_px.shape
    illuminated_mask = np.empty((height, width), np.bool_)
    max_disparity_px = np.empty(2 * width, np.float32)  # for each projector ray of one row
    for row in range(height):
        max_disparity_px[:] = 0
        for column in range(width):  # start at the projector's side, so an occluder precedes its shadow
            shift_px = disparity_px[row, column]
            ray = column + min(int(shift_px + 0.5), width)
            illuminated_mask[row, column] = max_disparity_px[ray] < shift_px + 1.5
            max_disparity_px[ray] = max(max_disparity_px[ray], shift_px)
    return illuminated_mask


def simulate_depth_frame(
    depth_mm: Floats, focal_px: float, unit_noise: Floats, rng: np.random.Generator
) -> NDArray[np.uint16]:
    """Depth in mm with shadows, holes, noise and quantisation; 0 is unknown. `unit_noise` is N(0, 1) per pixel."""
    height, width = depth_mm.shape
    inverse_depth = 1 / depth_mm
    valid_mask = _compute_illuminated_mask(np.float32(focal_px * BASELINE_MM) * inverse_depth)
    # Pattern matching fails at many depth edges, and in a few random patches.
    edge_mask = cv2.morphologyEx(inverse_depth, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 15 * STEP_PER_MM
    dropout_field = cv2.resize(
        rng.standard_normal((30, 40), np.float32), (width, height), interpolation=cv2.INTER_LINEAR
    )
    valid_mask &= (
        ~(edge_mask & (unit_noise > 0.3)) & (dropout_field < 2.1) & (depth_mm > RANGE_MM[0]) & (depth_mm < RANGE_MM[1])
    )
    steps = np.maximum(np.rint(inverse_depth / STEP_PER_MM + 0.4 * unit_noise), 1)
    return (valid_mask * (1 / STEP_PER_MM / steps + 0.5)).astype(np.uint16)
