"""Writing users' files: atomically, under a lock, and with the right owner and mode."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from ninesight_calibration.errors import InputError


@contextmanager
def atomic_write(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, synced to disk, if the block raises no exception.

    An existing file keeps its owner, group, mode and ACL, and a symlink is written through. A new file is created as
    by `create_file`.
    """
    target = path.resolve()
    create_directories(target.parent)
    temporary_path = target.with_name(f".{target.stem}.{secrets.token_hex(4)}{path.suffix}")
    try:
        with create_file(temporary_path, private or target.exists()) as file:
            yield temporary_path
            if target.exists():
                _copy_permissions(target, temporary_path, file.fileno())
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):  # ENOSPC names no file, and the temporary name is internal
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def lock_file(path: Path, busy_message: str | None = None) -> Iterator[None]:
    """Exclude other processes and threads that lock `path`, which need not exist. Not reentrant.

    Blocks until the lock is free; with `busy_message`, raises InputError instead.
    """
    target = path.resolve()
    create_directories(target.parent)
    lock_path = target.with_name(f".{target.name}.lock")  # `atomic_write` changes the inode of `path` itself
    while True:
        with os.fdopen(os.open(lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb") as lock:
            chown_to_directory_owner(lock_path, lock.fileno())
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy_message else 0))
            except BlockingIOError:
                raise InputError(busy_message) from None
            if os.fstat(lock.fileno()).st_nlink:  # 0 if the previous holder unlinked it while this call waited
                try:
                    yield
                finally:
                    lock_path.unlink(missing_ok=True)
                return


def create_file(path: Path, private: bool = False) -> BinaryIO:
    """Open a new file for writing, or raise FileExistsError. A `private` file has mode 0600 from its creation."""
    descriptor = os.open(str(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    chown_to_directory_owner(path, descriptor)
    return os.fdopen(descriptor, "wb")


def create_directories(directory: Path, mode: int = 0o777) -> None:
    """Create `directory` with `mode`, and its missing parents. Existing directories are left unchanged."""
    if not directory.is_dir():
        create_directories(directory.parent)
        directory.mkdir(mode, exist_ok=True)
        chown_to_directory_owner(directory)


def chown_to_directory_owner(path: Path, descriptor: int | None = None) -> None:
    """As root, give a new file or directory to its parent's owner, so that the service can use what sudo created."""
    parent = path.parent.stat()
    if os.geteuid() == 0 and parent.st_uid != 0:
        _chown_if_permitted(path if descriptor is None else descriptor, parent.st_uid, parent.st_gid)


def back_up_file(path: Path) -> Path:
    """Copy `path` to the first unused `STEM.previous-N.SUFFIX`, and return that. The caller holds the lock."""
    candidates = (path.with_name(f"{path.stem}.previous-{number}{path.suffix}") for number in count(1))
    backup_path = next(candidate for candidate in candidates if not candidate.exists())
    with atomic_write(backup_path, private=True) as temporary_path:
        shutil.copy2(path, temporary_path)
    return backup_path


def write_with_backup(path: Path, text: str, private: bool = False) -> Path | None:
    """Write `text` to `path`. If the file held different content, back it up first and return the backup's path."""
    content = text.encode()
    with lock_file(path):
        backup_path = back_up_file(path) if path.exists() and path.read_bytes() not in (b"", content) else None
        with atomic_write(path, private) as temporary_path:
            temporary_path.write_bytes(content)
    return backup_path


def _chown_if_permitted(file: Path | int, uid: int, gid: int) -> None:
    try:
        os.chown(file, uid, gid, follow_symlinks=isinstance(file, int))
    except OSError as error:
        # EPERM: an unprivileged user, FAT or root-squashed NFS. EINVAL: an id outside this user namespace.
        if error.errno not in (errno.EPERM, errno.EINVAL):
            raise


def _copy_permissions(source: Path, destination: Path, descriptor: int) -> None:
    status = source.stat()
    # Separate calls, because an unprivileged user may set the group but not the owner.
    for uid, gid in ((-1, status.st_gid), (status.st_uid, -1)):
        _chown_if_permitted(descriptor, uid, gid)
    shutil.copystat(source, destination)  # the mode, and extended attributes such as the ACL
    os.utime(descriptor)  # copystat also copied the old modification time


def is_writable_directory(directory: Path) -> bool:
    """Whether files can be created in `directory`, after creating it if necessary."""
    existing_ancestor = next(
        ancestor for ancestor in (directory, *directory.absolute().parents) if os.access(ancestor, os.F_OK)
    )
    return existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK | os.X_OK)


def check_writable(path: Path) -> None:
    """Raise InputError if `path` cannot be written. Call it before long computations."""
    if not is_writable_directory(path.parent):
        raise InputError(f"{path.parent}: this is not a writable directory. Choose another path.")
    if path.is_dir():
        raise InputError(f"{path}: this is a directory. Give a file name.")


def check_replaceable(path: Path, signature: str) -> None:
    """Raise InputError unless `path` is absent, empty, or an earlier result with `signature` in its first 1 kB."""
    check_writable(path)
    if path.exists() and not (path.is_file() and _is_empty_or_signed(path, signature)):
        raise InputError(f"{path}: this exists, and this command did not write it. Choose another name, or remove it.")


def check_new_directory(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory}: this already exists, and is not empty. Choose a new name, or remove it.")


def _is_empty_or_signed(path: Path, signature: str) -> bool:
    with path.open("rb") as file:
        header = file.read(1024)
    return not header or signature.encode() in header
