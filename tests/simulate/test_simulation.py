import cv2
import numpy as np
import pytest

import ninesight
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.simulate.raster import pack_lens_parameters, project_points
from ninesight_calibration.errors import InputError

RIG = simulated_rig(resolution=(160, 120), kinect=False)
SINGLE_CAMERA_RIG = simulated_rig(1, 1, (160, 120), kinect=False)
MID_SWIPE_FRAME = 55


def create_simulation(rig=SINGLE_CAMERA_RIG, **scene):
    return Simulation(Scene(**{"gestures": ("swipe_left",), "noise": 0} | scene), rig)


def compute_difference(a, b):
    return np.abs(a.astype(float) - b)


def test_projection_agrees_with_the_calibrated_camera_model():
    points = np.random.default_rng(0).uniform((-300, -300, 700), (300, 300, 4000), (50, 2, 3)).astype(np.float32)
    for camera in simulated_rig(flaws=2).cameras:
        projected = project_points(points, points, pack_lens_parameters(camera), 0.0, 0.0)
        np.testing.assert_allclose(projected[..., :2], camera.project_points(points), atol=1e-3)


def test_a_frame_depends_on_the_seed_but_not_on_rendering_order():
    rig, scene = simulated_rig(1, 2, (64, 48)), {"occluder": "plant", "noise": 1}
    sequential_set, random_access_set = list(create_simulation(rig, **scene))[40], create_simulation(rig, **scene)[40]
    np.testing.assert_array_equal(sequential_set.views, random_access_set.views)
    np.testing.assert_array_equal(sequential_set.depth_mm, random_access_set.depth_mm)
    assert (
        compute_difference(create_simulation(rig, seed=1, **scene)[40].views[0], random_access_set.views[0]).mean() > 5
    )


def test_views_align_only_at_the_true_depth_with_the_true_rig():
    simulation = create_simulation(RIG, clock_error_s=0)
    time_s = MID_SWIPE_FRAME / 30
    views = [
        (view / camera.gain).astype(np.uint8)
        for view, camera in zip(simulation[MID_SWIPE_FRAME].views, RIG.cameras, strict=True)
    ]
    hand_mm = simulation.hand_mm(time_s)
    x, y = RIG.cameras[RIG.reference].project_points(hand_mm).round().astype(int)
    assert simulation.true_depth_mm(time_s)[y, x] == pytest.approx(hand_mm[2], abs=40)

    def measure_error(rig, depth_mm):
        focused = ninesight.refocus(views, rig, depth_mm=depth_mm, fusion="mean")
        return compute_difference(focused, simulation.clear_view(time_s))[y - 6 : y + 7, x - 6 : x + 7].mean()

    depths_mm = hand_mm[2] * np.array([0.85, 0.93, 1, 1.07, 1.15])
    assert np.argmin([measure_error(RIG, depth_mm) for depth_mm in depths_mm]) == 2
    assert measure_error(RIG, hand_mm[2]) < 0.7 * measure_error(
        simulated_rig(resolution=(160, 120), flaws=0), hand_mm[2]
    )


@pytest.mark.parametrize("kind", ["plant", "broad_leaves", "fence", "blinds"])
@pytest.mark.parametrize("cover", [0.3, 0.6, 0.85])
def test_an_occluder_covers_the_requested_fraction(kind, cover):
    simulation = create_simulation(occluder=kind, cover=cover)
    occluded_mask = simulation.true_depth_mm(1.0) < RIG.working_distance_mm[0]
    assert occluded_mask.mean() == pytest.approx(cover, abs=0.04)
    np.testing.assert_array_equal(simulation.clear_view(1.0), create_simulation()[30].views[0])


@pytest.mark.parametrize("kind", ["plant", "broad_leaves", "fence", "blinds"])
@pytest.mark.parametrize(("occluder_mm", "width_mm"), [(400, 15), (6000, 150)])
def test_an_occluder_has_the_requested_distance(kind, occluder_mm, width_mm):
    simulation = create_simulation(occluder=kind, occluder_mm=occluder_mm, occluder_width_mm=width_mm, distance_mm=9000)
    depth_mm = simulation.true_depth_mm(1.0)
    occluded_mask = abs(depth_mm - occluder_mm) < 400
    assert occluded_mask.mean() == pytest.approx(0.5, abs=0.06)
    assert np.median(depth_mm[occluded_mask]) == pytest.approx(occluder_mm, rel=0.1)


def test_slats_have_the_requested_width():
    depth_mm = create_simulation(occluder="fence", occluder_mm=1500, occluder_width_mm=75, cover=0.3).true_depth_mm(0)
    edges = np.diff((depth_mm[40] < 2000).astype(int))
    starts, ends = np.flatnonzero(edges == 1), np.flatnonzero(edges == -1)
    widths_px = [ends[ends > start][0] - start for start in starts if (ends > start).any()]
    assert np.median(widths_px) == pytest.approx(75 * RIG.ideal.focal_px[0] / 1500, abs=1)


