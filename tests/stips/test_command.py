import numpy as np
import pytest

from ninesight import InputError, Stips
from ninesight.stips.text_format import format_stips
from tests.command_runner import run_json_command
from tests.stips.stip2 import match_points, measure_agreement

POINT_COLUMNS = [6, 4, 5, 7, 8]  # t, y, x, sigma2, tau2


def test_points_and_hog_agree_with_the_original_tool(real_data, tmp_path):
    directory = real_data / "stip-reference"
    run_json_command("stips", directory / "walk-simple.avi", "--out", tmp_path / "points.txt")
    actual, expected = np.loadtxt(tmp_path / "points.txt"), np.loadtxt(directory / "walk-simple.stip.txt")
    actual = actual[actual[:, 6] <= np.where(actual[:, 8] == 2, 93, 89)]  # where the reference stops
    matched = match_points(actual[:, POINT_COLUMNS], expected[:, POINT_COLUMNS])
    assert measure_agreement(matched) >= 0.8
    actual_indices, expected_indices = np.nonzero(matched)
    assert np.corrcoef(actual[actual_indices, 9:81].ravel(), expected[expected_indices, 9:81].ravel())[0, 1] > 0.75


def test_a_line_holds_the_position_from_one_and_the_descriptor_to_six_decimals():
    descriptors = np.random.default_rng(0).random((2, 162), np.float32)
    descriptors[0, :4] = 0, 1, 0.9999999, 0.001002
    points = np.array([[10, 29.6, 40.2, 4, 2], [25, 6, 120, 128, 4]], np.float32)
    lines = format_stips(Stips(points, descriptors, np.ones(2)), (100, 120, 160)).decode().splitlines()
    assert lines[0].startswith("5 0.25 0.25 0.1 31 41 11 4 2 0.000000 1.000000 1.000000 0.001002 ")
    np.testing.assert_allclose(np.loadtxt(lines)[:, 9:], descriptors, rtol=0, atol=6e-7)


def test_an_invalid_video_is_reported_and_nothing_is_written(tmp_path):
    (tmp_path / "walk.avi").write_text("not a video")
    with pytest.raises(InputError, match=r"walk\.avi"):
        run_json_command("stips", tmp_path / "walk.avi", "--out", tmp_path / "points.txt")
    assert not (tmp_path / "points.txt").exists()
