"""`ninesight board`: write a printable calibration board."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ninesight.cli.common import JsonFlag, print_result
from ninesight_calibration.errors import InputError


def write_board(
    out: Annotated[Path, typer.Argument(help="A new PDF file.")] = Path("board.pdf"),
    paper: Annotated[Literal["a4", "letter", "a3", "a2", "a1"], typer.Option(case_sensitive=False)] = "a4",
    spec: Annotated[str | None, typer.Option("--board", help="Another board, specified as for calibrate.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a ChArUco calibration board at true scale, with a ruler.

    Example: ninesight board board.pdf --paper a3
    """
    from ninesight_calibration.board import Board
    from ninesight_calibration.board_pdf import get_default_board, write_pdf

    if out.exists() or out.suffix.lower() != ".pdf":
        raise InputError(
            f"{out}: {'this already exists' if out.exists() else 'a board ends in .pdf'}. Give a new name."
        )
    board = Board.parse_spec(spec) if spec else get_default_board(paper)
    write_pdf(board, paper, out)
    text = f"Wrote {out}, which is {board}. Print it at 100%, glue it to something flat, and run ninesight calibrate."
    print_result({"path": str(out), "board": str(board)}, text, as_json)
