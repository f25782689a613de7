"""`clear` fusion of 3x3 views of 640x480, against the textbook's median."""

import subprocess
import tempfile
import time

import numpy as np
import textbook

import ninesight
from benchmarks.daemon.live_site import BIN_DIRECTORY
from benchmarks.speed.inputs import PLANT_SCENE_FIELDS, measure_cpu_times, print_table_header, print_table_row
from ninesight.focus.geometry import compute_parallax_px_mm
from ninesight.focus.refocus import Refocuser
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.takes import write_take

SIZE, DEPTH_MM = (640, 480), 2137
FRAME_INDICES = range(30, 54)  # during a wave
BASELINE_STRIDE = 8  # the median's time does not depend on the frame


def render_frames(rig, **scene_fields):
    """Played forwards and then backwards, so that the sequence can repeat without a jump."""
    simulation = Simulation(Scene(**PLANT_SCENE_FIELDS, gestures=("wave",), **scene_fields), rig)
    frames = [np.array(simulation[index].views) for index in FRAME_INDICES]
    return frames + frames[-2:0:-1]


def compare_with_median(description, refocus_views, rig, frames, depths_mm=DEPTH_MM):
    """The mean time over `frames`, since key frames take longer than the others."""
    shifts_px, baseline_frames = compute_parallax_px_mm(rig, SIZE) / DEPTH_MM, frames[::BASELINE_STRIDE]
    depths_mm = np.broadcast_to(depths_mm, len(frames)).tolist()
    # The textbook takes one channel at a time.
    channels = [
        channel.copy()
        for views in baseline_frames
        for channel in np.moveaxis(views.reshape(*views.shape[:3], -1), 3, 0)
    ]

    def run_clear():
        for views, depth_mm in zip(frames, depths_mm, strict=True):
            refocus_views(views, depth_mm)

    def run_median():
        for views in channels:
            textbook.refocus_median(views, shifts_px)

    clear_s, median_s = measure_cpu_times(run_clear, run_median, round_count=3)[1]
    clear_ms, median_ms = 1e3 * clear_s / len(frames), 1e3 * median_s / len(baseline_frames)
    print_table_row(description, f"{clear_ms:.1f} ms", f"{median_ms:.1f} ms", f"{median_ms / clear_ms:.2f}x")


def measure_command_fps(directory, rig, *options):
    """The wall-clock rate of `ninesight refocus` after its first frame, with decoding and encoding."""
    simulation = Simulation(Scene(**PLANT_SCENE_FIELDS, gestures=("wave",), duration_s=4), rig)
    if not directory.exists():
        write_take(directory / "take", rig.names, simulation, 30)
        rig.save(directory / "rig.toml")
    with tempfile.TemporaryDirectory() as output_directory:
        command = [BIN_DIRECTORY / "ninesight", "refocus", directory / "take", "--rig", directory / "rig.toml"]
        command += ["--json", "--out", f"{output_directory}/clear.mp4", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            times_s = [time.monotonic() for _ in process.stdout]
    return (len(times_s) - 1) / (times_s[-1] - times_s[0])


def benchmark_clear(inputs):
    rig = simulated_rig(resolution=SIZE, kinect=False)
    exact_rig, frames = rig.model_copy(update={"camera": ()}), render_frames(rig)
    print_table_header("`clear`, 3x3 of 640x480", "Ninesight", "Textbook's median", "Ratio")
    compare_with_median("Stream, exact grid", Refocuser(exact_rig), exact_rig, render_frames(exact_rig))
    compare_with_median("Stream, calibrated", Refocuser(rig), rig, frames)
    depths_mm = np.linspace(2000, 2300, len(frames))
    compare_with_median("Stream, calibrated, a new depth on every frame", Refocuser(rig), rig, frames, depths_mm)
    compare_with_median("Stream, calibrated, three times the wind", Refocuser(rig), rig, render_frames(rig, wind=3))
    compare_with_median("Stream, calibrated, colour", Refocuser(rig), rig, render_frames(rig, colour=True))
    compare_with_median("One set", lambda views, depth_mm: ninesight.refocus(views, rig, depth_mm), rig, frames[:1])
    for depth in str(DEPTH_MM), "auto":
        fps = measure_command_fps(inputs.directory / "clear", rig, "--depth", depth)
        print(f"\n`ninesight refocus --depth {depth} --out clear.mp4`: {fps:.0f} frames a second")
