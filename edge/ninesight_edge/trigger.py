"""Serial driver for edge/firmware/trigger. The sketch specifies the protocol."""

import binascii
import errno
import logging
import re
import termios
import threading
import time
from typing import Self

import serial

from ninesight_edge.errors import EdgeError, log_once

PROTOCOL = 1
BAUD = 38400  # baud rate error on a 16 MHz AVR: 0.2% here, 2% at 115200
MIN_PULSE_US = 32
MIN_GAP_US = 500
RESEND_INTERVAL_S = 0.25
REPLY_TIMEOUT_S = 3.0  # opening the port resets an Arduino, whose boot loader then takes up to 2 s
_MAX_LINE_BYTES = 64
_LINE = re.compile(rb"\$([A-Z]+(?:,\d{1,9})*)\*([0-9A-F]{4})\r?\n")

Message = tuple[str, tuple[int, ...]]


def encode_message(command: str, *numbers: int) -> bytes:
    body = ",".join([command, *map(str, numbers)]).encode()
    return b"$%b*%04X\n" % (body, binascii.crc_hqx(body, 0xFFFF))


class MessageParser:
    """Extracts lines with a valid CRC from a byte stream, regardless of chunk boundaries and noise."""

    def __init__(self) -> None:
        self._remainder = b""

    def parse_bytes(self, data: bytes) -> list[Message]:
        data = self._remainder + data
        self._remainder = data.rpartition(b"\n")[2][-_MAX_LINE_BYTES:]
        valid_bodies = (body for body, crc in _LINE.findall(data) if binascii.crc_hqx(body, 0xFFFF) == int(crc, 16))
        return [
            (command.decode(), tuple(map(int, numbers)))
            for command, *numbers in (body.split(b",") for body in valid_bodies)
        ]


class Trigger:
    """Configures the trigger board from a background thread. No method blocks on the serial port.

    The SET message is resent periodically, and serves as handshake, liveness check and recovery from a reset. The
    board continues to pulse after `close`, so the cameras keep running while the host restarts.
    """

    def __init__(self, port: str, rate_hz: float, pulse_us: int) -> None:
        if not 1 <= rate_hz <= 500:
            raise EdgeError(f"the trigger's rate_hz must be from 1 to 500, not {rate_hz}")
        self.port, self.period_us = port, round(1e6 / rate_hz)
        if not MIN_PULSE_US <= pulse_us <= self.period_us - MIN_GAP_US:
            max_pulse_us = self.period_us - MIN_GAP_US
            raise EdgeError(
                f"at {rate_hz:g} Hz the trigger's pulse_us must be from {MIN_PULSE_US} to {max_pulse_us}, "
                f"not {pulse_us}"
            )
        self.pulse_us = pulse_us
        self.fault = ""  # cause and remedy of the current fault; empty if there is none
        self.confirmed_timing_us: tuple[int, ...] | None = None  # period and pulse width last reported
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_reconnect_loop, name="trigger", daemon=True)
        self._thread.start()

    def set_pulse(self, pulse_us: int) -> None:
        """Set the pulse width, which is the exposure time, clamped to the period. The pulse phase is unchanged."""
        self.pulse_us = min(max(pulse_us, MIN_PULSE_US), self.period_us - MIN_GAP_US)

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_reconnect_loop(self) -> None:
        while not self._stop_event.is_set():
            try:
                with serial.Serial(
                    self.port, BAUD, timeout=RESEND_INTERVAL_S, write_timeout=0.5, exclusive=True
                ) as serial_port:
                    self._exchange_messages(serial_port)
            except (OSError, ValueError, termios.error) as error:
                self.fault = f"the trigger on {self.port} {_describe_error(error)}"
                log_once(f"the trigger on {self.port} failed: {error}")
            except Exception as error:
                self.fault, self.confirmed_timing_us = (
                    f"the trigger's driver failed ({error!r}); restart the daemon",
                    None,
                )
                logging.getLogger(__name__).exception("the trigger's driver failed")
                return
            self.confirmed_timing_us = None
            self._stop_event.wait(RESEND_INTERVAL_S)

    def _exchange_messages(self, serial_port: serial.Serial) -> None:
        """Resend SET until the reply timeout. The caller then reopens the port, which resets the board."""
        parser, last_reply_s = MessageParser(), time.monotonic()
        while not self._stop_event.is_set():
            serial_port.write(encode_message("SET", self.period_us, self.pulse_us))
            for command, numbers in parser.parse_bytes(serial_port.read(4 * _MAX_LINE_BYTES)):
                if command == "OK" and numbers[:1] == (PROTOCOL,):
                    last_reply_s, self.fault, self.confirmed_timing_us = time.monotonic(), "", numbers[1:]
                elif command != "SET":  # SET is an echo from a device that is not a trigger
                    last_reply_s = time.monotonic()
                    self.fault = f"the trigger on {self.port} has another release's firmware; flash edge/firmware again"
            if time.monotonic() - last_reply_s > REPLY_TIMEOUT_S:
                self.fault = f"the trigger on {self.port} does not answer; check the port, and flash edge/firmware"
                return


def _describe_error(error: Exception) -> str:
    error_number = getattr(error, "errno", None)
    if error_number == errno.EACCES:
        return "cannot be opened (permission denied); add this user to the group dialout"
    if error_number in (errno.EAGAIN, errno.EBUSY):
        return "is in use; stop the other program, such as a running daemon or a serial monitor"
    return "is unplugged; check its cable, and its name in /dev/serial/by-id"
