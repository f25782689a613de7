"""Diagnoses each camera from the receiver's counters."""

from collections import defaultdict
from collections.abc import Mapping

from ninesight.common.events import CameraHealth, Fault, FaultKind
from ninesight.ingest.peer import SILENCE_TIMEOUT_NS, Peer
from ninesight.ingest.receiver import FrameReceiver
from ninesight_edge.wire import DEPTH

MIN_RATE_FRACTION = 0.75  # of the array's frame rate
_LIVE_TIMEOUT_NS = 500_000_000  # or three frame periods, if that is longer
_FRAMELESS_NS = 250_000_000  # a node that still sends messages this long after its last frame is running
_MAX_TRIGGERED_SKEW_MS = 2.0


def diagnose_camera(
    receiver: FrameReceiver,
    name: str,
    now_ns: int,
    *,
    fps: float,
    set_fraction: float,
    exclusion: str,
    is_triggered: bool,
) -> CameraHealth:
    """`set_fraction` is the fraction of frame sets that hold its frame; `exclusion` is the camera filter's fault."""
    peer, stream = receiver.peers.get(name) or Peer(name), receiver.synchronizer.queues.get(name)
    is_live = stream is not None and now_ns - peer.last_frame_ns < max(_LIVE_TIMEOUT_NS, 3 * stream.period_ns)
    skew_ms = stream.skew_ns / 1e6 if stream else 0.0
    clock = peer.clock
    if (
        name == DEPTH
        and not is_live
        and not _is_array_streaming(receiver, now_ns)
        and now_ns - peer.last_message_ns < SILENCE_TIMEOUT_NS
    ):
        fault = peer.status.fault  # without the array no frame set forms, so its frames cannot be counted
    elif not is_live:
        fault = _describe_absence(receiver, peer, now_ns)
    elif exclusion:
        fault = exclusion
    elif name != DEPTH and stream and receiver.synchronizer.period_ns < stream.period_ns * MIN_RATE_FRACTION:
        fault = "is slower than the others; check its frame rate, exposure and USB bandwidth"
    elif set_fraction < MIN_RATE_FRACTION:
        fault = peer.get_recent_error(now_ns) or "loses frames; check its network and its board's load"
    elif is_triggered and name != DEPTH and abs(skew_ms) > _MAX_TRIGGERED_SKEW_MS + 2 * clock.error_ns / 1e6:
        fault = "is skewed against the trigger; check its trigger wire and mode"
    else:
        fault = peer.get_duplicate_error(now_ns) or peer.status.warning
    return CameraHealth(
        live=is_live,
        fault=fault,
        fps=round(fps, 1),
        skew_ms=round(skew_ms, 2),
        age_ms=round(peer.age_ns / 1e6, 1),
        dropped=peer.drop_count,
        size=tuple(peer.native_size),
        clock_offset_ms=round(clock.offset_ns / 1e6, 2) if clock.is_usable else None,
        clock_error_ms=round(clock.error_ns / 1e6, 2) if clock.is_usable else None,
        clock_drift_ppm=round(clock.drift * 1e6) if clock.is_usable else None,
        temperature_c=round(peer.status.temperature_c, 1) or None,
        release=peer.release,
    )


def group_camera_faults(cameras: Mapping[str, CameraHealth]) -> list[Fault]:
    """One fault for all cameras that have the same message."""
    names_by_message = defaultdict[str, list[str]](list)
    for name, camera in cameras.items():
        if camera.fault:
            names_by_message[camera.fault].append(name)

    def format_subject(names: list[str]) -> str:
        if len(names) == 1:
            return names[0]
        return "every camera" if cameras.keys() <= {*names, DEPTH} else f"each of {', '.join(names)}"

    return [Fault(FaultKind.CAMERA, f"{format_subject(names)} {text}") for text, names in names_by_message.items()]


def _is_array_streaming(receiver: FrameReceiver, now_ns: int) -> bool:
    return any(now_ns - peer.last_frame_ns < _LIVE_TIMEOUT_NS for name, peer in receiver.peers.items() if name != DEPTH)


def _describe_absence(receiver: FrameReceiver, peer: Peer, now_ns: int) -> str:
    if receiver.keyring and peer.name not in receiver.keyring.cameras:
        return "is not enrolled; run `ninesight enroll` with its name"
    if message := peer.get_recent_error(now_ns):
        return message
    if peer.status.ended:
        return "has played its file to the end"
    if now_ns - peer.last_message_ns > SILENCE_TIMEOUT_NS or peer.last_message_ns - peer.last_frame_ns < _FRAMELESS_NS:
        return "is missing; check its power, its network and its node's log"
    return f"says: {peer.status.fault}" if peer.status.fault else "sends no frames"
