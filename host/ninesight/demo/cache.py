"""Caches the demo's assets, keyed by the source code that generated them."""

import fcntl
import hashlib
import shutil
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path

MAX_ENTRY_COUNT = 2  # so that two installed versions do not evict each other
CHECKSUM_FILE = "sha256"
_SOURCE_SUFFIXES = ".py", ".onnx", ".npz"  # code, and the shipped weights


def compute_source_key() -> str:
    specs = map(find_spec, ("ninesight", "ninesight_edge", "ninesight_calibration"))
    packages = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    files = (file for package in packages for file in sorted(package.rglob("*")) if file.suffix in _SOURCE_SUFFIXES)
    return _hash_files(files)[:16]


def get_or_build_entry(root: Path, key: str, build: Callable[[Path], None]) -> Path:
    """The directory `root / key`, which `build` fills again unless its stored checksum matches."""
    directory = root / key
    checksum_path = directory / CHECKSUM_FILE
    with (root / "lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)  # a concurrent demo waits for this build
        if not checksum_path.is_file() or checksum_path.read_bytes() != _compute_checksum(directory):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            checksum_path.write_bytes(_compute_checksum(directory))
        directory.touch()
        entries = sorted(filter(Path.is_dir, root.iterdir()), key=lambda path: -path.stat().st_mtime_ns)
        for stale_entry in entries[MAX_ENTRY_COUNT:]:
            shutil.rmtree(stale_entry, ignore_errors=True)
    return directory


def _compute_checksum(directory: Path) -> bytes:
    files = sorted(directory.rglob("*"))
    return _hash_files(file for file in files if file.is_file() and file.name != CHECKSUM_FILE).encode()


def _hash_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(bytes(Path(file.name)) + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()
