"""The rotating JSON Lines log of gestures and state changes."""

import errno
import fcntl
import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ninesight.common.worker import Worker
from ninesight.daemon.outputs import Record
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import create_directories, create_file

FILE_COUNT = 10  # events.jsonl, and events.1.jsonl to events.9.jsonl, the oldest
_MAX_BUFFERED_COUNT = 20_000  # records kept in memory while writes fail
_TAIL_BYTES = 1 << 20


def list_log_files(log_path: Path) -> list[Path]:
    """The newest first."""
    return [log_path, *(log_path.with_suffix(f".{index}{log_path.suffix}") for index in range(1, FILE_COUNT))]


class EventLog:
    """Writes from its own thread, and holds an exclusive lock on its directory until it is closed."""

    def __init__(self, path: Path, max_bytes: float) -> None:
        self.path, self._max_file_bytes = path, max_bytes / FILE_COUNT
        self._lines: deque[bytes] = deque()
        self._lock_descriptor: int | None = None
        try:
            self._acquire_lock()
        except BlockingIOError as error:
            raise InputError(f"{path.parent}: another daemon uses this data_dir. Stop it, or set another.") from error
        except OSError:
            pass  # every write retries, and reports the error
        self._worker = Worker(f"writing {path}", 1)

    @property
    def error_message(self) -> str:
        error = self._worker.error
        if cause := "the write is blocked" if self._worker.is_blocked else getattr(error, "strerror", error):
            return f"cannot write {self.path} ({cause}); events wait in memory until a write succeeds"
        return ""

    def send_record(self, record: Record, is_repeat: bool = False) -> None:
        if not is_repeat and len(self._lines) < _MAX_BUFFERED_COUNT:
            self._lines.append(record.to_json() + b"\n")
        if self._lines or self._worker.error:  # so periodic health records retry a failed write
            self._worker.try_submit(self._write_lines)

    def close(self) -> None:
        self._worker.close(last_job=self._write_lines)
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)

    def _acquire_lock(self) -> None:
        create_directories(self.path.parent, 0o750)
        if self._lock_descriptor is None:
            descriptor = _open_private(self.path.with_name("daemon.lock"), os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(descriptor)
                raise
            self._lock_descriptor = descriptor

    def _write_lines(self) -> None:
        while self._lines:
            self._acquire_lock()
            # Reopened for each record: records are rare, and the file may have been moved or deleted to free space.
            with open(self.path, "a+b", buffering=0, opener=_open_private) as file:
                line, size = self._lines[0], _truncate_partial_line(file)
                if size and size + len(line) > self._max_file_bytes:
                    os.fsync(file.fileno())
                    self._rotate_files()
                elif file.write(line) == len(line):
                    self._lines.popleft()
                    if not self._lines:
                        os.fsync(file.fileno())
                else:
                    _truncate_partial_line(file)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _rotate_files(self) -> None:
        paths = list_log_files(self.path)
        free_index = next((index for index, path in enumerate(paths) if not path.exists()), FILE_COUNT - 1)
        for index in range(free_index, 0, -1):
            paths[index - 1].replace(paths[index])


def _open_private(path: str | Path, flags: int) -> int:
    with suppress(FileExistsError):
        create_file(Path(path), private=True).close()
    return os.open(path, flags, 0o600)


def _truncate_partial_line(file: BinaryIO) -> int:
    """Remove the incomplete last line that a power failure or a full disk left. Returns the file's size."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    if file.read(1) in (b"\n", b""):
        return size
    start = file.seek(max(size - _TAIL_BYTES, 0))
    tail = file.read(_TAIL_BYTES)
    if tail.endswith(b"}"):  # a complete record, saved by an editor without a final newline
        return size + file.write(b"\n")
    return file.truncate(start + tail.rfind(b"\n") + 1)
