"""Assignment of a take's files to cameras."""

import re
from collections.abc import Sequence
from pathlib import Path

from ninesight.takes.media import MediaType, drop_companion_files, identify_media, list_entries, list_images
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import DEPTH_CAMERA, MAX_CAMERAS
from ninesight_edge.paths import normalize_name

DEPTH_COLOUR = "depth_colour"
Grid = tuple[int, int]  # rows, columns
Sources = dict[Path, MediaType | None]  # None for a directory of images

_ROW, _COLUMN = r"(?:rows?|r)[ _=-]?(?P<row>\d+)", r"(?:columns?|cols?|c)[ _=-]?(?P<column>\d+)"
_X, _Y = r"x[_=]?(?P<column>\d+)", r"y[_=]?(?P<row>\d+)"
_POSITION_PATTERNS = [
    re.compile(rf"(?<![a-z]){first}[ _,.-]*{second}")
    for first, second in ((_ROW, _COLUMN), (_COLUMN, _ROW), (_X, _Y), (_Y, _X))
]
_CANONICAL_POSITION = re.compile(r"(?<![a-z])r\d+[_-]?c\d+")


def get_stream_name(entry: Path) -> str:
    return entry.name if entry.is_dir() else entry.stem


def parse_position(name: str) -> tuple[int, int] | None:
    """Return the row and column in a name like r1c2, row1_col2, col2_row1 or x2_y1."""
    key = normalize_name(name)
    match = next(filter(None, (pattern.search(key) for pattern in _POSITION_PATTERNS)), None)
    return (int(match["row"]), int(match["column"])) if match else None


def list_sources(directory: Path) -> tuple[Sources, dict[str, Path]]:
    """Return every video, image and directory of images, and the depth sensor's among them by stream name."""
    sources: Sources = {}
    depth_streams = {}
    for entry in drop_companion_files(list_entries(directory)):
        if (media_type := identify_media(entry)) or (entry.is_dir() and list_images(entry)):
            sources[entry] = media_type
            name = re.sub(r"depth[ _-]colou?r", DEPTH_COLOUR, normalize_name(get_stream_name(entry)))
            if name in (DEPTH_CAMERA, DEPTH_COLOUR):
                depth_streams[name] = entry
    return sources, depth_streams


def order_cameras(found: Sequence[str], names: Sequence[str], grid: Grid | None, take: Path) -> list[int] | None:
    """Return indices into `found` in the rig's order: by the rig's `names`, else by position, else None."""
    keys = [normalize_name(name) for name in found]
    positions = _parse_positions(keys, grid)
    if positions and not grid:
        grid = (max(row for row, _ in positions.values()) + 1, max(col for _, col in positions.values()) + 1)
    rows, cols = grid or (0, 0)
    check_camera_count(rows * cols, take)
    for index, (row, col) in positions.items():
        if (row >= rows or col >= cols) and keys[index] not in map(normalize_name, names):
            raise InputError(
                f"{take}: {found[index]} lies outside a {rows}x{cols} rig, whose positions count from r0c0. "
                "Rename the cameras, or use the rig that recorded them."
            )
    if not names or not {*keys} >= {*map(normalize_name, names)}:
        if positions:
            keys = ["r{}c{}".format(*positions[index]) if index in positions else "" for index in range(len(keys))]
            # Calibration may have located the camera named "r0c0" elsewhere than at the top left.
            position_names = [f"r{row}c{col}" for row in range(rows) for col in range(cols)]
            names = names if {*names} == {*position_names} else position_names
        elif not {*keys} & {*map(normalize_name, names)}:
            return None
    if missing := [name for name in names if normalize_name(name) not in keys]:
        raise InputError(
            f"{take}: camera {', '.join(missing)} is missing. Add its images, or use the rig that recorded the take."
        )
    if duplicates := [name for name in names if keys.count(normalize_name(name)) > 1]:
        raise InputError(f"{take}: there is more than one file for camera {', '.join(duplicates)}. Keep one.")
    return [keys.index(normalize_name(name)) for name in names]


def select_cameras(sources: Sources, names: Sequence[str], grid: Grid | None, take: Path) -> list[Path]:
    """Return one source for each camera, row by row."""
    entries = [*sources]
    if not entries:
        contents = ", ".join(entry.name + "/" * entry.is_dir() for entry in list_entries(take)[:3]) or "nothing"
        raise InputError(
            f"{take}: there are no videos or images here that can be read; it contains {contents}. "
            "Give a directory with one for each camera, such as MP4, MKV, AVI, PNG, JPEG or TIFF."
        )
    if order := order_cameras([get_stream_name(entry) for entry in entries], names, grid, take):
        return [entries[index] for index in order]
    # Cameras are all of one type, which excludes a preview image or an output directory among videos.
    groups = [[e for e in entries if sources[e] is kind] for kind in (MediaType.VIDEO, None, MediaType.IMAGE)]
    matching_groups = (group for group in groups if group and (not grid or len(group) == grid[0] * grid[1]))
    selected = next(matching_groups, max(groups, key=len))
    check_camera_count(len(selected), take)
    check_fills_grid([entry.name for entry in selected], grid, take)
    return selected


def check_fills_grid(found: Sequence[str], grid: Grid | None, take: Path) -> None:
    if grid and len(found) != grid[0] * grid[1]:
        listed = ", ".join(found[:12]) + (", ..." if len(found) > 12 else "")
        raise InputError(
            f"{take}: a {grid[0]}x{grid[1]} rig needs {grid[0] * grid[1]} cameras, and there are {len(found)} "
            f"({listed}). Add the missing ones or remove the extra ones, or name them by position, like r0c0."
        )


def check_camera_count(camera_count: int, take: Path) -> None:
    if camera_count > MAX_CAMERAS:
        raise InputError(
            f"{take}: {camera_count} cameras exceed the limit of {MAX_CAMERAS}. Check the directory and the grid."
        )


def _parse_positions(keys: Sequence[str], grid: Grid | None) -> dict[int, tuple[int, int]]:
    """Return the position of each key that has one.

    Names like r0c0 count from 0. In other notations the numbers may count from 1 or be coordinates, so they are
    ranked, and they count as positions only if they fill a grid.
    """
    positions = {index: position for index, key in enumerate(keys) if (position := parse_position(key))}
    if canonical := {index: p for index, p in positions.items() if _CANONICAL_POSITION.search(keys[index])}:
        return canonical
    rows, cols = (sorted({position[axis] for position in positions.values()}) for axis in (0, 1))
    if len({*positions.values()}) < 2:
        return {}
    if grid and grid != (len(rows), len(cols)):
        return positions  # the caller reports the camera that is missing or outside the grid
    return {index: (rows.index(row), cols.index(col)) for index, (row, col) in positions.items()}
