"""The shipped networks on the demo simulator, whose figure, room and plants they were not trained on."""

from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest

from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.occlusion import OccluderTracker
from ninesight.focus.rectify import Rectifier
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.tracking.crops import WeightedViews
from ninesight.tracking.people import PeopleTracker
from ninesight.tracking.poses import Keypoint

FPS = 15
NO_MOTION = np.empty((0, 2))


def render_frames(frame_count, grid=3, kinect=False, **scene):
    rig = simulated_rig(grid, grid, (160, 120), kinect=kinect)
    simulation = Simulation(Scene(**{"gestures": ("wave",), "fps": FPS, "margin_s": 0.2} | scene), rig)
    planes, rectify = DepthPlanes(rig, rig.resolution), Rectifier(rig, rig.resolution)
    occluders = OccluderTracker(planes, rectify.valid_mask, rig.working_distance_mm[0])
    frames = []
    for index in range(frame_count):
        frame_set = simulation[index]
        views, present = rectify(frame_set.views)
        frames.append(
            WeightedViews(index / FPS, *occluders.update_weights(views, present), present, frame_set.depth_mm)
        )
    return simulation, PeopleTracker(rig, planes), frames


def track_people(tracker, frames, moving_px=NO_MOTION):
    return [pose for frame in frames for pose in tracker.add_frame(frame, moving_px)] + tracker.end_tracks()


def measure_hand_errors_mm(simulation, poses):
    return np.array([pose.keypoints_mm[Keypoint.LEFT_HAND] - simulation.hand_mm(pose.time_s) for pose in poses])


def test_a_waving_hand_is_followed_behind_a_plant_from_the_first_frame():
    simulation, tracker, frames = render_frames(24, occluder="plant", cover=0.6, distance_mm=2500)
    poses = track_people(tracker, frames)
    assert [(pose.track_id, pose.time_s) for pose in poses] == [(0, frame.time_s) for frame in frames]
    assert poses[-1].is_depth_measured
    assert poses[-1].depth_mm == pytest.approx(2500, abs=150)
    errors_mm = measure_hand_errors_mm(simulation, poses[8:])
    assert np.linalg.norm(errors_mm[:, :2], axis=1).max() < 100


def test_two_people_are_tracked_at_their_own_depths():
    _, tracker, frames = render_frames(8, occluder="plant", distance_mm=2500, offset_mm=350, bystander="standing")
    last_poses = [pose for pose in track_people(tracker, frames) if pose.time_s == frames[-1].time_s]
    left, right = sorted(last_poses, key=lambda pose: pose.keypoints_px[Keypoint.NECK, 0])
    assert left.track_id != right.track_id
    assert left.depth_mm - right.depth_mm == pytest.approx(250, abs=150)


def test_swaying_leaves_in_an_empty_room_start_no_track():
    _, tracker, frames = render_frames(10, subject=None, duration_s=1, occluder="plant", wind=3)
    assert track_people(tracker, frames) == []


@pytest.mark.parametrize(("moving_px", "expected_start_s"), [([(45, 55)] * 4, 0.4), ([(159, 119)] * 4, 3.2), ([], 3.2)])
def test_a_new_person_is_searched_near_motion_at_once_and_elsewhere_periodically(moving_px, expected_start_s):
    _, tracker, (empty,) = render_frames(1, grid=1, subject=None, duration_s=1)
    _, _, (occupied,) = render_frames(1, grid=1, distance_mm=2500, offset_mm=-400)
    frames = [replace(empty if index < 4 else occupied, time_s=index / FPS) for index in range(52)]
    poses = track_people(tracker, frames, np.reshape(moving_px, (-1, 2)))
    assert poses[0].time_s == pytest.approx(expected_start_s, abs=0.1)


def test_one_camera_infers_the_depth_from_the_apparent_size():
    _, tracker, frames = render_frames(8, grid=1, distance_mm=2800)
    pose = track_people(tracker, frames)[-1]
    assert not pose.is_depth_measured
    assert pose.depth_mm == pytest.approx(2800, rel=0.15)


def test_the_depth_sensor_measures_the_torso_and_the_hand():
    simulation, tracker, frames = render_frames(16, grid=1, kinect=True, distance_mm=2400)
    poses = track_people(tracker, frames)[8:]
    assert poses[-1].is_depth_measured
    assert poses[-1].depth_mm == pytest.approx(2400, abs=50)
    assert np.median(abs(measure_hand_errors_mm(simulation, poses)[:, 2])) < 30


def test_a_gap_in_the_stream_ends_the_track_without_losing_a_pose():
    _, tracker, frames = render_frames(6)
    frames[3:] = [replace(frame, time_s=frame.time_s + 5) for frame in frames[3:]]
    assert [pose.track_id for pose in track_people(tracker, frames)] == [0, 0, 0, 1, 1, 1]


def test_the_weights_stay_under_2_mb():
    assert 0 < sum(len(it.read_bytes()) for it in (files("ninesight.tracking") / "weights").iterdir()) < 2_000_000
