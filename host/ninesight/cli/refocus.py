"""`ninesight refocus`: writes a take as images or a video focused on one plane, a focal stack, or depth maps."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ninesight.cli.common import FpsOption, JsonFlag, parse_grid, print_result, track_progress
from ninesight_calibration.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ninesight.common.frames import FrameSet
    from ninesight_calibration.rig import Rig

_BUFFERED_FRAME_COUNT = 3
_DEFAULT_FPS = 10.0  # of the video of a focal stack or of a single frame


class Fusion(StrEnum):
    CLEAR = "clear"
    MEAN = "mean"
    MEDIAN = "median"


@dataclass(frozen=True)
class OutputFrames:
    count: int
    fps: float | None
    frames: Iterator[tuple[NDArray, float, float | None]]  # each image, its time_s and its depth_mm


def refocus_take(
    take: Annotated[Path, typer.Argument(help="An .mcap file or a directory.")],
    out: Annotated[Path, typer.Option(help="The directory for 000000.png onward, or NAME.mp4 for a video.")],
    rig: Annotated[Path | None, typer.Option(help="The rig.toml that describes the cameras.")] = None,
    depth: Annotated[str, typer.Option(metavar="MM|auto", help="The plane; auto follows the hand.")] = "auto",
    fusion: Annotated[
        Fusion | None, typer.Option(help="clear excludes occluded rays. [default: clear; without a rig, mean]")
    ] = None,
    stack: Annotated[
        int | None,
        typer.Option(min=2, max=1000, metavar="COUNT", help="Focus one frame on COUNT planes of the working distance."),
    ] = None,
    frame: Annotated[
        int | None, typer.Option(min=0, metavar="INDEX", help="The frame for --stack, from 0. [default: 0]")
    ] = None,
    depth_map: Annotated[
        bool, typer.Option("--depth-map", help="Write each pixel's depth, as 16-bit millimetres with 0 for unknown.")
    ] = False,
    disparity_px: Annotated[
        float | None, typer.Option(help="For rectified views: the subject's disparity between adjacent views.")
    ] = None,
    grid: Annotated[str | None, typer.Option(metavar="ROWSxCOLS", help="Required by --disparity-px.")] = None,
    fps: FpsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Focus a take on one depth plane, and write an image for each frame.

    Example: ninesight refocus take --rig rig.toml --depth auto --out see-through.mp4
    """
    from ninesight.takes.media import MediaType, get_declared_type
    from ninesight.takes.output_directory import ImageOutputDirectory
    from ninesight.takes.output_video import VIDEO_SUFFIXES, check_output_video, create_video
    from ninesight_calibration.rig import Rig

    is_video = out.suffix.lower() in VIDEO_SUFFIXES or get_declared_type(out) is MediaType.VIDEO
    if is_video:
        check_output_video(out, take)
    output_directory = None if is_video else ImageOutputDirectory(out, r"\d+", take)
    if frame is not None and not stack:
        raise InputError("--frame selects the frame of a focal stack. Give --stack too.")
    if stack and (depth != "auto" or not rig):
        raise InputError("--stack spans the rig's working distance. Give --rig, and no --depth.")
    if depth_map and (depth != "auto" or not rig or stack or fusion or is_video):
        raise InputError("--depth-map needs --rig and a directory as --out, and takes no --depth, --fusion or --stack.")

    if not rig and disparity_px is not None and grid and depth == "auto":
        output = _refocus_at_disparity(take, parse_grid(grid), disparity_px, fusion or Fusion.MEAN, fps, is_video)
    elif not rig or disparity_px is not None or grid is not None:
        raise InputError("Give either --rig, with or without --depth, or both --disparity-px and --grid.")
    elif stack:
        output = _compute_stack(take, Rig.load(rig), stack, frame or 0, fusion or Fusion.CLEAR, fps)
    elif depth_map:
        output = _estimate_depth_maps(take, Rig.load(rig), fps)
    else:
        output = _refocus_at_depth(take, Rig.load(rig), depth, fusion or Fusion.CLEAR, fps, is_video)

    depth_mm = None
    with ExitStack() as resources:
        video = resources.enter_context(create_video(out, output.fps or _DEFAULT_FPS)) if is_video else None
        for index, (image, time_s, depth_mm) in enumerate(track_progress(output.frames, "Refocusing", output.count)):
            if video:
                video.write_image(image, time_s)
            elif output_directory:
                output_directory.write_image(f"{index:06}", image)
            if as_json:
                print_result({"frame": index, "depth_mm": depth_mm}, "", as_json)
    if not as_json:
        print(f"Wrote {output.count} to {out}{f', the last at {depth_mm:.0f} mm' if depth_mm else ''}.")


