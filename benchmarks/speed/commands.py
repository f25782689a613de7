"""The commands' run time including startup, and how cost scales with camera count and resolution."""

import os
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import ninesight
from benchmarks.daemon.live_site import BIN_DIRECTORY
from benchmarks.speed.inputs import (
    PLANT_SCENE_FIELDS,
    generate_noise_video,
    measure_cpu_times,
    print_table_header,
    print_table_row,
)
from benchmarks.speed.kernels import DEPTH_MM, generate_noise_views
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pipeline import Pipeline
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.takes import open_take, read_annotations, write_annotations


def time_command(*arguments, **environment):
    """The elapsed seconds of a `ninesight` command, and the peak memory of its largest process in MB."""
    with tempfile.NamedTemporaryFile("r") as report:
        # GNU time is used because a forked child inherits its parent's peak memory.
        command = ["time", "--format", "%M", "--output", report.name, BIN_DIRECTORY / "ninesight", *arguments]
        start_s = time.monotonic()
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        return time.monotonic() - start_s, int(report.read()) * 1024 / 1e6


def benchmark_commands(inputs):
    print_table_header("Command", "Short take", "Ten times as long")
    print_table_row("`--help`", f"{min(time_command('--help')[0] for _ in range(5)):.2f} s", "")
    streams, model = [inputs.prepare_video_stream(repeat_count) for repeat_count in (1, 10)], inputs.prepare_model()
    print_table_row("Frames", *(len(open_take(stream / "take")) for stream in streams))
    for name in "replay", "classify", "refocus", "refocus --depth 2200 --fusion mean", "stips":
        cells = []
        for stream in streams[0], *streams:  # the first run compiles
            with tempfile.TemporaryDirectory() as temporary_directory:
                take, rig = stream / "take", ("--rig", stream / "rig.toml")
                out = "--out", Path(temporary_directory, "out")
                arguments = {"refocus": (take, *rig, *out), "stips": (next(take.glob("r1c1.*")), *out)}
                command_words = name.split()
                elapsed_s, memory_mb = time_command(
                    *command_words, *arguments.get(command_words[0], (take, *rig, "--model", model))
                )
            cells.append(f"{elapsed_s:.1f} s, {memory_mb:.0f} MB")
        print_table_row(f"`{name}`", *cells[1:])


def benchmark_training(inputs):
    staged_directory = inputs.prepare_staged_takes()
    clips = [clip for clip in read_annotations(staged_directory / "clips.csv") if clip.condition == "clean"]
    clip_subset = [clip for clip in clips if clip.label in {clips[0].label, clips[-1].label}][::2]
    print_table_header("`train`", "Time")
    with tempfile.TemporaryDirectory() as temporary_directory:

        def time_training(selected_clips, cache_name):
            write_annotations(clips_path := Path(temporary_directory, "clips.csv"), selected_clips)
            options = "--rig", staged_directory / "rig.toml", "--out", Path(temporary_directory, "model.onnx")
            cache_directory = f"{temporary_directory}/{cache_name}"
            return f"{time_command('train', clips_path, *options, XDG_CACHE_HOME=cache_directory)[0]:.1f} s"

        time_training(clip_subset[:2], "compiling")
        print_table_row(f"{len(clip_subset)} takes, nothing cached", time_training(clip_subset, "few"))
        print_table_row(f"{len(clips)} takes, nothing cached", time_training(clips, "all"))
        added_clip = next(
            clip for clip in read_annotations(staged_directory / "clips.csv") if clip.condition != "clean"
        )
        print_table_row("After adding one take", time_training([*clips, replace(added_clip, condition="clean")], "all"))


def process_frame_sets(frame_sets, rig, model):
    pipeline = Pipeline(rig, model)
    return [pipeline.process_frame_set(frame_set).gestures for frame_set in frame_sets]


def benchmark_scaling(inputs):
    print_table_header("Cameras", "Mean refocus at 1024x768, per ray", "Median", "Recognition, per view")
    model = load_model(inputs.prepare_model())
    for grid_size in range(2, 6):
        views, rig = generate_noise_views(grid_size, (1024, 768))
        workloads = [partial(ninesight.refocus, views, rig, DEPTH_MM, fusion) for fusion in ("mean", "median")]
        rays_ns = [f"{1e9 * time_s / views.size:.2f} ns" for time_s in measure_cpu_times(*workloads, round_count=8)[1]]
        rig = simulated_rig(grid_size, grid_size, (160, 120), kinect=False)
        frame_sets = list(Simulation(Scene(**PLANT_SCENE_FIELDS, gestures=("wave",), margin_s=0.75), rig))
        (time_s,) = measure_cpu_times(partial(process_frame_sets, frame_sets, rig, model), round_count=2)[1]
        print_table_row(f"{grid_size}x{grid_size}", *rays_ns, f"{1e3 * time_s / len(frame_sets) / grid_size**2:.2f} ms")
    print()
    print_table_header("Image", "Mean refocus of 3x3, per ray", "Median", "STIPs of noise video, per pixel")
    for size in (640, 480), (1280, 720), (1920, 1080):
        (views, rig), video = generate_noise_views(3, size), generate_noise_video(24, size)
        workloads = [partial(ninesight.refocus, views, rig, DEPTH_MM, fusion) for fusion in ("mean", "median")]
        times_s = np.r_[
            measure_cpu_times(*workloads, round_count=8)[1],
            measure_cpu_times(partial(ninesight.detect_stips, video), round_count=1)[1],
        ]
        mean_ns, median_ns, stips_ns = 1e9 * times_s / (views.size, views.size, video.size)
        print_table_row(f"{size[0]}x{size[1]}", f"{mean_ns:.2f} ns", f"{median_ns:.2f} ns", f"{stips_ns:.0f} ns")
