"""The plan and the status of a prompted recording session. A client imports these without the video libraries."""

import unicodedata
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError

if TYPE_CHECKING:
    from fastapi.exceptions import RequestValidationError

MAX_NAME_LENGTH = 40
_JOINERS = "\u200c\u200d"  # significant inside Persian words and emoji
_BLANK_GLYPHS = "\u115f\u1160\u2800\u3164\uffa0"  # Hangul fillers and the empty Braille cell


def _is_invisible(character: str) -> bool:
    return character in _BLANK_GLYPHS or unicodedata.category(character) == "Cf"


def _validate_name(text: str) -> str:
    """Remove invisible characters, which would make a name that looks empty, or looks like another one."""
    text = "".join(character for character in text if character in _JOINERS or not _is_invisible(character))
    name = unicodedata.normalize("NFC", " ".join(text.split()).strip(f" {_JOINERS}"))
    categories = {unicodedata.category(character) for character in name}
    is_visible = any(category[0] in "LNPS" for category in categories)
    if not is_visible or len(name) > MAX_NAME_LENGTH or categories & {"Cc", "Cs"}:
        raise ValueError(f"give a name of 1 to {MAX_NAME_LENGTH} visible characters")
    return name


Name = Annotated[str, AfterValidator(_validate_name)]


class RecordingPlan(BaseModel, frozen=True):
    gesture: Name
    person: Name
    repeats: Annotated[int, Field(ge=1, le=50)] = 5
    seconds: Annotated[float, Field(ge=0.5, le=10)] = 4.0  # the duration of each take
    countdown_s: Annotated[float, Field(ge=0.1, le=30)] = 3.0
    condition: Literal["clean", "occluded"] = "clean"


class RecordingPhase(StrEnum):
    WAITING = "waiting"  # for the first frames
    COUNTDOWN = "countdown"
    RECORDING = "recording"
    CHECKING = "checking"
    DONE = "done"
    STOPPED = "stopped"
    FAILED = "failed"


@dataclass(frozen=True)
class RecordingStatus:
    phase: RecordingPhase
    prompt: str
    note: str  # about the latest take; once finished, about every take
    remaining_s: float  # of the countdown or the recording phase
    duration_s: float  # of that phase
    kept_count: int
    repeats: int
    is_finished: bool


def format_validation_error(error: ValidationError | RequestValidationError) -> str:
    """Join the messages, each after the name of its field."""
    return "; ".join(f"{item['loc'][-1]}: {item['msg'].removeprefix('Value error, ')}" for item in error.errors())
