import numpy as np
import pytest

from ninesight.simulate import simulated_rig
from ninesight.tracking.depth_sensor import measure_sensor_depth_mm
from ninesight.tracking.parameters import DepthSensorParameters

RIG = simulated_rig(resolution=(160, 120), kinect=False, flaws=0)  # depth is registered with the reference view


@pytest.mark.parametrize(
    ("upper_half_mm", "lower_half_mm", "expected_mm"),
    [(2000, 3000, 2000), (700, 2400, 2400), (0, 2400, 2400), (700, 5000, None), (0, 0, None)],
    ids=["hand and body", "occluder", "hole", "out of range", "no reading"],
)
def test_the_depth_is_the_nearest_surface_in_range_within_the_cells(upper_half_mm, lower_half_mm, expected_mm):
    depth_map_mm, cell_mask = np.full((120, 160), 1500, np.uint16), np.zeros((30, 40), bool)
    depth_map_mm[40:52, 100:124], depth_map_mm[52:64, 100:124] = upper_half_mm, lower_half_mm
    cell_mask[10:16, 25:31] = True
    depth_mm = measure_sensor_depth_mm(depth_map_mm, RIG, RIG.ideal, cell_mask, DepthSensorParameters())
    assert depth_mm == (expected_mm and pytest.approx(expected_mm))
