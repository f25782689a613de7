"""Ordering and pairing of images by the frame number or capture time in their file names.

The host's take reader and the node's file source share this module, so that both give a take the same timeline.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ninesight_edge.errors import EdgeError
from ninesight_edge.paths import make_natural_key

_NS_PER_S = 10**9
_TOLERANCE = 0.55  # of a short frame interval
_SUBSECOND = r"(?:(?P<separator>[.,_-]?)(?P<subsecond>\d{1,9}))?(?!\d)"
_DATE_TIME = re.compile(r"(?<!\d)(?P<seconds>20\d\d(?:[-_.]?\d\d){2}[tT _-]*\d\d(?:[-_:.hm]?\d\d){2})" + _SUBSECOND)
_UNIX_TIME = re.compile(r"(?<!\d)(?P<seconds>[1-3]\d{9})(?=(?:\d{3}){0,3}(?!\d))" + _SUBSECOND)
_TIME_OF_DAY = re.compile(r"(?<!\d)(?P<seconds>\d\d(?:[-:.]\d\d){2})(?=[.,_]\d{3})" + _SUBSECOND)
_NUMBER = re.compile(r"(?<![a-su-zA-SU-Z\d])\d+\.\d+|\d+")  # the dot in cam1.0007 is not a decimal point

Indices = NDArray[np.int64]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FramePairing:
    """An instant is a moment at which at least one camera captured an image. Instants are in time order."""

    instants: dict[str, Indices]  # by camera: the instant of each image
    frame_indices: Indices  # of each instant, from 0; a frame that every camera dropped leaves a gap
    times_ns: Indices | None = None  # of each instant, from 0, if the names contain times of a known unit


class _NameFields(NamedTuple):
    """The numbers that identify each image of one camera. A list is empty if the names have no such field."""

    counter: list[int]  # the distinct number with the smallest steps
    clock: list[int]  # a capture time, or else the distinct number with the largest steps
    is_clock_in_ns: bool


def sort_frame_names(stems: Sequence[str]) -> list[int]:
    """Return the indices that put one camera's file names in capture order."""
    order = sorted(range(len(stems)), key=lambda index: make_natural_key(stems[index]))
    fields = _parse_fields([stems[index] for index in order])
    values = fields.clock if fields.is_clock_in_ns else fields.counter
    return [index for _, index in sorted(zip(values, order, strict=True))] if values else order


def pair_frames(stems: Mapping[str, Sequence[str]]) -> FramePairing:
    """Assign each camera's images, given in capture order, to instants. Raises EdgeError if that is ambiguous."""
    if all(len(names) == 1 for names in stems.values()):
        return _pair_by_position(stems)
    fields = {camera: _parse_fields(names) for camera, names in stems.items()}
    counters = {camera: field.counter for camera, field in fields.items() if _is_increasing(field.counter)}
    clocks = {camera: field.clock for camera, field in fields.items() if _is_increasing(field.clock)}
    is_clock_in_ns = all(field.is_clock_in_ns for field in fields.values())
    has_counters, has_clocks = len(counters) == len(stems), len(clocks) == len(stems)
    if has_counters and has_clocks:
        # A counter with gaps counts captures. One without may count saved files, which conceals a dropped frame.
        has_clocks = not any(map(_has_gaps, counters.values())) and (
            is_clock_in_ns or any(map(_has_gaps, clocks.values()))
        )
    if has_clocks:
        return _pair_by_value(clocks, is_clock_in_ns)
    if has_counters:
        return _pair_by_value(counters, False)
    return _pair_by_text(stems)


def find_nearest_indices(values: NDArray, targets: NDArray) -> Indices:
    """Return the index of the nearest of the increasing `values` for each target. A tie selects the earlier one."""
    return np.searchsorted(values[:-1] + np.diff(values) / 2, targets)


