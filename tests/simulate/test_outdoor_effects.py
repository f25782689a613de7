import cv2
import numpy as np
import pytest

from ninesight.common.frames import FrameSet
from ninesight.simulate import Outdoor, OutdoorEffects, Scene, Simulation, simulated_rig
from ninesight_calibration.errors import InputError

RIG = simulated_rig(resolution=(160, 120), kinect=False)
GREY_VIEWS = [np.full((120, 160), 100, np.uint8)] * 9


def apply_conditions(views, time_s=1.0, **conditions):
    return OutdoorEffects(Outdoor(**conditions), RIG).apply_conditions(FrameSet(round(time_s * 1e9), views)).views


def test_calm_conditions_return_the_same_views():
    assert apply_conditions(GREY_VIEWS) is GREY_VIEWS


def test_shake_moves_every_view_by_the_reported_rotation():
    view = np.zeros((120, 160), np.uint8)
    view[58:62, 78:82] = 200
    pitch, yaw, _ = OutdoorEffects(Outdoor(shake_deg=1), RIG).compute_rotation_rad(1.0)
    expected_px = np.array([79.5, 59.5]) + 200 * np.array([yaw, -pitch])
    for moments in map(cv2.moments, apply_conditions([view] * 9, shake_deg=1)):
        assert np.array([moments["m10"], moments["m01"]]) / moments["m00"] == pytest.approx(expected_px, abs=0.2)


def test_shadows_move_and_remove_the_given_fraction():
    first, second = (apply_conditions(GREY_VIEWS, time_s, shadow_strength=0.35)[4] for time_s in (1.0, 1.5))
    assert (first.min(), first.max()) == (65, 100)
    assert 0.3 < np.mean(first < 83) < 0.7
    assert np.mean(cv2.absdiff(first, second) > 10) > 0.1


def test_simulated_shadows_fall_behind_the_occluder():
    calm, shaded = (
        Simulation(Scene(occluder="plant", noise=0, outdoor=Outdoor(shadow_strength=strength)), RIG)
        for strength in (0, 0.5)
    )
    is_darker = shaded[0].views[4] < 0.7 * calm[0].views[4]
    is_occluded = calm.true_depth_mm(0) < 1300
    assert is_darker[is_occluded].mean() < 0.01
    assert is_darker[~is_occluded].mean() > 0.2


@pytest.mark.parametrize("key", ["rain", "snow"])
def test_precipitation_brightens_few_pixels_and_differs_between_cameras(key):
    views = apply_conditions(GREY_VIEWS, **{key: 1})
    assert 0.01 < np.mean(views[0] > 120) < 0.2
    assert np.mean((views[0] > 120) & (views[1] > 120)) < 0.3 * np.mean(views[0] > 120)


def test_an_insect_darkens_only_its_camera():
    minima = [view.min() for view in apply_conditions(GREY_VIEWS, lens_insects=("r0c1",))]
    assert minima == [100, 20, *[100] * 7]


def test_exposure_drift_and_noise_have_the_given_deviations():
    levels = [
        view[0, 0] for time_s in range(0, 60, 6) for view in apply_conditions(GREY_VIEWS, time_s, exposure_drift=0.2)
    ]
    assert np.log(np.array(levels, float)).std() == pytest.approx(0.2, rel=0.25)
    assert np.std(apply_conditions(GREY_VIEWS, night_noise=8)) == pytest.approx(8, rel=0.05)


def test_colour_and_missing_views_keep_their_form():
    conditions = {"shake_deg": 1, "shadow_strength": 0.3, "snow": 1, "lens_drops": ("r0c1",), "night_noise": 3}
    views = apply_conditions([None, *[np.full((60, 80, 3), 100, np.uint8)] * 8], **conditions)
    assert views[0] is None
    assert (views[1].shape, views[1].dtype) == ((60, 80, 3), np.uint8)


def test_an_unknown_camera_is_an_input_error():
    with pytest.raises(InputError, match=r"outdoor\.lens_drops: the rig has no camera 'r9c9'"):
        OutdoorEffects(Outdoor(lens_drops=("r9c9",)), RIG)
