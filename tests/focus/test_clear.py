import numpy as np
import pytest
from scipy.special import expit

from ninesight import InputError, compute_focal_stack, estimate_depth_map, refocus
from ninesight.focus.clear.network import FEATURE_CENTRE, FEATURE_SCALE, QuantizedNetwork, load_networks
from ninesight.focus.clear.plane_ranking import PlaneRanking
from ninesight.focus.clear.propagation import propagate_values
from ninesight.focus.clear.tracker import SceneTracker
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.refocus import Refocuser
from ninesight.simulate import Scene, Simulation, simulated_rig
from tests.focus.test_refocus import compute_rms_error, make_ideal_rig, render_plane


@pytest.mark.parametrize("network", load_networks())
def test_fixed_point_matches_floating_point(network):
    features = np.random.default_rng(0).integers(0, 200, (network[0].shape[1] - 1, 700), np.uint8)
    values = (features - float(FEATURE_CENTRE)) / FEATURE_SCALE
    for layer in network:
        logits = layer[:, :-1] @ values + layer[:, -1:]
        values = np.maximum(logits, 0)
    assert abs(QuantizedNetwork(network)(features) - (1 + 254 * expit(logits))).mean() < 1.5


def test_ranking_finds_separate_layers_instead_of_neighbouring_planes():
    def measure_plane(index, scores):
        layer_scores = np.array([2, 1]) * np.exp(-(((index - np.array([5, 30])) / 3) ** 2))
        improved = np.maximum(scores, layer_scores)
        return (improved - scores).sum(), improved

    ranking = PlaneRanking(np.arange(40.0), min_ratio=0.05)
    ranking.rank_planes(measure_plane, np.zeros(2))
    assert ranking.select_planes(4) == [5, 30]


def test_a_stream_equalises_gains_and_survives_changes_of_cameras_size_and_lighting():
    rig = make_ideal_rig()
    refocuser, gains = Refocuser(rig), np.array([0.92, 1.05, 1, 1.08, 1, 0.95, 1.03, 0.9, 1.06])
    for size, light, missing in ((160, 120), 1, ()), ((160, 120), 0.4, (0, 4)), ((80, 60), 1, (8,)):
        views = [light * render_plane(camera.scale_to_size(size), 2000) for camera in rig.cameras]
        frame = [None if k in missing else np.rint(view * gains[k]).astype(np.uint8) for k, view in enumerate(views)]
        assert compute_rms_error(refocuser(frame, 2000), views[4]) < 2


def test_16_bit_views_with_an_offset_keep_their_precision():
    rig = make_ideal_rig()
    views = np.stack([30_000 + 3 * render_plane(camera, 2000).astype(np.uint16) for camera in rig.cameras])
    assert compute_rms_error(refocus(views, rig, 2000), views[4]) < 5


def test_a_moving_hand_leaves_no_trail_and_foliage_leaves_no_tint():
    rig = simulated_rig(resolution=(240, 180), kinect=False)
    scene = Simulation(Scene(gestures=("wave",), occluder="plant", distance_mm=2300, fps=15, colour=True), rig)
    refocuser, depth_mm = Refocuser(rig), scene.hand_mm(23 / 15)[2]
    image = [refocuser(scene[frame].views, depth_mm) for frame in range(20, 24)][-1].astype(float)
    previous, current = (scene.clear_view(frame / 15).astype(float) for frame in (22, 23))
    is_changed = abs(current - previous).max(axis=2) > 30
    assert is_changed.sum() > 30
    assert abs(image - current)[is_changed].mean() < 0.6 * abs(image - previous)[is_changed].mean()
    assert abs((image - current)[45:135, 60:180].mean(axis=(0, 1))).max() < 4


def test_a_focal_stack_is_sharpest_at_the_scene_s_depth():
    rig = make_ideal_rig()
    views = np.stack([render_plane(camera, 2000) for camera in rig.cameras])
    stack = compute_focal_stack(views, rig, np.array([1400, 2000, 3000]))
    assert stack.shape == (3, 120, 160)
    assert np.argmin([compute_rms_error(image, views[4]) for image in stack]) == 1
    for depths_mm in 2000, [], [1.5, 2.0]:
        with pytest.raises(InputError, match=r"depths?_mm"):
            compute_focal_stack(views, rig, depths_mm)


def test_a_depth_map_measures_the_scene_behind_the_occluder():
    rig = simulated_rig(resolution=(240, 180), kinect=False)
    scene = Scene(occluder="plant", distance_mm=2300)
    depths_mm = estimate_depth_map(Simulation(scene, rig)[0].views, rig)
    true_mm = Simulation(scene.model_copy(update={"occluder": None}), rig).true_depth_mm(0)
    is_known = np.isfinite(depths_mm)
    assert is_known.mean() > 0.2
    for region in true_mm < 3000, true_mm >= 3000:
        assert np.median(abs(depths_mm / true_mm - 1)[is_known & region]) < 0.05


def test_a_depth_map_is_unknown_without_texture_or_parallax():
    assert np.isnan(estimate_depth_map(np.full((9, 120, 160), 90, np.uint8), make_ideal_rig())).all()
    with pytest.raises(InputError, match="no parallax"):
        estimate_depth_map(np.zeros((1, 120, 160), np.uint8), make_ideal_rig(1, 1))


def test_propagation_follows_a_swaying_occluder_and_counts_new_content():
    rng = np.random.default_rng(0)
    key_weights = np.tile(np.where(np.arange(64) % 16 < 8, 1, 255).astype(np.uint8), (2, 48, 1))
    key_views = np.where(key_weights == 1, 60, 160) + rng.integers(3, size=key_weights.shape)
    key_views, inner = key_views.astype(np.uint8), np.s_[:, 2:-2]
    for shift_px in -2, 0, 1:
        weights, unmatched_fraction = propagate_values(np.roll(key_views, shift_px, 2), key_views, key_weights)
        assert np.array_equal(weights[inner], np.roll(key_weights, shift_px, 2)[inner])
        assert unmatched_fraction == 0
    weights, unmatched_fraction = propagate_values(key_views + 50, key_views, key_weights)
    assert np.array_equal(weights, key_weights)
    assert unmatched_fraction > 0.95


def test_key_frames_are_periodic_and_follow_a_change_of_scene_or_cameras():
    rig, present = make_ideal_rig(), np.ones(9, bool)
    views = np.stack([render_plane(camera, 2000) for camera in rig.cameras])
    planes = DepthPlanes(rig, (160, 120))
    tracker = SceneTracker(planes, np.full_like(views, 255), rig.reference, 1350, load_networks())
    tracker.update_scene(views[None], present, 2000)
    key_flags = [flag for _ in range(8) for flag in tracker.iterate_frame(views[None], present, 2000)]
    assert key_flags == [False] * 7 + [True]
    present = np.arange(9) > 0
    assert [*tracker.iterate_frame(views[None], present, 2000)] == [True]
    iteration_counts = [len([*tracker.iterate_frame(255 - views[None], present, 2000)]) for _ in range(3)]
    assert iteration_counts == [1, 6, 1]


@pytest.mark.parametrize("size", [(160, 120), (133, 100)])
def test_views_wider_than_the_masks_keep_their_detail_up_to_the_border(size):
    rig = make_ideal_rig()
    views = np.stack([render_plane(camera.scale_to_size(size), 2000) for camera in rig.cameras])
    errors = Refocuser(rig, mask_width_px=64)(views, 2000) - views[4].astype(float)
    assert np.sqrt(np.mean(errors**2)) < 2
    assert abs(errors).max() < 20
