"""The unit of training data."""

from collections.abc import Sequence
from dataclasses import dataclass

from ninesight.features.points import Points
from ninesight.features.trajectories import ArmWindows


@dataclass(frozen=True)
class Example:
    """The points of one movement, and those of its augmentations."""

    label: str
    subject: str
    points: Points
    windows: ArmWindows | None = None  # of the same movement; None if no arm was tracked
    positives: Sequence[Points] = ()  # augmentations that keep the label
    negatives: Sequence[Points] = ()  # augmentations that are labelled `none`
    mirrorable_positives: Sequence[Points] = ()  # the positives that are also converted to the other hand
    extent_cells: int | None = None  # None for an event marked in the console
    is_marked_event: bool = False
    take_id: str | None = None  # shared by the examples of one take; None if the example is a take of its own
