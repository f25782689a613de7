"""Labelled network inputs from random scenes, through the occlusion pipeline that the tracker uses."""

import pickle
from collections import defaultdict
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.occlusion import OccluderTracker
from ninesight.simulate.random_poses import ARMS, PALM_FRACTION
from ninesight.simulate.random_scenes import RandomPerson, RandomScene, sample_neck_offset
from ninesight.simulate.skeleton import Array, Joint
from ninesight.tracking.crops import (
    DETECTOR_MM_PER_PX,
    HEATMAP_STRIDE,
    POSE_MM_PER_PX,
    CropWindow,
    WeightedViews,
    build_detector_input,
    build_pose_input,
    compute_parallax,
    make_pose_window,
)
from ninesight.tracking.poses import Keypoint

Samples = dict[str, NDArray]

FRAME_COUNT = 10
SCENES_PER_SHARD = 8
DETECTOR_CROP_SIZE = (64, 48)


def write_shard(seed: int, path: Path) -> Path:
    """Pickle several scenes' samples, stacked by name, for each of the two networks."""
    cv2.setNumThreads(1)
    scenes = [generate_samples(rng) for rng in np.random.default_rng(seed).spawn(SCENES_PER_SHARD)]
    shard = [_stack_samples(list(chain(*samples))) for samples in zip(*scenes, strict=True)]
    with path.open("wb") as file:
        pickle.dump(shard, file, pickle.HIGHEST_PROTOCOL)
    return path


def generate_samples(rng: np.random.Generator) -> tuple[list[Samples], list[Samples]]:
    """One scene's samples for the keypoint network, and for the detector."""
    scene = RandomScene(rng, FRAME_COUNT)
    planes = DepthPlanes(scene.rig, scene.rig.resolution)
    valid_mask = np.full((len(scene.present), *planes.size[::-1]), 255, np.uint8)
    occluders = OccluderTracker(planes, valid_mask, scene.rig.working_distance_mm[0])
    history: list[WeightedViews] = []
    pose_samples, detector_samples = [], []
    for frame, time_s in enumerate(scene.times_s):
        views, weights = occluders.update_weights(scene.render_views(frame), scene.present)
        history.append(WeightedViews(time_s, views, weights, scene.present))
        for person in scene.people:
            if _is_in_view(planes, person.joints_mm[frame, Joint.NECK]) and (frame > 2 or rng.random() < 0.6):
                pose_samples.append(_sample_person_crop(rng, planes, history, person))
        if rng.random() < (0.4 if scene.people else 0.8):
            pose_samples += _sample_empty_crop(rng, planes, history, scene)
        detector_samples.append(_sample_detector_crop(rng, planes, history, scene))
    return pose_samples, detector_samples


def _get_keypoints_mm(joints_mm: Array) -> Array:
    """(9, 3) in the order of `Keypoint`, from one frame's joints."""
    arms = joints_mm[ARMS]
    arms[:, 2] += PALM_FRACTION * (arms[:, 3] - arms[:, 2])
    arms = arms[np.argsort(arms[:, 0, 0] / arms[:, 0, 2])]
    return np.concatenate([joints_mm[[Joint.HEAD, Joint.NECK, Joint.PELVIS]], arms[0, :3], arms[1, :3]])


def _project_points(planes: DepthPlanes, points_mm: Array) -> Array:
    return points_mm[..., :2] / points_mm[..., 2:] * planes.ideal_camera.focal_px + planes.ideal_camera.centre_px


def _is_in_view(planes: DepthPlanes, point_mm: Array) -> bool:
    point_px = _project_points(planes, point_mm)
    return bool((point_px > 0).all() and (point_px < planes.size).all())


def _stack_samples(samples: list[Samples]) -> Samples:
    columns = defaultdict(list)
    for sample in samples:
        for name, value in sample.items():
            columns[name].append(value)
    return {name: np.array(values, np.uint8 if name == "input" else np.float32) for name, values in columns.items()}


