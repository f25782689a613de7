"""Comparison, ordering and resolution of file names written on any operating system."""

import re
import unicodedata
from decimal import Decimal
from pathlib import Path

from ninesight_edge.errors import EdgeError


def normalize_name(name: str) -> str:
    """Normalize case and Unicode composition, as Windows and macOS do to compare names."""
    return unicodedata.normalize("NFC", name).casefold()


def make_natural_key(name: str) -> list[str | Decimal]:
    """Return a sort key that orders cam2 before cam10, and the Unix time 1798761600.25 before 1798761600.5."""
    parts = re.split(r"(\d{9,}\.\d+|\d+)", normalize_name(name))
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def resolve_path(text: str, directory: Path) -> Path:
    """Resolve `text` relative to `directory`. A component that does not exist is matched by normalized name."""
    if re.search(r"[\x00-\x1f]", text):
        raise EdgeError(f"{text!r} contains a control character; in TOML, a Windows path goes in 'single quotes'")
    if re.match(r"[A-Za-z]:[\\/]|\\\\", text):
        raise EdgeError(f"{text} is on a Windows drive; give its path on this machine, or relative to this file")
    path = Path(text.replace("\\", "/"))
    for part in (path.expanduser() if path.parts[:1] == ("~",) else path).parts:
        matches = (entry for entry in directory.glob("*") if normalize_name(entry.name) == normalize_name(part))
        directory = directory / part if (directory / part).exists() else next(matches, directory / part)
    return directory
