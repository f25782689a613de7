import numpy as np
import pytest

from ninesight.common.frames import FrameSet
from ninesight.monitoring.environment import (
    NO_DISTURBANCE,
    NOISE_TEXT,
    OBSTRUCTION_TEXT,
    SHADOW_TEXT,
    SHAKE_TEXT,
    Disturbance,
    EnvironmentMonitor,
    measure_noise_ratio,
)
from ninesight.simulate import Outdoor, OutdoorEffects, Scene, Simulation, simulated_rig

RIG = simulated_rig(resolution=(160, 120), kinect=False)


def render_views(occluder="plant", **conditions):
    frame_set = Simulation(Scene(occluder=occluder, outdoor=Outdoor(**conditions)), RIG)[0]
    return frame_set.views


def run_monitor(monitor, views, times_s, disturbance=NO_DISTURBANCE):
    for time_s in times_s:
        monitor.add_views(views, time_s * 10**9, disturbance)
    return monitor.faults


@pytest.mark.parametrize("occluder", [None, "plant", "broad_leaves", "fence", "blinds"])
def test_calm_conditions_are_no_fault(occluder):
    assert not run_monitor(EnvironmentMonitor(RIG.names), render_views(occluder), range(20))


@pytest.mark.parametrize(
    ("conditions", "disturbance", "expected_faults"),
    [
        ({"night_noise": 25}, NO_DISTURBANCE, [NOISE_TEXT]),
        ({"lens_drops": ("r0c1",)}, NO_DISTURBANCE, [f"r0c1 {OBSTRUCTION_TEXT}"]),
        ({}, Disturbance(shake_px=12), [SHAKE_TEXT]),
        ({}, Disturbance(shadow_contrast=0.1), [SHADOW_TEXT]),
        ({"night_noise": 4, "rain": 1}, Disturbance(2, 0.1, are_shadows_removed=True), []),
    ],
)
def test_a_lasting_condition_is_named_until_it_ends(conditions, disturbance, expected_faults):
    monitor, views = EnvironmentMonitor(RIG.names), render_views(**conditions)
    assert not run_monitor(monitor, views, range(3), disturbance)
    assert run_monitor(monitor, views, range(3, 15), disturbance) == expected_faults
    assert not run_monitor(monitor, render_views(), range(15, 25))


def test_noise_is_measured_relative_to_the_mean_level():
    frame_set = FrameSet(0, [np.full((120, 160), 80, np.uint8)] * 9)
    view = OutdoorEffects(Outdoor(night_noise=8), RIG).apply_conditions(frame_set).views[0]
    assert measure_noise_ratio(view) == pytest.approx(0.1, rel=0.1)


def test_missing_views_are_no_fault():
    assert not run_monitor(EnvironmentMonitor(RIG.names), [None] * 8 + render_views()[:1], range(20))
