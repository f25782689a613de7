import numpy as np
import pytest

from ninesight.focus.geometry import DepthPlanes
from ninesight.simulate import simulated_rig
from ninesight.tracking.crops import POSE_MM_PER_PX, WeightedViews, fuse_plane, make_pose_window

RIG = simulated_rig(resolution=(160, 120), kinect=False, flaws=0)
PLANES = DepthPlanes(RIG, RIG.resolution)


def test_fusion_gives_the_weighted_mean_deviation_and_coverage():
    views, weights = np.zeros((2, 9, 120, 160), np.uint8)
    views[:3], weights[:3] = np.reshape([100, 110, 255], (3, 1, 1)), np.reshape([180, 180, 0], (3, 1, 1))
    fusion = fuse_plane(PLANES, WeightedViews(0.0, views, weights, np.ones(9, bool)), 2000)
    assert fusion[:, 60, 80].tolist() == [105, pytest.approx(4 * 5, abs=1), pytest.approx(40, abs=1)]


@pytest.mark.parametrize("depth_mm", [1400, 3000])
def test_a_pose_window_has_the_same_scale_at_every_depth(depth_mm):
    neck_px = np.array([80.0, 50.0])
    window = make_pose_window(PLANES, neck_px, depth_mm, body_scale=1)
    edge_px = round(300 * PLANES.ideal_camera.focal_px[0] / depth_mm)
    image = np.zeros((120, 160), np.uint8)
    image[:, 80 : 80 + edge_px] = 255
    assert window.resample(image)[56].sum() / 255 * POSE_MM_PER_PX == pytest.approx(300, abs=8)
    assert window.convert_to_view_px(window.convert_to_cells(neck_px)) == pytest.approx(neck_px)
