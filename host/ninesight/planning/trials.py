"""Measures a candidate rig: trains a model on simulated takes, and runs the pipeline on other simulated scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from joblib import delayed

from ninesight.common.child_processes import run_parallel
from ninesight.evaluation.audit import AuditResult, TakeReplay
from ninesight.focus.rectify import compute_view_size
from ninesight.planning.candidates import compute_view_width_mm, select_focal_length_mm
from ninesight.planning.requirements import MAX_COVER, SiteRequirements
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pipeline import Pipeline
from ninesight.simulate import DEFAULT_GESTURES, Scene, Simulation
from ninesight.simulate.datasets import build_clip_scenes, write_clip_set
from ninesight.simulate.rigs import downscale_rig, perturb_rig
from ninesight.simulate.scene import OccluderKind
from ninesight.takes import Annotation
from ninesight.training.feature_cache import ProgressReporter
from ninesight.training.train import train_model
from ninesight_calibration.rig import Rig

SCENE_COUNT = 12
_FPS = 15.0  # the pipeline's analysis rate
_TRAINING_SUBJECTS = range(4)
_FIRST_TRIAL_SUBJECT = 500
# Thinner leaves would dominate the rendering time. They are easier to see through, so widening them is conservative.
_MIN_ELEMENT_FRACTION = 1 / 50  # of the view's width
_FOLIAGE_COVER_MARGIN = 0.2  # a hedge is uneven, and grows
# In half of the scenes. It exposes a pitch that nearly matches the slats' spacing, and so blocks every camera at once.
_SLAT_COVER_MARGIN = 0.1


@dataclass(frozen=True)
class SceneResult:
    distance_mm: float
    gesture_count: int
    found_count: int


@dataclass(frozen=True)
class CandidateResult:
    rig: Rig
    scenes: Sequence[SceneResult]

    @property
    def gesture_count(self) -> int:
        return sum(scene.gesture_count for scene in self.scenes)

    @property
    def found_count(self) -> int:
        return sum(scene.found_count for scene in self.scenes)

    @property
    def miss_count(self) -> int:
        return self.gesture_count - self.found_count

    @property
    def recall(self) -> float:
        return self.found_count / self.gesture_count


def build_simulated_rig(rig: Rig) -> Rig:
    """`rig` as built and calibrated, at the view size that recognition requests, and without a depth sensor."""
    return perturb_rig(downscale_rig(rig, compute_view_size(rig)[0]), kinect=False)


def build_trial_scenes(requirements: SiteRequirements) -> list[Scene]:
    """Each has its own subject and occluder. Distances increase evenly over the range, including both limits."""
    view_width_mm = compute_view_width_mm(select_focal_length_mm(requirements), requirements.occluder_mm)
    distances_mm = np.linspace(*requirements.range_mm, SCENE_COUNT).tolist()
    return [
        Scene(
            seed=_FIRST_TRIAL_SUBJECT + index,
            subject=_FIRST_TRIAL_SUBJECT + index,
            room=1,
            gestures=tuple(islice(cycle(DEFAULT_GESTURES), index, index + len(DEFAULT_GESTURES))),
            hand="either",
            pause_s=1.0,
            distance_mm=distance_mm,
            range_mm=requirements.range_mm,
            occluder=kind,
            occluder_mm=requirements.occluder_mm,
            occluder_width_mm=max(requirements.occluder_width_mm, _MIN_ELEMENT_FRACTION * view_width_mm),
            cover=_compute_trial_cover(requirements.cover, kind, index),
            fps=_FPS,
        )
        for index, (distance_mm, kind) in enumerate(zip(distances_mm, cycle(requirements.occluder_kinds)))
    ]


def _compute_trial_cover(cover: float, kind: OccluderKind, scene_index: int) -> float:
    is_foliage = kind in ("plant", "broad_leaves")
    return min(
        cover + (_FOLIAGE_COVER_MARGIN if is_foliage else _SLAT_COVER_MARGIN * (scene_index // 2 % 2)), MAX_COVER
    )


def train_trial_model(requirements: SiteRequirements, rig: Rig, directory: Path, progress: ProgressReporter) -> Path:
    """Train on unoccluded takes in the nearer half of the range. `directory` must be empty."""
    rig, (near_mm, far_mm) = build_simulated_rig(rig), requirements.range_mm
    range_mm = near_mm, (near_mm + far_mm) / 2
    scene = Scene(gestures=(*DEFAULT_GESTURES, "none"), margin_s=0.7, fps=_FPS, range_mm=range_mm)
    scenes = build_clip_scenes(scene, _TRAINING_SUBJECTS, repeats=1)
    write_clip_set(directory, rig, progress(scenes.items(), "Rendering training takes", len(scenes)))
    train_model(directory / "clips.csv", rig, directory / "gestures.onnx", progress=progress)
    return directory / "gestures.onnx"


def run_trials(rig: Rig, model_path: Path, scenes: Sequence[Scene], progress: ProgressReporter) -> list[SceneResult]:
    simulated_rig = build_simulated_rig(rig)
    pending = run_parallel(delayed(run_trial)(simulated_rig, model_path, scene) for scene in scenes)
    return list(progress(pending, f"Simulating {rig.rows}x{rig.cols}", len(scenes)))


def run_trial(rig: Rig, model_path: Path, scene: Scene) -> SceneResult:
    """Events are matched to gestures as `ninesight audit` matches them."""
    cv2.setNumThreads(1)  # the workers already use every core
    simulation, path = Simulation(scene, rig), Path()
    events = [replace(each, points=None) for each in Pipeline(rig, load_model(model_path)).process_stream(simulation)]
    annotations = [
        Annotation(path, each.label, str(each.subject), start_s=each.start_s, end_s=each.end_s)
        for each in simulation.events
    ]
    replay = TakeReplay(path, simulation.duration_s, annotations, events)
    summary = AuditResult(DEFAULT_GESTURES, [replay]).summarize_outcomes()
    return SceneResult(scene.subject_range_mm[0], summary.gesture_count, summary.found_count)
