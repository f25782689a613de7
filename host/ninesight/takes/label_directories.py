"""A data set without a clip list: one subdirectory for each label, which holds that label's takes."""

from collections.abc import Iterator
from pathlib import Path

from ninesight.takes.annotations import Annotation, normalize_spelling
from ninesight.takes.layout import get_stream_name, parse_position
from ninesight.takes.media import drop_companion_files, is_video, list_entries, warn_skipped
from ninesight_calibration.errors import InputError

UNKNOWN_SUBJECT = ""  # a clip list cannot hold this name


def read_label_directories(directory: Path) -> list[Annotation]:
    """Directories whose names differ only in letter case are one label. Unused media files are named in a warning."""
    spellings, annotations, skipped = {"none": "none"}, [], []
    for entry in list_entries(directory):
        if entry.is_dir() and (paths := [*_find_takes(entry, (directory.resolve(),))]):
            label = normalize_spelling(entry.name, f"{directory}: label", spellings)
            annotations += [Annotation(path, label, UNKNOWN_SUBJECT) for path in paths]
        else:
            skipped.append(entry)
    if not annotations:
        raise InputError(
            f"{directory}: no subdirectory holds a video. Make one for each label, like {directory / 'wave'}, "
            "and move that label's videos into it."
        )
    warn_skipped(directory, skipped)
    return annotations


def _find_takes(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Videos, .mcap files and directories of cameras, at any depth. `ancestors` stops a cycle of symbolic links."""
    if directory.resolve() in ancestors:
        return
    skipped = []
    for entry in drop_companion_files(list_entries(directory)):
        if entry.is_dir() and not any(parse_position(get_stream_name(each)) for each in list_entries(entry)):
            yield from _find_takes(entry, (*ancestors, directory.resolve()))
        elif entry.is_dir() or entry.suffix.lower() == ".mcap" or is_video(entry):
            yield entry
        else:
            skipped.append(entry)
    warn_skipped(directory, skipped)
