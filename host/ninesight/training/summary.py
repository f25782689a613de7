"""What training reports. The field names are those of `ninesight train --json`."""

from dataclasses import asdict, dataclass
from enum import StrEnum


class HeldOutUnit(StrEnum):
    SUBJECT = "subject"
    TAKE = "take"


class RecognizerKind(StrEnum):
    TRACKED = "tracked"
    REST_TO_REST = "rest_to_rest"
    FLOW = "flow"


@dataclass(frozen=True)
class HeldOutResult:
    """The predictions for each example by a model that was not trained on it."""

    by: HeldOutUnit
    accuracy: float
    confusion: dict[str, dict[str, int]]  # counts by true label, then predicted label


@dataclass(frozen=True)
class FalseEventEstimate:
    """What the trajectory classifier accepts from the synthetic banks, before STIP verification."""

    per_hour: float  # of everyday motion without a rest
    other_gesture_fraction: float
    everyday_labels: list[str]  # gestures that resemble everyday motion, whose thresholds are therefore strict


@dataclass(frozen=True)
class _Summary:
    model: str  # the path of the file that was written
    takes: dict[str, int]  # counts by label

    def to_json_object(self) -> dict[str, object]:
        return asdict(self)


@dataclass(frozen=True)
class TrainingSummary(_Summary):
    held_out: HeldOutResult | None  # None if no gesture could be held out
    false_events: FalseEventEstimate | None  # None if the model does not track arms
    untracked_labels: list[str]  # the gestures that prevented tracking
    recognizer: RecognizerKind


@dataclass(frozen=True)
class PaperTrainingSummary(_Summary):
    method: str
    modality: str
    words: int
    descriptor: str
    kernel: str
    c: float  # the SVM's cost parameter
    points: int  # the number of training descriptors
