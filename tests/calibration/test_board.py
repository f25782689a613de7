import re
import zlib

import cv2
import numpy as np
import pytest

from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board
from ninesight_calibration.board_pdf import write_pdf
from ninesight_calibration.errors import InputError
from ninesight_calibration.optics import Optics


def test_board_specs_tolerate_case_spaces_and_decimal_commas():
    assert Board.parse_spec("Chessboard: 9X6:24,23") == Board(9, 6, 24.23)
    assert str(Board.parse_spec("charuco:4x5:54:40.5:4x4_1000")) == "charuco:4x5:54:40.5:DICT_4X4_1000"
    assert Board.parse_spec(DEFAULT_BOARD_SPEC).with_square_size(42).marker_mm == 31.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9x6", "not a board"),
        ("chessboard:9x6", "not a board"),
        ("charuco:9x6:28", "not a board"),
        ("chessboard:9x6:0", "above 0"),
        ("chessboard:2x6:20", "3 to 100"),
        ("charuco:9x6:21:28:DICT_4X4_50", "smaller than the square"),
        ("charuco:9x6:28:21:DICT_9X9", "unknown dictionary"),
        ("charuco:20x20:28:21:DICT_4X4_50", "too few markers"),
    ],
)
def test_an_invalid_board_spec_reports_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        Board.parse_spec(text)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("squares", [(9, 6), (4, 5), (6, 6)])
def test_the_pattern_matches_opencv(squares, legacy):
    board = Board(squares[0] - 1, squares[1] - 1, 8, 6, "DICT_4X4_50")
    opencv_board = cv2.aruco.CharucoBoard(squares, 8, 6, board.marker_dictionary)
    opencv_board.setLegacyPattern(legacy)
    pattern = np.full((8 * squares[1], 8 * squares[0]), 255)
    for left, top, side in np.rint((board.compute_black_boxes(legacy) + np.array([1, 1, 0])) * 8).astype(int):
        pattern[top : top + side, left : left + side] = 0
    assert np.array_equal(pattern, opencv_board.generateImage((pattern.shape[1] * 10, len(pattern) * 10))[5::10, 5::10])


@pytest.mark.parametrize(("paper", "width_mm"), [("a4", 297), ("letter", 279.4)])
def test_the_pdf_is_at_true_scale(tmp_path, paper, width_mm):
    write_pdf(Board.parse_spec(DEFAULT_BOARD_SPEC), paper, tmp_path / "board.pdf")
    pdf, mm = (tmp_path / "board.pdf").read_bytes(), 25.4 / 72
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) * mm == pytest.approx(width_mm)
    drawing = zlib.decompressobj().decompress(pdf.split(b"stream\n", 1)[1])
    square = re.search(rb"(\S+) (\S+) m\n(\S+) \S+ l\n\S+ (\S+) l\n", drawing.split(b"W n", 1)[1])
    left, top, right, bottom = (float(number) * mm for number in square.groups())
    assert (right - left, top - bottom) == pytest.approx((28, 28), abs=1e-3)


def test_a_board_too_large_for_the_paper_is_refused(tmp_path):
    with pytest.raises(InputError, match="too large for a4"):
        write_pdf(Board(9, 6, 40), "a4", tmp_path / "board.pdf")


@pytest.mark.parametrize(
    ("optics", "size", "reported", "width_mm"),
    [
        (Optics(pixel_um=3.45), (1456, 1088), None, 5.023),
        (Optics(pixel_um=1.12, crop_width=3280), (820, 616), None, 3.674),
        (Optics(sensor="IMX219"), (1640, 1232), None, 3.674),
        (Optics(sensor="imx219"), (640, 480), 1280, 1.434),
        (Optics(focal_mm=4), (640, 480), 1280, 5.12),
    ],
)
def test_binned_and_cropped_modes_give_the_area_in_use(optics, size, reported, width_mm):
    assert size[0] * optics.compute_pixel_size_mm(size, 500, reported) == pytest.approx(width_mm, abs=1e-3)


def test_ambiguous_or_invalid_optics_are_rejected():
    with pytest.raises(InputError, match="--crop-width"):
        Optics(sensor="imx219").compute_pixel_size_mm((640, 480), 500)
    with pytest.raises(InputError, match="exactly one"):
        Optics(pixel_um=3, focal_mm=6)
    with pytest.raises(InputError, match="micrometres"):
        Optics(pixel_um=0.00345)
