"""Prints the tables of docs/performance.md. Run it on an idle machine; all parts take about 20 minutes.

python -m benchmarks.speed [kernels clear limits daemon latency link commands training growth] [--keep DIRECTORY]
"""

import argparse
import sys
import tempfile
from pathlib import Path

PARTS = ("kernels", "clear", "limits", "daemon", "latency", "link", "commands", "training", "growth")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[3] / "shared")
    parser.add_argument("--keep", type=Path, help="a directory that caches the generated takes between runs")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(args.shared / "baseline"))

    import cv2
    from threadpoolctl import threadpool_limits

    from benchmarks.link import cpu_cost
    from benchmarks.speed import clear, commands, daemon, kernels, roofline
    from benchmarks.speed.inputs import BenchmarkInputs

    cv2.setNumThreads(1)
    threadpool_limits(1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = BenchmarkInputs((args.keep or Path(temporary_directory)).absolute(), args.shared)
        benchmarks_by_part = {
            "kernels": kernels.benchmark_kernels,
            "clear": clear.benchmark_clear,
            "limits": roofline.benchmark_roofline,
            "daemon": daemon.benchmark_daemon,
            "latency": daemon.benchmark_latency,
            "link": lambda _: cpu_cost.main([]),
            "commands": commands.benchmark_commands,
            "training": commands.benchmark_training,
            "growth": commands.benchmark_scaling,
        }
        for part in args.parts:
            print(f"\n## {part.title()}\n", flush=True)
            benchmarks_by_part[part](inputs)
