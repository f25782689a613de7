"""Terminal prompts for the board size and the optics, before a calibration starts."""

import re
import sys

import typer

from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board
from ninesight_calibration.errors import InputError
from ninesight_calibration.optics import SENSORS, Optics


def prompt_for_board() -> Board:
    board = Board.parse_spec(DEFAULT_BOARD_SPEC)
    while True:
        question = f"Printers rescale. How many mm do all {board.cols + 1} squares of the board's long side measure"
        square_mm = typer.prompt(question, type=float, err=True) / (board.cols + 1)
        if 10 <= square_mm <= 200:
            return board.with_square_size(square_mm)
        expected_mm = board.square_mm * (board.cols + 1)
        print(f"That gives {square_mm:g} mm squares. On A4 the side is about {expected_mm:g} mm.", file=sys.stderr)


def prompt_for_optics(crop_width: int | None) -> Optics:
    while True:
        question = f"Give the sensor ({', '.join(SENSORS)}), its pixel size (3.45um) or the lens (6mm)"
        answer = typer.prompt(question, err=True).lower().replace(" ", "").replace(",", ".")
        try:
            if match := re.fullmatch(r"(\d*\.?\d+)(mm|[uµμ]m)", answer):
                value, unit = float(match[1]), match[2]
                return Optics(focal_mm=value) if unit == "mm" else Optics(value, crop_width=crop_width)
            return Optics(sensor=answer, crop_width=crop_width)
        except InputError as error:
            print(error, file=sys.stderr)
