"""Event F1 on an annotated stream under each outdoor condition, and events while nobody is there.

    python -m benchmarks.accuracy.outdoor MODEL --stream STREAM --idle-minutes 10

STREAM holds rig.toml, take/ and events.csv. It is decoded once at the size that is analysed, and `OutdoorEffects` adds
each condition. Its shadows therefore cover the occluder too; `conditions.py` has shadows that fall only behind it.
The empty scenes are simulated, one minute each, with shadows behind the occluder.
"""

import argparse
import csv
import time
from dataclasses import replace
from pathlib import Path

import cv2

from benchmarks.accuracy.event_score import EventScore
from ninesight import Rig
from ninesight.focus.rectify import compute_view_size, resize_image
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pipeline import Pipeline
from ninesight.simulate import Outdoor, OutdoorEffects, Scene, Simulation, simulated_rig
from ninesight.takes import open_take

CONDITIONS = {
    "Calm": Outdoor(),
    "Shake, 0.29 degrees, independent frames": Outdoor(shake_deg=0.29, shake_hz=1000),
    "Shadows, 35%": Outdoor(shadow_strength=0.35),
    "Rain": Outdoor(rain=1),
    "Snow": Outdoor(snow=1),
    "Exposure drift, 15%": Outdoor(exposure_drift=0.15),
    "Drop and insect on two lenses": Outdoor(lens_drops=("r0c1",), lens_insects=("r1c1",)),
    "Night noise, 8 levels": Outdoor(night_noise=8),
}
SEVERE_CONDITIONS = {
    "Severe shake, 1.2 degrees": Outdoor(shake_deg=1.2, shake_hz=1000),
    "Extreme shake, 3 degrees": Outdoor(shake_deg=3, shake_hz=1000),
    "Severe noise, 26 levels": Outdoor(night_noise=26),
}
IDLE_RIG = simulated_rig(resolution=(160, 120), kinect=False)
IDLE_OCCLUDERS = ("plant", "broad_leaves", "fence", "blinds", None)
IDLE_FPS = 10
SEED = 100  # lower seeds were used for tuning


def run_pipeline(frame_sets, rig, model):
    """The gestures, the causes that health or its notes gave at any time, and the pipeline's CPU time in seconds."""
    pipeline, gestures, causes, cpu_s = Pipeline(rig, model), [], set(), 0.0
    pipeline.compile_kernels()
    camera_filter = pipeline.camera_filter
    for frame_set in frame_sets:
        start_s = time.process_time()
        gestures += pipeline.process_frame_set(frame_set).gestures
        cpu_s += time.process_time() - start_s
        causes |= {*camera_filter.environment_monitor.faults, *camera_filter.calibration_monitor.notes}
        causes |= {f"{name} {fault}" for name, fault in camera_filter.faults.items()}
    return gestures + pipeline.end_stream().gestures, {cause.split(",")[0].split(";")[0] for cause in causes}, cpu_s


def benchmark_stream(stream, model, conditions):
    rig, rows = Rig.load(stream / "rig.toml"), csv.DictReader((stream / "events.csv").read_text().splitlines())
    ground_truth = [(row["label"], float(row["start_s"]), float(row["end_s"])) for row in rows]
    size = compute_view_size(rig, model.features.analysis.view_size)
    frame_sets = [
        replace(frame_set, views=[resize_image(view, size) for view in frame_set.views])
        for frame_set in open_take(stream / "take", rig).frame_sets()
    ]
    print("| Condition | Found | False events | F1 | Median delay | CPU | Health |")
    for name, outdoor in conditions.items():
        gestures, causes, cpu_s = run_pipeline(
            map(OutdoorEffects(outdoor, rig, SEED).apply_conditions, frame_sets), rig, model
        )
        score, load = EventScore().add_stream(ground_truth, gestures), cpu_s * 1e9 / frame_sets[-1].time_ns
        print(f"| {name} | {score} | {load:.0%} | {'; '.join(sorted(causes))} |", flush=True)


def benchmark_empty_scenes(minute_count, model, conditions):
    results = {name: [] for name in conditions}
    for seed in range(SEED, SEED + minute_count):
        occluder = IDLE_OCCLUDERS[seed % len(IDLE_OCCLUDERS)]
        scene = Scene(seed=seed, room=seed, subject=None, occluder=occluder, cover=0.6, duration_s=60, fps=IDLE_FPS)
        calm_sets = list(Simulation(scene, IDLE_RIG))
        for name, outdoor in conditions.items():
            if outdoor.shadow_strength:
                frame_sets = Simulation(scene.model_copy(update={"outdoor": outdoor}), IDLE_RIG)
            else:
                frame_sets = map(OutdoorEffects(outdoor, IDLE_RIG, seed).apply_conditions, calm_sets)
            results[name].append(run_pipeline(frame_sets, IDLE_RIG, model))
    print(f"| Condition | Events in {minute_count} minutes | CPU | Health, and in how many of the scenes |")
    for name, minutes in results.items():
        gesture_lists, cause_sets, cpu_times_s = zip(*minutes, strict=True)
        causes = [
            f"{cause} ({sum(cause in each for each in cause_sets)})" for cause in sorted(set().union(*cause_sets))
        ]
        load = sum(cpu_times_s) / 60 / minute_count
        print(f"| {name} | {sum(map(len, gesture_lists))} | {load:.1%} | {'; '.join(causes)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--stream", type=Path)
    parser.add_argument("--idle-minutes", type=int, default=0)
    parser.add_argument("--only", nargs="+", help="substrings of the conditions' names, including the severe ones")
    args = parser.parse_args()
    cv2.setNumThreads(0)
    selected = CONDITIONS
    if args.only:
        selected = {
            name: outdoor
            for name, outdoor in (CONDITIONS | SEVERE_CONDITIONS).items()
            if any(word in name for word in args.only)
        }
    if args.stream:
        benchmark_stream(args.stream, load_model(args.model), selected)
    if args.idle_minutes:
        benchmark_empty_scenes(args.idle_minutes, load_model(args.model), selected)
