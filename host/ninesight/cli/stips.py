"""`ninesight stips`: a video's space-time interest points, in the text format of Laptev's STIP 2.0."""

from pathlib import Path
from typing import Annotated

import typer

from ninesight.cli.common import JsonFlag, print_result, track_progress


def write_stips(
    video: Annotated[Path, typer.Argument(help="A video file.")],
    out: Annotated[Path, typer.Option(help="The text file to write.")],
    as_json: JsonFlag = False,
) -> None:
    """Find a video's space-time interest points, with HOG and HOF.

    Example: ninesight stips walk.avi --out walk.txt
    """
    from itertools import chain

    from ninesight.stips.detect import StipStream
    from ninesight.stips.points import sort_stips
    from ninesight.stips.text_format import HEADER, format_stips
    from ninesight.takes import open_take
    from ninesight_calibration.files import atomic_write, check_replaceable

    check_replaceable(out, HEADER)
    take = open_take(video, grid=(1, 1), timed=False)
    views = (each.views[0] for each in track_progress(take.frame_sets(depth=False), "Detecting", len(take)))
    frames = (view for view in views if view is not None)
    first_frame, count = next(frames), 0
    with atomic_write(out) as temporary_path, temporary_path.open("wb") as file:
        file.write(f"{HEADER}# {' '.join(video.stem.splitlines())}\n".encode(errors="replace"))
        for batch in filter(None, StipStream(first_frame.shape).follow(chain([first_frame], frames))):
            file.write(format_stips(sort_stips(batch), (len(take), *first_frame.shape)))
            count += len(batch)
    print_result({"path": str(out), "frames": len(take), "points": count}, f"Wrote {count} points to {out}.", as_json)
