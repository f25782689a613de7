"""The MJPEG stream as FFmpeg reads it, from real nodes through the real renderer."""

import av
import numpy as np

from tests.loopback import TEXTURE, wait_until

RED_TEXTURE = np.dstack([TEXTURE, TEXTURE // 4, TEXTURE // 4])


def test_ffmpeg_reads_colour_frames_then_a_placeholder_and_the_nodes_are_released(site):
    client = site.start_console('http_names = ["porch.example"]')
    site.start_nodes(colour=RED_TEXTURE)
    token = (site.directory / "data" / "console.token").read_text().strip()
    assert client.get("/see-through.mjpg", auth=("nvr", "wrong")).status_code == 401
    assert client.get("/api/models", auth=("nvr", token)).status_code == 401
    assert "width" in client.get("/see-through.mjpg?width=1", auth=("nvr", token)).json()["error"]
    assert site.daemon.receiver.preview_width_px == 0

    url, options = f"http://nvr:{token}@{site.http}/see-through.mjpg?width=320", {"http_proxy": "", "probesize": "32"}
    with av.open(url, options=options, timeout=30) as container:
        images = (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))

        def has_red_frame():
            image = next(images)
            assert image.shape == (240, 320, 3)
            return image[..., 0].mean() > 2 * image[..., 1].mean() > 20

        wait_until(has_red_frame, timeout_s=120)
        assert site.daemon.receiver.preview_width_px == 320
        assert site.perform_gesture()["label"] == "wave"
        site.images |= {"r0c0": None, "r0c2": None}  # one camera is below min_cameras
        wait_until(lambda: next(images).mean() < 5, step=lambda: None)
    wait_until(lambda: site.daemon.receiver.preview_width_px == 0)
