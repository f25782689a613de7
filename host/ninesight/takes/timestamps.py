"""The file timestamps.csv of a take."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ninesight.takes.tables import Row, normalize_heading, read_rows
from ninesight.takes.take import Times, estimate_period_ns
from ninesight_calibration.errors import InputError

ALL_CAMERAS = ""
_TIME_COLUMN = re.compile(r"(?:t|time|times|timestamp|timestamps|time_stamp|frame_time|seconds)(?:_(s|ms|us|ns))?")
_CAMERA_COLUMNS = ("camera", "cam", "cam_id", "camera_id", "port")
_NS_PER_UNIT = {None: 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def read_timestamps(path: Path, names: Collection[str]) -> dict[str, Times]:
    """Return the times from 0 for each camera that the file names, or for `ALL_CAMERAS`."""
    by_heading = {normalize_heading(name): name for name in names}
    rows = read_rows(path, lambda row: any(_TIME_COLUMN.fullmatch(h) or h in by_heading for h in row), "camera,time_s")
    if not rows:
        raise InputError(f"{path}: there are no times under the headings. Add a row for each frame.")
    columns = rows[0].cells
    time_column = next(filter(None, map(_TIME_COLUMN.fullmatch, columns)), None)
    unit = time_column[1] if time_column else None
    camera_column = next((column for column in _CAMERA_COLUMNS if column in columns), None)
    by_number = {str(int(digits[-1])): name for name in names if (digits := re.findall(r"\d+", name))}

    columns_ns: dict[str, list[int]] = defaultdict(list)
    for row in rows:
        if time_column:
            camera = normalize_heading(row.cells[camera_column]) if camera_column else ALL_CAMERAS
            cells = {by_heading.get(camera) or by_number.get(camera, camera): time_column[0]}
        else:
            cells = {name: column for column, name in by_heading.items() if row.cells.get(column)}
        for name, column in cells.items():
            columns_ns[name].append(_parse_time_ns(row, column, _NS_PER_UNIT[unit], columns_ns[name]))

    start_ns = min(times[0] for times in columns_ns.values())
    if max(times[-1] for times in columns_ns.values()) - start_ns > 10**17:
        raise InputError(f"{path}: the times span years. Name the column time_s, time_ms, time_us or time_ns.")
    times_ns = {name: np.array([time - start_ns for time in times], np.int64) for name, times in columns_ns.items()}
    if not unit and any(estimate_period_ns(times) >= 10**9 for times in times_ns.values()):
        raise InputError(f"{path}: the unit is unclear. Name the time column time_s, time_ms, time_us or time_ns.")
    return times_ns


def _parse_time_ns(row: Row, column: str, unit_ns: int, earlier_ns: list[int]) -> int:
    time = row.parse_number(column)
    if time is None or (earlier_ns and int(time * unit_ns) <= earlier_ns[-1]):
        raise InputError(
            f"{row.location}: {column} is empty or not later than the previous frame's. Give increasing times."
        )
    return int(time * unit_ns)
