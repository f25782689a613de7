"""The array's images at one instant: the pipeline's input from ingest, a take or the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class FrameSet:
    time_ns: int  # mid-exposure, on the stream's clock, which a take starts at 0
    views: Sequence[NDArray | None]  # in the rig's order; None where a camera gave no frame
    depth_mm: NDArray[np.uint16] | None = None  # the depth frame nearest in time; 0 is unknown
    depth_colour: NDArray[np.uint8] | None = None  # the depth sensor's colour image