def _sample_person_crop(
    rng: np.random.Generator, planes: DepthPlanes, history: list[WeightedViews], person: RandomPerson
) -> Samples:
    """The window errs a little, as while tracking, or much, as after a detection."""
    keypoints_mm = _get_keypoints_mm(person.joints_mm[len(history) - 1])
    neck_mm, is_detection = keypoints_mm[Keypoint.NECK], rng.random() < 0.25
    depth_error = rng.normal(0, 0.11 if is_detection else 0.03)
    depth_mm = neck_mm[2] + min(neck_mm[2], 4000) * np.clip(depth_error, -0.3, 0.3)
    scale_error = rng.normal(0, 0.2 if is_detection else 0.06)
    neck_px = _project_points(planes, neck_mm + np.append(rng.normal(0, 75 if is_detection else 40, 2), 0))
    window = make_pose_window(
        planes, neck_px, depth_mm, person.body_scale * np.exp(scale_error) * depth_mm / neck_mm[2]
    )
    return {
        "input": build_pose_input(planes, history, window),
        "parallax": np.array(compute_parallax(planes, window)),
        "cells": window.convert_to_cells(_project_points(planes, keypoints_mm)),
        "depths_m": (keypoints_mm[:, 2] - neck_mm[2]) / 1000,
        "body": np.array([1, (neck_mm[2] - depth_mm) / 1000, -scale_error]),  # is a person; depth and log scale errors
    }


def _sample_empty_crop(
    rng: np.random.Generator, planes: DepthPlanes, history: list[WeightedViews], scene: RandomScene
) -> list[Samples]:
    """A window with no neck near its centre: beside or on a person, or where a neck could be."""
    centre_px = sample_neck_offset(rng) * planes.size + planes.ideal_camera.centre_px
    depth_mm = rng.uniform(1.2 * scene.rig.working_distance_mm[0], 1.1 * scene.rig.working_distance_mm[1])
    joints_mm = [person.joints_mm[len(history) - 1] for person in scene.people]
    if joints_mm and rng.random() < 0.55:
        point_mm = rng.choice(joints_mm)[Joint.NECK] + rng.normal(0, (300, 300, 150))
        centre_px, depth_mm = _project_points(planes, point_mm).clip(0, planes.size), point_mm[2]
    window = make_pose_window(planes, centre_px, depth_mm, np.exp(rng.normal(-0.04, 0.13)))
    for joints in joints_mm:
        if (
            np.linalg.norm(_project_points(planes, joints[Joint.NECK]) - centre_px) / window.step_px * POSE_MM_PER_PX
            < 210
        ):
            return []
    sample = {
        "input": build_pose_input(planes, history, window),
        "parallax": np.array(compute_parallax(planes, window)),
    }
    return [sample | {"cells": np.zeros((len(Keypoint), 2)), "depths_m": np.zeros(len(Keypoint)), "body": np.zeros(3)}]


def _sample_detector_crop(
    rng: np.random.Generator, planes: DepthPlanes, history: list[WeightedViews], scene: RandomScene
) -> Samples:
    """The target peaks at each neck that is near the plane and of a plausible size on it."""
    near_mm, far_mm = scene.rig.working_distance_mm
    depth_mm = 1 / rng.uniform(0.85 / far_mm, 1 / near_mm)
    if scene.people and rng.random() < 0.6:
        depth_mm = scene.people[rng.integers(len(scene.people))].joints_mm[0, Joint.NECK, 2] * np.exp(
            rng.normal(0, 0.1)
        )
    step_px = DETECTOR_MM_PER_PX * planes.ideal_camera.focal_px[0] / depth_mm
    centre_x, centre_y = planes.ideal_camera.centre_px + rng.normal(0, 3 * step_px, 2)
    window = CropWindow((centre_x, centre_y), step_px, DETECTOR_CROP_SIZE, depth_mm)
    rows, columns = np.mgrid[: DETECTOR_CROP_SIZE[1] // HEATMAP_STRIDE, : DETECTOR_CROP_SIZE[0] // HEATMAP_STRIDE]
    target = np.zeros(rows.shape)
    for person in scene.people:
        neck_mm = person.joints_mm[len(history) - 1, Joint.NECK]
        x, y = window.convert_to_cells(_project_points(planes, neck_mm))
        log_ratio = abs(np.log(depth_mm / neck_mm[2]))
        height = np.interp(log_ratio, (0.13, 0.4), (1, 0)) * _is_in_view(planes, neck_mm)
        peak = np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * 0.7**2))
        target = np.maximum(target, height * peak / max(peak.max(), 0.3))
    return {"input": build_detector_input(planes, history, window), "target": target}
