"""Hashes the source code that a module depends on, so that cached results are invalidated when it changes."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

_PACKAGE_PREFIX = "ninesight"


@cache
def compute_source_digest(module_name: str) -> str:
    """The SHA-256 of a loaded module, of every Ninesight module that it imports, and of the tracker's networks."""
    sources: dict[Path, bytes] = {}
    pending = [Path(str(sys.modules[module_name].__file__))]
    while pending:
        if (path := pending.pop()) not in sources:
            sources[path] = path.read_bytes()
            pending += filter(None, map(_find_source_file, _iterate_imported_names(sources[path])))
    weights = [path.read_bytes() for path in sorted((Path(__file__).parents[1] / "tracking").rglob("*.onnx"))]
    return hashlib.sha256(b"".join([*sources.values(), *weights])).hexdigest()


def _iterate_imported_names(source: bytes) -> Iterator[str]:
    """Every dotted name that may be a module, including those of imports inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def _find_source_file(name: str) -> Path | None:
    """Resolved by path, because `importlib.util.find_spec` would import the parents of `name`."""
    package, *parts = name.split(".")
    if not package.startswith(_PACKAGE_PREFIX):
        return None
    path = Path(import_module(package).__path__[0], *parts)
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)
