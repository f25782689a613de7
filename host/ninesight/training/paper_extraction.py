"""Extracts the paper's descriptors from whole takes, for each modality.

The paper does not segment a take, so these functions use the pipeline's camera filter without its later stages.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ninesight.common.frames import FrameSet
from ninesight.features.depth_filter import DepthMap, PlaneCrop, fill_holes, select_hand_points
from ninesight.features.paper import Descriptors, PaperFeatures
from ninesight.features.paper_settings import ArrayModality, DepthFilterSettings
from ninesight.focus.arrays import BoolArray
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.rectify import Rectifier, compute_size_at_width, compute_view_size, convert_to_grey_uint8
from ninesight.monitoring.camera_filter import CameraFilter
from ninesight.takes import Annotation, open_take
from ninesight.tracking.hand_depth import estimate_hand_depths_mm
from ninesight.tracking.parameters import DEFAULT_ANALYSIS, AnalysisParameters
from ninesight.training.extraction import MIN_TAKE_CAMERAS
from ninesight.training.feature_cache import ProgressReporter, map_annotations
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig


def build_paper_features(rig: Rig, modality: ArrayModality = "integral") -> PaperFeatures:
    """Features at the view size that the daemon requests from the nodes."""
    return PaperFeatures(modality=modality, width_px=compute_view_size(rig)[0])


def find_focal_depth_mm(
    annotation: Annotation, rig: Rig, fps: float | None, parameters: AnalysisParameters = DEFAULT_ANALYSIS
) -> float:
    """The annotation's `depth_mm`, or else the median of the take's estimated hand depths."""
    if annotation.depth_mm:
        return annotation.depth_mm
    camera_filter = CameraFilter(rig, compute_view_size(rig, parameters.view_size), MIN_TAKE_CAMERAS)
    frame_sets = open_take(annotation.path, rig, fps).frame_sets(start_s=annotation.start_s, end_s=annotation.end_s)
    no_views = [None] * len(rig.cameras)
    filtered_sets = (camera_filter.filter_views(each) or FrameSet(each.time_ns, no_views) for each in frame_sets)
    return float(np.median(estimate_hand_depths_mm(filtered_sets, rig, parameters)))


def add_focal_depths(
    annotations: Sequence[Annotation], rig: Rig, fps: float | None, progress: ProgressReporter
) -> list[Annotation]:
    """The annotations, each with `depth_mm` set."""
    jobs = [(annotation, rig, fps) for annotation in annotations]
    depths_mm = map_annotations(find_focal_depth_mm, jobs, progress, "Finding depths")
    return [replace(annotation, depth_mm=depth_mm) for annotation, depth_mm in zip(annotations, depths_mm, strict=True)]


def extract_array_descriptors(
    annotation: Annotation, rig: Rig, fps: float | None, variants: Sequence[PaperFeatures]
) -> list[Descriptors]:
    """The descriptors of each variant, from one pass over the take. They are empty if every camera is excluded."""
    size = compute_size_at_width(rig.ideal, max(variant.width_px for variant in variants))
    camera_filter, rectifier = CameraFilter(rig, size, MIN_TAKE_CAMERAS), Rectifier(rig, size)
    planes, depth_mm = DepthPlanes(rig, size), find_focal_depth_mm(annotation, rig, fps, variants[0].analysis)
    take, times_s, images = open_take(annotation.path, rig, fps), [], []
    frame_sets = take.frame_sets(start_s=annotation.start_s, end_s=annotation.end_s, depth=False)
    for frame_set in filter(None, map(camera_filter.filter_views, frame_sets)):
        views, present = rectifier(frame_set.views)
        shifts_px = planes.compute_shifts_px(depth_mm, present)
        times_s.append(frame_set.time_ns / 1e9)
        images.append([variant.fuse_views(views, shifts_px, rectifier.valid_mask) for variant in variants])
    if not times_s and camera_filter.faults:
        return [np.empty((0, variant.column_count), np.float32) for variant in variants]
    if not times_s:
        raise InputError(f"{annotation.path}: no array camera has an image in this interval. Check start_s and end_s.")
    videos = zip(*images, strict=True)
    return [variant.detect_points(video, times_s).descriptors for variant, video in zip(variants, videos, strict=True)]


def extract_sensor_descriptors(
    annotation: Annotation, rig: Rig, fps: float | None, features: PaperFeatures, settings: DepthFilterSettings
) -> tuple[Descriptors, BoolArray]:
    """The descriptors of the depth sensor's video, and the mask of those that depth-based filtering keeps.

    The reference view is used if the take has no video from the sensor.
    """
    target = rig.ideal.scale_to_size(compute_size_at_width(rig.ideal, features.width_px))
    hand_depth_mm = find_focal_depth_mm(annotation, rig, fps, features.analysis)
    sensor_crop = PlaneCrop(rig.depth_camera, target, hand_depth_mm)
    reference_crop = PlaneCrop(rig.cameras[rig.reference], target, hand_depth_mm)
    take, sensor_frames, reference_frames = open_take(annotation.path, rig, fps), [], []
    for frame_set in take.frame_sets(start_s=annotation.start_s, end_s=annotation.end_s):
        if frame_set.depth_mm is None:
            continue
        time_s, depth_map = frame_set.time_ns / 1e9, sensor_crop.crop_depth_map(frame_set.depth_mm)
        if (sensor_image := convert_to_grey_uint8([frame_set.depth_colour])[0]) is not None:
            sensor_frames.append((time_s, sensor_crop.crop_image(sensor_image), depth_map))
        elif (reference_view := frame_set.views[rig.reference]) is not None:
            reference_frames.append((time_s, reference_crop.crop_image(reference_view), depth_map))
    if not (sensor_frames or reference_frames):
        raise InputError(
            f"{annotation.path}: rgbd and rgb need depth maps, and it has none. Choose another --modality."
        )
    times_s, images, depth_maps = zip(*(sensor_frames or reference_frames), strict=True)
    stips = features.detect_points(images, times_s)
    source_indices = np.rint(features.compute_frame_positions(times_s)).astype(int)

    def fill_depth_map(frame: int) -> DepthMap:
        return fill_holes(depth_maps[source_indices[frame]], images[source_indices[frame]])

    voxel_count = len(source_indices) * images[0].size
    return stips.descriptors, select_hand_points(stips.points, fill_depth_map, voxel_count, hand_depth_mm, settings)
