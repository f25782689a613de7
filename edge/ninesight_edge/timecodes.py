"""Frame times of a raw video stream, from the file that `rpicam-vid --save-pts` writes beside it."""

from itertools import pairwise
from pathlib import Path

from ninesight_edge.errors import EdgeError

_HEADER = "# timecode format v2"


def read_timecodes_ns(video: Path, frame_count: int) -> list[int] | None:
    """Return the times from 0 in `NAME.pts` or `NAME.txt`, or None if there is no such file."""
    for path in (video.with_suffix(".pts"), Path(f"{video}.pts"), video.with_suffix(".txt")):
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
        if not text or (path.suffix == ".txt" and not text.startswith(_HEADER)):
            continue
        try:
            times_ns = [round(float(line) * 1e6) for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
        except (ValueError, OverflowError) as error:
            raise EdgeError(f"{path}: {error}. Give one time in milliseconds on each line.") from error
        if len(times_ns) != frame_count or any(later <= earlier for earlier, later in pairwise(times_ns)):
            raise EdgeError(
                f"{path}: {len(times_ns)} times for the {frame_count} frames of {video.name}. "
                "Give one increasing time for each frame."
            )
        return [time_ns - times_ns[0] for time_ns in times_ns]
    return None
