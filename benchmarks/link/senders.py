"""Sender processes for the link benchmarks: Ninesight nodes or imagezmq senders, with a camera that uses no CPU."""

import multiprocessing
import os
import socket
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import cv2
import numpy as np

from ninesight_edge.cameras import Capture
from ninesight_edge.codec import encode_jpeg
from ninesight_edge.node import Node
from ninesight_edge.settings import NodeSettings

FPS, JPEG_QUALITY = 30, 90
CAMERA_NAMES = [f"r{row}c{col}" for row in range(3) for col in range(3)]


def find_free_address():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe_socket.getsockname()[1]}"


def get_cpu_time_s(pid):
    """The CPU time of all of a process's threads, at a higher resolution than psutil's clock ticks."""
    return time.clock_gettime(~pid << 3 | 2)  # Linux's clock_getcpuclockid(3), which Python lacks


class StaticCamera:
    """Repeats one textured, noisy image at 30 fps. `phase` is its offset from the shared frame clock, in periods."""

    def __init__(self, name, phase=0.0, mjpeg=False):
        rng, self._phase_ns = np.random.default_rng(0), round(phase * 1e9 / FPS)
        texture = cv2.resize(rng.uniform(30, 220, (48, 64)), (1024, 768), interpolation=cv2.INTER_CUBIC)
        self.image = (texture + rng.normal(0, 2, texture.shape)).clip(0, 255).astype(np.uint8)
        if name == "depth":
            self.image = self.image[:480, :640].astype(np.uint16) * 16
        elif mjpeg:
            self.image = encode_jpeg(self.image, JPEG_QUALITY)

    def read_frame(self, timeout_s=None):
        period_ns = 10**9 // FPS
        time_ns = ((time.monotonic_ns() - self._phase_ns) // period_ns + 1) * period_ns + self._phase_ns
        time.sleep(max(time_ns - time.monotonic_ns(), 0) / 1e9)
        return Capture(time_ns, self.image)

    def close(self):
        pass


@dataclass(frozen=True)
class _StaticCameraSettings(NodeSettings):
    def open_camera(self):
        return StaticCamera(self.camera, self.device, self.pass_through)


def run_ninesight_sender(name, address, ticket, phase=0.0, mjpeg=False):
    settings = {"jpeg_quality": JPEG_QUALITY, "pass_through": mjpeg, "device": phase, "ticket": ticket}
    Node(_StaticCameraSettings(name, "usb", address, **settings)).run()


def run_imagezmq_sender(name, address, size, request_reply, jpeg_encoder=None, phase=0.0):
    """Send as imagezmq's examples do: raw after OpenCV's resize if `size` is given, otherwise as a full-size JPEG."""
    import imagezmq

    cv2.setNumThreads(0)
    camera, sender = StaticCamera(name, phase), imagezmq.ImageSender(address, REQ_REP=request_reply)
    while capture := camera.read_frame():
        if size:
            sender.send_image(str(capture.time_ns), cv2.resize(capture.image, size, interpolation=cv2.INTER_AREA))
        else:
            sender.send_jpg(str(capture.time_ns), jpeg_encoder(capture.image))


@contextmanager
def run_processes(*jobs):
    """Run each (function, *arguments) in its own process until the `with` block ends."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as ninesight-node sets it
    children = [multiprocessing.get_context("spawn").Process(target=job[0], args=job[1:], daemon=True) for job in jobs]
    try:
        for process in children:
            process.start()
        yield children
    finally:
        for process in children:
            with suppress(AttributeError):  # never started
                process.kill()
                process.join()
