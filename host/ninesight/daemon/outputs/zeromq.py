"""Records on a ZeroMQ PUB socket."""

import zmq

from ninesight.common.events import Gesture
from ninesight.daemon.outputs import Record
from ninesight.ingest.listener import Listener


class ZeroMqOutput:
    """Sends the topic `gesture` or `health`, then the JSON. Off loopback it accepts enrolled keys only."""

    error_message = ""

    def __init__(self, listener: Listener, address: str) -> None:
        self._socket = listener.bind_socket(zmq.PUB, address, sndhwm=4, sndbuf=4096, maxmsgsize=1024)

    def send_record(self, record: Record, is_repeat: bool = False) -> None:
        topic = b"gesture" if isinstance(record.event, Gesture) else b"health"
        self._socket.send_multipart([topic, record.to_json()])

    def close(self) -> None:
        self._socket.close(linger=200)
