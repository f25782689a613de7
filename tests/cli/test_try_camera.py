import json
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np

from ninesight_edge import __version__
from tests.loopback import TEXTURE, find_free_port, wait_until
from tests.takes.helpers import save_video


def test_portrait_video_streams_to_the_daemon_and_console_until_terminated(tmp_path):
    save_video(video := tmp_path / "phone.mp4", [np.ascontiguousarray(TEXTURE.T)] * 15, 15)
    http = f"127.0.0.1:{find_free_port()}"
    command = [Path(sys.executable).with_name("ninesight"), "try", "--source", video, "--http", http, "--json"]

    def fetch_live_camera():
        camera = httpx.get(f"http://{http}/healthz", timeout=60).json()["cameras"].get("r0c0")
        return camera and camera["live"] and camera

    with subprocess.Popen([*command, "--data-dir", tmp_path / "data"], stdout=subprocess.PIPE) as process:
        try:
            records = (json.loads(line) for line in process.stdout)
            assert "no model yet" in next(record for record in records if record.get("cameras_live"))["reason"]
            camera = wait_until(fetch_live_camera)
        finally:
            process.terminate()
            process.communicate()
    assert (process.returncode, camera["size"], camera["release"]) == (0, [240, 320], __version__)
