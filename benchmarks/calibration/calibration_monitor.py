"""The calibration monitor on simulated scenes: false alarms, detection time and CPU cost.

    python -m benchmarks.calibration.calibration_monitor [SECONDS]

Scenes are rendered at 6 fps, as the monitor samples only a few frame sets a second. Its cost is stated at 30 fps.
"""

import sys
import time
from dataclasses import replace

import cv2
import numpy as np

from ninesight.monitoring.calibration import CalibrationMonitor
from ninesight.simulate import Scene, Simulation, simulated_rig

SCENES = {
    "open": {"occluder": None},
    "plant": {},
    "gale, free-running": {"wind": 4, "free_running": True},
    "lights switched": {"switches": tuple((t, (0.3, 1.0)[t // 7 % 2]) for t in range(7, 200, 7))},
    "dusk, broad leaves": {"occluder": "broad_leaves", "light": 0.1, "gain": 6},
    "fence": {"occluder": "fence"},
    "blinds": {"occluder": "blinds"},
}


def make_warp_fault(camera, shift_px=0.0, roll_deg=0.0, zoom=1.0):
    matrix = cv2.getRotationMatrix2D((79.5, 59.5), roll_deg, zoom)
    matrix[:, 2] += 0.8 * shift_px, 0.6 * shift_px
    return lambda views: {camera: cv2.warpAffine(views[camera], matrix, (160, 120), borderMode=cv2.BORDER_REFLECT)}


FAULTS = {
    "misaligned 0.4 degrees": ("misaligned", make_warp_fault(4, 1.4)),
    "misaligned 3 degrees": ("misaligned", make_warp_fault(0, 10.5)),
    "rolled 3 degrees": ("misaligned", make_warp_fault(5, roll_deg=3)),
    "cropped by 1.5": ("re-cropped", make_warp_fault(4, zoom=1.5)),
    "swapped": ("swapped", lambda views: {1: views[4], 4: views[1]}),
}


def measure_detection_time(rig, frame_sets, cause, inject_fault):
    """Return the time from a cold start until exactly the faulty cameras are reported, noting a wrong cause."""
    monitor = CalibrationMonitor(rig)
    for frame_set in frame_sets:
        faulty_views = inject_fault(frame_set.views)
        monitor.process_frame_set(
            replace(frame_set, views=[faulty_views.get(index, view) for index, view in enumerate(frame_set.views)])
        )
        if monitor.faults.keys() - {rig.names[index] for index in faulty_views}:
            return "WRONG CAMERA"
        if len(monitor.faults) == len(faulty_views):
            is_cause_correct = all(cause in fault for fault in monitor.faults.values())
            return f"{frame_set.time_ns / 1e9:.0f} s{'' if is_cause_correct else ', other cause'}"
    return "missed"


if __name__ == "__main__":
    cv2.setNumThreads(1)
    duration_s, costs_ms = int(sys.argv[1]) if len(sys.argv) > 1 else 120, []
    print(f"| Scene | False alarms in {duration_s} s | {' | '.join(FAULTS)} |\n" + "| --- " * (len(FAULTS) + 2) + "|")
    for seed, (name, changes) in enumerate(SCENES.items(), 20):
        rig = simulated_rig(resolution=(160, 120), kinect=False, seed=seed)
        scene = {"seed": seed, "gestures": ("wave", "push") * (duration_s // 8), "occluder": "plant", "cover": 0.6}
        frame_sets = list(Simulation(Scene(subject=seed, fps=6, duration_s=duration_s, **scene | changes), rig))
        monitor, alarms = CalibrationMonitor(rig), set()
        monitor.compile_kernels()
        start_s = time.process_time()
        for frame_set in frame_sets:
            monitor.process_frame_set(frame_set)
            alarms |= {*monitor.faults, *monitor.notes}
        costs_ms.append((time.process_time() - start_s) / (len(frame_sets) * 5) * 1e3)
        detection_times = [measure_detection_time(rig, frame_sets, *fault) for fault in FAULTS.values()]
        print(f"| {name} | {alarms or 0} | {' | '.join(detection_times)} |")
    print(f"CPU per set at 30 fps: {np.mean(costs_ms):.3f} ms")
