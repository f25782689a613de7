"""The detector's parameters."""

import math
from dataclasses import dataclass

SIGMA2 = (4.0, 8.0)  # spatial variances on each pyramid level
INTEGRATION_RATIO = 2.0  # integration variance over differentiation variance
BORDER_PX = 5


@dataclass(frozen=True)
class StipSettings:
    """Harris3D as published. Stored gesture models depend on these defaults."""

    threshold: float = 1e-9
    levels: int = 3
    tau2: tuple[float, ...] = (2.0, 4.0)
    still_px: float = 0.25  # per frame, on the point's pyramid level: slower flow goes to HOF's static bin
    patch_sigmas: tuple[float, ...] = (18.0,)  # each patch width adds 162 values to a descriptor
    spatial_gain: float = 1.0  # of the x and y gradients in the response
    has_scaled_margins: bool = False  # BORDER_PX applies on each level, and the first half window of frames is skipped
    min_subsampled_tau2: float = math.inf  # from this tau2 up, only every second frame is evaluated

    def get_frame_stride(self, tau2: float) -> int:
        return 2 if tau2 >= self.min_subsampled_tau2 else 1


# These follow Laptev's STIP 2.0, whose spatial gradients are half of an unnormalised 3x3 Sobel filter with gain 8.
# Gradients at tau >= 2 frames can be subsampled for the same reason as those at sigma >= 2 px.
DEFAULT_SETTINGS = StipSettings(spatial_gain=4.0, has_scaled_margins=True, min_subsampled_tau2=4.0)
