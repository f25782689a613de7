"""Computes the site's health. `ok` means that a gesture made now would be recognised and delivered in time."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ninesight.common.events import CameraHealth, Fault, FaultKind, Health
from ninesight.daemon.camera_health import MIN_RATE_FRACTION, diagnose_camera, group_camera_faults
from ninesight.daemon.resources import RuntimeResources
from ninesight.daemon.settings import Site
from ninesight.ingest.receiver import FrameReceiver
from ninesight.monitoring.frame_rate import FULL_ACCURACY_FPS, MIN_FPS, FrameRateMonitor
from ninesight_edge.wire import DEPTH

CHECK_INTERVAL_NS = 250_000_000
_WINDOW_LENGTH = 7  # checks over which rates are computed
_MIN_SET_COUNT = 8  # in the window, for a fraction of them to be meaningful
_RECURRING_OUTAGE_NS = 3_000_000_000  # with two outages within this time, no gesture fits between them
_INTERMITTENT_OUTAGE_NS = 10_000_000_000  # with two within this time, the next gesture may meet a third
_RATE_REMEDY = "check the cameras' frame rate, the network and the host's load"


class _Snapshot(NamedTuple):
    time_ns: int
    set_count: int
    frame_counts: dict[str, int]
    live_names: set[str]  # at the previous check


class HealthMonitor:
    def __init__(self, receiver: FrameReceiver, site: Site) -> None:
        self._receiver, self._site = receiver, site
        self._frame_rate = FrameRateMonitor()
        self._set_count = self._max_age_ns = 0
        self._snapshots: deque[_Snapshot] = deque(maxlen=_WINDOW_LENGTH)
        self._max_ages_ns: deque[int] = deque(maxlen=_WINDOW_LENGTH - 1)
        self._live_names: set[str] = set()
        self._has_depth_sensor = False

    def add_processed_set(self, time_ns: int, now_ns: int) -> None:
        """Count a frame set that was captured at `time_ns`, and whose processing ended at `now_ns`."""
        self._set_count, self._max_age_ns = self._set_count + 1, max(self._max_age_ns, now_ns - time_ns)
        self._frame_rate.add_time(time_ns)

    def check_health(self, now_ns: int, resources: RuntimeResources, host_faults: Sequence[Fault] = ()) -> Health:
        """Call this every CHECK_INTERVAL_NS."""
        receiver = self._receiver
        frame_counts = {name: peer.frame_count for name, peer in receiver.peers.items()}
        self._snapshots.append(_Snapshot(now_ns, self._set_count, frame_counts, self._live_names))
        self._max_ages_ns.append(self._max_age_ns)
        self._max_age_ns = 0

        camera_filter = resources.pipeline and resources.pipeline.camera_filter
        exclusions = camera_filter.faults if camera_filter else {}
        cameras = self._diagnose_cameras(now_ns, exclusions)
        self._live_names = {name for name, camera in cameras.items() if camera.live}
        live_array_names = self._live_names - {DEPTH}
        faults = []
        if resources.missing_step:
            faults.append(Fault(FaultKind.NOT_READY, resources.missing_step, is_blocking=True))
        elif camera_filter and len(live_array_names - exclusions.keys()) < camera_filter.min_cameras:
            faults.append(Fault(FaultKind.TOO_FEW_CAMERAS, "too few cameras can see", is_blocking=True))
        elif live_array_names:
            faults += self._find_timing_faults(now_ns)
        faults += [*group_camera_faults(cameras), *self._find_overload()]
        if camera_filter and live_array_names:
            faults += [Fault(FaultKind.ENVIRONMENT, message) for message in camera_filter.environment_monitor.faults]
        return Health(
            faults=(*faults, *host_faults),
            fps=round(self._window_set_count / self._window_s, 1),
            frame_age_ms=round(max(self._max_ages_ns) / 1e6, 1),
            cameras_live=len(live_array_names),
            dropped=dict(receiver.drop_counts + Counter(unenrolled=receiver.listener.unenrolled_count)),
            depth_live=DEPTH in self._live_names,
            skew_ms=max((abs(cameras[name].skew_ms) for name in live_array_names), default=0.0),
            notes=resources.notes,
            cameras=cameras,
        )

    @property
    def _window_s(self) -> float:
        return max(self._snapshots[-1].time_ns - self._snapshots[0].time_ns, 1) / 1e9

    @property
    def _window_set_count(self) -> int:
        return self._snapshots[-1].set_count - self._snapshots[0].set_count

    def _diagnose_cameras(self, now_ns: int, exclusions: Mapping[str, str]) -> dict[str, CameraHealth]:
        receiver, rig, set_count = self._receiver, self._receiver.rig, self._window_set_count
        self._has_depth_sensor |= DEPTH in receiver.peers
        expects_depth = (
            self._has_depth_sensor or (receiver.keyring and DEPTH in receiver.keyring.cameras) or (rig and rig.depth)
        )
        first, last = self._snapshots[0].frame_counts, self._snapshots[-1].frame_counts
        cameras = {}
        for name in [*(rig.names if rig else ()), *([DEPTH] if expects_depth else []), *sorted(receiver.peers)]:
            if name not in cameras:
                frame_count = max(last.get(name, 0) - first.get(name, 0), 0)
                was_always_live = all(name in snapshot.live_names for snapshot in self._snapshots)
                cameras[name] = diagnose_camera(
                    receiver,
                    name,
                    now_ns,
                    fps=frame_count / self._window_s,
                    set_fraction=frame_count / set_count if was_always_live and set_count >= _MIN_SET_COUNT else 1,
                    exclusion=exclusions.get(name, ""),
                    is_triggered=self._site.trigger is not None,
                )
        return cameras

    def _find_timing_faults(self, now_ns: int) -> Iterator[Fault]:
        fps, outage_ends_ns = self._frame_rate.fps, self._frame_rate.outage_ends_ns
        measured_fps = f"{self._window_set_count / self._window_s:.1f} fps"
        if fps < MIN_FPS:
            message = f"the frame rate is under {MIN_FPS:g} fps, so gestures are withheld; {_RATE_REMEDY}"
            yield Fault(FaultKind.FRAME_RATE, message, True, measured_fps)
        elif len(outage_ends_ns) > 1 and now_ns - outage_ends_ns[0] < _RECURRING_OUTAGE_NS:
            message = f"the frame stream has repeated gaps, so gestures are withheld; {_RATE_REMEDY}"
            yield Fault(FaultKind.FRAME_RATE, message, True, measured_fps)
        elif len(outage_ends_ns) > 1 and now_ns - outage_ends_ns[0] < _INTERMITTENT_OUTAGE_NS:
            message = f"the frame stream has intermittent gaps, so gestures may be missed; {_RATE_REMEDY}"
            yield Fault(FaultKind.FRAME_RATE, message, False, measured_fps)
        elif fps < FULL_ACCURACY_FPS:
            message = f"the frame rate is under {FULL_ACCURACY_FPS:g} fps, so gestures may be missed; {_RATE_REMEDY}"
            yield Fault(FaultKind.FRAME_RATE, message, False, measured_fps)
        # Detecting the end of a gesture and classifying it need the other half of expire_s.
        if (age_s := max(self._max_ages_ns) / 1e9) > self._site.expire_s / 2:
            message = "frames are processed so late that gestures expire; lower the host's load"
            yield Fault(FaultKind.LATENCY, message, age_s > self._site.expire_s, f"{age_s * 1e3:.0f} ms")

    def _find_overload(self) -> Iterator[Fault]:
        expected_count = self._window_s * 1e9 / self._receiver.shot_period_ns
        is_streaming = self._max_ages_ns[-1] and all(snapshot.live_names - {DEPTH} for snapshot in self._snapshots)
        if (
            is_streaming
            and expected_count >= _MIN_SET_COUNT
            and self._window_set_count < MIN_RATE_FRACTION * expected_count
        ):
            message = f"many frames are skipped, as the host or its network cannot keep up; {_RATE_REMEDY}"
            yield Fault(FaultKind.OVERLOAD, message)
