"""CSV as spreadsheets export it: any common delimiter, title and blank rows, any heading case, decimal commas."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, repeat
from pathlib import Path
from typing import TextIO

from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write

_SEPARATORS = ",;\t|"
_FORMULA = r"'*[=+\-@\t\r]"


@dataclass(frozen=True)
class Row:
    location: str  # file and line, for messages
    cells: dict[str, str]  # by heading, in lower case with underscores
    decimal_comma: bool
    line_range: range  # zero-based; a quoted cell may span several lines

    def parse_number(self, column: str) -> Decimal | None:
        """Return None for an empty cell. Decimal, because Unix times in nanoseconds exceed float precision."""
        text = self.cells.get(column, "")
        if not text:
            return None
        if not self.decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise self.make_ambiguity_error(column)
        if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d\d?)?", text):
            raise InputError(f"{self.location}: {column} is '{text}'. Write a plain number, like 2100 or 1.5.")
        return Decimal(text.replace(",", "."))

    def make_ambiguity_error(self, column: str) -> InputError:
        return InputError(
            f"{self.location}: {column} '{self.cells[column]}' could have a decimal or a thousands separator. "
            "Write it like 2100 or 2.1."
        )


@dataclass(frozen=True)
class CsvTable:
    separator: str
    headings: list[str]  # empty for an unheaded column
    header_line_indices: list[int]  # the last line of the header row and of each repetition of it
    rows: list[Row]


def read_rows(path: Path, is_header: Callable[[list[str]], bool], example: str) -> list[Row]:
    """Return the rows below the first row that satisfies `is_header`. `example` is a header for error messages."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return parse_table(file, path, is_header, example).rows
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error


def parse_table(file: TextIO, path: Path, is_header: Callable[[list[str]], bool], example: str) -> CsvTable:
    """Parse the seekable `file`, trying each separator in turn. `path` and `example` are for error messages."""
    try:
        for separator in _SEPARATORS:
            file.seek(0)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            lines = ([unicodedata.normalize("NFC", cell) for cell in line] for line in reader)
            split_lines = (line for line in lines if len(line) != 1 or not {*line[0]} & {*_SEPARATORS})
            headings = next(
                (names for line in split_lines if is_header(names := [*map(normalize_heading, line)])), None
            )
            if headings is None:
                continue
            if duplicates := [name for name in headings if name and headings.count(name) > 1]:
                raise InputError(f"{path}: there are two '{duplicates[0]}' columns. Keep one.")
            table, line_range = CsvTable(separator, headings, [reader.line_num - 1], []), range(reader.line_num)
            for line in lines:
                line_range = range(line_range.stop, reader.line_num)
                if [*map(normalize_heading, line)] == headings:
                    table.header_line_indices.append(line_range[-1])
                elif any(map(str.strip, line)):
                    table.rows.append(
                        _parse_row(line, headings, separator, f"{path}, line {reader.line_num}", line_range)
                    )
            return table
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV table ({error}). Save it as 'CSV UTF-8'.") from error
    raise InputError(f"{path}: there is no row of headings. Start the file with a line like: {example}")


def write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Replace the table atomically. Text that a spreadsheet would evaluate as a formula is escaped."""
    table = io.StringIO()
    csv.writer(table).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    text = table.getvalue()
    with atomic_write(path) as temporary_path:
        # Excel decodes UTF-8 only after a byte-order mark.
        temporary_path.write_text(text, encoding="ascii" if text.isascii() else "utf-8-sig", newline="")


def _parse_row(line: list[str], headings: list[str], separator: str, location: str, line_range: range) -> Row:
    cells = [_unescape_formula(cell.strip()) for cell in line]
    if any(cells[len(headings) :]) or any("\n" in cell and separator in cell for cell in cells):
        raise InputError(
            f"{location}: the cells do not match the headings. Check its quotes, and quote a cell that "
            f"contains '{separator}'."
        )
    return Row(location, dict(zip(headings, chain(cells, repeat("")), strict=False)), separator != ",", line_range)


def normalize_heading(text: str) -> str:
    """Convert 'Start (s)' and 'startS' to 'start_s'."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()))


def escape_formula(text: str) -> str:
    """Prefix a quote if a spreadsheet would evaluate `text` as a formula. `read_rows` removes it."""
    return f"'{text}" if re.match(_FORMULA, text) else text


def _unescape_formula(cell: str) -> str:
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell
