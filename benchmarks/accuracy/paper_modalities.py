"""The paper's four modalities on simulated people, unoccluded and behind a plant that covers half of each view.

python -m benchmarks.accuracy.paper_modalities [REPORT_DIR]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from ninesight.cli.main import app
from ninesight.simulate import Scene, simulated_rig
from ninesight.simulate.datasets import build_clip_scenes, write_clip_set

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report_directory", nargs="?")
    report_directory = parser.parse_args().report_directory
    scenes = [
        (f"{occluder or 'open'}_{name}", scene)
        for seed, occluder in enumerate((None, "plant"))
        for name, scene in build_clip_scenes(Scene(occluder=occluder, seed=seed, margin_s=0.5), range(3), 2).items()
    ]
    with TemporaryDirectory() as directory:
        write_clip_set(Path(directory), simulated_rig(resolution=(160, 120), flaws=0), scenes)
        options = "--method paper --repeats 2 --words 10 --words 50 --words 200"
        report = ["--report", report_directory] if report_directory else []
        app(["evaluate", f"{directory}/clips.csv", "--rig", f"{directory}/rig.toml", *options.split(), *report])
