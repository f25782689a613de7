"""Detection of takes that are listed more than once, which would leak into held-out scores."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from math import inf
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ninesight.takes.annotations import Annotation, read_annotations
from ninesight.takes.label_directories import read_label_directories
from ninesight.takes.opening import open_take
from ninesight.takes.take import Take, sample_indices
from ninesight_calibration.errors import InputError
from ninesight_edge.resize import downscale_image

_SAMPLE_COUNT = 8
_THUMBNAIL_SIZE = (32, 24)
_MAX_MEAN_DIFFERENCE = 3.0  # grey levels
# Limits on the largest difference in motion at any thumbnail pixel. Compression artefacts stay below both.
_MAX_PEAK_DIFFERENCE = 20.0  # grey levels
_MAX_PEAK_FRACTION = 0.3  # of the largest motion
log = logging.getLogger(__name__)


class _Fingerprint:
    """Thumbnails of a take's middle camera at evenly spaced frames, which survive renaming and re-encoding."""

    def __init__(self, path: Path) -> None:
        self._take: Take | None
        try:
            self._take = open_take(path, timed=False, quiet=True)
        except InputError:  # reported when the take is read through its rig
            self._take = None

    @cached_property
    def _thumbnails(self) -> NDArray[np.float32] | None:
        if self._take is None:
            return None
        views = self._take.read_views(len(self._take.names) // 2, sample_indices(len(self._take), _SAMPLE_COUNT))
        try:
            thumbnails = [
                np.zeros(_THUMBNAIL_SIZE[::-1]) if view is None else downscale_image(view, _THUMBNAIL_SIZE)
                for view in views
            ]
        except InputError:
            return None
        return np.array(thumbnails, np.float32)

    def is_same_recording(self, other: _Fingerprint) -> bool:
        if self._take is None or other._take is None or len(self._take) != len(other._take):
            return False
        first, second = self._thumbnails, other._thumbnails
        if first is None or second is None or abs(first - second).mean() > _MAX_MEAN_DIFFERENCE:
            return False
        # Takes of one rig share their background, so only the motion identifies a recording.
        motion, other_motion = first - first.mean(axis=0), second - second.mean(axis=0)
        if not motion.any():
            return np.array_equal(first, second)
        max_difference = min(_MAX_PEAK_DIFFERENCE, _MAX_PEAK_FRACTION * float(abs(motion).max()))
        return bool(abs(motion - other_motion).max() <= max_difference)


def find_duplicate_takes(annotations: Sequence[Annotation]) -> list[tuple[int, int]]:
    """Return the index pairs of rows that cover the same frames of the same recording."""
    paths = [annotation.path.resolve() for annotation in annotations]
    fingerprints = {path: _Fingerprint(path) for path in dict.fromkeys(paths)}
    return [
        (i, j)
        for (i, first), (j, second) in combinations(enumerate(annotations), 2)
        if max(first.start_s or 0, second.start_s or 0) < min(first.end_s or inf, second.end_s or inf)
        and (paths[i] == paths[j] or fingerprints[paths[i]].is_same_recording(fingerprints[paths[j]]))
    ]


def read_training_annotations(path: str | Path) -> list[Annotation]:
    """Read a clip list or label directories such that no fold can contain a take on both sides.

    A row that repeats an earlier one is omitted. A row that only overlaps one takes its subject. Both are logged.
    """
    path = Path(path, "clips.csv") if Path(path, "clips.csv").is_file() else Path(path)
    listed = read_label_directories(path) if path.is_dir() else read_annotations(path)
    roots, repeated_indices = [*range(len(listed))], set[int]()  # roots: the first row of each connected group
    for i, j in find_duplicate_takes(listed):
        first_root, second_root = sorted((roots[i], roots[j]))
        roots = [first_root if root == second_root else root for root in roots]
        if replace(listed[j], path=listed[i].path, subject=listed[i].subject) == listed[i]:
            repeated_indices.add(j)
    annotations = []
    for index, (row, root) in enumerate(zip(listed, roots, strict=True)):
        original, is_repeated = listed[root], index in repeated_indices
        if not is_repeated:
            annotations.append(replace(row, subject=original.subject))
        if is_repeated or row.subject != original.subject:
            action = "is omitted" if is_repeated else f"counts as subject {original.subject}"
            log.warning(
                "%s: %s is a duplicate of %s, so it %s. Remove one of them.",
                *(path, _describe_take(row), _describe_take(original), action),
            )
    return annotations


def _describe_take(annotation: Annotation) -> str:
    return f"{annotation.path} (subject {annotation.subject})" if annotation.subject else str(annotation.path)
