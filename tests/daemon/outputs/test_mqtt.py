import json
import shutil
import signal
import socket
import subprocess
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import jinja2
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from ninesight.common.events import Fault, FaultKind, Gesture, Health
from ninesight.daemon.outputs import Record
from ninesight.daemon.outputs.mqtt import MqttOutput
from ninesight.daemon.settings import MqttSettings
from tests.loopback import find_free_port, wait_until

MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
pytestmark = pytest.mark.skipif(not MOSQUITTO, reason="mosquitto is not installed")
OK = Record.wrap_event(Health(), "porch/#1")
TOPIC = "ninesight/porch_2f__23_1"


def make_gesture(label, age_s=0):
    return Record.wrap_event(Gesture(label, 0.9, 0, 1, 1, 2000, 9), "porch/#1", age_s, expire_s=30)


@contextmanager
def run_broker(port):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([MOSQUITTO, "-p", str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_listening)
            yield process
        finally:
            process.kill()


@contextmanager
def subscribe_all(port):
    """Every message from now on, as its topic and text."""
    messages, client = [], Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: messages.append((message.topic, message.payload.decode()))
    client.connect("127.0.0.1", port)
    client.subscribe("#")
    client.publish("ready")
    client.loop_start()
    try:
        wait_until(lambda: ("ready", "") in messages)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


def open_output(port, expire_s=30):
    return closing(MqttOutput(MqttSettings(host="127.0.0.1", port=port), "porch/#1", expire_s))


def test_home_assistant_finds_the_site_and_no_gesture_is_retained():
    port = find_free_port()
    with run_broker(port), subscribe_all(port) as messages, open_output(port) as mqtt:
        mqtt.set_labels(["wave", "a/#+", "none"])
        mqtt.send_record(OK)
        mqtt.send_record(make_gesture("a/#+"))
        wait_until(
            lambda: f"{TOPIC}/gesture" in dict(messages) and dict(messages).get(f"{TOPIC}/availability") == "online"
        )
        config = json.loads(dict(messages)["homeassistant/event/ninesight_porch_2f__23_1/gesture/config"])
        assert (
            json.loads(dict(messages)[config["state_topic"]])["event_type"] in config["event_types"] == ["wave", "a/#+"]
        )

        mqtt.send_record(
            Record.wrap_event(Health((Fault(FaultKind.CAMERA, "every camera is dark", True),)), "porch/#1")
        )
        wait_until(lambda: dict(messages)[f"{TOPIC}/availability"] == "offline")
        with subscribe_all(port) as retained:
            assert "dark" in dict(retained)[f"{TOPIC}/health"]
            assert f"{TOPIC}/gesture" not in dict(retained)


def test_a_gesture_survives_a_short_outage_but_expires_in_a_long_one():
    port = find_free_port()
    with open_output(port) as mqtt:
        mqtt.send_record(make_gesture("stale", age_s=31))
        mqtt.send_record(make_gesture("fresh"))
        assert "cannot be reached" in mqtt.error_message
        mqtt._client.loop_stop()  # so that the listener is there first
        with run_broker(port), subscribe_all(port) as messages:
            mqtt._client.loop_start()
            wait_until(lambda: f"{TOPIC}/gesture" in dict(messages))
    assert [json.loads(text)["label"] for topic, text in messages if topic.endswith("/gesture")] == ["fresh"]


def test_a_frozen_broker_blocks_nothing():
    port = find_free_port()
    with run_broker(port) as process, open_output(port) as mqtt:
        wait_until(lambda: not mqtt.error_message)
        process.send_signal(signal.SIGSTOP)
        for _ in range(200):  # far more than the kernel's buffers hold
            mqtt.send_record(make_gesture("x" * 50_000))
        process.kill()
        wait_until(lambda: mqtt.error_message)


def test_home_assistant_gets_nothing_that_repeats_or_acts_on_an_old_gesture():
    port = find_free_port()
    with run_broker(port), subscribe_all(port) as messages, open_output(port) as mqtt:
        mqtt.set_labels(["wave", "push"])
        topic = "homeassistant/device_automation/ninesight_porch_2f__23_1/{}/config"
        wait_until(lambda: dict(messages).get(topic.format("push")))
        mqtt.set_labels(["wave"])
        wait_until(lambda: dict(messages)[topic.format("push")] == "")
    entity = json.loads(dict(messages)["homeassistant/event/ninesight_porch_2f__23_1/gesture/config"])
    assert not any(key.startswith("availability") for key in entity)
    assert entity["enabled_by_default"] is False

    trigger = json.loads(dict(messages)[topic.format("wave")])
    template = jinja2.Template(trigger["value_template"])
    template.globals.update(as_datetime=datetime.fromisoformat, now=lambda: datetime.now(UTC))
    assert template.render(value_json=make_gesture("wave").to_json_object()) == trigger["payload"]
    assert template.render(value_json=make_gesture("wave", age_s=31).to_json_object()) != trigger["payload"]


def test_the_will_of_a_half_open_connection_does_not_follow_a_reconnect():
    port = find_free_port()
    with run_broker(port), subscribe_all(port) as messages, open_output(port) as mqtt:
        mqtt.send_record(OK)
        wait_until(lambda: dict(messages).get(f"{TOPIC}/availability") == "online")
        mqtt._client.loop_stop()
        with mqtt._client.socket().dup() as half_open:  # the broker sees no close, as after a network outage
            messages.clear()
            mqtt._client.reconnect()
            mqtt._client.loop_start()
            wait_until(lambda: f"{TOPIC}/health" in dict(messages))
            half_open.settimeout(2)
            while half_open.recv(1024):  # the broker must have closed it at the reconnect
                pass
        wait_until(lambda: dict(messages).get(f"{TOPIC}/availability") == "online")
        with subscribe_all(port) as retained:
            assert dict(retained)[f"{TOPIC}/availability"] == "online"
