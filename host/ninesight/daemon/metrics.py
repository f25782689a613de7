"""Prometheus metrics. Every label has a bounded set of values, and every counter is exported from 0."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ninesight.common.events import FaultKind, HealthState
from ninesight.daemon.service import Daemon
from ninesight_edge.wire import DropReason

_CAMERA_GAUGES = {  # name: the CameraHealth field, the factor to base units, and the help text
    "live": ("live", 1, "Whether its frames reach the frame sets"),
    "fps": ("fps", 1, "Frames a second that reach the frame sets"),
    "skew_seconds": ("skew_ms", 1e-3, "Its exposure time minus the frame set's"),
    "frame_age_seconds": ("age_ms", 1e-3, "From exposure to arrival"),
    "clock_error_seconds": ("clock_error_ms", 1e-3, "The bound on its clock error"),
    "temperature_celsius": ("temperature_c", 1, "Its board's temperature"),
}


class DaemonCollector(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        health, dispatcher = self._daemon.health_reporter.get_health(), self._daemon.dispatcher
        states = {state.value: state == health.state for state in HealthState}
        yield _build_family(GaugeMetricFamily, "state", "1 for the current state", "state", states)
        reasons = {kind.value: any(fault.kind == kind for fault in health.faults) for kind in FaultKind}
        yield _build_family(GaugeMetricFamily, "reason", "1 for each kind of current fault", "reason", reasons)
        yield GaugeMetricFamily("ninesight_fps", "Frame sets a second", health.fps)
        yield GaugeMetricFamily("ninesight_cameras_live", "Array cameras that deliver frames", health.cameras_live)
        yield GaugeMetricFamily("ninesight_frame_age_seconds", "From exposure to processed", health.frame_age_ms / 1e3)

        drop_counts = {**{reason.value: 0 for reason in DropReason}, **health.dropped}
        yield _build_family(CounterMetricFamily, "dropped", "Dropped frames and messages", "reason", drop_counts)
        labels = [label for label in self._daemon.resources.labels if label != "none"]
        gesture_counts = {**dict.fromkeys(labels, 0), **dispatcher.gesture_counts}
        yield _build_family(CounterMetricFamily, "gestures", "Delivered gestures", "label", gesture_counts)
        yield CounterMetricFamily(
            "ninesight_gestures_expired", "Gestures withheld as too old", dispatcher.expired_count
        )

        for name, (field, factor, help_text) in _CAMERA_GAUGES.items():
            values = {
                camera_name: value * factor
                for camera_name, camera in health.cameras.items()
                if (value := getattr(camera, field)) is not None
            }
            yield _build_family(GaugeMetricFamily, f"camera_{name}", help_text, "camera", values)


def _build_family(
    family_type: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    help_text: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = family_type(f"ninesight_{name}", help_text, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
