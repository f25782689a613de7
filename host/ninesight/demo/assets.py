"""The demo's generated assets: training takes, a model, and a stream of another subject behind a plant."""

from pathlib import Path

import joblib

from ninesight.demo import FPS
from ninesight.focus.rectify import compute_view_size
from ninesight.simulate import Scene, simulated_rig
from ninesight.simulate.datasets import build_clip_scenes, write_clip_set, write_stream

TRAINING_DIRECTORY, STREAM_DIRECTORY, MODEL_FILE = "training", "stream", "gestures.onnx"
TRAINING_SUBJECTS = range(4)
TRAINING_SCENE = Scene(margin_s=0.5, fps=FPS)
STREAM_SCENE = Scene(
    subject=len(TRAINING_SUBJECTS),
    seed=100,
    gestures=("swipe_left", "wave", "swipe_right", "none", "wave", "swipe_right", "swipe_left"),
    margin_s=1.0,
    occluder="plant",
    fps=FPS,
)


def compile_kernels() -> None:
    from ninesight.recognition.pipeline import Pipeline

    Pipeline(simulated_rig(), None).compile_kernels()


def render_training_takes(directory: Path) -> None:
    # Rendered at the pipeline's view size, since it would downscale anything larger.
    rig = simulated_rig(resolution=compute_view_size(simulated_rig()))
    scenes = build_clip_scenes(TRAINING_SCENE, TRAINING_SUBJECTS, repeats=1)
    write_clip_set(directory / TRAINING_DIRECTORY, rig, scenes.items())


def render_stream(directory: Path) -> None:
    write_stream(directory / STREAM_DIRECTORY, simulated_rig(), STREAM_SCENE)


def train_model(directory: Path) -> None:
    from ninesight.training import train

    # Threads reuse this process's imports and kernels, which each worker process would have to load again.
    with joblib.parallel_config(backend="threading"):
        train.train_model(directory / TRAINING_DIRECTORY / "clips.csv", simulated_rig(), directory / MODEL_FILE)
