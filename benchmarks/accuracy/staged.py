"""Depth, see-through quality and events on real gestures that `baseline/stage.py` renders for a virtual array.

    python -m benchmarks.accuracy.staged psnr
    python -m benchmarks.accuracy.staged depth CLIPS
    python -m benchmarks.accuracy.staged events CLIPS SUBJECT=STREAM...

CLIPS and STREAM are directories that `stage.py clips` and `stage.py stream` wrote. Accuracy is `ninesight evaluate`'s.
"""

import argparse
import csv
import json
import sys
import tempfile
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from joblib import Parallel, delayed

from benchmarks.accuracy.event_score import TABLE_HEADER, EventScore, recognize_gestures
from ninesight import Rig, refocus
from ninesight.recognition.model_file import load_model
from ninesight.simulate import Scene, Simulation
from ninesight.takes import open_take, read_annotations, write_annotations
from ninesight.tracking.hand_depth import estimate_hand_depths_mm
from ninesight.training.train import train_model


def benchmark_psnr(args):
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(args.shared / "baseline"))
    import stage

    with tempfile.TemporaryDirectory() as directory:
        stage.write_rig(Path(directory), 320)
        rig = Rig.load(Path(directory, "rig.toml"))

    def render_staged(seed):
        clip = stage.load(sorted((args.shared / "data/utd-gestures").glob("*_t4.npz"))[7 * seed])
        scene = stage.Stage(1000 + seed, 0.6)
        shot = next(islice(scene.shoot(clip), 25, None))
        return shot.views, shot.unoccluded, scene.hand_mm(clip)

    def render_simulated(seed, occluder):
        scene = Simulation(Scene(seed=50 + seed, room=seed, subject=seed, occluder=occluder, cover=0.6), rig)
        return scene[50].views, scene.clear_view(50 / 30), scene.hand_mm(50 / 30)[2]

    print("| Occluder | Mean | Clear | Gain |\n| --- | --- | --- | --- |")
    for kind in "staged leaves", "plant", "broad_leaves", "fence", "blinds":
        scores = []
        for seed in range(10):
            views, clear_view, depth_mm = (
                render_staged(seed) if kind == "staged leaves" else render_simulated(seed, kind)
            )
            images = (refocus(views, rig, depth_mm, fusion) for fusion in ("mean", "clear"))
            scores.append([cv2.PSNR(image[60:180, 80:240], clear_view[60:180, 80:240]) for image in images])
        mean, clear = np.mean(scores, axis=0)
        print(f"| {kind} | {mean:.1f} dB | {clear:.1f} dB | {clear - mean:.1f} dB |", flush=True)


def estimate_median_depth_mm(take, rig):
    return np.median(estimate_hand_depths_mm(open_take(take, rig).frame_sets(), rig))


def benchmark_depth(args):
    rig, ground_truth = Rig.load(args.clips / "rig.toml"), json.loads((args.clips / "truth.json").read_text())
    names = [name for name in ground_truth if name.startswith("occluded")]
    estimated_mm = np.array(
        Parallel(n_jobs=-1)(delayed(estimate_median_depth_mm)(args.clips / name, rig) for name in names)
    )
    hand_mm, body_mm = (np.array([ground_truth[name][key] for name in names]) for key in ("hand_mm", "body_mm"))
    in_bounds_fraction = np.mean((estimated_mm >= 0.93 * hand_mm) & (estimated_mm <= 1.05 * body_mm))
    correlation = np.corrcoef(estimated_mm, hand_mm + body_mm)[0, 1]
    print(f"{in_bounds_fraction:.1%} of {len(names)} takes within bounds; correlation {correlation:.3f}")


def replay_stream(stream, model):
    rig = Rig.load(stream / "rig.toml")
    rows = csv.DictReader((stream / "events.csv").read_text().splitlines())
    ground_truth = [(row["label"], float(row["start_s"]), float(row["end_s"])) for row in rows]
    return ground_truth, recognize_gestures(open_take(stream / "take", rig).frame_sets(), rig, load_model(model))


def benchmark_events(args):
    rig, clips, total = Rig.load(args.clips / "rig.toml"), read_annotations(args.clips / "clips.csv"), EventScore()
    print(f"| Subject | {TABLE_HEADER}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        clips_path, model = Path(temporary_directory, "clips.csv"), Path(temporary_directory, "model.onnx")
        for subject, stream in (pair.split("=") for pair in args.streams):
            write_annotations(
                clips_path, [clip for clip in clips if clip.subject != subject and clip.condition == "clean"]
            )
            train_model(clips_path, rig, model)
            result = replay_stream(Path(stream), model)
            total.add_stream(*result)
            subject_score = EventScore().add_stream(*result)
            print(f"| {subject} | {subject_score} |", subject_score.missed, subject_score.false_events, flush=True)
    print(f"| All | {total} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=["psnr", "depth", "events"])
    parser.add_argument("clips", type=Path, nargs="?")
    parser.add_argument("streams", nargs="*")
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[3] / "shared")
    arguments = parser.parse_args()
    {"psnr": benchmark_psnr, "depth": benchmark_depth, "events": benchmark_events}[arguments.measurement](arguments)
