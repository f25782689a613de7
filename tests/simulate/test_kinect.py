import numpy as np

from ninesight.simulate.kinect import BASELINE_MM, simulate_depth_frame


def test_depth_has_shadows_holes_and_quantisation_steps():
    rng = np.random.default_rng(0)
    true_mm = np.full((240, 320), 2000, np.float32)
    true_mm[:, 100:104], true_mm[:, 200:240] = 1000, 300
    depth_mm = simulate_depth_frame(true_mm, 240, rng.standard_normal(true_mm.shape, np.float32), rng)

    # A thin post's shadow has the post's width, and is offset by the difference in disparity.
    shift_px = round(240 * BASELINE_MM * (1 / 1000 - 1 / 2000))
    shadow_columns = np.flatnonzero(~depth_mm[:, :200].any(axis=0))
    assert list(shadow_columns) == list(range(100 + shift_px, 104 + shift_px))
    assert not depth_mm[:, 200:240].any()  # below the minimum range
    wall_mm = depth_mm[:, :90]
    assert 0 < np.mean(wall_mm == 0) < 0.02
    assert set(np.diff(np.unique(wall_mm[wall_mm > 0]))) <= {12, 13}
    assert abs(wall_mm[wall_mm > 0].mean() - 2000) < 3
