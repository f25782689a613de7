"""The destinations of events. No output blocks its caller, whatever its consumer does."""

import json
import math
import time
import uuid
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from typing import Protocol, Self

from ninesight.common.events import Gesture, Health, JsonObject, Movement, Reload

RECORD_FORMAT = 1
_RELEASE = version("ninesight")


@dataclass(frozen=True)
class Provenance:
    """What produced a record. The model and the rig are named by the start of their SHA-256 digests."""

    model: str | None = None
    rig: str | None = None
    release: str = _RELEASE


@dataclass(frozen=True)
class Record[Event: (Gesture, Movement, Health, Reload)]:
    """An event with its identity, wall-clock time and lifetime."""

    event: Event
    site: str
    time: datetime
    expires: datetime | None = None
    deadline_s: float = math.inf  # `expires` on the monotonic clock, which clock steps do not affect
    provenance: Provenance = field(default_factory=Provenance)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def wrap_event(cls, event: Event, site: str, age_s: float = 0.0, expire_s: float | None = None) -> Self:
        """A record of an event that occurred `age_s` ago, and is valid for `expire_s` from then."""
        event_time = datetime.now(UTC) - timedelta(seconds=age_s)
        if expire_s is None:
            return cls(event, site, event_time)
        return cls(
            event, site, event_time, event_time + timedelta(seconds=expire_s), time.monotonic() - age_s + expire_s
        )

    @property
    def remaining_s(self) -> float:
        return self.deadline_s - time.monotonic()

    def to_json_object(self) -> JsonObject:
        times = {"time": self.time, "expires": self.expires}
        return (
            self.event.to_json_object()
            | {"id": self.id, "site": self.site, "format": RECORD_FORMAT}
            | asdict(self.provenance)
            | {key: value.isoformat(timespec="milliseconds") for key, value in times.items() if value}
        )

    def to_json(self) -> bytes:
        return json.dumps(self.to_json_object()).encode()


class Output(Protocol):
    @property
    def error_message(self) -> str:
        """Why the output is not working; empty while it works."""

    def send_record(self, record: Record, is_repeat: bool = False) -> None:
        """`is_repeat` marks a periodic health record that reports no change."""

    def close(self) -> None: ...
