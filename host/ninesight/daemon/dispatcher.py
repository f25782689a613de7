"""Turns events into records and sends them to every output, unless a gesture has expired."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

from ninesight.common.events import Fault, FaultKind, Gesture, Health, Movement, RejectionReason, Reload
from ninesight.common.rate_limiter import RateLimiter
from ninesight.daemon.outputs import Output, Provenance, Record
from ninesight.daemon.outputs.event_log import EventLog
from ninesight.daemon.outputs.zeromq import ZeroMqOutput
from ninesight.daemon.settings import Site
from ninesight.ingest.listener import Listener

if TYPE_CHECKING:
    from ninesight.daemon.outputs.mqtt import MqttOutput

_RECENT_COUNT = 50  # gestures, and movements, that can still become training examples, at up to 220 kB each
_MOVEMENT_RATE = 30, 10_000_000_000  # a burst of 30 records, then one every 10 s
_EXPIRY_FAULT_S = 5.0  # how long health reports an expired gesture

log = logging.getLogger(__name__)


class EventDispatcher:
    """Public attributes are replaced, never mutated, so other threads may read them."""

    def __init__(self, site: Site, extra_outputs: Sequence[Output] = ()) -> None:
        self._site = site
        self._event_log = EventLog(site.data_dir / "events.jsonl", site.log_mb * 1e6)
        self._outputs = [self._event_log, *extra_outputs]
        self._provenance: Provenance | None = None
        # One for each reason, so that the low scores of everyday motion cannot crowd out the others.
        self._movement_limiters = {reason: RateLimiter(*_MOVEMENT_RATE) for reason in RejectionReason}
        self._mqtt: MqttOutput | None = None
        self._expiry_fault_until_s = 0.0
        self.gesture_counts = Counter[str]()
        self.expired_count = 0
        self.recent_gestures: tuple[Record[Gesture], ...] = ()
        self.recent_movements: tuple[Record[Movement], ...] = ()

    def open_network_outputs(self, listener: Listener) -> None:
        if self._site.publish:
            self._outputs.append(ZeroMqOutput(listener, self._site.publish))
        if self._site.mqtt:
            from ninesight.daemon.outputs.mqtt import MqttOutput

            self._mqtt = MqttOutput(self._site.mqtt, self._site.site, self._site.expire_s)
            self._outputs.append(self._mqtt)
        if self._site.webhook:
            from ninesight.daemon.outputs.webhook import WebhookOutput

            self._outputs.append(WebhookOutput(self._site.webhook))

    @property
    def faults(self) -> list[Fault]:
        faults = [Fault(FaultKind.HOST, message) for output in self._outputs if (message := output.error_message)]
        if time.monotonic() < self._expiry_fault_until_s:
            faults.append(Fault(FaultKind.LATENCY, "a gesture expired before delivery; lower the host's load"))
        return faults

    def set_model(self, labels: Sequence[str], provenance: Provenance) -> None:
        previous, self._provenance = self._provenance, provenance
        if previous not in (None, provenance):
            self._event_log.send_record(self._create_record(Reload()))
        if self._mqtt:
            self._mqtt.set_labels(labels)

    def dispatch_gesture(self, gesture: Gesture, origin_ns: int) -> Record[Gesture] | None:
        """Returns the record, or None if it had expired. `origin_ns` is stream time 0 on the monotonic clock."""
        age_s = _compute_age_s(gesture, origin_ns)
        record = self._create_record(gesture, age_s, self._site.expire_s)
        if record.remaining_s <= 0:
            log.warning("withheld a gesture that ended %.1f s ago; expire_s is %g", age_s, self._site.expire_s)
            self.expired_count += 1
            self._expiry_fault_until_s = time.monotonic() + _EXPIRY_FAULT_S
            self.dispatch_movement(Movement.from_candidate(gesture, RejectionReason.EXPIRED), origin_ns)
            return None
        self.recent_gestures = (*self.recent_gestures, record)[-_RECENT_COUNT:]
        self.gesture_counts = self.gesture_counts + Counter([gesture.label])
        self._send_record(record)
        log.info("%s", gesture)
        return record

    def dispatch_movement(self, movement: Movement, origin_ns: int) -> None:
        """Only the event log gets it, so that no consumer can act on a rejected movement."""
        limiter, now_ns = self._movement_limiters[movement.reason], time.monotonic_ns()
        if limiter.has_token(now_ns):
            limiter.take_token(now_ns)
            record = self._create_record(movement, _compute_age_s(movement, origin_ns))
            self.recent_movements = (*self.recent_movements, record)[-_RECENT_COUNT:]
            self._event_log.send_record(record)

    def dispatch_health(self, health: Health, is_repeat: bool = False) -> None:
        self._send_record(self._create_record(health), is_repeat)

    def close(self) -> None:
        with ExitStack() as stack:
            for output in self._outputs:
                stack.enter_context(closing(output))

    def _create_record[Event: (Gesture, Movement, Health, Reload)](
        self, event: Event, age_s: float = 0.0, expire_s: float | None = None
    ) -> Record[Event]:
        record = Record.wrap_event(event, self._site.site, age_s, expire_s)
        return replace(record, provenance=self._provenance or record.provenance)

    def _send_record(self, record: Record, is_repeat: bool = False) -> None:
        for output in self._outputs:
            output.send_record(record, is_repeat)


def _compute_age_s(event: Gesture | Movement, origin_ns: int) -> float:
    return (time.monotonic_ns() - origin_ns) / 1e9 - event.end_s
