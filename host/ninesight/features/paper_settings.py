"""Options of the paper's features. The command line imports this module at start-up, so it avoids heavy imports."""

from dataclasses import dataclass
from typing import Literal

ArrayModality = Literal["integral", "monocular"]
Modality = Literal[ArrayModality, "rgbd", "rgb"]


@dataclass(frozen=True)
class DepthFilterSettings:
    """A field that is None is derived from each take's point density."""

    neighbours: int | None = None
    side_px: float | None = None
    tolerance_mm: float = 100.0
