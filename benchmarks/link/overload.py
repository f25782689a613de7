"""Frame age when nine cameras offer three times what the consumer can process, against imagezmq.

python -m benchmarks.link.overload [--seconds 15]

The consumer spends 100 ms on nine frames, which arrive every 33 ms. It sleeps, so that the result does not depend on
the machine. A frame's age is counted from its exposure to the end of its processing.
"""

import argparse
import time

import imagezmq
import numpy as np

from benchmarks.link.senders import (
    CAMERA_NAMES,
    FPS,
    find_free_address,
    run_imagezmq_sender,
    run_ninesight_sender,
    run_processes,
)
from ninesight.ingest.receiver import FrameReceiver

SIZE, PROCESSING_S = (160, 120), 3 / FPS


def run_consumer(receive_batch, seconds):
    """Each batch's age, and the spread of its exposure times, in milliseconds."""
    ages_ms, spreads_ms, deadline_s = [], [], time.monotonic() + seconds
    while time.monotonic() < deadline_s:
        times_ns = receive_batch()
        time.sleep(PROCESSING_S)
        ages_ms.append((time.monotonic_ns() - min(times_ns)) / 1e6)
        spreads_ms.append(np.ptp(times_ns) / 1e6)
    return ages_ms, spreads_ms


def measure_ninesight(seconds):
    address = find_free_address()
    with (
        FrameReceiver(address, size=SIZE) as receiver,
        run_processes(*((run_ninesight_sender, name, address, None) for name in CAMERA_NAMES)),
    ):
        shots = receiver.shots(60)
        next(shot for shot in shots if len(shot.pictures) == len(CAMERA_NAMES))
        return run_consumer(lambda: [timestamped.frame.time_ns for timestamped in next(shots).frames.values()], seconds)


def measure_imagezmq(seconds, request_reply):
    addresses = (
        [find_free_address()] * len(CAMERA_NAMES) if request_reply else [find_free_address() for _ in CAMERA_NAMES]
    )
    jobs = [
        (run_imagezmq_sender, name, address, SIZE, request_reply)
        for name, address in zip(CAMERA_NAMES, addresses, strict=True)
    ]
    with imagezmq.ImageHub(addresses[0], REQ_REP=request_reply) as hub, run_processes(*jobs):
        for address in [] if request_reply else addresses[1:]:
            hub.connect(address)

        def receive_capture_time_ns():
            time_ns = int(hub.recv_image()[0])
            if request_reply:
                hub.send_reply()
            return time_ns

        while (
            len({receive_capture_time_ns() for _ in range(3 * len(CAMERA_NAMES))}) > 4
        ):  # wait until every sender has connected
            pass
        return run_consumer(lambda: [receive_capture_time_ns() for _ in CAMERA_NAMES], seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    seconds = parser.parse_args().seconds
    for name, (ages_ms, spreads_ms) in {
        "Ninesight": measure_ninesight(seconds),
        "imagezmq PUB/SUB": measure_imagezmq(seconds, False),
        "imagezmq REQ/REP": measure_imagezmq(seconds, True),
    }.items():
        mixed_fraction = np.mean(np.array(spreads_ms) > 500 / FPS)
        print(
            f"{name:17} age: median {np.median(ages_ms):5.0f} ms, worst {max(ages_ms):5.0f} ms; "
            f"{mixed_fraction:.0%} of batches mix frame sets"
        )


if __name__ == "__main__":
    main()
