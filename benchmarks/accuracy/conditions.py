"""Event accuracy under each simulated condition, for held-out subjects and a model trained on unoccluded takes."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks.accuracy.event_score import TABLE_HEADER, EventScore, recognize_gestures
from ninesight.recognition.model_file import load_model
from ninesight.simulate import GESTURES, Scene, Simulation, simulated_rig
from ninesight.simulate.datasets import build_clip_scenes, write_clip_set
from ninesight.training.train import train_model

RIG = simulated_rig(resolution=(160, 120), kinect=False)
CONDITIONS = {
    "Plant (the base)": {},
    "No occluder": {"occluder": None},
    "Fence": {"occluder": "fence"},
    "Blinds": {"occluder": "blinds"},
    "Broad leaves": {"occluder": "broad_leaves"},
    "Strong wind": {"wind": 3},
    "Left hand": {"hand": "left"},
    "Half speed": {"speed": 0.5},
    "Double speed": {"speed": 2},
    "Five-second gestures": {"gesture_s": 5},
    "Quick repeats": {"pause_s": 0.3},
    "Off centre by 400 mm": {"offset_mm": 400},
    "Bystander standing": {"bystander": "standing"},
    "Bystander walking": {"bystander": "walking"},
    "Two people at once": {"partner": ("wave", "swipe_left", "circle", "swipe_right", "push", "raise")},
    "Free-running cameras": {"free_running": True},
    "Rolling shutter, 25 ms": {"rolling_shutter_s": 0.025},
    "Motion blur, 25 ms": {"exposure_s": 0.025},
    "Low light": {"light": 0.1, "gain": 6},
    "7.5 fps": {"fps": 7.5},
    "10 fps": {"fps": 10},
    "60 fps": {"fps": 60},
    "One view in ten lost": {"frame_loss": 0.1},
    "Shake, 0.29 degrees at 2 to 8 Hz": {"outdoor": {"shake_deg": 0.29}},
    "Shadows on the subject and the room, 35%": {"outdoor": {"shadow_strength": 0.35}},
}


def prepare_model(directory):
    model = directory / "gestures.onnx"
    if not (directory / "takes").exists():
        scenes = build_clip_scenes(Scene(gestures=tuple(GESTURES), margin_s=0.4), range(6), repeats=2)
        write_clip_set(directory / "takes", RIG, scenes.items())
    if not model.exists():
        print(train_model(directory / "takes" / "clips.csv", RIG, model).held_out)
    return model


def run_gesture_stream(model, subject, condition):
    order = np.random.default_rng(subject).permutation([*GESTURES, "none"]).tolist()
    base = {"subject": subject, "seed": subject, "room": subject, "occluder": "plant", "pause_s": 1.1, "margin_s": 0.6}
    simulation = Simulation(Scene(gestures=tuple(order), **base | condition), RIG)
    ground_truth = [(event.label, event.start_s, event.end_s) for event in simulation.events if event.label != "none"]
    return ground_truth, recognize_gestures(simulation, RIG, load_model(model))


def run_idle_stream(model, minute):
    """One minute of wind, light switches and camera dropouts, with an empty room or a motionless subject."""
    rng = np.random.default_rng(minute)
    starts_s = rng.uniform(0, 58, 6).tolist()
    scene = Scene(
        seed=minute,
        room=minute,
        subject=None if minute % 2 else 100 + minute,
        gestures=(),
        duration_s=60,
        fps=15,
        occluder=("plant", "broad_leaves", "plant", "blinds", "fence")[minute % 5],
        wind=rng.uniform(1, 5),
        switches=tuple((time_s, rng.uniform(0.3, 1.6)) for time_s in np.sort(rng.uniform(0, 60, 6)).tolist()),
        dropouts=tuple((str(rng.choice(RIG.names)), start_s, start_s + rng.uniform(0.1, 8)) for start_s in starts_s),
    )
    return [], recognize_gestures(Simulation(scene, RIG), RIG, load_model(model))


def report_condition(name, run_stream, jobs, verbose):
    score = EventScore()
    for ground_truth, gestures in Parallel(n_jobs=-1)(delayed(run_stream)(*job) for job in jobs):
        score.add_stream(ground_truth, gestures)
    print(f"| {name} | {score} |", *([score.missed, score.false_events] if verbose else []), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, nargs=2, default=(120, 132), help="the range of test subject indices")
    parser.add_argument("--idle-minutes", type=int, default=30)
    parser.add_argument("--only", nargs="*", default=[""], help="substrings of the conditions' names")
    parser.add_argument("--keep", type=Path, help="a directory that caches the takes and the model between runs")
    parser.add_argument("--verbose", action="store_true", help="list the misses and the false events")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = prepare_model(args.keep or Path(temporary_directory))
        print(f"| Condition | {TABLE_HEADER}")
        for title, scene_fields in CONDITIONS.items():
            if any(word.lower() in title.lower() for word in args.only):
                report_condition(
                    title,
                    run_gesture_stream,
                    [(model_path, subject, scene_fields) for subject in range(*args.subjects)],
                    args.verbose,
                )
        if args.idle_minutes:
            minutes = [
                (model_path, minute) for minute in range(30, 30 + args.idle_minutes)
            ]  # 0-29 were used for tuning
            report_condition(
                f"{len(minutes)} minutes of wind, lights and dropouts", run_idle_stream, minutes, args.verbose
            )
