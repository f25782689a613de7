"""Refocuses the clip that the daemon stored around a gesture. The function runs in a child process."""

from pathlib import Path

from pydantic import BaseModel

from ninesight.console.preview import encode_data_url
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig


class ClipFrame(BaseModel):
    time_s: float  # from the start of the clip
    url: str


class RefocusedClip(BaseModel):
    frames: list[ClipFrame]


def refocus_clip(path: Path, rig: Rig, depth_mm: float | None) -> RefocusedClip:
    """Nothing is cached, so that deleting a clip deletes all of its images."""
    from ninesight.focus.refocus import Refocuser
    from ninesight.takes import open_take

    if not path.exists():
        raise InputError("This event has no clip. It is still being written, or clips.max_mb has removed it.")
    refocuser = Refocuser(rig, "clear")
    frames = [
        ClipFrame(
            time_s=frame_set.time_ns / 1e9,
            url=encode_data_url(refocuser(frame_set.views, depth_mm or rig.middle_distance_mm)),
        )
        for frame_set in open_take(path, rig).frame_sets(depth=False)
        if any(view is not None for view in frame_set.views)
    ]
    return RefocusedClip(frames=frames)
