"""A board's credentials: one line that `ninesight enroll` prints and the board stores as its key file."""

import base64
import os
import stat
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import msgpack

from ninesight_edge.errors import EdgeError

PREFIX = "ninesight-ticket-1:"


class Ticket(NamedTuple):
    host: str  # tcp://NAME:PORT
    host_key: bytes  # CURVE keys, as Z85 text
    secret_key: bytes
    cameras: tuple[str, ...]

    def format_line(self) -> str:
        # zlib's checksum detects a truncated line.
        return PREFIX + base64.urlsafe_b64encode(zlib.compress(msgpack.packb(self))).decode()


def parse_ticket(text: str, origin: str) -> Ticket:
    try:
        packed = base64.urlsafe_b64decode("".join(text.split(PREFIX)[1].split()))
        return Ticket(*msgpack.unpackb(zlib.decompress(packed), use_list=False))
    except (ValueError, TypeError, IndexError, zlib.error) as error:
        raise EdgeError(
            f"{origin}: the ticket is incomplete or invalid. Get one from `ninesight enroll` on the host."
        ) from error


def read_private_file(path: Path) -> str:
    if path.stat().st_mode & 0o077:
        raise EdgeError(f"{path}: other users can read this key. Run: chmod 600 {path}")
    return path.read_text(encoding="utf-8-sig", errors="replace")


def write_private_file(path: Path, text: str) -> None:
    """Atomically write a file that only its owner can read. A new file belongs to its directory's owner."""
    is_existing = path.exists()
    status = (path if is_existing else path.parent).stat()
    descriptor, temporary_name = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            if os.geteuid() == 0:
                os.fchown(descriptor, status.st_uid, status.st_gid)
            if is_existing:
                os.fchmod(descriptor, status.st_mode & stat.S_IRWXU)
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        Path(temporary_name).replace(path)
    except BaseException:
        Path(temporary_name).unlink(missing_ok=True)
        raise
