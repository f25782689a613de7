"""Clip lists (`clips.csv`): each row annotates a take, or an interval of one, with a label and a subject."""

import difflib
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from ninesight.takes.tables import Row, read_rows, write_rows
from ninesight_calibration.errors import InputError
from ninesight_edge.errors import EdgeError
from ninesight_edge.paths import normalize_name, resolve_path

CONDITIONS = ("clean", "occluded")
MIN_DEPTH_MM = 20  # smaller values were probably given in metres


@dataclass(frozen=True)
class Annotation:
    path: Path
    label: str  # "none" marks a movement that is not a gesture
    subject: str
    condition: str = "clean"
    start_s: float | None = None
    end_s: float | None = None
    depth_mm: float | None = None  # manually chosen focus plane


COLUMNS = tuple(field.name for field in fields(Annotation))
REQUIRED_COLUMNS = COLUMNS[:3]


def is_clip_header(headings: list[str]) -> bool:
    return len({*headings} & {*COLUMNS}) >= 2


def read_annotations(path: str | Path, must_exist: bool = True) -> list[Annotation]:
    """Read a clip list. Labels and subjects that differ only in letter case take their first spelling."""
    path = Path(path)
    rows = read_rows(path, is_clip_header, ",".join(REQUIRED_COLUMNS))
    if rows:
        _check_headings([*rows[0].cells], path)
    labels, subjects, annotations = {"none": "none"}, dict[str, str](), []
    for row in rows:
        if empty := [column for column in REQUIRED_COLUMNS if not row.cells[column]]:
            raise InputError(f"{row.location}: {empty[0]} is empty. Fill it in, or delete the row.")
        take = _resolve_take_path(row, path.parent)
        if must_exist and not take.exists():
            raise InputError(f"{row.location}: there is no take at {take}. Paths are relative to the list's directory.")
        condition = row.cells.get("condition", "").casefold() or CONDITIONS[0]
        if condition not in CONDITIONS:
            raise InputError(f"{row.location}: condition is '{condition}'. Write {' or '.join(CONDITIONS)}.")
        label = normalize_spelling(row.cells["label"], f"{row.location}: label", labels)
        subject = normalize_spelling(row.cells["subject"], f"{row.location}: subject", subjects)
        annotations.append(Annotation(take, label, subject, condition, *_parse_numbers(row)))
    return annotations


def write_annotations(path: str | Path, annotations: Iterable[Annotation]) -> None:
    path, rows = Path(path), []
    for annotation in annotations:
        cells = asdict(annotation) | {"path": Path(os.path.relpath(annotation.path, path.parent)).as_posix()}
        rows.append([*(cells | {"depth_mm": annotation.depth_mm and round(annotation.depth_mm, 2)}).values()])
    write_rows(path, [COLUMNS, *rows])


def _check_headings(headings: list[str], path: Path) -> None:
    """Reject missing columns, and probable misspellings of known ones. Other columns are ignored."""
    absent_columns = [column for column in COLUMNS if column not in headings]
    for name in headings:
        suggestions = [
            column for column in absent_columns if "_" in column and column.split("_")[0] == name.split("_")[0]
        ]
        if name not in COLUMNS and (
            suggestions := suggestions or difflib.get_close_matches(name, absent_columns, n=1, cutoff=0.7)
        ):
            raise InputError(f"{path}: unknown column '{name}'; did you mean '{suggestions[0]}'? If not, rename it.")
    if missing := [column for column in REQUIRED_COLUMNS if column in absent_columns]:
        raise InputError(f"{path}: there is no '{missing[0]}' column. A clip list needs {', '.join(REQUIRED_COLUMNS)}.")


def _parse_numbers(row: Row) -> tuple[float | None, float | None, float | None]:
    if re.fullmatch(r"[1-9]\d?[.,]\d{3}", row.cells.get("depth_mm", "")):
        raise row.make_ambiguity_error("depth_mm")
    start_s, end_s, depth_mm = (None if (n := row.parse_number(column)) is None else float(n) for column in COLUMNS[4:])
    if (start_s or 0) < 0 or (end_s is not None and end_s <= (start_s or 0)):
        raise InputError(f"{row.location}: start_s ({start_s}) must be 0 or more, and end_s ({end_s}) later than it.")
    if depth_mm is not None and depth_mm < MIN_DEPTH_MM:
        raise InputError(f"{row.location}: depth_mm is {depth_mm:g}. Give millimetres, like 2100, or leave it empty.")
    return start_s, end_s, depth_mm


def _resolve_take_path(row: Row, directory: Path) -> Path:
    try:
        return resolve_path(row.cells["path"], directory)
    except EdgeError as error:
        raise InputError(f"{row.location}: {error}.") from error


def normalize_spelling(text: str, location: str, spellings: dict[str, str]) -> str:
    """Return the first spelling of a label or subject, ignoring case, spacing and invisible characters."""
    name = " ".join(text.split())
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise InputError(f"{location} {name!r} contains a control character. Type it again.")
    return spellings.setdefault(normalize_name("".join(filter(str.isprintable, name))), name)
