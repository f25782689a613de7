"""Selection of the reader for a take."""

from pathlib import Path

from ninesight.takes.directory_reader import DirectoryTake
from ninesight.takes.layout import Grid
from ninesight.takes.mcap_reader import McapTake
from ninesight.takes.take import Take
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig


def open_take(
    path: str | Path,
    rig: Rig | None = None,
    fps: float | None = None,
    *,
    grid: Grid | None = None,
    timed: bool = True,
    apply_exif: bool = True,
    quiet: bool = False,
) -> Take:
    """Open an .mcap file, a directory, or a single camera's video or image.

    With a `rig`, or only its `grid`, the views are ordered row by row and must match it. With neither, every camera
    is returned, at any size. `timed=False` accepts frames without times, and spaces them one second apart.
    `apply_exif=False` returns the sensor's pixels of still images, as does a rig calibrated on them. `quiet` omits
    warnings about unused and missing files, for a caller that opens a take twice.
    """
    path, grid = Path(path), (rig.rows, rig.cols) if rig else grid
    if not path.exists():
        raise InputError(f"{path}: there is no such file or directory. Check the path.")
    if fps is not None and not 0.001 <= fps <= 100_000:
        raise InputError(f"{path}: fps must be from 0.001 to 100000, not {fps}. Give frames per second, like 30.")
    if path.suffix.lower() == ".mcap":
        return McapTake(path, rig, grid)
    if rig and rig.measured and rig.measured.sensor_pixels:
        apply_exif = False
    take = DirectoryTake(path, rig, grid, fps, timed, apply_exif)
    if not quiet:
        take.log_warnings()
    return take
