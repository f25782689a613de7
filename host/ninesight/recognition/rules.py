"""A site's conditions for raising a recognised gesture: score, zone and cool-down."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, model_validator

from ninesight.common.events import Gesture, Movement, RejectionReason
from ninesight_calibration.errors import InputError
from ninesight_calibration.toml_file import TomlTable

DEFAULT_MIN_SCORE = 0.5
_MIN_ZONE_EXTENT_MM = 30  # a narrower range was given in metres


class Zone(TomlTable):
    """A rectangle on the ground, in the rig's frame. An omitted range is unbounded."""

    x_mm: tuple[float, float] | None = None
    z_mm: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, limits_mm in (("x_mm", self.x_mm), ("z_mm", self.z_mm)):
            if limits_mm and limits_mm[1] - limits_mm[0] < _MIN_ZONE_EXTENT_MM:
                raise ValueError(f"{name} is {list(limits_mm)}; give millimetres, the smaller first, like [500, 2500]")
        return self

    def contains_position(self, position_mm: tuple[float, float, float]) -> bool:
        ranges = (self.x_mm, position_mm[0]), (self.z_mm, position_mm[2])
        return all(not limits_mm or limits_mm[0] <= value_mm <= limits_mm[1] for limits_mm, value_mm in ranges)


class GestureRule(TomlTable):
    min_score: Annotated[float, Field(gt=0, le=1)] = DEFAULT_MIN_SCORE
    cooldown_s: NonNegativeFloat = 0.0  # from the end of the previous event with this label
    zones: Annotated[tuple[str, ...], Field(min_length=1)] | None = None  # None is anywhere


class EventRules:
    """Give it the candidates of one stream, in time order."""

    def __init__(self, rules: Mapping[str, GestureRule] | None = None, zones: Mapping[str, Zone] | None = None) -> None:
        self._rules, self._zones = rules or {}, zones or {}
        self._last_end_s: dict[str, float] = {}

    def replace_rules(self, rules: Mapping[str, GestureRule], zones: Mapping[str, Zone]) -> None:
        """Cool-downs in progress continue."""
        self._rules, self._zones = rules, zones

    def check_labels(self, labels: Sequence[str], model_name: str) -> None:
        """A misspelt label would leave the intended gesture without its restrictions."""
        if unknown := [label for label in self._rules if label not in labels]:
            raise InputError(
                f"{model_name} has no label '{unknown[0]}', but the site's settings have [gestures.{unknown[0]}]. "
                f"Remove that table, or use one of: {', '.join(labels)}."
            )

    def meets_min_score(self, candidate: Gesture) -> bool:
        return candidate.score >= self._get_rule(candidate.label).min_score

    def apply_rules(self, candidate: Gesture) -> Gesture | Movement:
        """The gesture with its zones, or a movement that gives the reason for its rejection."""
        rule, position_mm = self._get_rule(candidate.label), candidate.position_mm
        # A gesture without a measured position is in no zone.
        zones = tuple(name for name, zone in self._zones.items() if position_mm and zone.contains_position(position_mm))
        if not self.meets_min_score(candidate):
            return Movement.from_candidate(candidate, RejectionReason.LOW_SCORE)
        if rule.zones and not {*rule.zones} & {*zones}:
            return Movement.from_candidate(candidate, RejectionReason.OUTSIDE_ZONE)
        if rule.cooldown_s and candidate.end_s - self._last_end_s.get(candidate.label, -math.inf) < rule.cooldown_s:
            return Movement.from_candidate(candidate, RejectionReason.COOLDOWN)
        self._last_end_s[candidate.label] = candidate.end_s
        return replace(candidate, zones=zones)

    def _get_rule(self, label: str) -> GestureRule:
        return self._rules.get(label) or GestureRule()
