"""The parameters of a simulation: people, occluder, lighting and capture."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, field_validator, model_validator

from ninesight.simulate.movements import DEFAULT_GESTURES, FIDGETS, GESTURES, NONE_LABEL
from ninesight.simulate.outdoor import Outdoor
from ninesight.simulate.room import DEFAULT_WALL_MM, Room
from ninesight_calibration.toml_file import TomlTable

OccluderKind = Literal["plant", "broad_leaves", "fence", "blinds"]
Rate = Annotated[float, Field(ge=1, le=1000)]

DEFAULT_RANGE_MM = (2100.0, 2600.0)
MIN_DISTANCE_MM, MAX_DISTANCE_MM = 1000, 10_000
MIN_OCCLUDER_MM = 200
MIN_OCCLUDER_WIDTH_MM, MAX_OCCLUDER_WIDTH_MM = 2, 500
_WALL_CLEARANCE_MM = 1000  # behind the subject, for a bystander and the bookcase
Distance = Annotated[float, Field(ge=MIN_DISTANCE_MM, le=MAX_DISTANCE_MM)]


class Scene(TomlTable):
    """The same scene and rig always give the same images."""

    seed: NonNegativeInt = 0  # of the movements' variation, the occluder and the noise
    room: NonNegativeInt = 0

    subject: NonNegativeInt | None = 0  # seeds build, skin, clothes, tempo and style; None for no subject
    gestures: tuple[str, ...] = DEFAULT_GESTURES  # in this order; "none" is any fidget
    hand: Literal["right", "left", "either"] = "right"
    speed: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    gesture_s: Annotated[float, Field(ge=0.2)] | None = None  # every movement's duration; overrides speed
    pause_s: NonNegativeFloat = 1.5  # between movements
    margin_s: NonNegativeFloat = 1.0  # before the first and after the last
    duration_s: PositiveFloat | None = None  # truncates or extends the take
    distance_mm: Distance | None = None  # of the chest; by default random within range_mm
    range_mm: tuple[Distance, Distance] | None = None  # by default DEFAULT_RANGE_MM
    offset_mm: float = 0.0  # towards the image's right
    bystander: Literal["standing", "walking"] | None = None
    partner: tuple[str, ...] = ()  # a second person's gestures, at the same time

    occluder: OccluderKind | None = None
    occluder_mm: Annotated[float, Field(ge=MIN_OCCLUDER_MM)] | None = None  # of its middle; by default about 900
    # Of one leaf or slat; the default depends on the kind.
    occluder_width_mm: Annotated[float, Field(ge=MIN_OCCLUDER_WIDTH_MM, le=MAX_OCCLUDER_WIDTH_MM)] | None = None
    cover: Annotated[float, Field(ge=0, le=0.95)] = 0.5  # occluded fraction of the reference view
    wind: Annotated[float, Field(ge=0, le=10)] = 1.0  # 1 moves leaves by about 10 mm
    light: NonNegativeFloat = 1.0
    switches: tuple[tuple[float, NonNegativeFloat], ...] = ()  # (time_s, light from then on)
    outdoor: Outdoor = Outdoor()

    fps: Rate = 30.0
    colour: bool = False  # RGB views, and the Kinect's colour image
    gain: PositiveFloat = 1.0  # amplifies the signal and its noise
    noise: NonNegativeFloat = 1.0  # 1 is a standard deviation of 1.5 levels at mid-grey
    exposure_s: Annotated[float, Field(ge=0, le=1)] = 0.0  # motion blur
    rolling_shutter_s: Annotated[float, Field(ge=0, le=0.1)] = 0.0  # from the first row to the last
    clock_error_s: Annotated[float, Field(ge=0, le=0.1)] = 0.0005  # sigma of each camera's timing offset
    free_running: bool = False  # each camera has its own phase, and a rate up to 100 ppm off
    dropouts: tuple[tuple[str, float, float], ...] = ()  # (camera or "depth", start_s, end_s)
    frame_loss: Annotated[float, Field(ge=0, le=1)] = 0.0  # probability that a view is missing
    depth_fps: Rate = 29.97

    @property
    def subject_range_mm(self) -> tuple[float, float]:
        """The nearest and the farthest possible distance of the subject's chest."""
        return (self.distance_mm, self.distance_mm) if self.distance_mm else self.range_mm or DEFAULT_RANGE_MM

    @property
    def room_layout(self) -> Room:
        """Scenes with the same `range_mm` share their room, whatever their `distance_mm` within it."""
        farthest_mm = max(self.subject_range_mm + (self.range_mm or ()))
        return Room(self.room, max(DEFAULT_WALL_MM, farthest_mm + _WALL_CLEARANCE_MM))

    @model_validator(mode="after")
    def _check_distances(self) -> Self:
        if self.range_mm and self.range_mm[0] > self.range_mm[1]:
            raise ValueError("range_mm must give the nearer distance first")
        if self.occluder_mm and self.subject is not None and self.occluder_mm >= self.subject_range_mm[0]:
            raise ValueError(
                f"occluder_mm is {self.occluder_mm:g}, but the subject may stand at {self.subject_range_mm[0]:g} mm; "
                "set distance_mm or range_mm behind the occluder"
            )
        return self

    @field_validator("gestures", "partner")
    @classmethod
    def _validate_movement_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        valid_names = [*GESTURES, NONE_LABEL, *FIDGETS]
        for name in set(names) - set(valid_names):
            raise ValueError(f"unknown movement '{name}'; choose from {', '.join(valid_names)}")
        return names
