"""The site, rig and node that `ninesight try` generates for one uncalibrated camera."""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from ninesight.common.single_camera import build_single_camera_rig
from ninesight.daemon.settings import Site
from ninesight.recognition.model_file import load_model
from ninesight_calibration.camera import Size
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write, create_directories
from ninesight_edge import codec
from ninesight_edge.cameras import FIRST_FRAME_TIMEOUT_S, CameraError, file, rtsp, usb
from ninesight_edge.node import Node
from ninesight_edge.settings import NodeSettings
from ninesight_edge.wire import WireError

_CAMERA_NAME = "r0c0"
_INITIAL_SETTINGS = """\
# The settings of `ninesight try`, which chooses `listen` and rewrites the rig on each run.
site = "try"
max_age_ms = 1000  # the node shares this machine with the daemon

[exposure]
max_us = 30000  # for indoor light
"""


def parse_source(source: str | None) -> NodeSettings:
    """Return a node's settings, without its host, for a webcam, an RTSP URL or a file."""
    if source is None:
        if not (devices := usb.list_devices()):
            raise InputError("no webcam is connected. Connect one, or give --source with a video or an rtsp:// URL.")
        source = str(devices[0])
    if "://" in source:
        return NodeSettings(_CAMERA_NAME, "rtsp", device=rtsp.Settings(source))
    path = Path(f"/dev/video{source}" if source.isdecimal() and not Path(source).exists() else source)
    if not path.exists():
        raise InputError(f"{path}: there is no such video or webcam. Check --source.")
    if path.is_char_device():
        return NodeSettings(_CAMERA_NAME, "usb", device=usb.Settings(path, restore_controls=True))
    return NodeSettings(_CAMERA_NAME, "file", device=file.Settings(path, loop=True))


def probe_image_size(settings: NodeSettings) -> Size:
    """Open the source and read one frame, so that a fault is reported before the daemon starts."""
    try:
        with closing(settings.open_camera()) as camera:
            deadline_s = time.monotonic() + FIRST_FRAME_TIMEOUT_S
            while time.monotonic() < deadline_s:
                if capture := camera.read_frame(0.25):
                    image = capture.image
                    return codec.read_jpeg_size(image) if isinstance(image, bytes) else (image.shape[1], image.shape[0])
    except CameraError as error:
        raise InputError(f"{error}.") from error
    except WireError as error:
        raise InputError("the webcam's JPEGs do not decode. Use another port or cable.") from error
    raise InputError(f"--source delivered no frame within {FIRST_FRAME_TIMEOUT_S:g} s. Check its cable or the file.")


@contextmanager
def open_trial_site(directory: Path, size: Size, model_path: Path | None, http: str | None) -> Iterator[Site]:
    """Lock `directory` and prepare a site in it. Its settings, takes and trained models persist between runs."""
    create_directories(directory, 0o700)
    with ExitStack() as stack:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"{directory}: another `ninesight try` uses it. Stop that, or give --data-dir.") from error
        settings_path = directory / "try.toml"  # not site.toml or rig.toml, so that a real site's files are safe
        if not settings_path.exists():
            with atomic_write(settings_path, private=True) as temporary_path:
                temporary_path.write_text(_INITIAL_SETTINGS, encoding="utf-8")
        site = Site.load(settings_path)
        overrides: dict[str, object] = {"rig": directory / "try-rig.toml", "listen": _find_free_address()}
        build_single_camera_rig(size).save(directory / "try-rig.toml")
        if model_path:
            load_model(model_path)  # so that an error names the user's file
            # A copy, because deploying a model in the console replaces the file.
            overrides["model"] = directory / "given-model.onnx"
            with atomic_write(directory / "given-model.onnx") as temporary_path:
                temporary_path.write_bytes(model_path.read_bytes())
        if http is not None:
            try:
                overrides["http"] = Site(http=http).http
            except ValidationError as error:
                raise InputError(f"--http {http}: give an address like 127.0.0.1:8909.") from error
        yield site.model_copy(update=overrides)


@contextmanager
def run_local_node(settings: NodeSettings, host: str, stop_event: threading.Event) -> Iterator[None]:
    """Run a node in a thread. If it fails, set `stop_event`, and raise its error on exit."""
    node = Node(replace(settings, host=host))
    with ThreadPoolExecutor(1, "node") as executor:
        future = executor.submit(node.run)
        future.add_done_callback(lambda _: stop_event.set())
        try:
            yield
        finally:
            node.stop_event.set()
    future.result()


def _find_free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"