def test_too_many_leaves_are_an_input_error():
    with pytest.raises(InputError, match="Increase occluder_width_mm"):
        create_simulation(occluder="plant", occluder_mm=8000, occluder_width_mm=2, distance_mm=9000)


def test_the_room_extends_behind_a_distant_subject():
    depth_mm = create_simulation(distance_mm=10_000, bystander="standing").true_depth_mm(0)
    assert depth_mm[60, 80] == pytest.approx(10_000, abs=200) and depth_mm[0, 0] == pytest.approx(11_000)


def test_the_plant_has_depth_and_sways_with_the_wind():
    def measure_motion(wind):
        simulation = create_simulation(subject=None, occluder="plant", wind=wind)
        return compute_difference(simulation[0].views[0], simulation[1].views[0]).mean()

    assert 0 == measure_motion(0) < measure_motion(1) < measure_motion(3)
    depth_mm = create_simulation(subject=None, occluder="plant").true_depth_mm(0)
    assert np.ptp(np.percentile(depth_mm[depth_mm < 1350], [5, 95])) > 300


@pytest.mark.parametrize("shutter", [{"exposure_s": 0.03}, {"rolling_shutter_s": 0.1}])
def test_motion_blur_and_rolling_shutter_affect_only_moving_regions(shutter):
    changed = (
        compute_difference(
            create_simulation(**shutter)[MID_SWIPE_FRAME - 20].views[0],
            create_simulation()[MID_SWIPE_FRAME - 20].views[0],
        )
        > 8
    )
    assert 5 < changed.sum() < 600
    assert (
        compute_difference(
            create_simulation(subject=None, **shutter)[0].views[0], create_simulation(subject=None)[0].views[0]
        ).max()
        <= 1
    )


def test_free_running_cameras_render_at_their_own_exposure_times():
    free_running = create_simulation(RIG, free_running=True, clock_error_s=0)
    offsets_s = np.array(free_running.exposure_times_s(MID_SWIPE_FRAME)) - MID_SWIPE_FRAME / 30
    assert offsets_s[RIG.reference] == 0 and 0.008 < np.abs(offsets_s).max() <= 1 / 60
    camera = np.abs(offsets_s).argmax()
    high_rate_simulation = create_simulation(RIG, fps=1000, clock_error_s=0)
    true_time_view, nominal_time_view = (
        high_rate_simulation[round(1000 * (MID_SWIPE_FRAME / 30 + offset_s))].views[camera]
        for offset_s in (offsets_s[camera], 0)
    )
    view = free_running[MID_SWIPE_FRAME].views[camera]
    assert compute_difference(view, true_time_view).sum() < 0.2 * compute_difference(view, nominal_time_view).sum()


def test_light_switches_scale_brightness_and_gain_amplifies_noise():
    switched = create_simulation(subject=None, switches=((1.0, 0.5),))
    assert switched[30].views[0].mean() / switched[29].views[0].mean() == pytest.approx(0.5, abs=0.01)

    def measure_noise(**scene):
        simulation = create_simulation(subject=None, noise=1, **scene)
        return (simulation[0].views[0] - simulation.clear_view(0).astype(float)).std()

    assert measure_noise() == pytest.approx(1.5, abs=0.2)
    assert measure_noise(light=0.1, gain=6) > 4


def test_dropouts_and_frame_loss_remove_views():
    rig = simulated_rig(1, 2, (32, 24))
    frame_sets = list(create_simulation(rig, fps=10, dropouts=(("r0c0", 1, 2), ("depth", 0, 0.5))))
    assert [index for index, frame_set in enumerate(frame_sets) if frame_set.views[0] is None] == list(range(10, 20))
    assert [index for index, frame_set in enumerate(frame_sets) if frame_set.depth_mm is None] == list(range(5))
    assert all(frame_set.views[1] is not None for frame_set in frame_sets)
    assert (
        0.2
        < np.mean([view is None for frame_set in create_simulation(rig, frame_loss=0.3) for view in frame_set.views])
        < 0.4
    )
    with pytest.raises(InputError, match="no camera 'r9c9'"):
        create_simulation(dropouts=(("r9c9", 0, 1),))


def test_colour_renders_at_any_grid_resolution_and_frame_rate():
    rig = simulated_rig(2, 4, (96, 54))
    colour = create_simulation(rig, colour=True, fps=12.5, duration_s=2, occluder="plant", depth_fps=5)
    assert [frame_set.time_ns for frame_set in colour] == [index * 80_000_000 for index in range(25)]
    assert np.shape(colour[0].views) == (8, 54, 96, 3) and colour[0].depth_colour.shape == (72, 96, 3)
    assert len({frame_set.depth_mm.tobytes() for frame_set in colour}) in (10, 11)
    grey = create_simulation(rig, occluder="plant")[0].views[0]
    assert compute_difference(cv2.cvtColor(colour[0].views[0], cv2.COLOR_RGB2GRAY), grey).mean() < 0.6
