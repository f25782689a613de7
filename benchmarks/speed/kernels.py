"""Refocusing and STIP detection through the Python API, against the textbook baseline."""

from functools import partial

import cv2
import numpy as np
import stage
import textbook

import ninesight
from benchmarks.speed.inputs import generate_noise_video, measure_cpu_times, print_table_header, print_table_row
from ninesight.focus.geometry import compute_parallax_px_mm
from ninesight.simulate import simulated_rig

DEPTH_MM = 2137  # gives no integer shifts


def generate_noise_views(grid_size, size, calibrated=False):
    rig = simulated_rig(grid_size, grid_size, size, kinect=False)
    views = np.random.default_rng(0).integers(0, 256, (grid_size * grid_size, *size[::-1]), np.uint8)
    return views, rig if calibrated else rig.model_copy(update={"camera": ()})


def build_remap_baseline(views, rig):
    """The mean of a calibrated rig by `cv2.remap`, with cached maps, and `cv2.accumulate`."""
    target = rig.cameras[rig.reference]
    rays = target.unproject_pixels(target.make_pixel_grid())
    points_mm = DEPTH_MM * rays / rays[..., 2:]
    maps = [cv2.split(camera.project_points(points_mm).astype(np.float32)) for camera in rig.cameras]

    def compute_mean():
        total = np.zeros(views.shape[1:], np.float32)
        for view, (xs, ys) in zip(views, maps, strict=True):
            cv2.accumulate(cv2.remap(view, xs, ys, cv2.INTER_LINEAR), total)
        return cv2.convertScaleAbs(total, alpha=1 / len(views))

    return compute_mean


def benchmark_calibrated_mean():
    views, rig = generate_noise_views(3, (1024, 768), calibrated=True)
    workloads = partial(ninesight.refocus, views, rig, DEPTH_MM, "mean"), build_remap_baseline(views, rig)
    description = "Mean refocus, 3x3 of 1024x768, calibrated, against `cv2.remap`"
    print_comparison(description, measure_cpu_times(*workloads, round_count=8)[1])


def print_comparison(description, times_s, count=1, note=""):
    ninesight_ms, textbook_ms = (1e3 * time_s / count for time_s in times_s)
    print_table_row(
        description, f"{ninesight_ms:.2f} ms", f"{textbook_ms:.1f} ms", f"{textbook_ms / ninesight_ms:.1f}x", note
    )


def benchmark_kernels(inputs):
    print_table_header("Work", "Ninesight", "Textbook", "Ratio", "Points")
    for grid_size, size, calibrated in (
        (3, (1024, 768), 0),
        (3, (1024, 768), 1),
        (2, (640, 480), 0),
        (5, (1920, 1080), 0),
    ):
        views, rig = generate_noise_views(grid_size, size, calibrated)
        shifts_px = compute_parallax_px_mm(rig, size) / DEPTH_MM
        for fusion, textbook_function in ("mean", textbook.refocus), ("median", textbook.refocus_median):
            workloads = (
                partial(ninesight.refocus, views, rig, DEPTH_MM, fusion),
                partial(textbook_function, views, shifts_px),
            )
            description = (
                f"{fusion.title()} refocus, {grid_size}x{grid_size} of {size[0]}x{size[1]}{', calibrated' * calibrated}"
            )
            print_comparison(description, measure_cpu_times(*workloads, round_count=8)[1])
    benchmark_calibrated_mean()
    recorded_video = stage.load(inputs.shared_directory / "data/arm-gestures-rgb/arms-sideways_s1_t2.avi").shade[:60]
    for size in (160, 120), (640, 480):
        resized = np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in recorded_video])
        for name, video in ("noise", generate_noise_video(60, size)), ("real", resized):
            workloads = partial(ninesight.detect_stips, video), partial(textbook.stips, video)
            (ninesight_result, textbook_result), times_s = measure_cpu_times(*workloads, round_count=2)
            counts = f"{len(ninesight_result)} and {len(textbook_result[0])}"
            print_comparison(f"STIPs per frame, {name} video at {size[0]}x{size[1]}", times_s, len(video), counts)
