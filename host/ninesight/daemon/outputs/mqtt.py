"""Gestures and health over MQTT 5."""

import hashlib
import json
import logging
import math
import socket
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from ninesight.common.events import Gesture, Health, HealthState
from ninesight.daemon.outputs import Record
from ninesight.daemon.outputs.home_assistant import build_discovery_configs, escape_topic_level
from ninesight.daemon.settings import MqttSettings

_KEEPALIVE_S = 5
_HEALTH_INTERVAL_S = 10  # between repeats of an unchanged state
_HEALTH_TTL_S = 3 * _HEALTH_INTERVAL_S  # so that a dead host's last `ok` expires

log = logging.getLogger(__name__)


class MqttOutput:
    def __init__(self, settings: MqttSettings, site: str, expire_s: float) -> None:
        self._settings, self._site, self._expire_s = settings, site, expire_s
        self._topic = f"{settings.prefix}/{escape_topic_level(site)}"
        self._labels: Sequence[str] = ()
        self._discovery_topics: set[str] = set()
        self._health: Record[Health] | None = None
        self._health_sent_s = 0.0
        self._queued_gestures: deque[Record[Gesture]] = deque(maxlen=64)
        self._refusal = ""
        self._lock = threading.RLock()  # the connect callback runs in paho's thread

        # A stable id makes the broker end the previous connection, and send its will, before this one publishes.
        # Every broker must accept 23 alphanumeric characters.
        client_id = f"ninesight{hashlib.sha256(self._topic.encode()).hexdigest()}"[:23]
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5)
        client.username_pw_set(settings.username, settings.password)
        if settings.tls:
            client.tls_set()
        client.will_set(f"{self._topic}/availability", "offline", retain=True)
        client.on_connect, client.on_socket_open = self._handle_connect, self._set_socket_timeout
        client.reconnect_delay_set(1, 2)
        port = settings.port or (8883 if settings.tls else 1883)
        client.connect_async(settings.host, port, _KEEPALIVE_S, clean_start=True)
        client.loop_start()

    @property
    def error_message(self) -> str:
        cause = self._refusal or "cannot be reached"
        return "" if self._client.is_connected() else f"the MQTT broker {self._settings.host} {cause}; check [mqtt]"

    def set_labels(self, labels: Sequence[str]) -> None:
        self._labels = [label for label in labels if label != "none"]
        self._publish_discovery()

    def send_record(self, record: Record, is_repeat: bool = False) -> None:
        if isinstance(record.event, Gesture):
            self._queued_gestures.append(record)
            self._publish_gestures()
        elif not is_repeat or time.monotonic() - self._health_sent_s > _HEALTH_INTERVAL_S:
            self._health, self._health_sent_s = record, time.monotonic()
            self._publish_health()

    def close(self) -> None:
        try:
            self._client.publish(f"{self._topic}/availability", "offline", retain=True).wait_for_publish(0.5)
        except (RuntimeError, ValueError) as error:
            log.warning("`offline` was not published to %s: %s", self._settings.host, error)
        self._client.disconnect()

    def _set_socket_timeout(self, _client: Client, _data: Any, connection: Any) -> None:
        # Otherwise TCP retransmits a gesture throughout a network outage, and delivers it afterwards.
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            timeout_ms = max(round(self._expire_s * 500), 500)  # recognition takes up to half of a gesture's lifetime
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)

    def _handle_connect(self, _client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        self._refusal = f"refuses the connection ({reason})" if reason.is_failure else ""
        self._publish_discovery()
        self._publish_health()
        self._publish_gestures()

    def _publish_gestures(self) -> None:
        """At most once and never retained: any stronger guarantee would let a stale gesture act."""
        with self._lock:
            while self._queued_gestures and self._client.is_connected():
                record = self._queued_gestures.popleft()
                if (remaining_s := record.remaining_s) > 0:
                    payload = json.dumps(record.to_json_object() | {"event_type": record.event.label})
                    self._client.publish(f"{self._topic}/gesture", payload, properties=_build_expiry(remaining_s))

    def _publish_health(self) -> None:
        with self._lock:
            if (record := self._health) and self._client.is_connected():
                expiry = _build_expiry(_HEALTH_TTL_S)
                self._client.publish(f"{self._topic}/health", record.to_json(), retain=True, properties=expiry)
                availability = "offline" if record.event.state == HealthState.UNAVAILABLE else "online"
                self._client.publish(f"{self._topic}/availability", availability, retain=True)

    def _publish_discovery(self) -> None:
        with self._lock:
            if not ((prefix := self._settings.discovery_prefix) and self._client.is_connected()):
                return
            configs = build_discovery_configs(self._site, self._topic, self._labels, _HEALTH_TTL_S)
            for topic in self._discovery_topics | configs.keys():
                # An empty payload removes the trigger of a label that the model no longer has.
                payload = json.dumps(configs[topic]) if topic in configs else ""
                self._client.publish(f"{prefix}/{topic}", payload, retain=True)
            self._discovery_topics = set(configs)


def _build_expiry(lifetime_s: float) -> Properties:
    properties = Properties(PacketTypes.PUBLISH)
    properties.MessageExpiryInterval = math.ceil(lifetime_s)
    return properties
