"""The health record that `ninesight-node --json` prints."""

from dataclasses import dataclass
from enum import StrEnum


class HealthState(StrEnum):
    OK = "ok"
    DEGRADED = "degraded"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True, kw_only=True)
class NodeHealth:
    """Field names are the JSON keys."""

    event: str = "health"
    state: HealthState
    reason: str
    fps: float
    frame_age_ms: float
    cameras_live: int
    dropped: dict[str, int]  # frame count by drop reason
    camera: str
    temperature_c: float | None
