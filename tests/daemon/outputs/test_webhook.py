import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ninesight.common.events import Gesture
from ninesight.daemon.outputs import Record
from ninesight.daemon.outputs.webhook import WebhookOutput
from ninesight.daemon.settings import WebhookSettings
from tests.daemon.harness import GESTURE_IMAGE
from tests.loopback import TEXTURE, wait_until


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.server.may_respond.wait(60)
        self.send_response(self.server.status)
        self.end_headers()


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.bodies, server.status, server.may_respond = [], 200, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/secret"
        server.may_respond.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.may_respond.set()
        server.shutdown()


def make_record(label, age_s=0):
    return Record.wrap_event(Gesture(label, 0.9, 0, 1, 1, 2000, 9), "porch", age_s, expire_s=30)


def test_only_a_gesture_in_its_zone_and_after_its_cooldown_is_posted(site, server):
    rules = '[gestures.wave]\nzones = ["gate"]\ncooldown_s = 600\n[zones.gate]\nx_mm = [-500, 500]'
    site.write_settings(f'[webhook]\nurl = "{server.url}"\n{rules}')
    site.start_nodes()

    def perform_until_rejected(reason):
        def show_images():
            site.show_image(GESTURE_IMAGE)
            site.show_image(TEXTURE)

        movements = lambda: [record.event for record in daemon.dispatcher.recent_movements]  # noqa: E731
        wait_until(lambda: any(movement.reason == reason for movement in movements()), show_images)

    with site.run_daemon() as daemon:
        daemon.resources.pipeline.position_mm = (900, 0, 2000)
        perform_until_rejected("outside_zone")
        daemon.resources.pipeline.position_mm = (100, 0, 2000)
        record = site.perform_gesture()
        (site.directory / "gestures.onnx").write_text("labels wave push")
        daemon.request_reload().result()
        perform_until_rejected("cooldown")
    assert server.bodies == [record]
    assert record["zones"] == ["gate"]

    log = [json.loads(line) for line in (site.directory / "data" / "events.jsonl").read_text().splitlines()]
    outside, gesture, reload, cooldown = (each for each in log if each["event"] != "health")
    assert (outside["best_label"], outside["reason"], cooldown["reason"]) == ("wave", "outside_zone", "cooldown")
    assert reload["event"] == "reload"
    assert gesture["model"] != reload["model"] == cooldown["model"]
    assert gesture["rig"] == reload["rig"] is not None


def test_a_hung_webhook_delays_no_gesture(site, server):
    site.write_settings(f'[webhook]\nurl = "{server.url}"\ntimeout_s = 60')
    site.start_nodes()
    server.may_respond.clear()
    with site.run_daemon():
        first = site.perform_gesture()
        wait_until(lambda: server.bodies)
        second = site.perform_gesture()
        assert server.bodies == [first]
        server.may_respond.set()
    assert server.bodies == [first, second]


def test_an_expired_gesture_is_not_sent_and_a_failed_one_is_not_repeated(server):
    server.status = 500
    with closing(WebhookOutput(WebhookSettings(url=server.url, timeout_s=30))) as webhook:
        webhook.send_record(make_record("stale", age_s=31))
        webhook.send_record(make_record("fresh"))
        wait_until(lambda: "status 500" in webhook.error_message)
        assert "secret" not in webhook.error_message
    assert [body["label"] for body in server.bodies] == ["fresh"]