def _parse_fields(stems: Sequence[str]) -> _NameFields:
    times_ns, remainders = _parse_times_ns(stems)
    rows = [_NUMBER.findall(stem) for stem in remainders]
    field_count = min(map(len, rows))
    # Indexed from both ends, because a prefix or suffix may contain a varying number of fields.
    texts = {tuple(row[index] for row in rows): None for index in range(-field_count, field_count)}
    if len(stems) == 1 and texts:
        texts = {max(reversed(texts), key=lambda column: len(column[0])): None}
    columns = [
        [int(Decimal(text) * _NS_PER_S) for text in column] if "." in "".join(column) else [*map(int, column)]
        for column in texts
    ]
    columns = [column for column in columns if len({*column}) == len(stems)]
    columns = sorted([*filter(_is_increasing, columns)] or columns, key=lambda column: max(column) - min(column))
    clock = times_ns or (columns[-1] if len(columns) > 1 else [])
    return _NameFields(columns[0] if columns else [], clock, bool(times_ns))


def _parse_times_ns(stems: Sequence[str]) -> tuple[list[int], Sequence[str]]:
    """Return the distinct capture time in each name, if there is one, and the names without that time."""
    for pattern in (_DATE_TIME, _UNIX_TIME, _TIME_OF_DAY):
        matches = [match for stem in stems if (match := pattern.search(stem))]
        if len(matches) < len(stems):
            continue
        try:
            seconds = [_parse_seconds(re.sub(r"\D", "", match["seconds"])) for match in matches]
        except ValueError:
            continue
        fractions_ns = _parse_fractions_ns(matches, seconds)
        pairs = zip(seconds, fractions_ns or [0] * len(stems), strict=True)
        times_ns = [second * _NS_PER_S + fraction_ns for second, fraction_ns in pairs]
        if len({*times_ns}) == len(stems):
            group = 0 if fractions_ns else "seconds"
            return times_ns, [f"{m.string[: m.start()]} {m.string[m.end(group) :]}" for m in matches]
    return [], stems


def _parse_seconds(digits: str) -> int:
    """Convert a Unix time, YYYYMMDDhhmmss or hhmmss to seconds. Raises ValueError for an invalid date."""
    if len(digits) == 10:
        return int(digits)
    digits = digits if len(digits) == 14 else f"20000101{digits}"
    return int(datetime.fromisoformat(f"{digits[:8]}T{digits[8:]}").replace(tzinfo=UTC).timestamp())


def _parse_fractions_ns(matches: Sequence[re.Match[str]], seconds: Sequence[int]) -> list[int] | None:
    """Return the digits after the seconds as nanoseconds, or None if they are a frame counter."""
    texts = [match["subsecond"] or "0" for match in matches]
    if all(match["separator"] not in ("_", "-") for match in matches):
        return [int(text.ljust(9, "0")) for text in texts]
    values, width = [*map(int, texts)], max(map(len, texts))
    # A fraction wraps around at each second, and does not advance in steps of 1.
    is_counter = _is_increasing(values) and (len({*seconds}) > 1 or 1 in np.diff(values))
    return None if is_counter or width % 3 else [value * 10 ** (9 - width) for value in values]


