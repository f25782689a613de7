"""CPU time of the link: per set of ten encrypted messages on the host, and per frame on a node against imagezmq.

python -m benchmarks.link.cpu_cost [--seconds 10] [--only host|node]
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import imagezmq
import numpy as np
import simplejpeg

from benchmarks.link.senders import (
    CAMERA_NAMES,
    FPS,
    JPEG_QUALITY,
    find_free_address,
    get_cpu_time_s,
    run_imagezmq_sender,
    run_ninesight_sender,
    run_processes,
)
from ninesight.ingest.keys import Keyring
from ninesight.ingest.receiver import FrameReceiver

SIZE = (160, 120)


def encode_with_opencv(image):
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]


def encode_with_simplejpeg(image):
    return simplejpeg.encode_jpeg(image[..., None], JPEG_QUALITY, "GRAY", "Gray", fastdct=True)


@contextmanager
def connect_nodes(names, size, phases, mjpeg=False):
    """Yield an encrypted receiver and the node processes, once every node has connected."""
    with tempfile.TemporaryDirectory() as directory:
        address, keyring = find_free_address(), Keyring(Path(directory) / "keys")
        tickets = {name: keyring.enroll_cameras([name], address) for name in names}
        jobs = [
            (run_ninesight_sender, name, address, tickets[name], phase, mjpeg)
            for name, phase in zip(names, phases, strict=True)
        ]
        with FrameReceiver(address, keyring, size=size) as receiver, run_processes(*jobs) as nodes:
            shots = receiver.shots(60)
            for _ in range(2 * FPS):
                next(shot for shot in shots if len(shot.pictures) == len(names))
            receiver.drop_counts.clear()
            yield receiver, nodes


def measure_host_cost(seconds, free_running, mjpeg):
    names = [*CAMERA_NAMES, "depth"]
    with connect_nodes(names, SIZE, np.random.default_rng(0).uniform(size=len(names)) * free_running, mjpeg) as (
        receiver,
        _,
    ):
        shots, start_s = receiver.shots(), time.process_time()
        ages_ms = [-(next(shots).time_ns - time.monotonic_ns()) / 1e6 for _ in range(seconds * FPS)]
        cost_ms = 1e3 * (time.process_time() - start_s) / len(ages_ms)
        return (
            f"{cost_ms:.2f} ms a set; age p99 {np.percentile(ages_ms, 99):.0f} ms; dropped {dict(receiver.drop_counts)}"
        )


def run_imagezmq_hub(address, raw):
    with imagezmq.ImageHub(address) as hub:
        while hub.recv_image() if raw else hub.recv_jpg():
            hub.send_reply()


def measure_sender_costs_ms(seconds, size, jpeg_encoders):
    """CPU milliseconds per frame: Ninesight's, then imagezmq's with each encoder.

    The senders are staggered within each frame period, so that background load affects all equally.
    """
    addresses = [find_free_address() for _ in jpeg_encoders]
    jobs = [
        (run_imagezmq_sender, "r0c0", address, size, True, jpeg_encoders[index], (index + 1) / 3)
        for index, address in enumerate(addresses)
    ]
    with (
        run_processes(*((run_imagezmq_hub, address, bool(size)) for address in addresses)),
        run_processes(*jobs) as imagezmq_processes,
        connect_nodes(CAMERA_NAMES[:1], size, [0]) as (receiver, node_processes),
    ):
        shots, pids = receiver.shots(), [process.pid for process in (*node_processes, *imagezmq_processes)]
        start_s, start_cpu_s = time.monotonic(), np.array([*map(get_cpu_time_s, pids)])
        while time.monotonic() < start_s + seconds:
            next(shots)
        return 1e3 * (np.array([*map(get_cpu_time_s, pids)]) - start_cpu_s) / (time.monotonic() - start_s) / FPS


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--only", choices=["host", "node"])
    options = parser.parse_args(arguments)
    if options.only != "node":
        print("Host: nine 1024x768 cameras and depth, requested at 160x120, encrypted, at 30 fps")
        for kind in ("triggered", "free-running", "pass-through"):
            print(f"  {kind:13} {measure_host_cost(options.seconds, kind == 'free-running', kind == 'pass-through')}")
    if options.only != "host":
        print("Node: ms per frame from a 1024x768 camera; Ninesight encrypted, imagezmq not")
        print(
            "  160x120 raw   Ninesight {:.2f}, imagezmq {:.2f}".format(
                *measure_sender_costs_ms(options.seconds, SIZE, [None])
            )
        )
        full_ms = measure_sender_costs_ms(options.seconds, None, [encode_with_opencv, encode_with_simplejpeg])
        print("  full JPEG     Ninesight {:.2f}, imagezmq {:.2f} (OpenCV) or {:.2f} (simplejpeg)".format(*full_ms))


if __name__ == "__main__":
    main()
