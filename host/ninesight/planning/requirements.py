"""What a rig must see, and through what."""

from dataclasses import dataclass

from ninesight.simulate.occluders import OccluderGeometry
from ninesight.simulate.scene import (
    MAX_DISTANCE_MM,
    MAX_OCCLUDER_WIDTH_MM,
    MIN_DISTANCE_MM,
    MIN_OCCLUDER_MM,
    MIN_OCCLUDER_WIDTH_MM,
    OccluderKind,
)
from ninesight_calibration.errors import InputError

DEFAULT_OCCLUDER_KINDS: tuple[OccluderKind, ...] = ("plant", "fence")
MIN_COVER, MAX_COVER = 0.05, 0.9
_MIN_CLEARANCE_MM = 400  # from the occluder's middle to a chest; with less, a gesturing hand is inside the occluder


@dataclass(frozen=True)
class SiteRequirements:
    """Distances are from the rig. Errors name the options of `ninesight plan`."""

    occluder_mm: float
    occluder_width_mm: float
    range_mm: tuple[float, float]  # of people's chests
    cover: float = 0.5
    occluder_kinds: tuple[OccluderKind, ...] = DEFAULT_OCCLUDER_KINDS

    def __post_init__(self) -> None:
        near_mm, far_mm = self.range_mm
        _check_length("--occluder-mm", self.occluder_mm, MIN_OCCLUDER_MM, MAX_DISTANCE_MM, "1500 for 1.5 m")
        width_limits_mm = MIN_OCCLUDER_WIDTH_MM, MAX_OCCLUDER_WIDTH_MM
        _check_length(
            "--occluder-width-mm", self.occluder_width_mm, *width_limits_mm, "50 for one leaf or slat of 5 cm"
        )
        for distance_mm in self.range_mm:
            _check_length("--range-mm", distance_mm, MIN_DISTANCE_MM, MAX_DISTANCE_MM, "2500 5000 for 2.5 to 5 m")
        if near_mm > far_mm:
            raise InputError(f"--range-mm: give the nearer distance first: {far_mm:g} {near_mm:g}.")
        if near_mm < (min_near_mm := self.occluder_mm + _MIN_CLEARANCE_MM):
            raise InputError(
                f"--range-mm starts at {near_mm:g}, but the occluder is at {self.occluder_mm:g} mm, and people must be "
                f"at least {_MIN_CLEARANCE_MM} mm behind it. Start the range at {min_near_mm:g} or more."
            )
        if not MIN_COVER <= self.cover <= MAX_COVER:
            raise InputError(f"--cover: got {self.cover:g}. Give a fraction from {MIN_COVER} to {MAX_COVER}.")

    @property
    def occluder_far_mm(self) -> float:
        return OccluderGeometry(self.occluder_mm).depth_range_mm[1]

    def describe_site(self) -> str:
        near_mm, far_mm = self.range_mm
        return (
            f"People at {near_mm / 1000:g} to {far_mm / 1000:g} m, behind {self.cover:.0%} cover at "
            f"{self.occluder_mm / 1000:g} m, with elements {self.occluder_width_mm:g} mm wide"
        )


def _check_length(option: str, value_mm: float, min_mm: float, max_mm: float, example: str) -> None:
    if not min_mm <= value_mm <= max_mm:
        raise InputError(f"{option}: got {value_mm:g}. Give {min_mm} to {max_mm} millimetres, like {example}.")
