"""A non-blocking connection to the host that reconnects indefinitely."""

import time

import zmq

from ninesight_edge import address, wire
from ninesight_edge.settings import NodeSettings

RECONNECT_TIMEOUT_S = 2.0
_DONTWAIT = int(zmq.DONTWAIT)  # pyzmq's flag arithmetic is slow


class HostConnection:
    def __init__(self, context: zmq.Context, settings: NodeSettings) -> None:
        self._context, self._settings = context, settings
        self._packer, self._last_success_s = wire.MessagePacker(), 0.0
        self._open_socket()

    def send_message(self, message: wire.Message) -> bool:
        """Queue `message`. Return False if the send queue is full or the host is disconnected."""
        try:
            self.socket.send(self._packer.pack_message(message), _DONTWAIT)
        except zmq.Again:
            # ZeroMQ reconnects automatically, except after the host has rejected the handshake.
            if time.monotonic() - self._last_success_s > RECONNECT_TIMEOUT_S:
                self.socket.close()
                self._open_socket()
            return False
        self._last_success_s = time.monotonic()
        return True

    def close(self) -> None:
        self.socket.close(linger=200)  # milliseconds, to flush the last frame of a file source

    def _open_socket(self) -> None:
        socket = self._context.socket(zmq.DEALER)
        socket.linger = 0
        socket.immediate = True  # do not queue messages while disconnected
        socket.sndhwm, socket.sndbuf = 3, 64 << 10  # the kernel's default would buffer seconds of video
        socket.heartbeat_ivl, socket.heartbeat_timeout, socket.heartbeat_ttl = 500, 1500, 5000
        socket.connect_timeout = 1000  # TCP's SYN retries back off to minutes
        socket.ipv6 = address.is_ipv6(self._settings.host)
        if ticket := self._settings.ticket:
            socket.curve_serverkey, socket.curve_secretkey = ticket.host_key, ticket.secret_key
            socket.curve_publickey = zmq.curve_public(ticket.secret_key)
        socket.connect(self._settings.host)
        self.socket: zmq.Socket = socket
        self._last_success_s = time.monotonic()
