"""The capture time of each frame in a directory take, and the grouping of frames into sets."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ninesight.takes.image_sequence import ImageSequence
from ninesight.takes.layout import DEPTH_COLOUR
from ninesight.takes.take import Times, estimate_period_ns
from ninesight.takes.timestamps import ALL_CAMERAS, read_timestamps
from ninesight.takes.video import VideoReader
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import DEPTH_CAMERA
from ninesight_edge.errors import EdgeError
from ninesight_edge.frame_names import pair_frames
from ninesight_edge.timecodes import read_timecodes_ns

Track = ImageSequence | VideoReader


def resolve_frame_times(
    take: Path, tracks: Mapping[str, Track], cameras: Collection[str], fps: float | None, timed: bool
) -> tuple[dict[str, Times], Collection[str]]:
    """Return each track's frame times, and the names of the tracks that were paired by their file names.

    The sources, by priority: timestamps.csv, a video's own times, `fps`, the videos beside it, times in file names.
    """
    is_raw_file = not take.is_dir() and any(isinstance(t, VideoReader) and t.times_ns is None for t in tracks.values())
    entries = (take.parent if is_raw_file else take).glob("*")
    table = next((entry for entry in entries if entry.name.lower() == "timestamps.csv"), None)
    listed = read_timestamps(table, tracks) if table else {}
    shared_ns = listed.get(ALL_CAMERAS)
    times: dict[str, Times] = {}
    sequences: dict[str, ImageSequence] = {}
    for name, track in tracks.items():
        listed_ns = listed.get(name, listed.get(DEPTH_CAMERA) if name == DEPTH_COLOUR else None)
        if listed_ns is not None:
            if len(listed_ns) != len(track):
                raise _make_count_error(table, len(listed_ns), name, len(track))
            times[name] = listed_ns
        elif listed and shared_ns is None and name in cameras:
            raise InputError(f"{table}: there are no times for {name}. Add them, under that name.")
        elif isinstance(track, ImageSequence):
            sequences[name] = track
        elif shared_ns is not None and len(shared_ns) == len(track):
            times[name] = shared_ns
        elif (video_ns := _resolve_video_times(track)) is not None:
            times[name] = video_ns
        elif shared_ns is not None:
            raise _make_count_error(table, len(shared_ns), name, len(track))
        elif fps or not timed or len(track) == 1:
            times[name] = _space_evenly(np.arange(len(track)), fps)
        else:
            raise InputError(
                f"{track.path}: this raw stream has no frame times. Give --fps, or add {track.path.stem}.pts or "
                "timestamps.csv."
            )
    if not sequences:
        return times, ()
    if shared_ns is not None and all(len(sequence) == len(shared_ns) for sequence in sequences.values()):
        return times | dict.fromkeys(sequences, shared_ns), ()

    try:
        pairing = pair_frames({name: [file.stem for file in sequence.files] for name, sequence in sequences.items()})
    except EdgeError as error:
        raise InputError(f"{take}: {error}") from error
    indices, video_ns = pairing.frame_indices, max(times.values(), key=len, default=None)
    if shared_ns is not None:
        if len(shared_ns) != len(indices) and len(shared_ns) <= indices[-1]:
            raise _make_count_error(table, len(shared_ns), next(iter(sequences)), indices[-1] + 1)
        instants_ns = shared_ns if len(shared_ns) == len(indices) else shared_ns[indices]
    elif not fps and video_ns is not None:
        clamped = np.minimum(indices, len(video_ns) - 1)
        instants_ns = video_ns[clamped] + (indices - clamped) * round(estimate_period_ns(video_ns) or 1e9)
    elif not fps and pairing.times_ns is not None:
        instants_ns = pairing.times_ns
    elif fps or not timed or len(indices) == 1:
        instants_ns = _space_evenly(indices, fps)
    else:
        raise InputError(f"{take}: the images have no frame rate. Give --fps, or add timestamps.csv.")
    return times | {name: instants_ns[instants] for name, instants in pairing.instants.items()}, sequences.keys()


def build_timeline(camera_times: Sequence[Times], reference: int) -> Times:
    """Return the times of the sets: those of a camera at the median rate, with its gaps filled from the others."""
    periods = [estimate_period_ns(times) for times in camera_times]
    median = sorted(periods)[len(periods) // 2]
    order = sorted(range(len(periods)), key=lambda i: (abs(periods[i] - median) > median / 20, i != reference))
    times_ns = camera_times[order[0]]
    for index in order[1:]:
        is_unmatched = find_nearest_frames(times_ns, camera_times[index], 0.75 * median) < 0
        times_ns = np.union1d(times_ns, camera_times[index][is_unmatched])
    return times_ns


def find_nearest_frames(frames_ns: Times, targets_ns: Times, tolerance_ns: float) -> NDArray[np.int64]:
    """Return the index of the frame nearest to each target time, or -1 if none is within `tolerance_ns`."""
    midpoints_ns = (frames_ns[:-1] + frames_ns[1:]) // 2 + 1000  # a tie, to within rounding, selects the earlier frame
    index = np.searchsorted(midpoints_ns, targets_ns)
    return np.where(abs(frames_ns[index] - targets_ns) <= tolerance_ns, index, -1)


def _resolve_video_times(video: VideoReader) -> Times | None:
    if video.times_ns is not None:
        return video.times_ns
    try:
        times_ns = read_timecodes_ns(video.path, len(video))
    except EdgeError as error:
        raise InputError(str(error)) from error
    return None if times_ns is None else np.array(times_ns)


def _space_evenly(frame_indices: NDArray[np.int64], fps: float | None) -> Times:
    return np.rint(frame_indices * 1e9 / (fps or 1)).astype(np.int64)


def _make_count_error(table: Path | None, time_count: int, name: str, frame_count: int) -> InputError:
    return InputError(f"{table}: {time_count} times for {name}'s {frame_count} frames. Give one for each.")
