"""The daemon's frame loop: receive a frame set, run the pipeline, dispatch its events."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self

import cv2

from ninesight.common.events import Fault, FaultKind, Gesture, Health, Movement
from ninesight.daemon.dispatcher import EventDispatcher
from ninesight.daemon.health import CHECK_INTERVAL_NS, HealthMonitor
from ninesight.daemon.health_reporter import HealthReporter
from ninesight.daemon.live import Live
from ninesight.daemon.outputs import Output
from ninesight.daemon.resources import ResourceLoader, RuntimeResources
from ninesight.daemon.settings import Site
from ninesight.ingest.shot import Shot
from ninesight.monitoring.frame_rate import MAX_GAP_NS
from ninesight_calibration.errors import InputError
from ninesight_edge import systemd

if TYPE_CHECKING:
    from ninesight.daemon.recording import EventClipRecorder, Recording

_MID_STREAM_SEQUENCE = 30  # a first frame with a higher sequence number comes from a node that was already running

log = logging.getLogger(__name__)


class Daemon:
    """One thread calls `run_frame_loop`. Others may read attributes, set `stopping`, and submit calls."""

    resources: RuntimeResources

    def __init__(self, site: Site, outputs: Sequence[Output] = ()) -> None:
        cv2.setNumThreads(0)  # on views this small, a thread pool costs more than it saves
        self.site = site
        self.stopping = threading.Event()
        self.shot_listeners: list[Callable[[Shot], None]] = []  # called on the frame loop, so they must not block
        self._origin_ns: int | None = None  # stream time 0 on the monotonic clock: the first frame set
        self._skip_until_ns = 0
        self._is_stream_ended = True
        self._paused_resources: RuntimeResources | None = None
        self.recording: Recording | None = None
        self._clip_recorder: EventClipRecorder | None = None
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future]] = SimpleQueue()

        with ExitStack() as stack:
            self._loader = stack.enter_context(closing(ResourceLoader(site, self._activate_from_loader)))
            self.receiver = stack.enter_context(Live(site, size=self._loader.resources.view_size))
            self.dispatcher = stack.enter_context(closing(EventDispatcher(site, outputs)))
            self.dispatcher.open_network_outputs(self.receiver.listener)
            if site.clips:
                from ninesight.daemon.recording import EventClipRecorder

                self._clip_recorder = EventClipRecorder(site.clips, site.data_dir / "clips")
                stack.callback(self._clip_recorder.close)
            self._activate_resources(self._loader.resources)
            self._health_monitor = HealthMonitor(self.receiver, site)
            self.health_reporter = HealthReporter(self.dispatcher, self._check_health(time.monotonic_ns()))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self._stack.close()

    def run_frame_loop(self) -> None:
        log.info("listening at %s%s", self.site.listen, ", encrypted" if self.receiver.keyring else "")
        self._loader.start_file_polling()
        systemd.notify_systemd("READY=1")
        try:
            while not self.stopping.is_set():
                self.run_iteration()
            systemd.notify_systemd("STOPPING=1")
            self._dispatch_pending_events()
        except Exception as error:
            log.critical("the daemon has crashed", exc_info=True)
            self.health_reporter.report_stop(f"the daemon has crashed: {error!r}")
            raise SystemExit(1) from error
        self.health_reporter.report_stop("the daemon has stopped")

    def run_iteration(self) -> None:
        pipeline = self.resources.pipeline
        shot = self.receiver.poll_shot(0.01 if pipeline and pipeline.has_pending_classifications else 0.1)
        # Directly after the poll; after a long computation, every node would appear silent.
        if (now_ns := time.monotonic_ns()) - self.health_reporter.checked_ns >= CHECK_INTERVAL_NS:
            self.health_reporter.report_health(self._check_health(now_ns), now_ns)
        if shot:
            self._process_shot(shot)
        elif pipeline and self.receiver.has_ended and not self._is_stream_ended:
            self._is_stream_ended = True
            self._dispatch_events(pipeline.end_stream().events)
        elif pipeline:
            self._dispatch_events(pipeline.collect_events())
        self._run_queued_calls()

    def submit_call[Result](self, function: Callable[[], Result]) -> Future[Result]:
        """Run `function` on the frame loop, between two frame sets."""
        future: Future[Result] = Future()
        self._calls.put((function, future))
        return future

    def request_reload(self) -> Future[None]:
        """Read the rig and the model again, while recognition continues."""
        return self._loader.request_reload()

    def pause_recognition(self, reason: str) -> None:
        """Stop recognition, and pass every camera to the listeners at full size. Only for the frame loop."""
        if self.recording:
            raise InputError(f"{self.recording.path} is being recorded. Restart the daemon without --record.")
        self._dispatch_pending_events()
        self._paused_resources = self._paused_resources or self.resources
        self.resources = RuntimeResources(None, reason)
        self.receiver.rig, self.receiver.requested_size, self.receiver.colour = None, None, True
        self.receiver.set_timeouts(True)

    def resume_recognition(self) -> None:
        """Undo `pause_recognition`. Only for the frame loop."""
        if resources := self._paused_resources:
            self._paused_resources, self.receiver.colour = None, False
            self.receiver.set_timeouts(False)
            self._activate_resources(resources)

    def start_recording(self, path: Path) -> None:
        """Store every processed frame set until the daemon exits. Call this before `run_frame_loop`."""
        from ninesight.daemon.recording import Recording

        if not self.resources.rig:
            raise InputError(f"{path}: {self.resources.missing_step}")
        self.recording = self._stack.enter_context(closing(Recording(path, self.resources.rig.names)))

    def _process_shot(self, shot: Shot) -> None:
        if self._origin_ns is None:
            self._origin_ns = shot.time_ns
            if all(timestamped.frame.sequence > _MID_STREAM_SEQUENCE for timestamped in shot.frames.values()):
                # A gesture may be in progress. A gap makes that an outage like any other, also in a replay.
                self._skip_until_ns = shot.time_ns + MAX_GAP_NS
        elif shot.time_ns <= self._skip_until_ns:
            self._health_monitor.add_processed_set(shot.time_ns, time.monotonic_ns())
            return
        if pipeline := self.resources.pipeline:
            frame_set = shot.to_frame_set(pipeline.rig.names, self._origin_ns)
            if self._clip_recorder:
                self._clip_recorder.add_frame_set(frame_set, pipeline.rig.names)
            self._is_stream_ended = False
            self._dispatch_events(pipeline.process_frame_set(frame_set).events)
        self._health_monitor.add_processed_set(shot.time_ns, time.monotonic_ns())
        if self.recording:
            self.recording.add_shot(shot, self._origin_ns)
        for listener in self.shot_listeners:
            listener(shot)

    def _dispatch_events(self, events: list[Gesture | Movement]) -> None:
        for event in events:
            assert self._origin_ns is not None
            if isinstance(event, Movement):
                self.dispatcher.dispatch_movement(event, self._origin_ns)
            elif (record := self.dispatcher.dispatch_gesture(event, self._origin_ns)) and self._clip_recorder:
                self._clip_recorder.add_gesture(record)

    def _dispatch_pending_events(self) -> None:
        """Only movements that have ended: the first half of one gesture can resemble another."""
        if self.resources.pipeline:
            self._dispatch_events(self.resources.pipeline.collect_events(max_pending_count=0))

    def _activate_from_loader(self, resources: RuntimeResources) -> None:
        def replace_resources() -> None:
            self._dispatch_pending_events()
            self._activate_resources(resources)

        self.submit_call(replace_resources).result(timeout=10)

    def _activate_resources(self, resources: RuntimeResources) -> None:
        if self._paused_resources:
            self._paused_resources = resources
        else:
            self.resources = resources
            self.receiver.rig, self.receiver.requested_size = resources.rig, resources.view_size
            self.dispatcher.set_model(resources.labels, resources.provenance)

    def _run_queued_calls(self) -> None:
        while not self._calls.empty():
            function, future = self._calls.get()
            try:
                future.set_result(function())
            except Exception as error:
                if not isinstance(error, InputError):  # the caller may never read the future
                    log.exception("a call on the frame loop failed")
                future.set_exception(error)

    def _check_health(self, now_ns: int) -> Health:
        messages = (
            self._loader.error_message,
            self.receiver.error_message,
            self.recording and self.recording.error_message,
            self._clip_recorder and self._clip_recorder.error_message,
        )
        faults = [Fault(FaultKind.HOST, message) for message in messages if message]
        return self._health_monitor.check_health(now_ns, self.resources, [*faults, *self.dispatcher.faults])
