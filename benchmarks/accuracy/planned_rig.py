"""Recall of a planned rig on subjects, rooms and occluders that `plan` did not simulate, through the commands.

python -m benchmarks.accuracy.planned_rig rig.toml DIRECTORY --range-mm 2500 5000
"""

import argparse
import json
import subprocess
from collections import Counter
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from ninesight.demo.scoring import Scorer, read_ground_truth

OCCLUDERS = ("plant", "fence", "broad_leaves", "blinds")


def run_command(*arguments):
    output = subprocess.check_output(["ninesight", *map(str, arguments), "--json"], text=True)
    return [json.loads(line) for line in output.splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rig", type=Path)
    parser.add_argument("directory", type=Path, help="takes that it already holds are reused")
    parser.add_argument("--range-mm", type=float, nargs=2, required=True)
    parser.add_argument("--streams", type=int, default=10)
    options = parser.parse_args()

    def simulate_once(name, *arguments):
        if not (directory := options.directory / name).exists():
            run_command("simulate", "--out", directory, "--rig", options.rig, "--width-px", 320, *arguments)
        return directory

    gestures = "--gestures", "wave,swipe_left,swipe_right,none"
    clips = simulate_once("clips", *gestures, "--subject", 20, "--repeats", 1, "--range-mm", *options.range_mm)
    model = options.directory / "gestures.onnx"
    run_command("train", clips / "clips.csv", "--rig", options.rig, "--out", model)
    totals = Counter()
    distances_mm = np.linspace(*options.range_mm, options.streams).round()
    for seed, (distance_mm, occluder) in enumerate(zip(distances_mm, cycle(OCCLUDERS)), 40):
        scene = options.directory / "scene.toml"
        scene.write_text(
            f'seed = {seed}\nsubject = {seed}\nroom = {seed}\nhand = "either"\ndistance_mm = {distance_mm}\n'
            f'occluder = "{occluder}"\noccluder_mm = 1500\noccluder_width_mm = 50\ncover = 0.6\n'
        )
        stream = simulate_once(f"stream{seed}", "--stream", "--scene", scene)
        scorer = Scorer(read_ground_truth(stream / "events.csv"))
        events = run_command("replay", stream / "take", "--model", model, "--rig", options.rig)
        outcomes = [outcome for event in events for outcome in scorer.match_event(SimpleNamespace(**event))]
        counts = Counter(outcome.kind.value for outcome in outcomes + scorer.pop_unmatched(np.inf))
        print(f"{distance_mm:.0f} mm, {occluder}: {dict(counts)}", flush=True)
        totals += counts
    print(f"Total: {dict(totals)}")


if __name__ == "__main__":
    main()
