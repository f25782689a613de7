"""A network with adjustable loss and delay, between this process's own namespace and a new one for the boards.

IP packets cross a pair of TUN devices through this process, so TCP meets real loss. It needs no netem.
"""

import fcntl
import os
import random
import select
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress

HOST_IP, BOARDS_IP = "10.0.0.1", "10.0.0.2"
_TUNSETIFF, _BARE_TUN = 0x400454CA, 0x1001


class Network:
    def __init__(self):
        self.loss, self.delay_s = 0.0, 0.0  # of packets, in each direction
        self._namespace_process = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._namespace_process.stdout.readline()
        self.board_command_prefix = ["nsenter", f"--net=/proc/{self._namespace_process.pid}/ns/net"]
        self._descriptors = [_open_tun_device("host"), _open_tun_device("boards")]
        subprocess.run(["ip", "link", "set", "boards", "netns", str(self._namespace_process.pid)], check=True)
        for prefix, name, address in (([], "host", HOST_IP), (self.board_command_prefix, "boards", BOARDS_IP)):
            script = f"address add {address}/24 dev {name}\nlink set {name} up\nlink set lo up\n"
            subprocess.run([*prefix, "ip", "-batch", "-"], input=script, text=True, check=True)
        threading.Thread(target=self._relay_packets, daemon=True).start()

    def _relay_packets(self):
        rng, in_flight = random.Random(0), deque()
        while True:
            wait_s = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else None
            for descriptor in select.select(self._descriptors, [], [], wait_s)[0]:
                with suppress(BlockingIOError):
                    while packet := os.read(descriptor, 2048):
                        if rng.random() >= self.loss:
                            in_flight.append(
                                (time.monotonic() + self.delay_s, sum(self._descriptors) - descriptor, packet)
                            )
            while in_flight and in_flight[0][0] <= time.monotonic():
                os.write(*in_flight.popleft()[1:])


def _open_tun_device(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(descriptor, _TUNSETIFF, struct.pack("16sH", name.encode(), _BARE_TUN))
    return descriptor
