"""Queries on the event log, through a temporary SQLite index that is rebuilt from the log's files."""

import csv
import io
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

from pydantic import AwareDatetime, BaseModel, Field

from ninesight.daemon.outputs.event_log import list_log_files

_CSV_COLUMNS = {
    "gesture": ("time", "label", "score", "depth_mm", "cameras", "start_s", "end_s", "site", "id"),
    "movement": ("time", "reason", "best_label", "score", "depth_mm", "start_s", "end_s", "site", "id"),
    "reload": ("time", "model", "rig", "release", "site", "id"),
    "health": ("time", "state", "reason", "cameras_live", "fps", "site", "id"),
}
_BATCH_SIZE = 200  # records: about a millisecond of parsing
_BIN_COUNT = 48
_SCHEMA = """
    CREATE TABLE records (inode, event, label, time_s, line);
    CREATE INDEX records_by_time ON records (event, time_s, label);
"""
_IN_PERIOD = "FROM records WHERE event = :event AND time_s >= :since_s AND time_s < :until_s"
_MATCHES = f"{_IN_PERIOD} AND :label IN ('', label)"


class LogRecord(BaseModel, extra="allow"):
    """The indexed fields of one line of the log. Its other fields pass through, whichever release wrote them."""

    event: str
    time: str
    id: str = ""
    label: str | None = Field(None, exclude_if=lambda value: value is None)
    state: str | None = Field(None, exclude_if=lambda value: value is None)
    reason: str | None = Field(None, exclude_if=lambda value: value is None)


class HistoryQuery(BaseModel):
    event: Literal["gesture", "movement", "health", "reload"] = "gesture"
    label: str = ""  # a gesture's label, a movement's reason or a health state; empty matches all
    since: AwareDatetime = datetime.fromtimestamp(0, UTC)
    until: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC) + timedelta(seconds=1))  # exclusive
    limit: Annotated[int, Field(ge=1, le=5000)] = 100

    def build_parameters(self) -> dict[str, str | float]:
        period = {"since_s": self.since.timestamp(), "until_s": self.until.timestamp()}
        return {"event": self.event, "label": self.label, "limit": self.limit, **period}


class HistoryResult(BaseModel):
    events: list[LogRecord]  # the newest matches, newest first
    clip_ids: list[str] = []  # the events that have a stored clip
    total_count: int
    label_counts: dict[str, int]  # in the period, regardless of the query's label
    bin_edges_s: list[float]  # Unix time
    bin_counts: list[int]


