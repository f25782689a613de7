"""The functions that render the see-through stream, in its child process."""

import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.ingest.shot import Shot
from ninesight_calibration.camera import Size
from ninesight_calibration.rig import Rig
from ninesight_edge.codec import encode_jpeg

if TYPE_CHECKING:
    from ninesight.focus.refocus import Refocuser

_JPEG_QUALITY = 80
_MASK_WIDTH_PX = 160  # of the occlusion masks: half the default, which saves a third of each frame's time

_decoder_pool = ThreadPoolExecutor(os.process_cpu_count(), "decoder")  # decoding is a third of a frame's time
_rig: Rig
_refocuser: Refocuser
_size: Size


def compute_frame_size(rig: Rig | None, width_px: int) -> Size:
    """The height is even, which most video encoders require."""
    rig_width, rig_height = rig.resolution if rig else (4, 3)
    return width_px, 2 * max(round(width_px * rig_height / rig_width / 2), 1)


def configure_renderer(rig: Rig, width_px: int) -> None:
    from ninesight.focus.rectify import compute_size_at_width
    from ninesight.focus.refocus import Refocuser

    global _rig, _refocuser, _size
    cv2.setNumThreads(0)  # on images this small, a thread pool costs more than it saves
    _refocuser = Refocuser(rig, "clear", _MASK_WIDTH_PX)
    _rig, _size = rig, compute_size_at_width(rig.ideal, width_px)


def render_frames(shot: Shot, names: Collection[str], depth_mm: float, widths_px: Collection[int]) -> dict[int, bytes]:
    """Refocus the cameras in `names`, and return a JPEG for each width."""

    def decode_view(name: str) -> NDArray | None:
        preview = shot.decode_preview(name, _size[0]) if name in names else None
        return None if preview is None else _resize_image(preview, _size)

    views = [*_decoder_pool.map(decode_view, _rig.names)]
    if all(view is None for view in views):
        return {}
    image = _refocuser(views, depth_mm)
    return {
        width_px: encode_jpeg(_resize_image(image, compute_frame_size(_rig, width_px)), _JPEG_QUALITY)
        for width_px in widths_px
    }


def render_placeholder(size: Size) -> bytes:
    image, scale = np.zeros((*size[::-1], 3), np.uint8), size[0] / 640
    origin = round(0.38 * size[0]), size[1] // 2
    cv2.putText(image, "No image", origin, cv2.FONT_HERSHEY_SIMPLEX, scale, (160, 160, 160))
    return encode_jpeg(image, _JPEG_QUALITY)


def _resize_image(image: NDArray, size: Size) -> NDArray:
    from ninesight.focus.rectify import resize_image

    return image if image.shape[1::-1] == size else resize_image(image, size)