def _pair_by_value(values: Mapping[str, Sequence[int]], is_in_ns: bool) -> FramePairing:
    """Add one camera at a time: an image joins the mutually nearest instant within tolerance, or starts a new one."""
    steps = sorted(later - earlier for column in values.values() for earlier, later in pairwise(column))
    tolerance, period = _TOLERANCE * steps[len(steps) // 4], steps[(len(steps) - 1) // 2]
    cameras = sorted(values, key=lambda camera: -len(values[camera]))
    anchor = values[cameras[0]]
    instants, snapped = np.empty(0), {}
    for camera in cameras:
        origin = _find_origin(values[camera], anchor, is_in_ns, tolerance)
        if origin is None:
            raise _make_pairing_error(values)
        if len(values[camera]) == len(anchor) == anchor[-1] - anchor[0] + 1 and origin != values[camera][0]:
            log.warning(
                "%s starts at frame %d and %s at frame %d; pairing equal frame numbers.",
                *(camera, values[camera][0], cameras[0], anchor[0]),
            )
        column = np.array([value - origin for value in values[camera]], float)
        if len(instants):
            errors = np.sort(column - instants[find_nearest_indices(instants, column)])
            skew = errors[len(errors) // 2]  # the constant phase of a free-running camera
            shifted = column - skew if abs(skew) <= _TOLERANCE * period else column
            nearest = find_nearest_indices(instants, shifted)
            is_mutual = find_nearest_indices(shifted, instants[nearest]) == np.arange(len(column))
            column = np.where(is_mutual & (abs(instants[nearest] - shifted) <= tolerance), instants[nearest], shifted)
        instants, snapped[camera] = np.union1d(instants, column), column

    gaps = np.diff(instants)
    step = gaps.min() if gaps.min() * 8 >= period and not (gaps % gaps.min()).any() else period
    return FramePairing(
        {camera: np.searchsorted(instants, snapped[camera]) for camera in values},
        np.cumsum([0, *np.maximum(np.rint(gaps / step), 1)]).astype(np.int64),
        # Longer intervals are stills, or a device clock that resembles a Unix time.
        (instants - instants[0]).astype(np.int64) if is_in_ns and period <= _NS_PER_S else None,
    )


def _find_origin(column: Sequence[int], anchor: Sequence[int], is_in_ns: bool, tolerance: float) -> int | None:
    """Return the value on the scale of `column` that corresponds to `anchor[0]`, or None if that is unknown."""
    span, anchor_span = column[-1] - column[0], anchor[-1] - anchor[0]
    overlap = min(column[-1], anchor[-1]) - max(column[0], anchor[0])
    if overlap >= (-tolerance if is_in_ns else min(span, anchor_span) / 2):
        return anchor[0]
    # Independent counters or clocks can be aligned only if they cover the same interval.
    return column[0] if abs(span - anchor_span) <= tolerance else None


def _pair_by_text(stems: Mapping[str, Sequence[str]]) -> FramePairing:
    """Pair names without a distinct number: by the words that vary within a camera, or else by position."""
    keys = {}
    for camera, names in stems.items():
        words = [re.findall(r"\d+|[^\W\d_]+", name) for name in names]
        constant = {word for word in words[0] if all(word in row for row in words)} - {*filter(str.isdigit, words[0])}
        keys[camera] = [" ".join(word for word in row if word not in constant) for row in words]
    union = sorted({key for column in keys.values() for key in column}, key=make_natural_key)
    ranks = {key: rank for rank, key in enumerate(union)}
    instants = {camera: [ranks[key] for key in column] for camera, column in keys.items()}
    if len(union) < 1.5 * max(map(len, stems.values())) and all(map(_is_increasing, instants.values())):
        return FramePairing({camera: np.array(row) for camera, row in instants.items()}, np.arange(len(union)))
    return _pair_by_position(stems)


def _pair_by_position(stems: Mapping[str, Sequence[str]]) -> FramePairing:
    counts = {len(names) for names in stems.values()}
    if len(counts) > 1:
        raise _make_pairing_error(stems)
    indices = np.arange(max(counts, default=0))
    return FramePairing(dict.fromkeys(stems, indices), indices)


def _is_increasing(values: Sequence[int]) -> bool:
    return bool(values) and all(earlier < later for earlier, later in pairwise(values))


def _has_gaps(values: Sequence[int]) -> bool:
    steps = sorted(later - earlier for earlier, later in pairwise(values))
    return bool(steps) and steps[-1] > 1.5 * steps[(len(steps) - 1) // 2]


def _make_pairing_error(columns: Mapping[str, Sequence[object]]) -> EdgeError:
    counts = ", ".join(f"{camera} {len(column)}" for camera, column in columns.items())
    return EdgeError(
        f"the file names do not determine which images were captured together (image counts: {counts}). "
        "Give simultaneous images the same number, or add timestamps.csv."
    )
