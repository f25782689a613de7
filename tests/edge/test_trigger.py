"""The compiled firmware in simavr, connected to the real driver through a pty."""

import os
import random
import shutil
import subprocess
import tty
from pathlib import Path

import numpy as np
import pytest
import serial
from hypothesis import given
from hypothesis import strategies as st

from ninesight_edge import trigger
from ninesight_edge.errors import EdgeError
from ninesight_edge.trigger import MessageParser, Trigger, encode_message
from tests.loopback import wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    if not (shutil.which("avr-gcc") and Path("/usr/include/simavr").is_dir() and Path("/usr/share/arduino").is_dir()):
        pytest.skip("needs gcc-avr, avr-libc, arduino-core-avr and libsimavr-dev")
    directory = tmp_path_factory.mktemp("firmware")
    subprocess.run(["make", "-s", "-C", ROOT / "edge/firmware", f"BUILD={directory}"], check=True)
    source = Path(__file__).with_name("arduino.c")
    subprocess.run(["gcc", "-I/usr/include/simavr", source, "-lsimavr", "-o", directory / "arduino"], check=True)
    return directory


class SimulatedArduino:
    def __init__(self, build_directory, directory):
        self.build_directory, self.port, self.log = build_directory, directory / "serial-by-id", directory / "edges"

    def connect_port(self):
        self.ends = os.openpty()
        tty.setraw(self.ends[1])
        self.port.symlink_to(os.ttyname(self.ends[1]))
        self.start_simulator()

    def start_simulator(self):
        with self.log.open("w") as log:
            command = [self.build_directory / "arduino", self.build_directory / "trigger.elf", str(self.ends[0])]
            self.process = subprocess.Popen(command, stdout=log, pass_fds=self.ends[:1])

    def stop_simulator(self):
        self.process.kill()
        self.process.wait()

    def disconnect_port(self):
        self.stop_simulator()
        self.port.unlink()
        for end in self.ends:
            os.close(end)

    def wait_for_pulses(self, count):
        """Wait for `count` more pulses, then return the start and width in microseconds of all pulses since boot."""

        def read_pulses():
            rows = [line.split() for line in self.log.read_text().split("\n")[:-1] if line.startswith("edge")]
            times = [float(row[1]) for row in rows]
            return [(start, end - start) for start, end in zip(times[::2], times[1::2], strict=False)]

        before = len(read_pulses())
        wait_until(lambda: len(read_pulses()) >= before + count)
        return np.array(read_pulses()).T


@pytest.fixture
def arduino(build_directory, tmp_path):
    board = SimulatedArduino(build_directory, tmp_path)
    board.connect_port()
    yield board
    board.disconnect_port()


@pytest.mark.parametrize(("rate_hz", "pulse_us"), [(30, 4000), (120, 32), (3, 10_000)])
def test_pulses_have_the_requested_period_and_width(arduino, rate_hz, pulse_us):
    with Trigger(str(arduino.port), rate_hz, pulse_us) as driver:
        period_us, width_us = wait_until(lambda: driver.confirmed_timing_us)
        assert (period_us, width_us) == pytest.approx((1e6 / rate_hz, pulse_us), abs=8)
        starts, widths = arduino.wait_for_pulses(3)
    assert np.diff(starts) == pytest.approx(period_us, abs=1)
    assert widths == pytest.approx(width_us, abs=1)


def test_changing_the_width_preserves_the_phase(arduino):
    with Trigger(str(arduino.port), 50, 4000) as driver:
        arduino.wait_for_pulses(3)
        driver.set_pulse(10**6)
        wait_until(lambda: driver.confirmed_timing_us == (20_000, 19_500))
        starts, widths = arduino.wait_for_pulses(3)
    # Unlike the chip, simavr does not buffer the compare register, and starts one stray pulse when it is written.
    is_off_phase = abs((starts - starts[0] + 10_000) % 20_000 - 10_000) > 1
    assert is_off_phase.sum() <= 1
    assert (widths[0], widths[-1]) == pytest.approx((4000, 19_500), abs=1)


