from functools import cache
from itertools import pairwise

import cv2
import numpy as np
import pytest

from ninesight.common.frames import FrameSet
from ninesight.monitoring.calibration import CalibrationMonitor, measure_motion_depths_mm
from ninesight.monitoring.environment import NO_DISTURBANCE, Disturbance
from ninesight.simulate import Scene, Simulation, simulated_rig

RIG = simulated_rig(resolution=(160, 120), kinect=False, seed=3)
IDEAL_RIG = simulated_rig(resolution=(160, 120), kinect=False, flaws=0)
FPS = 5


@cache
def simulate_views(rig=RIG, **overrides):
    scene = {"subject": 1, "seed": 2, "gestures": ("wave",) * 3, "occluder": "plant", "cover": 0.45, "pause_s": 0.3}
    return [frame_set.views for frame_set in Simulation(Scene(fps=FPS, **scene | overrides), rig)]


def run_monitor(
    monitor, frames, duration_s, edit_views=lambda views, time_s: {}, start_s=0, disturbance=NO_DISTURBANCE
):
    """Play `frames` forwards and backwards. Returns every faulty camera's name and every note that appeared."""
    reports, frames = set(), frames + frames[-2:0:-1]
    for index in range(start_s * FPS, (start_s + duration_s) * FPS):
        views = dict(enumerate(frames[index % len(frames)]))
        views |= edit_views(views, index / FPS)
        monitor.process_frame_set(FrameSet(index * 10**9 // FPS, list(views.values())), disturbance)
        reports |= {*monitor.faults, *monitor.notes}
    return reports


def warp_view(view, dx=0.0, dy=0.0, roll_deg=0.0, zoom=1.0):
    transform = cv2.getRotationMatrix2D((79.5, 59.5), roll_deg, zoom)
    transform[:, 2] += dx, dy
    return cv2.warpAffine(view, transform, (160, 120), borderMode=cv2.BORDER_REFLECT)


@pytest.mark.parametrize(
    ("edit_views", "expected_faults"),
    [
        (lambda views, _: {4: warp_view(views[4], dx=1.4)}, {"r1c1": "misaligned by about 0."}),
        (lambda views, _: {2: warp_view(views[2], dy=14)}, {"r0c2": "misaligned by about 4."}),
        (lambda views, _: {6: warp_view(views[6], zoom=1.4)}, {"r2c0": "re-cropped"}),
        (lambda views, _: {0: views[4], 4: views[0]}, {"r0c0": "view of r1c1", "r1c1": "view of r0c0"}),
        (lambda views, _: {3: views[3][::-1].copy()}, {"r1c0": "blocked, or has been turned away"}),
    ],
)
def test_a_camera_that_changed_before_start_up_is_reported_and_excluded(edit_views, expected_faults):
    monitor = CalibrationMonitor(RIG)
    assert run_monitor(monitor, simulate_views(), 50, edit_views) == expected_faults.keys()
    assert all(text in monitor.faults[name] for name, text in expected_faults.items())
    filtered_views = monitor.filter_views(simulate_views()[0])
    assert {
        name for name, view in zip(RIG.names, filtered_views, strict=True) if view is None
    } == expected_faults.keys()


def test_a_realigned_camera_is_used_again():
    def shift_centre_view(views, time_s):
        return {4: warp_view(views[4], dx=5 * (time_s > 10))}

    monitor = CalibrationMonitor(RIG)
    assert run_monitor(monitor, simulate_views(), 40, shift_centre_view) == {"r1c1"}
    run_monitor(monitor, simulate_views(), 25, start_s=40)
    assert not monitor.faults


@pytest.mark.parametrize(
    "edit_views",
    [
        lambda views, time_s: {
            index: cv2.convertScaleAbs(view, alpha=(0.3, 1, 1.3)[int(time_s / 3.1) % 3])
            for index, view in views.items()
        },
        lambda views, _: {5: np.hstack([views[0][::-1, :80], views[5][:, 80:]])},
        lambda views, time_s: dict.fromkeys((int(time_s) % 9, 7)),
        lambda views, _: {index: view * 0 for index, view in views.items()},
    ],
    ids=["lighting", "half occluded", "dropouts", "dark"],
)
def test_strong_wind_causes_no_false_alarm(edit_views):
    assert not run_monitor(CalibrationMonitor(RIG), simulate_views(wind=4, free_running=True), 50, edit_views)


def test_shake_causes_no_false_alarm():
    monitor, frames = CalibrationMonitor(RIG), simulate_views()
    assert not run_monitor(monitor, frames, 24)

    def shake_views(views, time_s):
        """One camera exposes later than the others, so it samples another displacement."""
        shifts_px = 3 * np.sin(17 * time_s - (np.arange(9) == 6))
        return {index: warp_view(view, shifts_px[index]) for index, view in views.items()}

    assert not run_monitor(monitor, frames, 40, shake_views, 24, Disturbance(shake_px=2.1))


def test_small_mounting_errors_on_an_uncalibrated_rig_cause_no_false_alarm():
    errors_px = np.random.default_rng(0).normal(0, 0.15, (9, 2))

    def shift_views(views, _):
        return {index: warp_view(view, *errors_px[index]) for index, view in views.items()}

    assert not run_monitor(CalibrationMonitor(IDEAL_RIG), simulate_views(IDEAL_RIG), 50, shift_views)


@pytest.mark.parametrize(("working_distance_mm", "side"), [((1300, 1500), "beyond"), ((2900, 4000), "nearer than")])
def test_movement_outside_the_working_distance_is_reported_while_it_lasts(working_distance_mm, side):
    monitor = CalibrationMonitor(RIG.model_copy(update={"working_distance_mm": working_distance_mm}))
    empty_scene = simulate_views(subject=None, gestures=(), duration_s=4)
    assert not run_monitor(monitor, empty_scene, 24)
    [note] = run_monitor(monitor, simulate_views(), 14, start_s=24)
    assert f"m, {side} the working distance" in note
    run_monitor(monitor, empty_scene, 14, start_s=38)
    assert not monitor.notes


def test_an_occluder_inside_the_working_distance_is_reported():
    monitor = CalibrationMonitor(RIG.model_copy(update={"working_distance_mm": (500, 3200)}))
    [note] = run_monitor(monitor, simulate_views(), 40)
    assert 0.65 < float(note.removeprefix("there is an occluder at ")[:3]) < 1.15


def test_the_depth_of_a_wave_is_measured_through_foliage():
    simulation = Simulation(Scene(subject=1, gestures=("wave",), occluder="plant", cover=0.45, fps=FPS), RIG)
    depths_mm = np.concatenate([measure_motion_depths_mm(RIG, a.views, b.views) for a, b in pairwise(simulation)])
    assert np.median(depths_mm[depths_mm > 1350]) == pytest.approx(simulation.events[0].depth_mm, rel=0.15)
