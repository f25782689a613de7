"""Extracts the default model's training examples from annotated takes, with the daemon's pipeline."""

import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from ninesight.features.arm_segments import build_arm_segment
from ninesight.features.points import Points, extract_points
from ninesight.features.volume_features import VolumeFeatures
from ninesight.features.volumes import Augmentation, RefocusedSegment
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.rectify import compute_mid_depth_mm, compute_view_size
from ninesight.recognition.model import NONE_LABEL
from ninesight.recognition.pipeline import Pipeline
from ninesight.takes import Annotation, open_take
from ninesight.tracking.parameters import DEFAULT_ANALYSIS, AnalysisParameters
from ninesight.tracking.poses import Pose
from ninesight.tracking.segmentation import MAX_HOLD_S, MotionSegment
from ninesight.training.arm_movements import find_all_windows, find_gesture_windows
from ninesight.training.augmentation import ARM_SPECS, NEGATIVE_SPECS, POSITIVE_SPECS, AugmentationSpec
from ninesight.training.example import Example
from ninesight.training.marked_events import load_marked_event
from ninesight.training.synthetic_occlusion import add_synthetic_occlusion
from ninesight_calibration.rig import Rig

# The site's `min_cameras` decides when an event can be trusted. A labelled take is usable with any number of views.
MIN_TAKE_CAMERAS = 1
_MAX_MM_PER_PX = 12.0


def build_default_features(rig: Rig) -> VolumeFeatures:
    """The volume spans an arm's reach, or less if the rig is so close that its views cover little more than a hand."""
    view_mm_per_px = compute_mid_depth_mm(rig) / rig.ideal.scale_to_size(compute_view_size(rig)).focal_px[0]
    return VolumeFeatures(mm_per_px=min(_MAX_MM_PER_PX, round(1.2 * view_mm_per_px, 2)))


def is_marked_event(annotation: Annotation) -> bool:
    """Whether the row is an event marked in the console, which holds the default model's points and no images."""
    return annotation.path.suffix.lower() == ".npy"


def find_main_segment(
    annotation: Annotation,
    rig: Rig,
    fps: float | None,
    parameters: AnalysisParameters = DEFAULT_ANALYSIS,
    poses: list[Pose] | None = None,
) -> MotionSegment | None:
    """The movement with the most motion energy in a take of one gesture. `poses`, if given, receives the take's."""
    pipeline = Pipeline(
        rig, None, MIN_TAKE_CAMERAS, parameters=parameters, hold_s=MAX_HOLD_S, track_people=poses is not None
    )
    segments = _iterate_segments(pipeline, annotation, fps, [] if poses is None else poses)
    segment = max(segments, key=lambda each: each.motion_energy.sum(), default=None)
    return replace(segment, depth_mm=annotation.depth_mm) if segment and annotation.depth_mm else segment


def find_camera_faults(
    annotation: Annotation, rig: Rig, fps: float | None, parameters: AnalysisParameters
) -> dict[str, str]:
    """The cameras that the pipeline excludes at the end of the take, with the causes."""
    pipeline = Pipeline(rig, None, MIN_TAKE_CAMERAS, parameters=parameters)
    deque(_iterate_segments(pipeline, annotation, fps, []), maxlen=0)
    return pipeline.camera_filter.faults


def extract_examples(
    annotation: Annotation, rig: Rig, fps: float | None, features: VolumeFeatures, augment: bool
) -> list[Example]:
    """One example for a gesture, or one for each movement in a `none` take. `augment` adds positives and negatives."""
    label, subject = annotation.label, annotation.subject
    if is_marked_event(annotation):
        return [Example(label, subject, *load_marked_event(annotation.path), is_marked_event=True)]
    poses: list[Pose] = []
    if label == NONE_LABEL:
        pipeline = Pipeline(rig, None, MIN_TAKE_CAMERAS, parameters=features.analysis, track_people=True)
        segments = _iterate_segments(pipeline, annotation, fps, poses)
    else:
        segments = filter(None, [find_main_segment(annotation, rig, fps, features.analysis, poses)])
    planes = DepthPlanes(rig, compute_view_size(rig, features.analysis.view_size))
    take_id, examples = repr((annotation.path.resolve(), annotation.start_s, annotation.end_s)), []
    for segment in segments:
        refocused = RefocusedSegment(segment, planes, features.volume)
        points = extract_points(refocused.sample_volume(features.mm_per_px, Augmentation()), features.points)
        if not len(points):
            continue
        if label == NONE_LABEL:
            windows, arm_poses = find_all_windows(segment, poses), None
        else:
            windows, arm_poses = find_gesture_windows(segment, poses) or (None, None)
        example = Example(label, subject, points, windows, extent_cells=segment.extent_cells, take_id=take_id)
        if augment:
            arm_segment = build_arm_segment(arm_poses, segment.frames, planes, segment.emitted_s) if arm_poses else None
            refocused_arm = RefocusedSegment(arm_segment, planes, features.volume) if arm_segment else None
            example = _augment_example(example, refocused, refocused_arm, features)
        examples.append(example)
    return examples


def _iterate_segments(
    pipeline: Pipeline, annotation: Annotation, fps: float | None, poses: list[Pose]
) -> Iterator[MotionSegment]:
    """Appends to `poses` as it goes. Segments are yielded one by one, because each holds seconds of images."""
    frame_sets = open_take(annotation.path, pipeline.rig, fps).frame_sets(
        start_s=annotation.start_s, end_s=annotation.end_s
    )
    for frame_set in chain(frame_sets, [None]):
        output = pipeline.process_frame_set(frame_set) if frame_set else pipeline.end_stream()
        poses += output.poses
        yield from output.segments


def _augment_example(
    example: Example, refocused: RefocusedSegment, refocused_arm: RefocusedSegment | None, features: VolumeFeatures
) -> Example:
    """`refocused_arm` is the same movement as the spotter would propose it."""
    rng = np.random.default_rng(zlib.crc32(example.points.tobytes()))  # independent of the take's path and row

    def extract_augmented_points(source: RefocusedSegment, spec: AugmentationSpec) -> Points:
        volume = source.sample_volume(features.mm_per_px, spec.sample_augmentation(rng))
        return extract_points(add_synthetic_occlusion(volume, rng) if spec.is_occluded else volume, features.points)

    sources = [(refocused, spec) for spec in POSITIVE_SPECS]
    negatives = [extract_augmented_points(refocused, spec) for spec in NEGATIVE_SPECS]
    if refocused_arm:
        sources += [(refocused_arm, spec) for spec in ARM_SPECS]
    positives = [extract_augmented_points(*source) for source in sources]
    mirrorable = [points for points, (_, spec) in zip(positives, sources, strict=True) if spec.is_mirrorable]
    return replace(example, positives=positives, negatives=negatives, mirrorable_positives=mirrorable)
