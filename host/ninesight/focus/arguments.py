"""Validation of the arguments of the public refocusing functions."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np

from ninesight.focus.arrays import get_image_size
from ninesight.focus.geometry import Views, check_views
from ninesight.focus.registration import Images
from ninesight_calibration.camera import Size
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

_MIN_DEPTH_RATIO = 1 / 20  # of the nearest working distance: a smaller depth was probably given in metres


def check_rig(rig: object) -> Rig:
    if not isinstance(rig, Rig):
        raise InputError(f"rig: got {type(rig).__name__}; a Rig is required. Use ninesight.Rig.load('rig.toml').")
    return rig


def check_depth_mm(depth_mm: object, rig: Rig) -> float:
    if not isinstance(depth_mm, Real) or not 0 < float(depth_mm) < math.inf:
        raise InputError(f"depth_mm: got {depth_mm!r}; a positive, finite number of millimetres is required.")
    if float(depth_mm) <= max(rig.focal_length_mm, _MIN_DEPTH_RATIO * rig.working_distance_mm[0]):
        raise InputError(
            f"depth_mm: got {depth_mm}, but the rig's working distance starts at {rig.working_distance_mm[0]:g} mm. "
            "Give millimetres, not metres."
        )
    return float(depth_mm)


def check_view_types(views: Views, rig: Rig) -> None:
    """`check_views`, for an argument of any type."""
    is_sequence = isinstance(views, Sequence) or (isinstance(views, np.ndarray) and views.ndim > 0)
    if not is_sequence or not all(view is None or isinstance(view, np.ndarray) for view in views):
        raise InputError("views: a NumPy array, or a list with an array or None for each camera, is required.")
    check_views(views, rig)


def select_present_views(views: Views, require_same_size: bool) -> tuple[list[int], Images]:
    """The indices and images of the views that are not None."""
    camera_indices = [index for index, view in enumerate(views) if view is not None]
    if not camera_indices:
        raise InputError(f"views: all {len(views)} entries are None; at least one image is required.")
    images = views if isinstance(views, np.ndarray) else [view for view in views if view is not None]
    if len({(image.dtype, image.shape[0 if require_same_size else 2 :]) for image in images}) > 1:
        formats = ", ".join(sorted({f"{image.dtype} {image.shape}" for image in images}))
        raise InputError(
            f"views: the images differ in size, bit depth or channel count ({formats}). "
            "Record every camera with the same settings."
        )
    return camera_indices, images


def find_output_size(rig: Rig, camera_indices: list[int], images: Images) -> Size:
    """The reference view's size, or the first image's if that view is missing."""
    return get_image_size(images[camera_indices.index(rig.reference) if rig.reference in camera_indices else 0])
