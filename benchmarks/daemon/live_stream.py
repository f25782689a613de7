"""Plays a stream through real nodes and the real daemon, then replays what the daemon recorded.

STREAM holds rig.toml, take/ and events.csv, as `stage.py stream` and `ninesight simulate --stream` write them.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from benchmarks.accuracy.event_score import TABLE_HEADER, EventScore
from benchmarks.daemon.live_site import BIN_DIRECTORY, LiveSite

START_DELAY_S = 6  # for every node to start and have its clock measured


def play_stream(site, options):
    """Print what the daemon costs while the nodes play the stream once."""
    launch_s = time.monotonic()
    site.start_host(*options)
    site.wait_until_ready()
    print(f"Ready after {time.monotonic() - launch_s:.1f} s.")
    site.start_nodes(START_DELAY_S)
    time.sleep(-site.get_stream_time_s())
    cpu_s = site.get_host_cpu_s()
    time.sleep(site.loop_duration_s - site.get_stream_time_s())
    cpu_fraction = (site.get_host_cpu_s() - cpu_s) / site.loop_duration_s
    time.sleep(1.5)
    cost = f"{cpu_fraction:.1%} of one core, or {1e3 * cpu_fraction / site.fps:.2f} ms a set"
    cost += f"; {site.get_host_peak_mb():.0f} MB at most"
    site.stop_host()
    print(f"{cost}; dropped {site.get_health()['dropped']}")
    ages_ms = sorted(record["frame_age_ms"] for record in site.records if record.get("frame_age_ms"))
    print(f"Frame age in the health records: median {ages_ms[len(ages_ms) // 2]} ms, maximum {ages_ms[-1]} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rig", type=Path, help="instead of the stream's own")
    parser.add_argument("--record", action="store_true", help="also record, which costs processor time, and replay")
    args = parser.parse_args()
    rig = (args.rig or args.stream / "rig.toml").absolute()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        LiveSite(Path(temporary_directory), args.stream, args.model, loop=False, rig=str(rig)) as site,
    ):
        take = Path(temporary_directory, "live.mcap")
        play_stream(site, ["--record", take] * args.record)
        events = [record for record in site.records if record["event"] == "gesture"]
        truth = [
            (movement.label, movement.start_s, movement.end_s)
            for movement in site.ground_truth
            if movement.label != "none"
        ]
        score = EventScore().add_stream(truth, [SimpleNamespace(**event) for event in events])
        print(f"| Stream | {TABLE_HEADER}\n| Live | {score} |")
        if args.record:
            command = [BIN_DIRECTORY / "ninesight", "replay", take, "--model", args.model, "--rig", rig, "--json"]
            replayed = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
            same = len(replayed) == len(events) and all(
                a.items() <= b.items() for a, b in zip(replayed, events, strict=True)
            )
            print(f"Replay gives {'the same' if same else 'OTHER'} events.")


if __name__ == "__main__":
    main()