class HistoryIndex:
    """Each query first indexes the lines appended since the previous one. Any thread may query."""

    def __init__(self, log_path: Path) -> None:
        self._log_path = log_path
        self._lock = threading.Lock()
        # An empty name gives a private database in a temporary file, so its size does not count as daemon memory.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._positions: dict[int, tuple[int, bytes]] = {}  # by inode: the offset and content of the last indexed line

    def search_records(self, query: HistoryQuery) -> HistoryResult:
        parameters = query.build_parameters()
        with self._lock:
            self._update_index()
            execute = self._database.execute
            label_counts = dict(execute(f"SELECT label, count(*) {_IN_PERIOD} GROUP BY label", parameters))
            newest = execute(f"SELECT line {_MATCHES} ORDER BY time_s DESC, rowid DESC LIMIT :limit", parameters)
            events = [LogRecord.model_validate_json(line) for (line,) in newest]
            total_count, oldest_s = execute(f"SELECT count(*), min(time_s) {_MATCHES}", parameters).fetchone()
            end_s = query.until.timestamp()
            start_s = query.since.timestamp() or oldest_s or end_s
            bin_width_s = (end_s - start_s) / _BIN_COUNT
            bin_counts = dict(
                execute(
                    f"SELECT CAST((time_s - :start_s) / :width_s AS INTEGER), count(*) {_MATCHES} GROUP BY 1",
                    parameters | {"start_s": start_s, "width_s": bin_width_s},
                )
            )
        return HistoryResult(
            events=events,
            total_count=total_count,
            label_counts=label_counts,
            bin_edges_s=[start_s + index * bin_width_s for index in range(_BIN_COUNT + 1)],
            bin_counts=[bin_counts.get(index, 0) for index in range(_BIN_COUNT)],
        )

    def export_csv(self, query: HistoryQuery) -> Iterator[str]:
        """Yield every match, oldest first. The byte-order mark makes Excel read the file as UTF-8."""
        from ninesight.takes.tables import escape_formula  # deferred: that package loads the video libraries

        columns = _CSV_COLUMNS[query.event]
        yield "\ufeff" + ",".join(columns) + "\r\n"
        for records in self._read_batches(query):
            table = io.StringIO()
            rows = ([getattr(record, column, None) for column in columns] for record in records)
            csv.writer(table).writerows(
                [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
            )
            yield table.getvalue()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _read_batches(self, query: HistoryQuery) -> Iterator[list[LogRecord]]:
        """Use keyset pagination, so that a slow download does not hold the lock."""
        parameters = query.build_parameters() | {"last_rowid": 0}
        with self._lock:
            self._update_index()
        while True:
            with self._lock:
                rows = self._database.execute(
                    f"SELECT time_s, rowid, line {_MATCHES} AND (time_s > :since_s OR rowid > :last_rowid) "
                    f"ORDER BY time_s, rowid LIMIT {_BATCH_SIZE}",
                    parameters,
                ).fetchall()
            if not rows:
                return
            parameters["since_s"], parameters["last_rowid"], _ = rows[-1]
            yield [LogRecord.model_validate_json(line) for *_, line in rows]

    def _update_index(self) -> None:
        with ExitStack() as stack:
            # Files are identified by inode, which rotation keeps. Rotation renames from newer to older, so opening
            # them in that order misses none.
            files = {}
            for path in list_log_files(self._log_path):
                with suppress(FileNotFoundError):
                    file = stack.enter_context(path.open("rb"))
                    files[os.fstat(file.fileno()).st_ino] = file
            for inode in self._positions.keys() - files.keys():
                self._drop_file(inode)
            for inode, file in reversed(files.items()):
                self._index_file(inode, file)

    def _index_file(self, inode: int, file: BinaryIO) -> None:
        offset, last_line = self._positions.get(inode, (0, b""))
        file.seek(offset)
        if file.read(len(last_line)) != last_line:  # the file was edited, or its inode was reused
            self._drop_file(inode)
            file.seek(0)
        while True:
            lines = [(file.tell(), file.readline()) for _ in range(_BATCH_SIZE)]
            # The position advances past parsed lines only, so that a partly written line is read again.
            parsed = [(offset, line, keys) for offset, line in lines if line and (keys := _parse_keys(line))]
            if parsed:
                with self._database:
                    rows = ((inode, *keys, line) for _, line, keys in parsed)
                    self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", rows)
                self._positions[inode] = parsed[-1][:2]
            if not lines[-1][1]:
                break
            time.sleep(0.001)  # yield the interpreter lock to the recognition thread

    def _drop_file(self, inode: int) -> None:
        with self._database:
            self._database.execute("DELETE FROM records WHERE inode = ?", [inode])
        del self._positions[inode]


def read_last_gestures(log_path: Path, count: int) -> list[LogRecord]:
    """Return up to `count` gestures, newest first, without waiting for the whole log to be indexed."""
    gestures = []
    for path in list_log_files(log_path):
        with suppress(OSError), path.open("rb") as file:
            lines = deque((line for line in file if b'"gesture"' in line), maxlen=2 * count)  # some may be damaged
            for line in reversed(lines):
                if (keys := _parse_keys(line)) and keys[0] == "gesture":
                    gestures.append(LogRecord.model_validate_json(line))
        if len(gestures) >= count:
            break
    return gestures[:count]


def _parse_keys(line: bytes) -> tuple[str, str, float] | None:
    try:
        record = LogRecord.model_validate_json(line)
        label = record.label or record.state or record.reason or ""
        return record.event, label, datetime.fromisoformat(record.time).timestamp()
    except ValueError:
        return None  # a damaged line, or one that is still being written
