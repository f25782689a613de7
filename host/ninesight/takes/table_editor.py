"""Edits rows of a user's CSV file, and leaves every other byte as it was saved."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ninesight.takes.tables import CsvTable, Row, escape_formula, parse_table
from ninesight_calibration.files import atomic_write

_BOM = "\ufeff"


class TableEditor:
    """The caller holds `lock_file(path)` from construction until `save`. A new file gets `default_headings`."""

    def __init__(self, path: Path, is_header: Callable[[list[str]], bool], default_headings: Sequence[str]) -> None:
        self._path, self._is_header, self._example = path, is_header, ",".join(default_headings)
        self._original_text = path.read_bytes().decode() if path.exists() else f"{self._example}\r\n"
        text = self._original_text.removeprefix(_BOM)
        self._table = self._parse_text(text)
        self._lines = io.StringIO(text, newline="").readlines()
        self._newline = _split_line_ending(self._lines[self._table.header_line_indices[0]])[1] or "\r\n"
        if not _split_line_ending(self._lines[-1])[1]:
            self._lines[-1] += self._newline

    @property
    def rows(self) -> list[Row]:
        """The rows as they were read; edits do not change this list."""
        return self._table.rows

    def has_column(self, name: str) -> bool:
        return name in self._table.headings

    def append_row(self, cells: Mapping[str, str]) -> None:
        self._lines.append(self._format_row([], cells))

    def update_row(self, row: Row, cells: Mapping[str, str]) -> None:
        """Set `cells`, by heading, and keep the row's other cells."""
        row_lines = self._lines[row.line_range.start : row.line_range.stop]
        old_values = next(csv.reader(row_lines, delimiter=self._table.separator, skipinitialspace=True))
        self.delete_row(row)
        self._lines[row.line_range.start] = self._format_row(old_values, cells)

    def delete_row(self, row: Row) -> None:
        for line_index in row.line_range:
            self._lines[line_index] = ""

    def save(self) -> None:
        text = "".join(self._lines)
        self._parse_text(text)  # raises if, for example, an unclosed quote would absorb an appended row
        # Excel needs a byte-order mark once an ASCII file gains other characters.
        needs_bom = self._original_text.startswith(_BOM) or (self._original_text.isascii() and not text.isascii())
        with atomic_write(self._path, private=True) as temporary_path:
            temporary_path.write_bytes((_BOM * needs_bom + text).encode())

    def _parse_text(self, text: str) -> CsvTable:
        return parse_table(io.StringIO(text, newline=None), self._path, self._is_header, self._example)

    def _format_row(self, old_values: list[str], cells: Mapping[str, str]) -> str:
        for name in cells:
            if not self.has_column(name):
                self._append_column(name)
        values = old_values + [""] * (len(self._table.headings) - len(old_values))
        for name, value in cells.items():
            values[self._table.headings.index(name)] = escape_formula(value)
        output = io.StringIO()
        csv.writer(output, delimiter=self._table.separator, lineterminator=self._newline).writerow(values)
        return output.getvalue()

    def _append_column(self, name: str) -> None:
        self._table.headings.append(name)
        for line_index in self._table.header_line_indices:
            content, line_ending = _split_line_ending(self._lines[line_index])
            self._lines[line_index] = f"{content}{self._table.separator}{name}{line_ending}"


def _split_line_ending(line: str) -> tuple[str, str]:
    content = line.rstrip("\r\n")
    return content, line[len(content) :]
