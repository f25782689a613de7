"""Writes simulations in the layout of real recordings, with their ground truth."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path

from ninesight.common.frames import FrameSet
from ninesight.simulate.person import MovementAnnotation
from ninesight.simulate.scene import Scene
from ninesight.simulate.simulation import Simulation
from ninesight.takes import Annotation, write_annotations, write_take
from ninesight.takes.tables import write_rows
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import check_new_directory
from ninesight_calibration.rig import Rig

STREAM_NAME = "take"


def build_clip_scenes(scene: Scene, subjects: Iterable[int], repeats: int) -> dict[str, Scene]:
    """Map take names to single-movement scenes: `repeats` for each subject and each of `scene.gestures`."""
    takes = list(product(subjects, dict.fromkeys(scene.gestures), range(repeats)))
    return {
        f"s{subject}_{name}_{repeat}": scene.model_copy(
            update={"subject": subject, "gestures": (name,), "seed": scene.seed * len(takes) + index}
        )
        for index, (subject, name, repeat) in enumerate(takes)
    }


def write_clip_set(directory: Path, rig: Rig, scenes: Iterable[tuple[str, Scene]]) -> list[MovementAnnotation]:
    """Write a take for each named single-movement scene, with `clips.csv`, `events.csv` and `rig.toml`."""
    check_new_directory(directory)
    annotations, events = [], []
    for name, scene in scenes:
        simulation = Simulation(scene, rig)
        subject_events = [event for event in simulation.events if event.subject == scene.subject]
        if not subject_events:
            raise InputError(f"{name}: the take ends before its movement does. Increase duration_s, or omit it.")
        write_take(directory / name, rig.names, simulation, scene.fps)
        condition = "occluded" if scene.occluder and scene.cover else "clean"
        annotations.append(Annotation(directory / name, subject_events[0].label, f"s{scene.subject}", condition))
        events += [(name, event) for event in simulation.events]
    _write_ground_truth(directory, rig, events)
    write_annotations(directory / "clips.csv", annotations)
    return [event for _, event in events]


def write_stream(
    directory: Path, rig: Rig, scene: Scene, wrap_frames: Callable[[Simulation], Iterable[FrameSet]] = iter
) -> list[MovementAnnotation]:
    """Write one long take, with `events.csv` and `rig.toml`. `wrap_frames` may report progress."""
    check_new_directory(directory)
    simulation = Simulation(scene, rig)
    write_take(directory / STREAM_NAME, rig.names, wrap_frames(simulation), scene.fps)
    _write_ground_truth(directory, rig, [(STREAM_NAME, event) for event in simulation.events])
    return simulation.events


def _write_ground_truth(directory: Path, rig: Rig, events: Sequence[tuple[str, MovementAnnotation]]) -> None:
    rig.save(directory / "rig.toml")
    rows: list[tuple] = [("path", "label", "subject", "start_s", "end_s", "hand", "depth_mm")]
    for path, event in events:
        times_s = f"{event.start_s:.3f}", f"{event.end_s:.3f}"
        rows.append((path, event.label, f"s{event.subject}", *times_s, event.hand, round(event.depth_mm)))
    write_rows(directory / "events.csv", rows)
