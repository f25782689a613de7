"""Fuzzes the wire, serial and ticket parsers, and a live receiver. Any unexpected exception is a failure.

python -m benchmarks.link.fuzz [--seconds 20] [--seed 0]
"""

import argparse
import json
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict

import msgpack
import numpy as np
import zmq

from benchmarks.link.senders import find_free_address
from ninesight.daemon.health import HealthMonitor
from ninesight.daemon.resources import RuntimeResources
from ninesight.daemon.settings import Site
from ninesight.ingest.receiver import FrameReceiver
from ninesight_edge import codec, tickets, trigger, wire
from ninesight_edge.errors import EdgeError

IMAGE = np.random.default_rng(0).integers(256, size=(24, 32), dtype=np.uint8)
PAYLOADS = [("mono8", IMAGE.tobytes()), ("depth16", IMAGE.tobytes() * 2), ("jpeg", codec.encode_jpeg(IMAGE, 90))]
BOUNDARY_INTEGERS = [0, 1, -1, 2**31, 2**63 - 1, -(2**63), 2**64 - 1]
UNEXPECTED_VALUES = [
    *BOUNDARY_INTEGERS,
    *(None, True, 1e308, float("nan"), "", "\n", "x" * 999, b""),
    *([], [0, 0], [2**63, 1], [[1], {}], {"a": 1}),
]


def corrupt_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        index = rng.randrange(min(len(data), rng.choice([80, 10**6])) + 1)
        data[index : index + rng.choice([0, 1, 1, 1, 9, 10**6])] = rng.randbytes(rng.choice([0, 1, 1, 1, 9]))
    return bytes(data)


def generate_valid_message(rng, camera):
    now_ns, size = time.monotonic_ns(), IMAGE.shape[::-1]
    if rng.random() < 0.3:
        return wire.Status(camera, 1, now_ns - 10**6, now_ns)
    header = camera, 1, now_ns // 10**7, now_ns, now_ns, size, (), 1000, 1.0, size
    return wire.Frame(*header, *rng.choice(PAYLOADS), PAYLOADS[2][1])


def corrupt_message(rng, message):
    if rng.random() < 0.5:
        return corrupt_bytes(rng, wire.pack_message(message))
    fields = msgpack.unpackb(wire.pack_message(message))
    index = rng.randrange(len(fields))
    fields[index] = (
        fields[index] + rng.randint(-(10**9), 10**9)
        if type(fields[index]) is int and index % 2
        else rng.choice(UNEXPECTED_VALUES)
    )
    return msgpack.packb(fields)


def fuzz_parsers(rng, deadline_s):
    parser, counts = trigger.MessageParser(), Counter()
    ticket = tickets.Ticket("tcp://host.local:5909", b"0" * 40, b"1" * 40, ("r0c0",)).format_line().encode()
    while time.monotonic() < deadline_s:
        counts["inputs to each parser"] += 1
        with suppress(wire.WireError):
            if isinstance(
                frame := wire.unpack_message(corrupt_message(rng, generate_valid_message(rng, "r0c0"))), wire.Frame
            ):
                assert codec.decode_frame(frame).shape == frame.size[::-1]
        for message in parser.parse_bytes(corrupt_bytes(rng, trigger.encode_message("OK", 1, 33333, 4000))):
            counts["serial lines misread"] += message != ("OK", (1, 33333, 4000))
        with suppress(EdgeError):
            tickets.parse_ticket(corrupt_bytes(rng, ticket).decode(errors="replace"), "fuzz")
    return counts


def fuzz_receiver(rng, deadline_s):
    """Most messages are valid, so that the corrupt ones reach the clocks, the synchroniser and the health check."""
    names, counts = ["depth", *map(str, range(24))], Counter()
    with (
        FrameReceiver(find_free_address(), colour=True) as receiver,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as socket,
    ):
        socket.linger, monitor = 0, HealthMonitor(receiver, Site(trigger={"port": "unused"}))
        socket.connect(receiver.listen)
        while time.monotonic() < deadline_s:
            for name in names:
                message = generate_valid_message(rng, name)
                socket.send(corrupt_message(rng, message) if rng.random() < 0.2 else wire.pack_message(message))
            counts["messages"] += len(names)
            time.sleep(0.004)
            counts["sets"] += bool(receiver.poll_shot(0))
            json.dumps(asdict(monitor.check_health(time.monotonic_ns(), RuntimeResources(None))), allow_nan=False)
        return counts + receiver.drop_counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="for the parsers, and again for the receiver")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for fuzz_target in (fuzz_parsers, fuzz_receiver):
        print(fuzz_target.__name__, dict(fuzz_target(random.Random(options.seed), time.monotonic() + options.seconds)))
    print("no crash")


if __name__ == "__main__":
    main()
