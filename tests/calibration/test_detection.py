import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ninesight.simulate.calibration_board import BoardRenderer, generate_true_rig
from ninesight_calibration.board import Board
from ninesight_calibration.detection import describe_visible_board, detect_board
from tests.calibration.scenarios import BOARD

CAMERA = generate_true_rig(np.random.default_rng(0), (640, 480), (1, 1)).cameras[0]
ROTATION = Rotation.from_euler("zxy", (160, 25, -20), degrees=True).as_matrix()


def render_view(board, at_mm=(10, 20, 650), **style):
    [view] = BoardRenderer([CAMERA], board, **style).render_views((ROTATION, np.array(at_mm)))
    return view, CAMERA.project_points(board.corners_mm @ ROTATION.T + at_mm)


def measure_error_px(detection, board, truth):
    return min(
        np.linalg.norm(detection.pixels - truth[permutation][detection.ids], axis=1).max()
        for permutation in board.symmetry_permutations
    )


@pytest.mark.parametrize(
    ("board", "style"),
    [(BOARD, {}), (BOARD, {"legacy": True}), (BOARD, {"inverted": True}), (Board(9, 6, 25), {}), (Board(7, 7, 25), {})],
)
def test_every_corner_is_found_to_a_tenth_of_a_pixel(board, style):
    view, truth = render_view(board, **style)
    detection = detect_board(view, board)
    assert len(detection.ids) == len(truth)
    assert measure_error_px(detection, board, truth) < 0.1


def test_a_charuco_board_may_be_cropped_and_partly_occluded():
    view, truth = render_view(BOARD, at_mm=(200, 20, 650))
    occluded_id = np.nanargmin(np.linalg.norm(truth - (480, 260), axis=1))
    x, y = truth[occluded_id].astype(int)
    view[y - 6 : y + 2, x - 2 : x + 7] = 150
    detection = detect_board(view, BOARD)
    assert 15 < len(detection.ids) < len(truth)
    assert occluded_id not in detection.ids
    assert measure_error_px(detection, BOARD, truth) < 0.15


def test_colour_and_twelve_bits_give_the_same_corners():
    view, truth = render_view(BOARD)
    for image in (np.dstack([view] * 3), view.astype(np.uint16) * 16):
        assert measure_error_px(detect_board(image, BOARD), BOARD, truth) < 0.1


@pytest.mark.parametrize(
    ("rendered_board", "expected_board", "description"),
    [
        (Board(9, 6, 25), Board(8, 5, 25), "a chessboard of 9x6 inner corners"),
        (Board(9, 6, 25), Board(10, 7, 25), "a chessboard of 9x6 inner corners"),
        (Board(9, 6, 25), BOARD, "a chessboard of 9x6 inner corners"),
        (BOARD, Board.parse_spec("charuco:6x9:28:21:DICT_4X4_50"), "9x6 squares with DICT_4X4_50"),
        (BOARD, Board.parse_spec("charuco:9x6:28:21:DICT_6X6_50"), "9x6 squares with DICT_4X4_1000"),
    ],
)
def test_a_different_board_is_rejected_and_described(rendered_board, expected_board, description):
    view, _ = render_view(rendered_board)
    assert detect_board(view, expected_board) is None
    assert description in describe_visible_board(view, expected_board)


def test_no_board_is_detected_in_noise_or_darkness():
    for image in (np.random.default_rng(0).integers(0, 255, (240, 320), np.uint8), np.zeros((240, 320), np.uint8)):
        assert (
            detect_board(image, BOARD)
            is detect_board(image, Board(9, 6, 25))
            is describe_visible_board(image, BOARD)
            is None
        )
