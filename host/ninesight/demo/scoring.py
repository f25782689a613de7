"""Matches gesture events to ground-truth movements."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import Protocol

MAX_DELAY_S = 1.0  # from a movement's end to the last event that can match it


class Event(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def emitted_s(self) -> float: ...


@dataclass(frozen=True)
class GroundTruth:
    """A movement in the stream."""

    label: str
    start_s: float
    end_s: float

    @property
    def is_gesture(self) -> bool:
        return self.label != "none"


class OutcomeKind(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    MISSED = "missed"
    IGNORED = "ignored"
    FALSE_ALARM = "false alarm"


@dataclass(frozen=True)
class Outcome[E: Event]:
    """An unmatched movement, an unmatched event, or a matched pair."""

    ground_truth: GroundTruth | None
    event: E | None

    @property
    def kind(self) -> OutcomeKind:
        if not self.ground_truth or not self.ground_truth.is_gesture:
            return OutcomeKind.FALSE_ALARM if self.event else OutcomeKind.IGNORED
        if not self.event:
            return OutcomeKind.MISSED
        return OutcomeKind.RIGHT if self.event.label == self.ground_truth.label else OutcomeKind.WRONG


def read_ground_truth(events_csv: Path) -> list[GroundTruth]:
    with events_csv.open(newline="", encoding="utf-8") as file:
        return [GroundTruth(row["label"], float(row["start_s"]), float(row["end_s"])) for row in csv.DictReader(file)]


def repeat_ground_truth(movements: list[GroundTruth], loop_duration_s: float) -> Iterator[GroundTruth]:
    """The movements of a stream that loops indefinitely."""
    return (
        replace(movement, start_s=movement.start_s + offset_s, end_s=movement.end_s + offset_s)
        for offset_s in count(0, loop_duration_s)
        for movement in movements
    )


class Scorer[E: Event]:
    """One-to-one matching: an event matches the first active movement that has its label.

    A movement is active from `start_s` to `end_s + MAX_DELAY_S`. `movements` must be sorted by `start_s`, and events
    must arrive in order of `emitted_s`.
    """

    def __init__(self, movements: Iterable[GroundTruth]) -> None:
        self._movements = iter(movements)
        self._next_movement = next(self._movements, None)
        self._active: list[GroundTruth] = []
        self._misclassified: set[GroundTruth] = set()  # these are not also reported as missed

    def match_event(self, event: E) -> list[Outcome[E]]:
        """The outcomes of the movements that expired before `event`, followed by that of `event`."""
        outcomes = self.pop_unmatched(event.emitted_s)
        if match := next((movement for movement in self._active if movement.label == event.label), None):
            self._active.remove(match)
        elif match := next((movement for movement in self._active if movement not in self._misclassified), None):
            self._misclassified.add(match)
        return [*outcomes, Outcome(match, event)]

    def pop_unmatched(self, time_s: float) -> list[Outcome[E]]:
        """Remove the movements that expired before `time_s`, and return those that had no event."""
        while self._next_movement and self._next_movement.start_s <= time_s:
            self._active.append(self._next_movement)
            self._next_movement = next(self._movements, None)
        expired = [movement for movement in self._active if movement.end_s + MAX_DELAY_S < time_s]
        self._active = [movement for movement in self._active if movement not in expired]
        return [Outcome(movement, None) for movement in expired if movement not in self._misclassified]
