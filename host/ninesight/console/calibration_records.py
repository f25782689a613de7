"""The records that pass between the browser, the daemon and the calibration process.

They are separate from the calibration package's types, whose import would load the solver into the daemon.
"""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field


class CalibrationSettings(BaseModel, frozen=True, allow_inf_nan=False):
    """The options of `ninesight calibrate`."""

    rows: Annotated[int, Field(ge=1, le=255)] = 3
    cols: Annotated[int, Field(ge=1, le=255)] = 3
    sensor: str | None = None
    pixel_um: float | None = None
    focal_mm: float | None = None
    crop_width: Annotated[int, Field(ge=1)] | None = None
    board: str | None = None
    long_side_mm: Annotated[float, Field(ge=90, le=1800)] | None = None  # of the default board, unless `board` is given
    working_distance_mm: tuple[float, float] | None = None
    only: tuple[str, ...] = ()
    restart: bool = False


class CameraProgress(BaseModel, frozen=True):
    name: str
    size: tuple[int, int]
    corner_count: int
    sharpness: float | None
    overlap: float | None
    coverage: list[list[float]]  # the fraction of each ninth of the image that the board has covered
    advice: str


class WizardProgress(BaseModel, frozen=True):
    step: str
    instruction: str
    action: str  # what advancing would do now; empty if it is not possible
    notes: list[str]
    cameras: list[CameraProgress]
    pose_count: int
    progress: float
    target: tuple[float, float] | None


class CalibrationSummary(BaseModel, frozen=True):
    rig_path: Path
    backup_path: Path | None
    report_path: Path
    is_active: bool  # False if the result was too weak to replace the site's rig
    figures: list[tuple[str, str]]
    warnings: tuple[str, ...]


class CalibrationStatus(BaseModel, frozen=True):
    """At most one field is set."""

    wizard: WizardProgress | None = None
    result: CalibrationSummary | None = None
    error: str = ""