def test_pulses_return_after_a_reset_and_after_unplugging(arduino):
    with Trigger(str(arduino.port), 50, 1000) as driver:
        arduino.wait_for_pulses(2)
        arduino.stop_simulator()
        arduino.start_simulator()
        assert arduino.wait_for_pulses(2)[1] == pytest.approx(1000, abs=1)
        arduino.disconnect_port()
        wait_until(lambda: "unplugged" in driver.fault)
        arduino.connect_port()
        assert arduino.wait_for_pulses(2)[1] == pytest.approx(1000, abs=1)
        wait_until(lambda: not driver.fault)


def test_firmware_ignores_noise_and_rejects_invalid_values(arduino):
    rng, parser, replies = random.Random(0), MessageParser(), []

    def make_corrupt_line():
        line = bytearray(encode_message("SET", 9000, 900))
        line[rng.randrange(len(line) - 1)] ^= 1 << rng.randrange(8)
        return rng.randbytes(rng.randrange(50)) + b"\n" + line

    with serial.Serial(str(arduino.port), timeout=0.05) as line:
        line.write(encode_message("SET", 10_000, 1000) + b"".join(make_corrupt_line() for _ in range(60)))
        for invalid in [("SET", 10_000, 9999), ("SET", 1, 0), ("SET", 10**10, 40), ("SET", 10_000), ("GO",)]:
            line.write(encode_message(*invalid))
        wait_until(lambda: replies.extend(parser.parse_bytes(line.read(99))) or len(replies) >= 6)
        starts, widths = arduino.wait_for_pulses(2)
        line.write(encode_message("SET", 0, 0))
        wait_until(lambda: replies.extend(parser.parse_bytes(line.read(99))) or len(replies) >= 7)
    assert replies == [("OK", (1, 10_000, 1000)), *[("ERR", (1,))] * 5, ("OK", (1, 0, 0))]
    assert np.diff(starts) == pytest.approx(10_000, abs=1)
    assert widths == pytest.approx(1000, abs=1)


def test_timeout_wrong_firmware_and_busy_port_are_reported(monkeypatch):
    monkeypatch.setattr(trigger, "REPLY_TIMEOUT_S", 0.2)
    master_fd, slave_fd = os.openpty()
    with Trigger(os.ttyname(slave_fd), 30, 4000) as driver:
        wait_until(lambda: "does not answer" in driver.fault)
        wait_until(lambda: os.write(master_fd, encode_message("OK", 2, 5)) and "another release" in driver.fault)
    with serial.Serial(os.ttyname(slave_fd), exclusive=True), Trigger(os.ttyname(slave_fd), 30, 4000) as driver:
        wait_until(lambda: "in use" in driver.fault)
    os.close(master_fd)
    os.close(slave_fd)
    with pytest.raises(EdgeError, match="from 32 to 9500"):
        Trigger("unused", 100, 10_000)


MESSAGES = st.tuples(st.sampled_from(["OK", "ERR"]), st.lists(st.integers(0, 10**9 - 1), max_size=4).map(tuple))


@given(st.lists(st.tuples(st.binary(max_size=200), MESSAGES)), st.integers(1, 80))
def test_parser_recovers_messages_across_noise_and_chunk_boundaries(parts, step):
    stream, parser = (
        b"".join(noise + encode_message(command, *numbers) for noise, (command, numbers) in parts),
        MessageParser(),
    )
    parsed = [
        message
        for offset in range(0, len(stream), step)
        for message in parser.parse_bytes(stream[offset : offset + step])
    ]
    assert parsed == [message for _, message in parts]


def test_corrupted_line_never_parses_as_another_message():
    rng, parser = random.Random(1), MessageParser()
    for _ in range(30_000):
        line = bytearray(encode_message("OK", 1, 33332, 4000))
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(line))
            line[offset : offset + rng.randrange(2)] = rng.choice(
                [b"", rng.randbytes(1), *map(str.encode, "$*,\n\r09F")]
            )
        assert set(parser.parse_bytes(bytes(line))) <= {("OK", (1, 33332, 4000))}
