from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from ninesight import InputError
from ninesight.common.frames import FrameSet
from ninesight.takes import read_image, write_take
from ninesight.takes.output_video import create_video
from tests.command_runner import run_json_command
from tests.focus.test_refocus import compute_rms_error, make_ideal_rig, render_plane

RIG = make_ideal_rig()
VIEWS = [render_plane(camera, 2000) for camera in RIG.cameras]


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_take(Path("take"), RIG.names, [FrameSet(0, VIEWS), FrameSet(0, [view // 2 for view in VIEWS])], 25)
    RIG.save("rig.toml")


def run_refocus(options):
    return run_json_command("refocus", "take", "--rig", "rig.toml", *options.split())


def read_video(path):
    with av.open(path) as container:
        return [(frame.time, frame.to_ndarray(format="gray")) for frame in container.decode(video=0)]


@pytest.mark.parametrize("name", ["out.mp4", "new/out.MKV"])
def test_a_video_has_the_take_s_frames_and_times_and_replaces_an_earlier_one(name):
    for depth_mm in 1400, 2000:
        assert len(run_refocus(f"--depth {depth_mm} --fusion mean --out {name}")) == 2
    (first_s, first), (second_s, second) = read_video(name)
    assert second_s - first_s == pytest.approx(0.04)
    assert compute_rms_error(first, VIEWS[4]) < 3 and compute_rms_error(second, VIEWS[4] // 2) < 3


def test_a_video_takes_16_bit_colour_images_of_odd_size():
    with create_video(Path("odd.mp4"), 10) as video:
        video.write_image(np.dstack([VIEWS[4][:75, :101].astype(np.uint16) * 16] * 3), 0)
    [(_, image)] = read_video("odd.mp4")
    assert image.shape == (76, 102)
    assert np.corrcoef(image[:75, :101].ravel(), VIEWS[4][:75, :101].ravel())[0, 1] > 0.99


def test_a_stack_spans_the_working_distance_on_the_chosen_frame():
    records = run_refocus("--stack 5 --frame 1 --fusion mean --out stack")
    assert [record["depth_mm"] for record in records] == [1350, 1578.1, 1898.9, 2383.4, 3200]
    errors = [compute_rms_error(read_image(path), VIEWS[4] // 2) for path in sorted(Path("stack").glob("*.png"))]
    assert np.argmin(errors) == 2 and errors[2] < 2


def test_depth_maps_are_16_bit_millimetres():
    run_refocus("--depth-map --out depths")
    depths_mm = cv2.imread("depths/000001.png", cv2.IMREAD_UNCHANGED)
    assert depths_mm.dtype == np.uint16
    assert np.median(depths_mm[depths_mm > 0]) == pytest.approx(2000, rel=0.03)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--out holiday.mp4", "did not write it"),
        ("--out take/out.mp4", "being read"),
        ("--out out.webm", "cannot be written"),
        ("--out out.mp4 --depth-map", "directory as --out"),
        ("--out out --stack 3 --depth 2000", "no --depth"),
        ("--out out --stack 3 --frame 2", "has 2 frames"),
        ("--out out --frame 1", "--stack too"),
    ],
)
def test_invalid_options_write_nothing(options, cause):
    Path("holiday.mp4").write_bytes(Path("take/r0c0.avi").read_bytes())
    contents = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=cause):
        run_refocus(options)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == contents
