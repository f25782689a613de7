"""Runs an encrypted site for half an hour, and reports its memory, descriptors and events.

python -m benchmarks.daemon.soak [--minutes 30] [--cache DIR]

/metrics is read every five seconds. Each minute one node is killed and started again, and the daemon reloads.
"""

import argparse
import itertools
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.daemon.live_site import LiveSite, prepare_stream_and_model

SAMPLE_S = 5


def run_soak(site, minutes):
    site.start_host()
    site.start_nodes()
    site.wait_until_ok(0, timeout_s=180)
    processes = {name: psutil.Process(site.processes[name].pid) for name in ("host", "r1c1", "depth")}
    node_names = itertools.cycle(sorted(site.sources.keys() - processes.keys()))
    start_s, start_cpu_s, samples = site.get_stream_time_s(), site.get_host_cpu_s(), []
    for step in range(round(minutes * 60 / SAMPLE_S)):
        time.sleep(SAMPLE_S)
        httpx.get(f"http://{site.settings['http']}/metrics", trust_env=False).raise_for_status()
        samples.append([(p.memory_info().rss / 1e6, p.num_fds(), p.num_threads()) for p in processes.values()])
        if step % (60 // SAMPLE_S) == 1:
            site.kill_process(node_name := next(node_names))
            site.start_node(node_name)
            site.processes["host"].send_signal(signal.SIGHUP)

    print(f"{minutes:g} minutes; the median in each fifth of the run")
    fifths = np.array([np.median(part, axis=0) for part in np.array_split(np.array(samples), 5)])
    for index, name in enumerate(processes):
        for column, unit in enumerate(("MB", "descriptors", "threads")):
            print(f"  {name:6}{unit:12}" + "".join(f"{value:8.1f}" for value in fifths[:, index, column]))
    cpu_fraction = (site.get_host_cpu_s() - start_cpu_s) / (site.get_stream_time_s() - start_s)
    print(f"host CPU {cpu_fraction:.0%} of a core; dropped {site.get_health()['dropped']}")
    outcomes = [(time_s, outcome) for time_s, outcome in site.list_outcomes() if time_s > start_s + 3]
    print("movements:", dict(Counter(outcome.kind.value for _, outcome in outcomes)))
    print(
        "errors at:",
        [
            (round(time_s), outcome.kind.value)
            for time_s, outcome in outcomes
            if outcome.kind.value not in ("right", "ignored")
        ],
    )
    delays_s = [time_s - outcome.ground_truth.end_s for time_s, outcome in outcomes if outcome.kind.value == "right"]
    print(f"delay after the gesture's end: median {np.median(delays_s):.2f} s, maximum {max(delays_s):.2f} s")
    print(f"system load {psutil.getloadavg()[2]:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--cache", type=Path, help="where to keep the stream and the model for another run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        stream, model = prepare_stream_and_model(options.cache or Path(temporary_directory) / "made")
        with LiveSite(Path(temporary_directory), stream, model) as site:
            run_soak(site, options.minutes)


if __name__ == "__main__":
    main()