def _refocus_at_depth(path: Path, rig: Rig, depth: str, fusion: Fusion, fps: float | None, timed: bool) -> OutputFrames:
    from ninesight.focus.refocus import Refocuser
    from ninesight.takes import open_take
    from ninesight.tracking.hand_depth import estimate_hand_depths_mm

    is_automatic = depth.lower() == "auto"
    take, refocuser = open_take(path, rig, fps, timed=timed or is_automatic), Refocuser(rig, fusion)
    if is_automatic:
        estimates_mm = estimate_hand_depths_mm(track_progress(take.frame_sets(), "Finding the hand", len(take)), rig)
        depths_mm = [round(depth_mm, 1) for depth_mm in estimates_mm]
    else:
        depths_mm = [_parse_depth_mm(depth, rig)] * len(take)
    is_known = not is_automatic or len(rig.cameras) > 1 or take.has_depth  # one camera has no parallax

    def refocus_frame(frame_set: FrameSet, depth_mm: float) -> tuple[NDArray, float, float | None]:
        return refocuser(frame_set.views, depth_mm), frame_set.time_ns / 1e9, depth_mm if is_known else None

    def generate_frames() -> Iterator[tuple[NDArray, float, float | None]]:
        with ThreadPoolExecutor(1, "refocus") as executor:  # the caller's thread decodes and encodes meanwhile
            frame_sets = take.frame_sets(colour=True, depth=False)
            yield from executor.map(refocus_frame, frame_sets, depths_mm, buffersize=_BUFFERED_FRAME_COUNT)

    return OutputFrames(len(take), take.fps, generate_frames())


def _parse_depth_mm(text: str, rig: Rig) -> float:
    from ninesight.focus.arguments import check_depth_mm

    try:
        return check_depth_mm(float(text), rig)
    except ValueError, InputError:
        raise InputError(f"--depth {text}: give millimetres, like 2100, or auto.") from None


def _compute_stack(path: Path, rig: Rig, count: int, index: int, fusion: Fusion, fps: float | None) -> OutputFrames:
    from ninesight.focus.refocus import iterate_focal_stack, sample_working_depths_mm
    from ninesight.takes import open_take

    take = open_take(path, rig, fps, timed=False)
    if index >= len(take):
        raise InputError(f"--frame {index}: {path} has {len(take)} frames. Give an index from 0 to {len(take) - 1}.")
    time_s = int(take.times_ns[index]) / 1e9
    frame_sets = take.frame_sets(colour=True, start_s=time_s, depth=False)
    views = next(each.views for each in frame_sets if each.time_ns >= take.times_ns[index])
    depths_mm = sample_working_depths_mm(rig, count).round(1).tolist()
    times_s = [plane / _DEFAULT_FPS for plane in range(count)]
    images = iterate_focal_stack(views, rig, depths_mm, fusion)
    return OutputFrames(count, _DEFAULT_FPS, zip(images, times_s, depths_mm, strict=True))


def _estimate_depth_maps(path: Path, rig: Rig, fps: float | None) -> OutputFrames:
    import numpy as np

    from ninesight.focus.depth_map import DepthMapEstimator
    from ninesight.takes import open_take

    take, estimator = open_take(path, rig, fps, timed=False), DepthMapEstimator(rig)

    def encode_depth_map(depths_mm: NDArray) -> NDArray:
        return np.where(depths_mm <= np.iinfo(np.uint16).max, depths_mm.round(), 0).astype(np.uint16)

    frame_sets = take.frame_sets(colour=True, depth=False)
    frames = ((encode_depth_map(estimator(each.views)), each.time_ns / 1e9, None) for each in frame_sets)
    return OutputFrames(len(take), take.fps, frames)


def _refocus_at_disparity(
    path: Path, grid: tuple[int, int], disparity_px: float, fusion: Fusion, fps: float | None, timed: bool
) -> OutputFrames:
    from ninesight.focus.refocus import refocus_rectified
    from ninesight.takes import open_take

    if fusion == Fusion.CLEAR:
        raise InputError("--fusion clear needs a rig, whose working distance defines the occluders. Use median.")
    if not math.isfinite(disparity_px):
        raise InputError(f"--disparity-px {disparity_px}: give a number of pixels.")
    take = open_take(path, fps=fps, grid=grid, timed=timed)
    frames = (
        (refocus_rectified(each.views, grid, disparity_px, fusion), each.time_ns / 1e9, None)
        for each in take.frame_sets(colour=True, depth=False)
    )
    return OutputFrames(len(take), take.fps, frames)
