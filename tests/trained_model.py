"""One small trained model, shared by the tests of recognition and training."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.simulate.datasets import build_clip_scenes, write_clip_set
from ninesight.takes import write_take
from ninesight.training.summary import TrainingSummary
from ninesight.training.train import train_model

RIG = simulated_rig(resolution=(160, 120), kinect=False)
FIXTURES = Path(__file__).parent / "fixtures"
FPS = 15


@dataclass(frozen=True)
class TrainingRun:
    clips_csv: Path
    rig_path: Path
    model_path: Path
    summary: TrainingSummary


@cache  # a session fixture would run once for each conftest.py that declares it
def run_training(base_directory):
    """Train on one clean take of three gestures by each of three people."""
    directory = base_directory / "training_run"
    directory.mkdir()
    write_clip_set(directory, RIG, build_clip_scenes(Scene(fps=FPS, margin_s=0.3), range(3), repeats=1).items())
    clips_csv, model_path = directory / "clips.csv", directory / "gestures.onnx"
    return TrainingRun(clips_csv, directory / "rig.toml", model_path, train_model(clips_csv, RIG, model_path))


def simulate_take(**scene):
    """The frame sets of a person who is not in the training set."""
    return Simulation(Scene(subject=8, fps=FPS, margin_s=0.4, **scene), RIG)


def write_simulated_take(directory, **scene):
    write_take(directory, RIG.names, simulate_take(**scene), FPS)
    return directory
