"""Decides whether two board specifications describe the same print."""

from math import isclose

from ninesight_calibration.board import Board

_MAX_MEASUREMENT_ERROR = 0.02  # 5 mm across an A4 board; a print that was fitted to the page differs by more


def is_same_pattern(first: Board, second: Board) -> bool:
    """Whether the boards differ only in scale."""
    marker_fractions = first.marker_mm / first.square_mm, second.marker_mm / second.square_mm
    is_same_layout = (first.cols, first.rows, first.dictionary) == (second.cols, second.rows, second.dictionary)
    return is_same_layout and isclose(*marker_fractions, rel_tol=_MAX_MEASUREMENT_ERROR)


def is_same_print(first: Board, second: Board) -> bool:
    """Whether the boards differ by no more than two measurements of one print can."""
    return is_same_pattern(first, second) and isclose(first.square_mm, second.square_mm, rel_tol=_MAX_MEASUREMENT_ERROR)
