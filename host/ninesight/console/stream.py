"""The see-through view as multipart MJPEG, for a video recorder or Home Assistant.

A low-priority child process renders it, once for all viewers, so that an overload slows the stream and not recognition.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, Full, Queue
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ninesight.common.child_processes import ChildProcess
from ninesight.console import stream_worker
from ninesight.ingest.shot import Shot

if TYPE_CHECKING:
    from ninesight.daemon.service import Daemon

MEDIA_TYPE = "multipart/x-mixed-replace; boundary=frame"
_NICENESS = 5
_VIEWER_TIMEOUT_S = 3.0
_MAX_AGE_S = 1.0
_POLL_INTERVAL_S = 0.008
_RETRY_INTERVAL_S = 2.0
_MAX_DEFOCUS_PX = 0.5
_PENDING_COUNT = 2  # shots in the child process, so that it never waits for the next one's transfer

log = logging.getLogger(__name__)


class _Frames(NamedTuple):
    received_s: float  # when their shot reached the console
    capture_time_s: float  # Unix time
    jpegs: dict[int, bytes]  # by width


_NO_FRAMES = _Frames(0.0, 0.0, {})


class SeeThroughStream:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._viewed_s: dict[int, float] = {}  # when each width was last requested; replaced, never mutated
        self._shots: Queue[tuple[float, Shot]] = Queue(1)
        self._latest = _NO_FRAMES
        self._thread = threading.Thread()
        self._child: ChildProcess | None = None

    async def generate_parts(self, width_px: int) -> AsyncIterator[bytes]:
        """Yield each new frame, or a placeholder once a second: a player would keep showing a stale frame."""
        sent, sent_s = None, -_MAX_AGE_S
        yield b"--frame\r\n"
        while not self._daemon.stopping.is_set():
            now_s, frames = time.monotonic(), self._latest
            self._register_viewer(width_px, now_s)
            if frames is not sent and now_s - frames.received_s < _MAX_AGE_S and width_px in frames.jpegs:
                sent, sent_s = frames, now_s
                yield _format_part(frames.jpegs[width_px], b"X-Timestamp: %.3f\r\n" % frames.capture_time_s)
            elif now_s - sent_s >= _MAX_AGE_S:
                size, sent_s = stream_worker.compute_frame_size(self._daemon.resources.rig, width_px), now_s
                yield _format_part(stream_worker.render_placeholder(size))
            await asyncio.sleep(_POLL_INTERVAL_S)

    def submit_shot(self, shot: Shot) -> None:
        """Replace the queued shot, so that a slow renderer skips frames and adds no delay."""
        with suppress(Empty):
            self._shots.get_nowait()
        if self._child:
            with suppress(Full):
                self._shots.put_nowait((time.monotonic(), shot))

    def close(self) -> None:
        if child := self._child:
            child.kill()

    def _register_viewer(self, width_px: int, now_s: float) -> None:
        self._viewed_s = {width: self._viewed_s[width] for width in self._list_widths()} | {width_px: now_s}
        if not self._thread.is_alive():
            self._thread = threading.Thread(target=self._run_renderer, name="stream", daemon=True)
            self._thread.start()

    def _list_widths(self) -> list[int]:
        now_s = time.monotonic()
        return [width for width, viewed_s in self._viewed_s.items() if now_s - viewed_s < _VIEWER_TIMEOUT_S]

    def _run_renderer(self) -> None:
        try:
            with ChildProcess(_NICENESS) as self._child:
                self._render_shots(self._child)
        except Exception:
            if not self._daemon.stopping.is_set():
                log.exception("the see-through stream failed")
                time.sleep(_RETRY_INTERVAL_S)
        finally:
            self._daemon.receiver.preview_width_px, self._child, self._latest = 0, None, _NO_FRAMES

    def _render_shots(self, child: ChildProcess) -> None:
        from ninesight.focus.geometry import compute_defocus_px

        rig, width_px, depth_mm, pending = None, 0, np.inf, deque[Future]()
        while (widths_px := self._list_widths()) and not self._daemon.stopping.is_set():
            if len(pending) == _PENDING_COUNT:
                pending.popleft().result()
            try:
                received_s, shot = self._shots.get(timeout=0.2)
            except Empty:
                continue
            pipeline = self._daemon.resources.pipeline
            self._daemon.receiver.preview_width_px = max(widths_px) if pipeline else 0
            if not pipeline:
                continue
            if rig is not pipeline.rig or width_px != max(widths_px):
                rig, width_px, depth_mm = pipeline.rig, max(widths_px), pipeline.depth_mm
                child.submit(stream_worker.configure_renderer, rig, width_px).result()
            # A calibrated rig needs new warps for each plane, so a change that nobody could see is ignored.
            size = stream_worker.compute_frame_size(rig, width_px)
            if compute_defocus_px(rig, size, depth_mm, pipeline.depth_mm) > _MAX_DEFOCUS_PX:
                depth_mm = pipeline.depth_mm
            names = (shot.pictures.keys() & rig.names) - pipeline.camera_filter.faults.keys()
            if len(names) >= pipeline.camera_filter.min_cameras:
                pending.append(child.submit(stream_worker.render_frames, shot, names, depth_mm, widths_px))
                capture_time_s = time.time() - (time.monotonic_ns() - shot.time_ns) / 1e9
                pending[-1].add_done_callback(partial(self._publish_frames, received_s, capture_time_s))

    def _publish_frames(self, received_s: float, capture_time_s: float, jpegs: Future[dict[int, bytes]]) -> None:
        if not (jpegs.cancelled() or jpegs.exception()):
            self._latest = _Frames(received_s, capture_time_s, jpegs.result())


def _format_part(jpeg: bytes, headers: bytes = b"") -> bytes:
    """The next boundary is included, since some players show a part only when they reach it."""
    return b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n%b\r\n%b\r\n--frame\r\n" % (len(jpeg), headers, jpeg)
