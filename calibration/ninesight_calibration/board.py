"""Calibration boards: their specification strings, corner geometry and printed pattern."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight_calibration.errors import InputError

DEFAULT_BOARD_SPEC = "charuco:9x6:28:21:DICT_4X4_50"  # fits both A4 and Letter
MAX_CORNERS_PER_SIDE = 100
DICTIONARIES = {name.upper(): getattr(cv2.aruco, name) for name in dir(cv2.aruco) if name.startswith("DICT_")}
_SPEC_PATTERN = re.compile(r"(CHESSBOARD|CHARUCO):(\d+)[X\u00d7](\d+):(\d*\.?\d+)(?::(\d*\.?\d+):(\w+))?")


@dataclass(frozen=True)
class Board:
    """A chessboard, or a ChArUco board if it has a `dictionary`. The origin of its frame is its centre."""

    cols: int  # inner corners
    rows: int
    square_mm: float
    marker_mm: float = 0.0
    dictionary: str = ""

    @classmethod
    def parse_spec(cls, text: str) -> Self:
        match = _SPEC_PATTERN.fullmatch(text.upper().replace(" ", "").replace(",", "."))
        if not match or (match[1] == "CHARUCO") != bool(match[6]):
            raise InputError(
                f"'{text}' is not a board. Give a chessboard's inner corners and square in mm (chessboard:9x6:24.23), "
                f"or a ChArUco board's squares, square and marker in mm, and dictionary ({DEFAULT_BOARD_SPEC})."
            )
        is_charuco = bool(match[6])  # a ChArUco specification counts squares, not inner corners
        dictionary = "DICT_" + match[6].removeprefix("DICT_") if is_charuco else ""
        board = cls(
            int(match[2]) - is_charuco, int(match[3]) - is_charuco, float(match[4]), float(match[5] or 0), dictionary
        )
        if min(board.cols, board.rows) < 3 or max(board.cols, board.rows) > MAX_CORNERS_PER_SIDE or not board.square_mm:
            raise InputError(
                f"{text}: a board needs 3 to {MAX_CORNERS_PER_SIDE} inner corners each way, and a square above 0 mm."
            )
        if is_charuco and dictionary not in DICTIONARIES:
            raise InputError(f"{text}: unknown dictionary. Choose from {', '.join(DICTIONARIES)}.")
        if is_charuco and not 0 < board.marker_mm < board.square_mm:
            raise InputError(f"{text}: the marker must be smaller than the square. Give the square's size first.")
        if is_charuco and len(board.marker_dictionary.bytesList) < (board.cols + 1) * (board.rows + 1) // 2:
            raise InputError(f"{text}: {dictionary} has too few markers for this board. Give a larger dictionary.")
        return board

    def __str__(self) -> str:
        if self.dictionary:
            return f"charuco:{self.cols + 1}x{self.rows + 1}:{self.square_mm:g}:{self.marker_mm:g}:{self.dictionary}"
        return f"chessboard:{self.cols}x{self.rows}:{self.square_mm:g}"

    def with_square_size(self, square_mm: float) -> Self:
        """Return the board scaled uniformly, for example to the square size measured on a print."""
        return replace(self, square_mm=square_mm, marker_mm=self.marker_mm * square_mm / self.square_mm)

    @cached_property
    def corner_coordinates(self) -> NDArray[np.float64]:
        """(corners, 2) column and row of each inner corner; a corner's id is its index here."""
        return np.mgrid[: self.rows, : self.cols][::-1].reshape(2, -1).T.astype(float)

    @cached_property
    def corners_mm(self) -> NDArray[np.float64]:
        return np.column_stack(
            [
                (self.corner_coordinates - self.corner_coordinates.mean(axis=0)) * self.square_mm,
                np.zeros(len(self.corner_coordinates)),
            ]
        )

    @cached_property
    def symmetry_permutations(self) -> list[NDArray[np.intp]]:
        """The permutations of the corner ids that a detector cannot distinguish."""
        ids = np.arange(self.rows * self.cols).reshape(self.rows, self.cols)
        quarter_turns = [0] if self.dictionary else [0, 1, 2, 3] if self.rows == self.cols else [0, 2]
        return [np.rot90(ids, quarter).ravel() for quarter in quarter_turns]

    @property
    def marker_dictionary(self) -> cv2.aruco.Dictionary:
        return cv2.aruco.getPredefinedDictionary(DICTIONARIES[self.dictionary])

    def compute_marker_outlines(self, legacy: bool = False) -> NDArray[np.float64]:
        """(markers, 4, 2) clockwise from the top left, in squares from the first inner corner."""
        clockwise = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * self.marker_mm / self.square_mm / 2
        return np.asarray(self._select_squares(True, legacy)[:, None] + 0.5 + clockwise)

    def compute_black_boxes(self, legacy: bool = False) -> NDArray[np.float64]:
        """(n, 3) left, top and side of every black square and marker cell, in squares from the first inner corner."""
        boxes = [(left, top, 1.0) for left, top in self._select_squares(False, legacy)]
        for marker_id, ((left, top), (right, _), *_) in enumerate(
            self.compute_marker_outlines(legacy) if self.dictionary else []
        ):
            cell_count = self.marker_dictionary.markerSize + 2
            side, black_cells = (
                (right - left) / cell_count,
                np.argwhere(self.marker_dictionary.generateImageMarker(marker_id, cell_count) == 0),
            )
            boxes += [(left + col * side, top + row * side, side) for row, col in black_cells]
        return np.array(boxes)

    def _select_squares(self, white: bool, legacy: bool) -> NDArray[np.intp]:
        """In the `legacy` pattern, before OpenCV 4.6, a board with an even number of square rows starts with white."""
        squares = np.mgrid[-1 : self.rows, -1 : self.cols][::-1].reshape(2, -1).T
        return np.asarray(squares[(squares.sum(axis=1) + legacy * self.rows) % 2 == white])
