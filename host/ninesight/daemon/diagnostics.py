"""The checks of `ninesight doctor`."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from ninesight.common.events import CameraHealth, Fault, FaultKind, Health
from ninesight.daemon.health import CHECK_INTERVAL_NS, HealthMonitor
from ninesight.daemon.live import Live
from ninesight.daemon.resources import RuntimeResources, load_resources
from ninesight.daemon.settings import Site
from ninesight.ingest.listener import PortBusyError
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import DEPTH_CAMERA
from ninesight_edge import board
from ninesight_edge.errors import EdgeError

_MIN_FREE_MB = 200
_FREE_RUNNING_SKEW_MS = 2.0
_REPORTED_SEPARATELY = (FaultKind.NOT_READY, FaultKind.TOO_FEW_CAMERAS, FaultKind.CAMERA)


class Finding(NamedTuple):
    subject: str
    ok: bool
    text: str


@dataclass(frozen=True)
class HealthReport:
    """The fields of /healthz that `doctor` reads."""

    listen: str
    cameras: dict[str, CameraHealth]
    troubles: list[str]  # the faults that are not a camera's
    skew_ms: float
    notes: list[str]
    dropped: dict[str, int]

    @classmethod
    def from_health(cls, health: Health, site: Site) -> Self:
        troubles = [str(fault) for fault in health.faults if fault.kind not in _REPORTED_SEPARATELY]
        return cls(site.listen, {**health.cameras}, troubles, health.skew_ms, [*health.notes], {**health.dropped})


def run_diagnostics(site: Site, duration_s: float, fetch_report: Callable[[Site], HealthReport]) -> list[Finding]:
    """Monitors the cameras for `duration_s`; or, if a daemon has them, gets its report from `fetch_report`."""
    findings = [_check_disk(site), *(Finding("host", False, warning) for warning in board.read_warnings())]
    try:
        resources = load_resources(site)
        text = resources.missing_step or f"{site.rig} and {site.model}, which knows {', '.join(resources.labels)}"
        findings.append(Finding("files", not resources.missing_step, text))
        if resources.rig and resources.rig.measured:
            findings += [Finding("calibration", False, fault) for fault in resources.rig.measured.weak]
    except InputError as error:
        resources = RuntimeResources(None)
        findings.append(Finding("files", False, str(error)))
    try:
        try:
            report = _monitor_cameras(site, replace(resources, missing_step=""), duration_s)
        except PortBusyError:
            report = fetch_report(site)
    except (InputError, EdgeError, OSError) as error:
        return [*findings, Finding("link", False, str(error))]
    return [*findings, *_list_findings(site, report)]


def _check_disk(site: Site) -> Finding:
    data_directory = site.data_dir.absolute()
    directory = next(path for path in [data_directory, *data_directory.parents] if path.exists())
    if not os.access(directory, os.W_OK | os.X_OK):
        return Finding("disk", False, f"{directory} is not writable; run as the daemon's user, or change its owner")
    free_mb = shutil.disk_usage(directory).free / 1e6
    text = f"{free_mb:,.0f} MB free for {site.data_dir}"
    return (
        Finding("disk", True, text) if free_mb >= _MIN_FREE_MB else Finding("disk", False, f"only {text}; free space")
    )


def _monitor_cameras(site: Site, resources: RuntimeResources, duration_s: float) -> HealthReport:
    if pipeline := resources.pipeline:
        pipeline.model = None  # movements need no classification here
    with Live(site, resources.rig, resources.view_size) as receiver:
        monitor, start_ns = HealthMonitor(receiver, site), time.monotonic_ns()
        for check_ns in range(start_ns + CHECK_INTERVAL_NS, start_ns + round(duration_s * 1e9) + 1, CHECK_INTERVAL_NS):
            while (remaining_ns := check_ns - time.monotonic_ns()) > 0:
                if shot := receiver.poll_shot(remaining_ns / 1e9):
                    if pipeline:
                        pipeline.process_frame_set(shot.to_frame_set(pipeline.rig.names, start_ns))
                    monitor.add_processed_set(shot.time_ns, time.monotonic_ns())
            host_faults = [Fault(FaultKind.HOST, receiver.error_message)] if receiver.error_message else []
            health = monitor.check_health(time.monotonic_ns(), resources, host_faults)
        return HealthReport.from_health(health, site)


def _list_findings(site: Site, report: HealthReport) -> Iterator[Finding]:
    if not report.cameras:
        yield Finding("cameras", False, f"no node has reached {site.listen}; enroll and start them")
    for name, camera in report.cameras.items():
        if camera.fault or camera.clock_error_ms is None:
            release = f" (release {camera.release})" if camera.release else ""
            yield Finding(name, False, (camera.fault or "has only just connected; try again") + release)
        else:
            text = f"{camera.size[0]}x{camera.size[1]}, {camera.fps:.1f} fps, {camera.age_ms:.0f} ms old"
            skew = "" if name == DEPTH_CAMERA else f", skew {camera.skew_ms:+.1f} ms"
            release = camera.release or "unknown (upgrade the node)"
            yield Finding(name, True, f"{text}, clock within {camera.clock_error_ms:.1f} ms{skew}, release {release}")
    if not site.trigger and report.skew_ms > _FREE_RUNNING_SKEW_MS:
        text = f"the cameras are free-running, up to {report.skew_ms:.0f} ms apart; a trigger synchronises them"
        yield Finding("skew", True, text)
    yield from (Finding("scene", True, note) for note in report.notes)
    if refused_count := report.dropped.get("unenrolled"):
        yield Finding("keys", True, f"{refused_count} connections were refused, as their key is not enrolled")
    yield from (Finding("host", False, text) for text in report.troubles)
