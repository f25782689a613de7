"""The speed benchmarks' inputs, which are generated on first use, and their timing and table output."""

import subprocess
import sys
import time

import cv2
import numpy as np
from scipy import ndimage

from benchmarks.daemon.live_site import prepare_stream_and_model
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.simulate.datasets import write_stream
from ninesight.takes.tables import write_rows

PREVIEW_QUALITY = 80  # of the JPEGs that a node encodes for the see-through stream
PLANT_SCENE_FIELDS = {"subject": 61, "seed": 61, "room": 3, "occluder": "plant"}
# Gestures alternate with fidgets, without a pause.
CONSTANT_MOTION_FIELDS = {
    "gestures": ("wave", "none", "swipe_left", "none", "swipe_right", "none"),
    "pause_s": 0,
    "margin_s": 0,
}


class BenchmarkInputs:
    def __init__(self, directory, shared_directory):
        self.directory, self.shared_directory = directory, shared_directory
        directory.mkdir(parents=True, exist_ok=True)

    def prepare_model(self):
        return prepare_stream_and_model(self.directory)[1]

    def prepare_full_size_stream(self, has_gestures):
        """1024x768 cameras, as uncompressed images, which are cheapest to read."""
        fields = CONSTANT_MOTION_FIELDS if has_gestures else {"subject": None, "gestures": (), "duration_s": 6}
        directory = self.directory / ("moving" if has_gestures else "leaves")
        return prepare_image_stream(directory, Scene(**PLANT_SCENE_FIELDS | fields), (1024, 768), ".pgm")

    def prepare_video_stream(self, repeat_count):
        """Three gestures, repeated `repeat_count` times, as 320x240 videos."""
        directory = self.directory / f"repeats{repeat_count}"
        if not directory.exists():
            scene = Scene(**PLANT_SCENE_FIELDS, margin_s=0.75)
            write_stream(
                directory,
                simulated_rig(kinect=False),
                scene.model_copy(update={"gestures": scene.gestures * repeat_count}),
            )
        return directory

    def prepare_staged_takes(self):
        directory = self.directory / "staged"
        if not directory.exists():
            stage_script, source = (
                self.shared_directory / "baseline/stage.py",
                self.shared_directory / "data/utd-gestures",
            )
            subprocess.run([sys.executable, "-B", stage_script, "clips", source, directory], check=True)
        return directory


def prepare_image_stream(directory, scene, resolution, suffix):
    """A calibrated rig with a Kinect, as a directory of images for each camera, unless `directory` has it already."""
    if not (directory / "rig.toml").exists():
        simulation = Simulation(scene, rig := simulated_rig(resolution=resolution))
        for frame_index, frame_set in enumerate(simulation):
            for name, image in zip([*rig.names, "depth"], [*frame_set.views, frame_set.depth_mm], strict=True):
                path = directory / "take" / name / f"{frame_index:06}{'.pgm' if name == 'depth' else suffix}"
                path.parent.mkdir(parents=True, exist_ok=True)
                options = [cv2.IMWRITE_JPEG_QUALITY, PREVIEW_QUALITY] if path.suffix == ".jpg" else []
                cv2.imwrite(path, image[..., ::-1] if image.ndim == 3 else image, options)
        times_s = ([index / scene.fps] for index in range(len(simulation)))
        write_rows(directory / "take/timestamps.csv", [["time_s"], *times_s])
        events = [(event.label, event.start_s, event.end_s) for event in simulation.events]
        write_rows(directory / "events.csv", [("label", "start_s", "end_s"), *events])
        rig.save(directory / "rig.toml")
    return directory


def generate_noise_video(frame_count, size):
    """Low-pass filtered noise, which changes at every pixel in every frame."""
    volume = ndimage.gaussian_filter(
        np.random.default_rng(1).standard_normal((frame_count, *size[::-1]), "f4"), (1.5, 2, 2)
    )
    return np.clip(128 + 50 * volume / volume.std(), 0, 255).astype(np.uint8)


def measure_cpu_times(*workloads, round_count):
    """Each workload's result and minimum CPU seconds. Runs are interleaved, so that load affects all equally."""
    results, times_s = [workloads[0](), *workloads[1:]], [np.inf] * len(workloads)
    for _ in range(round_count):
        for index, workload in enumerate(workloads):
            start_s = time.process_time()
            results[index] = workload()
            times_s[index] = min(times_s[index], time.process_time() - start_s)
    return results, times_s


def print_table_header(*cells):
    print_table_row(*cells)
    print_table_row(*["---"] * len(cells))


def print_table_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
