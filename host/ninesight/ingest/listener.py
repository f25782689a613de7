"""The host's listening sockets, with CURVE authentication."""

import logging
import threading
import time
from dataclasses import dataclass, field

import zmq
from zmq.auth.thread import ThreadAuthenticator

from ninesight.ingest.keys import Keyring
from ninesight_calibration.errors import InputError
from ninesight_edge import address

KEY_RELOAD_INTERVAL_S = 0.25
_REBIND_TIMEOUT_S = 0.1

log = logging.getLogger(__name__)


class PortBusyError(InputError):
    """Another process, usually the daemon, is bound to the address."""


@dataclass
class _SecureBinding:
    socket: zmq.Socket
    endpoint: str
    is_bound: bool = True
    admitted_keys: set[str] = field(default_factory=set)  # the authenticator's thread adds to it

    def disconnect_revoked(self, enrolled_keys: set[str]) -> None:
        """If a key outside `enrolled_keys` was admitted, close every connection; enrolled peers then reconnect.

        ZeroMQ authenticates only at the handshake, and unbinding is its only way to close an accepted connection.
        """
        if revoked_keys := self.admitted_keys - enrolled_keys:
            self.admitted_keys -= revoked_keys
            if self.is_bound:
                self.socket.unbind(self.endpoint)
                self.is_bound = False
        deadline_s = time.monotonic() + _REBIND_TIMEOUT_S
        while not self.is_bound:
            try:
                self.socket.bind(self.endpoint)
                self.is_bound = True
            except zmq.ZMQError as error:
                if time.monotonic() > deadline_s:
                    log.error("cannot listen at %s after a key was revoked: %s; retrying", self.endpoint, error)
                    return
                time.sleep(0.001)  # the I/O thread releases the port asynchronously


class Listener:
    """Call `disconnect_revoked_keys` periodically from the thread that uses the sockets."""

    def __init__(self, keyring: Keyring | None) -> None:
        self.unenrolled_count = 0  # rejected handshakes
        self._keyring = keyring
        self._context: zmq.Context = zmq.Context()
        self._sockets: list[zmq.Socket] = []
        self._bindings: dict[str, _SecureBinding] = {}  # by ZAP domain
        self._authenticator: ThreadAuthenticator | None = None
        self._close_event = threading.Event()

    def bind_socket(self, socket_type: int, endpoint: str, secure: bool = False, **options: int) -> zmq.Socket:
        """Return a bound socket. Off loopback, or if `secure`, it is encrypted and accepts only enrolled keys."""
        socket: zmq.Socket = self._context.socket(socket_type)
        self._sockets.append(socket)
        for option, value in {"linger": 0, "handshake_ivl": 5000, "ipv6": address.is_ipv6(endpoint), **options}.items():
            setattr(socket, option, value)
        if secure or not address.is_loopback(endpoint):
            if not self._keyring:
                raise InputError(f"{endpoint} is off loopback, so it needs keys")
            self._keyring.reload_cameras()
            socket.curve_secretkey, socket.curve_server = self._keyring.load_host_secret(), True
            if not self._authenticator:
                self._authenticator = ThreadAuthenticator(self._context)
                self._authenticator.start()
                threading.Thread(target=self._run_reload_loop, args=(self._keyring,), name="keys", daemon=True).start()
            domain = str(len(self._sockets))
            socket.zap_domain = domain.encode()
            self._bindings[domain] = _SecureBinding(socket, endpoint)
            self._authenticator.configure_curve_callback(domain, credentials_provider=self)
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            socket.close()
            cause = f"cannot listen at {endpoint}: {zmq.strerror(error.errno or 0)}"
            if error.errno == zmq.EADDRINUSE:
                raise PortBusyError(f"{cause}. Stop the daemon, or the other process that uses this port.") from error
            raise InputError(f"{cause}. Give an IP address of this machine, or 0.0.0.0.") from error
        for binding in self._bindings.values():
            if binding.socket is socket:
                binding.endpoint = socket.getsockopt_string(zmq.LAST_ENDPOINT)  # `unbind` needs the resolved form
        return socket

    def disconnect_revoked_keys(self) -> None:
        """Close the connections of keys that are no longer enrolled. Does not access the disk."""
        for binding in self._bindings.values():
            if self._keyring and not binding.socket.closed:
                binding.disconnect_revoked({*self._keyring.cameras.values()})

    def _run_reload_loop(self, keyring: Keyring) -> None:
        """Runs in its own thread, so that a slow disk cannot delay frames."""
        while not self._close_event.wait(KEY_RELOAD_INTERVAL_S):
            try:
                keyring.reload_cameras()
            except (InputError, OSError) as error:
                log.error("%s; keeping the previous list of enrolled keys", error)

    def callback(self, domain: str, key: bytes) -> bool:
        """Return whether `key` is enrolled. pyzmq's authenticator calls this by name, from its own thread."""
        is_enrolled = self._keyring is not None and key.decode() in self._keyring.cameras.values()
        self.unenrolled_count += not is_enrolled
        if is_enrolled:
            self._bindings[domain].admitted_keys.add(key.decode())
        return is_enrolled

    def close(self) -> None:
        self._close_event.set()
        for socket in self._sockets:
            socket.close()
        if self._authenticator:
            self._authenticator.stop()
            self._authenticator = None
        self._context.term()
