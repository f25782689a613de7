"""Stores frames on request: continuous recordings, and clips around gestures."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ninesight.common.events import Gesture
from ninesight.common.frames import FrameSet
from ninesight.common.worker import Worker
from ninesight.daemon.outputs import Record
from ninesight.daemon.settings import ClipSettings
from ninesight.ingest.shot import Shot
from ninesight.takes import McapWriter

_MAX_BACKLOG = 150  # frame sets that may wait for the disk
_MAX_GESTURE_S = 8

log = logging.getLogger(__name__)


class Recording:
    """Writes every frame set in order, or stops with an error message, so that the file has no gap."""

    def __init__(self, path: Path, names: Sequence[str], crops: dict[str, tuple[int, ...]] | None = None) -> None:
        self.path, self.names, self.error_message = path, tuple(names), ""
        self._writer = McapWriter(path, names, crops)
        self._worker = Worker("recording", _MAX_BACKLOG)
        self._failed = False

    def add_shot(self, shot: Shot, origin_ns: int) -> None:
        if self.error_message:
            return
        jpegs = [_get_original_jpeg(shot, name) if name in shot.pictures else None for name in self.names]
        # Omit the decoded images, which would exhaust memory while the disk is slow.
        views = [None if jpeg else shot.pictures.get(name) for name, jpeg in zip(self.names, jpegs, strict=True)]
        frame_set = replace(shot.to_frame_set(self.names, origin_ns), views=views)
        if not self._worker.try_submit(partial(self._write_frame_set, frame_set, jpegs)):
            self.error_message = f"the recording {self.path} stopped, as the disk is too slow"

    def close(self) -> int:
        """Finish the file, and return its number of frame sets."""
        self._worker.close(timeout_s=60, last_job=self._close_writer)
        return self._writer.set_count

    def _write_frame_set(self, frame_set: FrameSet, jpegs: list[bytes | None]) -> None:
        if not self._failed:
            try:
                self._writer.write_frame_set(frame_set, jpegs)
            except Exception as error:
                self._set_error(error)

    def _close_writer(self) -> None:
        try:
            self._writer.close()
        except OSError as error:
            self._set_error(error)

    def _set_error(self, error: Exception) -> None:
        self._failed, self.error_message = (
            True,
            f"the recording {self.path} stopped ({getattr(error, 'strerror', error)})",
        )
        log.error("%s", self.error_message, exc_info=not isinstance(error, OSError))


def _get_original_jpeg(shot: Shot, name: str) -> bytes | None:
    """The node's JPEG, unless the host downscaled it: a replay would downscale it to slightly different values."""
    frame = shot.frames[name].frame
    return frame.pixels if frame.encoding == "jpeg" and shot.pictures[name].shape[::-1] == frame.size else None


class EventClipRecorder:
    """Stores the frames around each gesture as a take, and deletes the oldest clips to stay under `max_mb`."""

    def __init__(self, settings: ClipSettings, directory: Path) -> None:
        self._settings, self._directory = settings, directory
        self._camera_names: Sequence[str] = ()
        self._frame_sets: deque[FrameSet] = deque()
        self._pending_records: deque[Record[Gesture]] = deque()
        self._worker = Worker(f"writing a clip to {directory}", 4)

    @property
    def error_message(self) -> str:
        error = self._worker.error
        return f"cannot write clips to {self._directory} ({getattr(error, 'strerror', error)})" if error else ""

    def add_frame_set(self, frame_set: FrameSet, camera_names: Sequence[str]) -> None:
        if camera_names != self._camera_names:  # a reload has changed the rig
            self._submit_clips(math.inf)
            self._frame_sets.clear()
            self._camera_names = camera_names
        self._frame_sets.append(frame_set)
        now_s, margin_s = frame_set.time_ns / 1e9, self._settings.margin_s
        self._submit_clips(now_s - margin_s)
        while self._frame_sets[0].time_ns / 1e9 < now_s - _MAX_GESTURE_S - 2 * margin_s:
            self._frame_sets.popleft()

    def add_gesture(self, record: Record[Gesture]) -> None:
        self._pending_records.append(record)

    def close(self) -> None:
        self._submit_clips(math.inf)
        self._worker.close()

    def _submit_clips(self, max_end_s: float) -> None:
        while self._pending_records and self._pending_records[0].event.end_s <= max_end_s:
            record = self._pending_records.popleft()
            start_ns, path = (
                (record.event.start_s - self._settings.margin_s) * 1e9,
                self._directory / f"{record.id}.mcap",
            )
            frame_sets = [frame_set for frame_set in self._frame_sets if frame_set.time_ns >= start_ns]
            if frame_sets and not self._worker.try_submit(
                partial(self._write_clip, path, self._camera_names, frame_sets)
            ):
                log.warning("%s was not stored, because the disk is too slow", path)

    def _write_clip(self, path: Path, camera_names: Sequence[str], frame_sets: list[FrameSet]) -> None:
        try:
            with McapWriter(path, camera_names) as writer:
                for frame_set in frame_sets:
                    writer.write_frame_set(frame_set)
        finally:
            self._delete_oldest_clips(path)

    def _delete_oldest_clips(self, newest_path: Path) -> None:
        # Only files named by an event id, so that a user's own files are never deleted.
        paths = self._directory.glob("[0-9a-f]" * 32 + ".mcap")
        remaining_bytes = self._settings.max_mb * 1e6
        for path in sorted(paths, key=lambda path: (path == newest_path, path.stat().st_mtime_ns), reverse=True):
            remaining_bytes -= path.stat().st_size
            if remaining_bytes < 0:
                path.unlink()
