"""Finds the movement that training will extract from a take, and renders it as a filmstrip."""

from pathlib import Path

import numpy as np

from ninesight.focus.fusion import fuse_weighted_mean
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.rectify import compute_view_size
from ninesight.takes import Annotation
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.tracking.segmentation import MotionSegment
from ninesight.training.extraction import find_main_segment
from ninesight_calibration.files import atomic_write
from ninesight_calibration.rig import Rig
from ninesight_edge.codec import encode_jpeg

_FILMSTRIP_FRAME_COUNT = 24  # must match the .filmstrip animation in pages.css


def review_take(annotation: Annotation, rig: Rig, filmstrip_path: Path) -> MotionSegment | None:
    """Return the take's main movement, if any, and write its refocused frames side by side to `filmstrip_path`."""
    rig = load_take_rig(annotation.path, rig)
    if segment := find_main_segment(annotation, rig, None):
        planes, last_index = DepthPlanes(rig, compute_view_size(rig)), len(segment.frames) - 1
        frames = [segment.frames[round(index)] for index in np.linspace(0, last_index, _FILMSTRIP_FRAME_COUNT)]
        images = [
            fuse_weighted_mean(
                frame.normalized_views, planes.compute_shifts_px(segment.depth_mm, frame.present), frame.ray_weights
            )
            for frame in frames
        ]
        with atomic_write(filmstrip_path, private=True) as temporary_path:
            temporary_path.write_bytes(encode_jpeg(np.hstack(images), 80))
    return segment
