"""Stages takes that were not used for tuning: UTD-MHAD's trials 3 and 4, at 15 fps, behind other occluders.

    python -m benchmarks.accuracy.held_out_takes STAGED OUT

STAGED is the output of `stage.py clips` for trials 1 and 2, whose clean takes are the training set. The script prints
the commands that score the result.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ninesight.takes import read_annotations, write_annotations

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
sys.dont_write_bytecode = True
sys.path.insert(0, str(SHARED_DIRECTORY / "baseline"))
import stage  # noqa: E402


def draw_bars(rng, shape, cover, angles_rad):
    y, x = np.indices(shape)
    period_px, width_fraction = shape[0] * rng.uniform(0.04, 0.09), 1 - (1 - cover) ** (1 / len(angles_rad))
    shade, opacity = rng.uniform(40, 210) + 3 * stage.mottle(rng, shape, 30), np.zeros(shape)
    for angle_rad in angles_rad:
        across = ((x * np.cos(angle_rad) + y * np.sin(angle_rad)) / period_px + rng.random()) % 1 - 0.5
        bar = np.clip((width_fraction / 2 - abs(across)) * period_px + 0.5, 0, 1)
        shade, opacity = shade + 10 * bar * across, np.maximum(opacity, bar)
    return shade.astype(np.float32), opacity.astype(np.float32)


def draw_fence(rng, shape, cover):
    return draw_bars(rng, shape, cover, (0.7, -0.8))


def draw_blinds(rng, shape, cover):
    return draw_bars(rng, shape, cover, (rng.normal(np.pi / 2, 0.03),))


def draw_broad_leaves(rng, shape, cover):
    shade, opacity = np.full(shape, 80, np.uint8), np.zeros(shape, np.uint8)
    while opacity.mean() < 255 * cover:
        length_px = rng.uniform(0.12, 0.24) * shape[0]
        leaf = rng.uniform(0, shape[::-1]), (length_px, 0.6 * length_px), rng.uniform(0, 180)
        for layer, level in (shade, rng.uniform(50, 120)), (opacity, 255):
            cv2.ellipse(layer, leaf, level, -1, cv2.LINE_AA)
    return shade + 4 * stage.mottle(rng, shape, 25), opacity / np.float32(255)


def run_stage_script(occluder, *arguments):
    sys.argv[1:] = map(str, arguments)
    stage.main(occluder)


def write_half_rate_trials(subject, directory):
    """Copy trials 3 and 4 as 1 and 2, with every second frame. The `other` movements have only trials 1 and 2."""
    directory.mkdir(parents=True)
    for path in (SHARED_DIRECTORY / "data/utd-gestures").glob(f"*_s{subject}_t*.npz"):
        name, trial = path.stem[:-1], int(path.stem[-1])
        if trial > 2 or name.startswith("other"):
            data = np.load(path)
            np.savez(directory / f"{name}{(trial - 1) % 2 + 1}", relief=data["relief"][::2], fps=data["fps"] / 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("staged", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    cv2.setNumThreads(0)  # stage.py forks, which is unsafe with a running thread pool
    held_out_clips, streams = [], []
    for subject in range(1, 9):
        subject_directory, occluder = args.out / str(subject), (draw_fence, draw_blinds, draw_broad_leaves)[subject % 3]
        write_half_rate_trials(subject, subject_directory / "source")
        run_stage_script(
            occluder, "clips", subject_directory / "source", subject_directory / "clips", "--seed", subject
        )
        run_stage_script(
            occluder,
            "stream",
            subject_directory / "source",
            subject_directory / "stream",
            "--seed",
            subject,
            "--subject",
            subject,
        )
        held_out_clips += read_annotations(subject_directory / "clips/clips.csv")
        streams.append(f"{subject}={subject_directory / 'stream'}")
    training_clips = [clip for clip in read_annotations(args.staged / "clips.csv") if clip.condition == "clean"]
    for condition in "clean", "occluded":
        # Both are listed as occluded, which `evaluate` tests and never trains on.
        test_clips = [replace(clip, condition="occluded") for clip in held_out_clips if clip.condition == condition]
        write_annotations(clips_path := args.out / f"{condition}.csv", training_clips + test_clips)
        print(f"ninesight evaluate {clips_path} --rig {args.staged / 'rig.toml'}")
    print(f"python -m benchmarks.accuracy.staged events {args.staged}", *streams)
