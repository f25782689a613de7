"""Distinguishes a camera whose image is unusable from one that shows an empty scene."""

from enum import StrEnum

import cv2
from numpy.typing import NDArray

_COARSE_SIZE = (20, 15)  # averaging to this size removes most sensor noise
_MIN_LAPLACIAN = 8  # at least one edge must reach this; vignetting stays below it
_DEBOUNCE_NS = 400_000_000


class ImageDefect(StrEnum):
    DARK = "dark"
    SATURATED = "saturated"
    COVERED = "covered"


REMEDIES = {
    ImageDefect.DARK: "add light, raise exposure.max_gain, or take off its lens cap",
    ImageDefect.SATURATED: "shade it from the sun, or lower the exposure",
    ImageDefect.COVERED: "clear its lens",
}


def detect_image_defect(view: NDArray) -> ImageDefect | None:
    coarse = cv2.resize(view, _COARSE_SIZE, interpolation=cv2.INTER_AREA)
    mean, maximum = cv2.mean(coarse)[0], cv2.minMaxLoc(coarse)[1]
    is_featureless = cv2.norm(cv2.Laplacian(coarse, cv2.CV_16S)[1:-1, 1:-1], cv2.NORM_INF) < _MIN_LAPLACIAN
    if maximum < 10 or (is_featureless and mean < 30):
        return ImageDefect.DARK
    if mean > 250 or (is_featureless and mean > 225):
        return ImageDefect.SATURATED
    return ImageDefect.COVERED if is_featureless else None


class ImageQualityMonitor:
    """One camera's defect, debounced so that a hand passing the lens is not a fault."""

    def __init__(self) -> None:
        self.defect: ImageDefect | None = None
        self._confirmed_ns: int | None = None

    def add_view(self, view: NDArray, time_ns: int) -> None:
        defect = detect_image_defect(view)
        if self._confirmed_ns is None or defect == self.defect or time_ns - self._confirmed_ns >= _DEBOUNCE_NS:
            self.defect, self._confirmed_ns = defect, time_ns
