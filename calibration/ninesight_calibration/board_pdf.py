"""Write a board as a PDF at true scale, with a ruler for checking the printer's scaling."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path as Outline

from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write

PAPERS_MM = {"a4": (297, 210), "letter": (279.4, 215.9), "a3": (420, 297), "a2": (594, 420), "a1": (841, 594)}
MARGIN_MM, FOOTER_MM = 8, 18
_BOARD_SCALES = {"a3": 1.5, "a2": 2, "a1": 3}


def get_default_board(paper: str) -> Board:
    """Return the default ChArUco board, scaled to fill `paper`, a key of PAPERS_MM."""
    board = Board.parse_spec(DEFAULT_BOARD_SPEC)
    return board.with_square_size(board.square_mm * _BOARD_SCALES.get(paper, 1))


def write_pdf(board: Board, paper: str, path: Path) -> None:
    width, height = PAPERS_MM[paper]
    board_mm = (np.array([board.cols, board.rows]) + 1) * board.square_mm
    if (board_mm > (width - 2 * MARGIN_MM, height - 2 * MARGIN_MM - FOOTER_MM)).any():
        raise InputError(
            f"{board} is {board_mm[0]:g}x{board_mm[1]:g} mm, too large for {paper} paper. "
            "Give larger --paper or smaller squares, with the board's long side first."
        )
    figure = Figure(figsize=(width / 25.4, height / 25.4))
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    page.axis("off")
    left, top = (np.array([width, height - FOOTER_MM]) - board_mm) / 2
    boxes, unit_square = board.compute_black_boxes(), np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    outlines = (boxes[:, None, :2] + 1 + boxes[:, None, 2:] * unit_square) * board.square_mm + (left, top)
    # A single path, because printers leave hairlines between separately filled cells.
    black_path = Outline.make_compound_path(*(Outline(outline, closed=True) for outline in outlines))
    page.add_patch(PathPatch(black_path, facecolor="black", linewidth=0, snap=False))

    ruler_top, ticks = height - MARGIN_MM - FOOTER_MM + 6, np.arange(201)
    tick_lengths = 1.5 + (ticks % 5 == 0) + (ticks % 10 == 0)
    page.vlines(MARGIN_MM + 5 + ticks, ruler_top, ruler_top + tick_lengths, "black", linewidth=0.4)
    for tick in ticks[::20]:
        page.text(MARGIN_MM + 5 + tick, ruler_top + 6.5, f"{tick}" + " mm" * int(tick == 200), size=6, ha="center")
    instruction = (
        f"Print at 100% and glue it flat. Measure across all {board.cols + 1} squares: {board_mm[0]:g} mm if true."
    )
    page.text(MARGIN_MM + 4, height - MARGIN_MM, f"Ninesight   {board}   {instruction}", size=7)
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format="pdf")
