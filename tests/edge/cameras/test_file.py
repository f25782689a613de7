import time

import cv2
import numpy as np
import pytest

from ninesight.common.frames import FrameSet
from ninesight.takes import open_take, write_take
from ninesight_edge.cameras.file import Settings, open_camera
from ninesight_edge.cameras.file_tracks import open_track
from ninesight_edge.errors import EdgeError
from tests.takes.helpers import copy_stream, make_noise_images, make_uniform_image, save_image, save_video


@pytest.fixture
def take_directory(tmp_path):
    """Ten frames at 100 fps, whose grey level and depth encode the frame index."""
    sets = (
        FrameSet(
            0, [np.full((48, 64), 20 * n, "u1")], np.full((48, 64), 1000 + n, "u2"), np.full((48, 64, 3), 99, "u1")
        )
        for n in range(10)
    )
    write_take(tmp_path / "take", ["r0c0"], sets, 100)
    return tmp_path / "take"


@pytest.fixture(autouse=True)
def disable_frame_skipping(monkeypatch):
    monkeypatch.setattr("ninesight_edge.cameras.file._MAX_LAG_NS", 20 * 10**9)


def read_captures(path, max_count=100, **settings):
    camera, captures = open_camera(Settings(path, **settings)), []
    try:
        while len(captures) < max_count:
            if capture := camera.read_frame(0.05):
                assert capture.time_ns <= time.monotonic_ns()
                captures.append(capture)
    except EOFError:
        pass
    return captures


def compute_offsets_ms(captures):
    return [round((capture.time_ns - captures[0].time_ns) / 1e6) for capture in captures]


def test_video_plays_from_start_at_in_real_time_and_loops(take_directory):
    due_ns = time.monotonic_ns() + 200_000_000
    captures = read_captures(take_directory / "r0c0.avi", 14, start_at=time.time() + 0.2, loop=True)
    delay_ms = (captures[0].time_ns - due_ns) / 1e6
    assert abs(delay_ms - round(delay_ms / 100) * 100) < 30
    assert compute_offsets_ms(captures) == list(range(0, 140, 10))
    assert [round(capture.image.mean() / 20) for capture in captures] == [*range(10), *range(4)]


def test_depth_uses_sibling_times_and_colour_and_preserves_gaps(take_directory):
    (take_directory / "depth" / "000004.png").unlink()
    (take_directory / "depth" / "._000001.png").write_bytes(b"junk")
    captures = read_captures(take_directory / "depth")
    assert compute_offsets_ms(captures) == [10 * (int(capture.image[0, 0]) - 1000) for capture in captures]
    assert len(captures) == 9
    assert captures[0].colour.shape == (48, 64, 3)


def test_images_use_timestamps_and_require_a_frame_rate(tmp_path):
    (tmp_path / "cam").mkdir()
    for number in (2, 10, 300):
        cv2.imwrite(str(tmp_path / "cam" / f"{number}.png"), np.full((6, 8, 3), number % 256, "u1"))
    with pytest.raises(EdgeError, match="no frame rate"):
        read_captures(tmp_path / "cam")
    (tmp_path / "timestamps.csv").write_text("camera,time_ms\ncam,500\ncam,505\nother,499\ncam,525\n")
    captures = read_captures(tmp_path / "cam")
    assert [capture.image[0, 0] for capture in captures] == [2, 10, 44]
    assert compute_offsets_ms(captures) == [0, 5, 25]


@pytest.mark.parametrize("kept", [0.05, 0.88])
def test_truncated_video_is_an_error(take_directory, kept):
    video = take_directory / "r0c0.avi"
    video.write_bytes(video.read_bytes()[: int(video.stat().st_size * kept)])
    with pytest.raises(EdgeError, match=r"r0c0.avi: .*truncated"):
        read_captures(video)


def test_expired_start_at_is_an_error_unless_looping(take_directory):
    with pytest.raises(EdgeError, match="start_at"):
        read_captures(take_directory / "r0c0.avi", start_at=1e9)
    assert len(read_captures(take_directory / "r0c0.avi", 3, start_at=1e9, loop=True)) == 3


def test_images_named_by_unix_time_play_in_time_order(tmp_path):
    for level, name in enumerate(["1798761600.25", "1798761600.5", "1798761600.625"]):
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.full((6, 8), level, "u1"))
    assert [capture.image[0, 0] for capture in read_captures(tmp_path, fps=100)] == [0, 1, 2]


def test_camera_without_its_first_frame_stays_in_step_with_its_siblings(tmp_path):
    for name in ("a/0_cam0.png", "a/1_cam0.png", "a/2_cam0.png", "a/4_cam0.png", "b/1_cam1.png", "b/4_cam1.png"):
        save_image(tmp_path / name, make_uniform_image(0))
    assert [time_s for time_s, _ in open_track(tmp_path / "b", 10)] == [0.1, 0.4]


def test_images_are_identified_by_content_and_alpha_is_composited(tmp_path):
    (tmp_path / "cam").mkdir()
    (tmp_path / "cam" / "0.dat").write_bytes(cv2.imencode(".png", np.full((6, 8, 4), [200, 200, 200, 51], "u1"))[1])
    assert read_captures(tmp_path / "cam", fps=100)[0].image[0, 0] == 40


@pytest.mark.parametrize(("degrees", "is_mirrored"), [(0, True), (90, True), (180, True), (90, False)])
def test_display_matrix_is_applied_as_on_the_host(tmp_path, degrees, is_mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    save_video(tmp_path / "stored.mp4", make_noise_images(2), 100)
    path = copy_stream(tmp_path / "stored.mp4", tmp_path / "tagged.mp4", configure_stream=set_rotation)
    expected = next(open_take(path).frame_sets()).views[0]
    assert abs(read_captures(path)[0].image.astype(int) - expected).mean() < 3


def test_open_gop_cut_plays_to_its_end(tmp_path):
    options = {"x264-params": "open-gop=1:keyint=16:bframes=7:b-adapt=0:scenecut=0"}
    save_video(tmp_path / "full.mp4", make_noise_images(30), 200, "libx264", **options)
    assert len(read_captures(copy_stream(tmp_path / "full.mp4", tmp_path / "cut.mp4", 1))) == 14


@pytest.mark.parametrize(("name", "encoding"), [("a.h264", ["libx264"]), ("a.mjpeg", ["mjpeg", "yuvj420p"])])
def test_raw_stream_plays_at_its_timecodes(tmp_path, name, encoding):
    save_video(path := tmp_path / name, make_noise_images(3), 25, *encoding)
    with pytest.raises(EdgeError, match="no frame times"):
        read_captures(path)
    (tmp_path / "a.pts").write_text("# timecode format v2\n0.000\n10.000\n35.000\n")
    assert compute_offsets_ms(read_captures(path)) == [0, 10, 35]


def test_thermal_video_is_stretched_to_its_occupied_range(tmp_path):
    images = [make_uniform_image(5761 + 85 * index, dtype=np.uint16) for index in range(4)]
    save_video(tmp_path / "a.mkv", images, 100, "ffv1", "gray16le")
    assert [capture.image[0, 0] for capture in read_captures(tmp_path / "a.mkv")] == [0, 85, 170, 255]
