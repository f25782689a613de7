"""`ninesight simulate`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ninesight.cli.common import JsonFlag, parse_grid, parse_pair, print_result, track_progress
from ninesight_calibration.errors import InputError

if TYPE_CHECKING:
    from ninesight.simulate import Scene

MAX_PIXEL_COUNT = 60_000_000  # summed over all cameras; 5x5 at 1080p fits, and needs about 1 GB


def simulate_takes(
    out: Annotated[Path, typer.Option(help="A new output directory.")],
    stream: Annotated[bool, typer.Option("--stream", help="One long take of one subject, instead of clips.")] = False,
    gestures: Annotated[
        str | None, typer.Option(help="Comma-separated: wave, swipe_left, swipe_right, circle, push, raise and none.")
    ] = None,
    subject: Annotated[int | None, typer.Option(help="The first subject's index, which seeds the person.")] = None,
    subjects: Annotated[int, typer.Option(min=1, max=1000, help="How many subjects perform the clips.")] = 4,
    repeats: Annotated[int, typer.Option(min=1, max=1000, help="How often each gesture is performed.")] = 2,
    occluder: Annotated[str | None, typer.Option(help="plant, broad_leaves, fence or blinds.")] = None,
    cover: Annotated[float | None, typer.Option(help="The occluded fraction of a view. Default: 0.5.")] = None,
    occluder_mm: Annotated[float | None, typer.Option(help="The occluder's distance. Default: about 900.")] = None,
    occluder_width_mm: Annotated[float | None, typer.Option(help="The width of one leaf or slat.")] = None,
    distance_mm: Annotated[float | None, typer.Option(help="The subject's distance, up to 10000.")] = None,
    range_mm: Annotated[
        tuple[float, float] | None, typer.Option(metavar="NEAR FAR", help="A random distance for each take.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Another seed gives other takes of the same subjects.")] = None,
    scene: Annotated[Path | None, typer.Option(help="A TOML file with any of docs/simulator.md's keys.")] = None,
    grid: Annotated[str, typer.Option(help="ROWSxCOLS.")] = "3x3",
    resolution: Annotated[str, typer.Option(help="WIDTHxHEIGHT.")] = "320x240",
    kinect: Annotated[bool, typer.Option(help="Whether there is a depth sensor.")] = True,
    rig: Annotated[Path | None, typer.Option(help="A rig.toml; overrides the three options above.")] = None,
    width_px: Annotated[
        int | None, typer.Option(min=16, help="Render --rig's views at this width. Recognition needs at most 320.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Render simulated people. Writes takes, clips.csv, and the ground truth in events.csv and rig.toml.

    Example: ninesight simulate --out clips --subjects 4
    """
    from pydantic import ValidationError

    from ninesight.simulate import Scene, simulated_rig
    from ninesight.simulate.datasets import build_clip_scenes, write_clip_set, write_stream
    from ninesight.simulate.rigs import downscale_rig, fit_working_distance
    from ninesight_calibration.rig import Rig
    from ninesight_calibration.toml_file import read_toml

    gesture_names = None if gestures is None else [name.strip() for name in gestures.split(",")]
    occluder_options = {"cover": cover, "occluder_mm": occluder_mm, "occluder_width_mm": occluder_width_mm}
    overrides: dict[str, object] = {"gestures": gesture_names, "subject": subject, "occluder": occluder, "seed": seed}
    overrides |= {"distance_mm": distance_mm, "range_mm": range_mm, **occluder_options}
    scene_values = read_toml(scene, Scene).model_dump() if scene else {}
    if range_mm:
        scene_values.pop("distance_mm", None)
    try:
        base_scene = Scene.model_validate(
            scene_values | {key: value for key, value in overrides.items() if value is not None}
        )
        (rows, cols), size = parse_grid(grid), parse_pair(resolution, "--resolution", "width and height, like 320x240")
        if rig:
            camera_rig = Rig.load(rig)
        else:
            camera_rig = fit_working_distance(simulated_rig(rows, cols, size, kinect=kinect), base_scene)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = first_error["loc"][0] if first_error["loc"] else "scene" if error.title == "Scene" else "grid"
        message = first_error["msg"].removeprefix("Value error, ")
        raise InputError(message + "." if key == "scene" else f"{_format_option(key)}: {message}.") from error
    if width_px:
        camera_rig = downscale_rig(camera_rig, width_px)
    if rig and not (base_scene.distance_mm or base_scene.range_mm):
        _warn_if_out_of_range(base_scene, camera_rig.working_distance_mm)
    pixel_count = sum(math.prod(camera.resolution) for camera in camera_rig.cameras)
    if pixel_count > MAX_PIXEL_COUNT:
        raise InputError(
            f"The cameras have {pixel_count:,} pixels in total; the limit is {MAX_PIXEL_COUNT:,}. "
            "Reduce the grid or the resolution."
        )
    for key, value in occluder_options.items():
        if value and not base_scene.occluder:
            raise InputError(f"{_format_option(key)} {value:g} describes an occluder. Give --occluder too.")

    if stream:
        base_scene, take_count = base_scene.model_copy(update={"gestures": base_scene.gestures * repeats}), 1
        events = write_stream(
            out, camera_rig, base_scene, lambda frames: track_progress(frames, "Rendering", len(frames))
        )
    else:
        first_subject = base_scene.subject or 0
        scenes = build_clip_scenes(base_scene, range(first_subject, first_subject + subjects), repeats)
        take_count = len(scenes)
        events = write_clip_set(out, camera_rig, track_progress(scenes.items(), "Rendering", take_count))
    text = f"Wrote {_format_count(len(events), 'movement')} in {_format_count(take_count, 'take')} to {out}."
    print_result({"out": str(out), "takes": take_count, "movements": len(events)}, text, as_json)


def _warn_if_out_of_range(scene: Scene, working_distance_mm: tuple[float, float]) -> None:
    near_mm, far_mm = scene.subject_range_mm
    if scene.subject is not None and not (working_distance_mm[0] < far_mm and near_mm < working_distance_mm[1]):
        typer.echo(
            f"The subject stands at {near_mm:g} to {far_mm:g} mm, outside the rig's working distance. "
            "Set --distance-mm or --range-mm to change that.",
            err=True,
        )


def _format_option(key: str | int) -> str:
    return f"--{key}".replace("_", "-")


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
