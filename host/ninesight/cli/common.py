"""Options and output that the commands share."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from ninesight_calibration.errors import InputError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON Lines and nothing else.")]
RigOption = Annotated[
    Path | None, typer.Option("--rig", help="The rig.toml that describes the cameras. One camera needs none.")
]
ModelOption = Annotated[Path, typer.Option("--model", help="The .onnx file that training wrote.")]
FpsOption = Annotated[float | None, typer.Option(min=0.01, help="Frame rate of images that have no timestamps.")]


def print_result(record: Mapping[str, object], text: str, as_json: bool) -> None:
    """Print `record` as a JSON line if `as_json`, and `text` otherwise."""
    print(json.dumps(record, allow_nan=False) if as_json else text, flush=True)


def describe_report(path: Path, backup_path: Path | None) -> str:
    return f"Wrote {path}." + (f" The earlier report is now {backup_path}." if backup_path else "")


def track_progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items`, with a progress bar on standard error if it is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal) as progress:
        yield from progress.track(items, total=total, description=description)


def parse_grid(text: str) -> tuple[int, int]:
    return parse_pair(text, "--grid", "rows and columns, like 3x3")


def parse_pair(text: str, option: str, expected: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([1-9]\d*)\s*[x\u00d7]\s*([1-9]\d*)\s*", text, re.IGNORECASE)):
        raise InputError(f"{option}: give {expected}, not '{text}'.")
    return int(match[1]), int(match[2])
