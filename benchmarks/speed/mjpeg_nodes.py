"""Node processes whose cameras output only JPEG, as most USB cameras do."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import cv2

from benchmarks.link.senders import FPS, JPEG_QUALITY, run_processes
from ninesight_edge import codec
from ninesight_edge.cameras import Capture
from ninesight_edge.node import Node
from ninesight_edge.settings import NodeSettings
from ninesight_edge.wire import DEPTH


def read_jpegs(image_directory, count=None):
    """The directory's JPEG files unchanged, and other images encoded in grey."""
    return [
        file.read_bytes()
        if file.suffix == ".jpg"
        else codec.encode_jpeg(cv2.imread(file, cv2.IMREAD_GRAYSCALE), JPEG_QUALITY)
        for file in sorted(image_directory.iterdir())[:count]
    ]


class LoopingMjpegCamera:
    """Frame 0 is due at `start_ns` on the monotonic clock."""

    def __init__(self, jpegs, start_ns):
        self._frames, self._start_ns = jpegs, start_ns
        self._frame_index = (time.monotonic_ns() - start_ns) * FPS // 10**9

    def read_frame(self, timeout_s=None):
        self._frame_index += 1
        time_ns = self._start_ns + self._frame_index * 10**9 // FPS
        time.sleep(max(time_ns - time.monotonic_ns(), 0) / 1e9)
        return Capture(time_ns, self._frames[self._frame_index % len(self._frames)])

    def close(self):
        pass


@dataclass(frozen=True)
class _MjpegSettings(NodeSettings):
    def open_camera(self):
        return LoopingMjpegCamera(*self.device)


def run_mjpeg_node(image_directory, start_ns, address, ticket, pass_through):
    # A board has its own processor. Here the nodes share the host's, so each frame is downscaled only once.
    codec.downscale_jpeg = cache(codec.downscale_jpeg)
    options = {"pass_through": pass_through, "device": (read_jpegs(image_directory), start_ns), "ticket": ticket}
    Node(_MjpegSettings(image_directory.name, "usb", address, **options)).run()


@contextmanager
def run_mjpeg_nodes(site, pass_through):
    """Start the nodes of a `LiveSite`, with MJPEG cameras in place of its array's file sources."""
    directories = {name: site.sources.pop(name) for name in [*site.sources] if name != DEPTH}
    site.start_nodes()
    start_ns, address = time.monotonic_ns() - round(site.get_stream_time_s() * 1e9), site.settings["listen"]
    jobs = [
        (run_mjpeg_node, directory, start_ns, address, site.tickets[name], pass_through)
        for name, directory in directories.items()
    ]
    with run_processes(*jobs):
        yield
