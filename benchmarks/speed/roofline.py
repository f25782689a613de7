"""Each kernel's time against its single-core roofline: one read of its input, or its arithmetic at the peak rate."""

from functools import partial

import numpy as np

import ninesight
from benchmarks.speed.inputs import generate_noise_video, measure_cpu_times, print_table_header, print_table_row
from benchmarks.speed.kernels import DEPTH_MM, generate_noise_views
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.photo_consistency import sweep_plane
from ninesight.stips.filters import build_gaussian_taps
from ninesight.stips.settings import DEFAULT_SETTINGS, INTEGRATION_RATIO, SIGMA2
from ninesight.tracking.motion import MotionSweep

# Operations per ray, counted from the source. By SIMD lane width, a 16-bit one counts 1/2 and an 8-bit one 1/4.
SAMPLE_OPERATIONS = 9 / 2
MEAN_OPERATIONS = SAMPLE_OPERATIONS + 1 / 2
MEDIAN_OPERATIONS = SAMPLE_OPERATIONS + 2 * 26 / 9 / 4  # 26 exchanges sort nine rays
CONSISTENCY_OPERATIONS = SAMPLE_OPERATIONS + (4 * 10 + 7) / 4 + 6  # four pairs; the blur; the score
MOTION_OPERATIONS = SAMPLE_OPERATIONS + 9


def count_filter_operations_per_pixel():
    """Multiplications and additions in the STIP filters, which process a quarter of each level's pixels."""
    tap_count = 0
    for sigma2 in SIGMA2:
        tap_count += 7 * len(build_gaussian_taps(sigma2))
        for tau2 in DEFAULT_SETTINGS.tau2:
            stride = DEFAULT_SETTINGS.get_frame_stride(tau2)
            variances = tau2, INTEGRATION_RATIO * sigma2 / 4, INTEGRATION_RATIO * tau2 / stride**2
            tap_count += np.dot((3, 12, 6), [len(build_gaussian_taps(variance)) for variance in variances]) / stride
    return 2 * tap_count * sum(0.25 ** (level + 1) for level in range(DEFAULT_SETTINGS.levels))


def benchmark_roofline(_):
    matrix = np.ones((1500, 1500), np.float32)
    peak_flops = 2 * len(matrix) ** 3 / measure_cpu_times(lambda: matrix @ matrix, round_count=4)[1][0]
    print(f"One core multiplies float32 matrices at {peak_flops / 1e9:.0f} billion operations a second.\n")

    (views, rig), (small_views, small_rig) = generate_noise_views(3, (1024, 768)), generate_noise_views(3, (160, 120))
    planes, present, video = DepthPlanes(small_rig, (160, 120)), np.ones(9, bool), generate_noise_video(60, (160, 120))
    buffer, best_scores = np.zeros((3, 9, small_views[0].size), np.uint8), np.zeros_like(small_views)
    consistency_sweep = partial(
        sweep_plane,
        small_views,
        small_views // 16,
        planes.build_shift_plan(DEPTH_MM, present),
        buffer,
        best_scores,
        small_views,
    )
    sweep = MotionSweep(planes, rig.working_distance_mm, 9)
    motion_sweep = partial(sweep.compute_energy, small_views, best_scores, small_views, present, sweep.depths_mm)
    print_table_header("Kernel", "Time", "Reading the input", "Arithmetic", "Over the larger")
    for name, workload, data, operations in (
        (
            "Mean refocus, 3x3 of 1024x768",
            partial(ninesight.refocus, views, rig, DEPTH_MM, "mean"),
            views,
            MEAN_OPERATIONS,
        ),
        (
            "Median refocus, the same",
            partial(ninesight.refocus, views, rig, DEPTH_MM, "median"),
            views,
            MEDIAN_OPERATIONS,
        ),
        ("Occluder sweep, one plane of 3x3 of 160x120", consistency_sweep, small_views, CONSISTENCY_OPERATIONS),
        (
            f"Motion sweep, {len(sweep.depths_mm)} planes of the same",
            motion_sweep,
            small_views,
            MOTION_OPERATIONS * len(sweep.depths_mm),
        ),
        (
            "STIPs, 60 frames of 160x120",
            partial(ninesight.detect_stips, video),
            video,
            count_filter_operations_per_pixel(),
        ),
    ):
        times_s = *measure_cpu_times(workload, data.max, round_count=20)[1], operations * data.size / peak_flops
        print_table_row(
            name, *(f"{1e3 * time_s:.3g} ms" for time_s in times_s), f"{times_s[0] / max(times_s[1:]):.1f}x"
        )
