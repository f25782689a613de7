"""The events that recognition and the daemon report."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

from numpy.typing import NDArray

from ninesight_edge.health import HealthState as HealthState

type JsonObject = dict[str, object]


@dataclass(frozen=True)
class Gesture:
    label: str
    score: float  # from 0 to 1
    start_s: float  # these three are on the stream's clock
    end_s: float
    emitted_s: float  # the time of the newest frame consumed
    depth_mm: float | None  # None where neither parallax nor a depth sensor measured it
    cameras: int  # the number of views that were fused
    points: NDArray | None = field(default=None, repr=False, compare=False)  # the model's input; no image
    position_mm: tuple[float, float, float] | None = None  # in the rig's frame; None if `depth_mm` is
    zones: tuple[str, ...] = ()  # the site's zones that contain it
    windows: Any = field(default=None, repr=False, compare=False)  # the model's other input, if it tracks arms

    def to_json_object(self) -> JsonObject:
        return _serialize_event("gesture", self)

    def __str__(self) -> str:
        depth = "" if self.depth_mm is None else f", at {self.depth_mm:.0f} mm"
        return f"{self.label} (score {self.score:.2f}) from {self.start_s:.2f} to {self.end_s:.2f} s{depth}"


class RejectionReason(StrEnum):
    LOW_SCORE = "low_score"
    NO_PERSON = "no_person"
    NO_ARM_MOVEMENT = "no_arm_movement"
    OUTSIDE_RANGE = "outside_range"
    OUTSIDE_ZONE = "outside_zone"
    REPEATED = "repeated"
    COOLDOWN = "cooldown"
    TOO_FEW_CAMERAS = "too_few_cameras"
    MISSING_FRAMES = "missing_frames"
    EXPIRED = "expired"


@dataclass(frozen=True)
class Movement:
    """A movement that raised no gesture. The fields are those of a Gesture."""

    best_label: str | None  # None if it could not be classified
    score: float
    reason: RejectionReason
    start_s: float
    end_s: float
    emitted_s: float
    depth_mm: float | None = None
    position_mm: tuple[float, float, float] | None = None
    points: NDArray | None = field(default=None, repr=False, compare=False)
    windows: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def from_candidate(cls, gesture: Gesture, reason: RejectionReason) -> Self:
        times_s = gesture.start_s, gesture.end_s, gesture.emitted_s
        return cls(
            gesture.label,
            gesture.score,
            reason,
            *times_s,
            gesture.depth_mm,
            gesture.position_mm,
            gesture.points,
            gesture.windows,
        )

    def to_json_object(self) -> JsonObject:
        return _serialize_event("movement", self)

    def __str__(self) -> str:
        best = f"; best label {self.best_label}, score {self.score:.2f}" if self.best_label else ""
        return f"rejected ({self.reason.replace('_', ' ')}{best}) from {self.start_s:.2f} to {self.end_s:.2f} s"


@dataclass(frozen=True)
class Reload:
    """Another rig or model came into use. Its record names them."""

    def to_json_object(self) -> JsonObject:
        return {"event": "reload"}


class FaultKind(StrEnum):
    """The values of the `reason` label in /metrics."""

    NOT_READY = "not_ready"
    TOO_FEW_CAMERAS = "too_few_cameras"
    CAMERA = "camera"
    FRAME_RATE = "frame_rate"
    LATENCY = "latency"
    OVERLOAD = "overload"
    ENVIRONMENT = "environment"
    HOST = "host"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    is_blocking: bool = False  # no gesture can be delivered while it lasts
    measurement: str = field(default="", compare=False)  # a fault stays the same fault while its figure varies

    def __str__(self) -> str:
        return f"{self.message} (measured: {self.measurement})" if self.measurement else self.message


@dataclass(frozen=True)
class CameraHealth:
    live: bool
    fault: str
    fps: float
    skew_ms: float
    age_ms: float
    dropped: int
    size: tuple[int, ...]
    clock_offset_ms: float | None
    clock_error_ms: float | None
    clock_drift_ppm: int | None
    temperature_c: float | None
    release: str | None = None  # of the node; None if it is absent, or too old to report one


@dataclass(frozen=True)
class Health:
    faults: tuple[Fault, ...] = ()
    fps: float = 0.0
    frame_age_ms: float = 0.0
    cameras_live: int = 0
    dropped: Mapping[str, int] = field(default_factory=dict)
    depth_live: bool = False
    skew_ms: float = 0.0
    notes: tuple[str, ...] = ()
    cameras: Mapping[str, CameraHealth] = field(default_factory=dict)

    @property
    def state(self) -> HealthState:
        if any(fault.is_blocking for fault in self.faults):
            return HealthState.UNAVAILABLE
        return HealthState.DEGRADED if self.faults else HealthState.OK

    @property
    def reason(self) -> str:
        return ". ".join(map(str, self.faults))

    def to_json_object(self) -> JsonObject:
        """The health event, which omits the per-camera reports."""
        fields = {key: value for key, value in asdict(self).items() if key not in ("faults", "cameras")}
        return {"event": "health", "state": self.state, "reason": self.reason} | fields


def _serialize_event(name: str, event: Gesture | Movement) -> JsonObject:
    fields = ((key, value) for key, value in vars(event).items() if key not in ("points", "windows"))
    return {"event": name} | {key: round(value, 3) if isinstance(value, float) else value for key, value in fields}
