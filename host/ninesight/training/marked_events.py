"""The file of an event that was marked in the console: the model's inputs for it, and no image.

It is an .npy file of one record with the fields `points`, `windows` and `sides`, or of the points alone.
"""

from pathlib import Path

import numpy as np

from ninesight.features.points import POINT_COLUMN_COUNT, WEIGHT, Points
from ninesight.features.trajectories import WINDOW_SHAPE, ArmWindows
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write


def save_marked_event(path: Path, points: Points, windows: ArmWindows | None) -> None:
    content = points
    if windows:
        fields: dict[str, np.ndarray] = {"points": points, "windows": windows.samples, "sides": windows.sides}
        content = np.array(tuple(fields.values()), [(name, each.dtype, each.shape) for name, each in fields.items()])
    with atomic_write(path, private=True) as temporary_path:
        np.save(temporary_path, content)


def load_marked_event(path: Path) -> tuple[Points, ArmWindows | None]:
    format_error = InputError(f"{path}: these are not an event's points, as the console saves them. Remove the row.")
    try:
        content, windows = np.load(path), None
        if content.dtype.names:
            content, windows = content["points"], ArmWindows(content["windows"], content["sides"])
        points = content.astype(np.float32)
    except (ValueError, EOFError) as error:
        raise format_error from error
    if points.shape[1:] != (POINT_COLUMN_COUNT,) or not np.isfinite(points).all() or not points[:, WEIGHT].any():
        raise format_error
    if windows and (windows.samples.shape != (len(windows), *WINDOW_SHAPE) or not np.isfinite(windows.samples).all()):
        raise format_error
    return points, windows
