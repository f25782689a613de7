"""`ninesight-node doctor`: diagnostics of a board, with a remedy for each fault."""

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zmq

from ninesight_edge import board, codec, wire
from ninesight_edge.cameras import FIRST_FRAME_TIMEOUT_S, Camera, CameraError, Capture
from ninesight_edge.connection import HostConnection
from ninesight_edge.errors import EdgeError
from ninesight_edge.settings import NodeSettings, load_node_settings

CAPTURE_DURATION_S = 3.0
CONNECT_TIMEOUT_S = 3.0
_MIN_RATE_FRACTION = 0.85  # of the configured frame rate
_MIN_MEAN_LEVEL, _MAX_MEAN_LEVEL = 12, 245  # mean grey levels


class Finding(NamedTuple):
    subject: str
    ok: bool
    text: str


def print_findings(findings: Sequence[tuple[str, bool, str]], as_json: bool) -> int:
    """Print the findings and return the exit status."""
    width = max(len(subject) for subject, _, _ in findings)
    for subject, ok, text in findings:
        line = f"{'ok' if ok else 'FAULT':5}  {subject:{width}}  {text}"
        print(json.dumps({"subject": subject, "ok": ok, "text": text}) if as_json else line)
    return int(not all(ok for _, ok, _ in findings))


def run_diagnostics(config: Path) -> Iterator[Finding]:
    """Check one settings file or a directory of them.

    The cameras run concurrently, because USB bandwidth and power limits appear only then.
    """
    paths = [config]
    if config.is_dir():
        paths = sorted(path for path in config.glob("*.toml") if path.stem not in ("site", "rig")) or paths
    nodes = []
    for path in paths:
        try:
            nodes.append(load_node_settings(path))
        except EdgeError as error:
            yield Finding("settings", False, str(error))
    with ExitStack() as stack, ThreadPoolExecutor(2 * len(paths)) as pool:
        checks = [pool.submit(_check_host, node) for node in nodes]
        for node in nodes:
            device = getattr(node.device, "device", None)
            if node.source == "usb" and device and device.parent.name != "by-path" and len(nodes) > 1:
                yield Finding(
                    node.camera, False, f"{device} may refer to another camera after a reboot; use /dev/v4l/by-path"
                )
            try:
                checks.append(pool.submit(_check_camera, node, stack.enter_context(closing(node.open_camera()))))
            except (CameraError, EdgeError) as error:
                yield Finding(node.camera, False, str(error))
        yield from dict.fromkeys(check.result() for check in checks)
        yield from (Finding("board", False, warning) for warning in board.read_warnings())
    if temperature_c := board.read_temperature_c():
        yield Finding("board", True, f"{temperature_c:.0f} C")


def _check_host(node: NodeSettings) -> Finding:
    """Complete the handshake without sending a message, so that a running node is not disturbed."""
    with zmq.Context() as context, closing(HostConnection(context, node)) as connection:
        if connection.socket.poll(round(CONNECT_TIMEOUT_S * 1000), zmq.POLLOUT):
            return Finding("host", True, f"{node.host} answers" + (", and accepts the key" if node.ticket else ""))
    remedy = f"check its name, the network and its daemon, and that {node.camera} is enrolled there"
    return Finding("host", False, f"{node.host} does not answer or rejects this board; {remedy}")


def _check_camera(node: NodeSettings, camera: Camera) -> Finding:
    times_ns, last_capture, deadline_s = [], None, time.monotonic() + FIRST_FRAME_TIMEOUT_S
    try:
        with suppress(EOFError):  # a file source has ended
            while time.monotonic() < deadline_s:
                if capture := camera.read_frame(0.25):
                    if last_capture is None:
                        deadline_s = time.monotonic() + CAPTURE_DURATION_S
                    times_ns.append(capture.time_ns)
                    last_capture = capture
        if not last_capture:
            return Finding(node.camera, False, "the device opens but delivers no frames; check its cable and its power")
        fps = (len(times_ns) - 1) * 1e9 / max(times_ns[-1] - times_ns[0], 1)
        return Finding(node.camera, *_assess_capture(last_capture, fps, getattr(node.device, "fps", None) or 0))
    except (CameraError, EdgeError) as error:
        return Finding(node.camera, False, str(error))
    except wire.WireError:
        return Finding(node.camera, False, codec.UNDECODABLE_JPEG_MESSAGE)


def _assess_capture(capture: Capture, fps: float, requested_fps: float) -> tuple[bool, str]:
    image = codec.decode_jpeg(capture.image) if isinstance(capture.image, bytes) else capture.image
    summary = f"{image.shape[1]}x{image.shape[0]} at {fps:.1f} fps"
    if fps < _MIN_RATE_FRACTION * requested_fps:
        return False, f"slow, {summary} of {requested_fps:g}; lower size, fps or exposure_us, or check rate_hz"
    if image.dtype == np.uint16:
        valid_fraction = np.count_nonzero(image) / image.size
        if valid_fraction < 0.1:
            return False, f"{summary}, with almost no depth; uncover it, shade it from the sun, and stand 1 to 4 m away"
        return True, f"{summary}, with depth in {valid_fraction:.0%} of the pixels"
    if image.mean() < _MIN_MEAN_LEVEL:
        return False, f"dark, {summary}; remove the lens cap, add light, or raise exposure_us and gain"
    if image.mean() > _MAX_MEAN_LEVEL:
        return False, f"saturated, {summary}; shade the lens, or lower exposure_us and gain"
    return True, f"{summary}, mean grey {image.mean():.0f}"
