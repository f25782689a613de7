"""The last step of every calibration: save the rig and write its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import NDArray

from ninesight.focus.refocus import refocus
from ninesight_calibration.files import write_with_backup
from ninesight_calibration.report import render_report
from ninesight_calibration.rig_store import save_rig
from ninesight_calibration.solver import CalibrationResult


@dataclass(frozen=True)
class SavedCalibration:
    rig: Path  # differs from the requested path if the result was too weak to replace that file
    previous: Path | None  # the backup of the replaced rig
    report: Path


def save_calibration(
    result: CalibrationResult, views: Sequence[NDArray | None], rig_path: Path, at_mm: float | None = None
) -> SavedCalibration:
    """`views` are the held-rig_path pose's images, in the order of `result.observations.names`; it may be empty."""
    path, previous = save_rig(result.rig, rig_path)
    report = path.with_name(f"{path.stem}.report.html")
    html = render_report(result, _refocus_held_out_pose(result, views), at_mm)
    write_with_backup(report, html, private=True)  # it shows camera images
    return SavedCalibration(path, previous, report)


def _refocus_held_out_pose(result: CalibrationResult, views: Sequence[NDArray | None]) -> dict[str, NDArray]:
    if not result.validation or not len(views):
        return {}
    rig, depth_mm = result.rig, result.validation.depth_mm
    views = [views[result.observations.names.index(name)] for name in rig.names]
    nominal_rig = rig.model_copy(update={"camera": ()})
    if depth_mm <= rig.focal_length_mm:  # possible if the board was given in squares and not in millimetres
        return {}
    # The board may be far nearer than the working distance, where `refocus` would take its depth for metres.
    near_range = {"working_distance_mm": (depth_mm, 2 * depth_mm)}
    rig, nominal_rig = rig.model_copy(update=near_range), nominal_rig.model_copy(update=near_range)
    return {
        "All, by pitch and focal length alone": refocus(views, nominal_rig, depth_mm=depth_mm, fusion="mean"),
        f"All, as calibrated, at {depth_mm:.0f} mm": refocus(views, rig, depth_mm=depth_mm, fusion="mean"),
    }
