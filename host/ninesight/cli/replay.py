"""`ninesight replay`: runs a take through the daemon's pipeline."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from ninesight.cli.common import FpsOption, JsonFlag, ModelOption, RigOption, print_result, track_progress


def replay_take(
    take: Annotated[Path, typer.Argument(help="A video, an .mcap file or a directory.")],
    model: ModelOption,
    rig: RigOption = None,
    fps: FpsOption = None,
    min_cameras: Annotated[int | None, typer.Option(min=1, help="As in the site's settings.")] = None,
    config: Annotated[
        Path | None, typer.Option(help="A site.toml whose thresholds, zones and cool-downs apply.")
    ] = None,
    print_all: Annotated[
        bool, typer.Option("--all", help="Also print each rejected movement, with its reason.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print the events that the daemon raises on a take, at maximum speed.

    Example: ninesight replay today.mcap --model gestures.onnx --rig rig.toml
    """
    from ninesight.common.events import Gesture
    from ninesight.common.frames import FrameSet
    from ninesight.daemon.settings import Site
    from ninesight.recognition.model_file import load_model
    from ninesight.recognition.pipeline import Pipeline
    from ninesight.recognition.rules import EventRules
    from ninesight.takes import open_take
    from ninesight.takes.sidecar_rig import load_take_rig
    from ninesight_calibration.rig import Rig

    site, gesture_model = Site.load(config) if config else Site(), load_model(model)
    rules = EventRules(site.gestures, site.zones)
    rules.check_labels(gesture_model.labels, str(model))
    pipeline = Pipeline(
        Rig.load(rig) if rig else load_take_rig(take, None), gesture_model, min_cameras or site.min_cameras, rules=rules
    )
    source = open_take(take, pipeline.rig, fps)

    def read_sets_and_print_faults() -> Iterator[FrameSet]:
        reported_faults = set[tuple[str, str]]()
        for frame_set in track_progress(source.frame_sets(), "Replaying", len(source)):
            yield frame_set
            for name, fault in pipeline.camera_filter.faults.items() - reported_faults:
                typer.echo(f"At {frame_set.time_ns / 1e9:.1f} s, {name} {fault}", err=True)
                reported_faults.add((name, fault))

    gesture_count = 0
    for event in pipeline.process_stream(read_sets_and_print_faults()):
        gesture_count += isinstance(event, Gesture)
        if print_all or isinstance(event, Gesture):
            print_result(event.to_json_object(), str(event), as_json)
    if not as_json:
        print(f"{gesture_count} gesture{'s' * (gesture_count != 1)} in {source.duration_s:.1f} s.")
