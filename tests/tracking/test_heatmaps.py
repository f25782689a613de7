import numpy as np
import pytest

from ninesight.tracking.heatmaps import compute_likelihood, compute_posterior, locate_keypoints, propagate_belief
from ninesight.tracking.poses import Keypoint


def make_heatmap(*modes):
    heatmap = np.full((1, 28, 32), 1e-9, np.float32)
    for x, y, mass in modes:
        heatmap[0, y, x] = mass
    return heatmap


def locate_middle_frame(before, heatmap, after):
    posterior = compute_posterior(heatmap * propagate_belief(before), [after])
    cells, _, confidences = locate_keypoints(heatmap, posterior, np.zeros_like(heatmap))
    return cells[0], confidences[0]


def test_neighbouring_frames_overrule_a_stronger_distant_mode():
    steady = make_heatmap((5, 5, 1))
    cell, confidence = locate_middle_frame(steady, make_heatmap((6, 5, 0.2), (25, 20, 0.8)), steady)
    assert cell == pytest.approx((6, 5), abs=0.01)
    assert confidence == pytest.approx(0.2)


def test_smoothing_keeps_the_sub_cell_turning_point_of_a_fast_wave():
    neighbour = make_heatmap((7, 5, 1))
    cell, _ = locate_middle_frame(neighbour, make_heatmap((10, 5, 0.75), (11, 5, 0.25)), neighbour)
    assert cell == pytest.approx((10.25, 5), abs=0.01)


def test_a_raised_hand_outweighs_a_somewhat_stronger_hanging_one():
    heatmaps = make_heatmap((12, 23, 0.6), (8, 10, 0.4)).repeat(len(Keypoint), axis=0)
    cells = locate_keypoints(heatmaps, compute_likelihood(heatmaps), heatmaps)[0]
    assert cells[Keypoint.LEFT_HAND] == pytest.approx((8, 10), abs=0.01)
    assert cells[Keypoint.PELVIS] == pytest.approx((12, 23), abs=0.01)
