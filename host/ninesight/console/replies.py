"""The API's replies that combine or summarise the records of other modules."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from ninesight.common.events import CameraHealth, HealthState
from ninesight.console.calibration_records import CalibrationSettings, CalibrationStatus
from ninesight.console.calibration_resume import SavedPoses
from ninesight.console.history import LogRecord
from ninesight.console.model_registry import ModelMetadata
from ninesight.console.preview import FocusSettings
from ninesight.console.training_run import TrainingStatus
from ninesight.console.zone_editor import ZoneEntry
from ninesight.workflows.recording_plan import RecordingStatus
from ninesight_calibration.rig import CalibrationQuality, Rig


class HealthSummary(BaseModel, from_attributes=True):
    state: HealthState
    reason: str
    notes: list[str]
    fps: float
    frame_age_ms: float
    dropped: Mapping[str, int]


class RigSummary(BaseModel):
    names: tuple[str, ...]
    rows: int
    cols: int
    pitch_mm: tuple[float, float]
    focal_length_mm: float
    sensor_mm: tuple[float, float]
    working_distance_mm: tuple[float, float]
    magnification: float  # at middle_distance_mm
    middle_distance_mm: float
    measured: CalibrationQuality | None
    is_calibrated: bool

    @classmethod
    def from_rig(cls, rig: Rig) -> Self:
        return cls(
            **rig.model_dump(include={*cls.model_fields}),
            names=rig.names,
            magnification=rig.compute_magnification(),
            middle_distance_mm=rig.middle_distance_mm,
            is_calibrated=bool(rig.camera),
        )


class StateSnapshot(BaseModel):
    site: str
    listen: str
    health: HealthSummary
    cameras: Mapping[str, CameraHealth]
    rig: RigSummary | None
    labels: list[str]
    focus: FocusSettings
    events: list[LogRecord]  # newest first
    movements: list[LogRecord]  # those that raised no gesture, newest first
    zones: list[ZoneEntry]
    relabelable_ids: list[str]  # the events whose features are still in memory
    recording_path: Path | None  # of `run --record`, while it is writing
    has_login: bool
    recording: RecordingStatus | None
    calibration: CalibrationStatus
    training: TrainingStatus | None
    log_revision: str  # changes with the event log and the clips
    listings_revision: str  # changes with TakeList and ModelList


class CameraImage(BaseModel):
    sequence: int  # of the preview that it belongs to
    url: str


class CalibrationOptions(BaseModel):
    sensors: list[str]
    settings: CalibrationSettings | None  # of an unfinished calibration
    saved_poses: SavedPoses | None
    has_report: bool


class TakeEntry(BaseModel):
    key: str
    label: str
    subject: str
    file_name: str
    event_id: str | None  # set for a relabelled event, which has features and no video
    warning: str


class TakeList(BaseModel):
    takes: list[TakeEntry]
    csv_path: Path


class ModelEntry(ModelMetadata, frozen=True):
    key: str


class ModelList(BaseModel):
    models: list[ModelEntry]
    active_key: str | None
    rollback_key: str | None
