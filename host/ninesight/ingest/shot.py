"""A group of simultaneous frames, decoded."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.ingest.synchronizer import TimestampedFrame
from ninesight_edge import preview
from ninesight_edge.resize import downscale_image
from ninesight_edge.wire import DEPTH, WireError


@dataclass(frozen=True)
class Shot:
    time_ns: int  # mid-exposure, on the clock of time.monotonic_ns
    pictures: dict[str, NDArray]  # by camera, possibly read-only: grey levels, and millimetres under "depth"
    frames: dict[str, TimestampedFrame]  # the messages, with native size, crop, exposure and per-camera time
    depth_colour: NDArray[np.uint8] | None = None  # RGB

    def to_frame_set(self, names: Sequence[str], origin_ns: int) -> FrameSet:
        """Order the views by `names`, and make the time relative to `origin_ns`."""
        views = [self.pictures.get(name) for name in names]
        return FrameSet(self.time_ns - origin_ns, views, self.pictures.get(DEPTH), self.depth_colour)

    def decode_preview(self, name: str, max_width_px: int) -> NDArray[np.uint8] | None:
        """Return an array camera's best image for display, as RGB; None if it has no frame. Any thread may call this.

        It has colour and full width only while the receiver's `preview_width_px` is set.
        """
        if (grey := self.pictures.get(name)) is None:
            return None
        frame = self.frames[name].frame
        if jpeg := frame.colour or (frame.pixels if frame.encoding == "jpeg" else b""):
            with suppress(WireError):
                return preview.decode_preview(jpeg, max_width_px)
        size = preview.limit_width((grey.shape[1], grey.shape[0]), max_width_px)
        return np.dstack([downscale_image(grey, size)] * 3)
