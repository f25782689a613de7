import json
import os
import pty
import select
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from itertools import pairwise

import cv2
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from ninesight import InputError, Rig
from ninesight.cli.main import app
from ninesight.simulate.calibration_board import (
    BoardRenderer,
    compute_misregistration_px,
    generate_board_poses,
    generate_true_rig,
)
from ninesight.workflows.calibration_take import read_observations
from tests.calibration.scenarios import BOARD, compute_baselines_mm, compute_mean_focal_px
from tests.loopback import TriggeredCamera, find_free_address, run_node, wait_until

NAMES = ("b <i>$x$", "a é")  # left to right
TRUE_RIG = generate_true_rig(np.random.default_rng(4), (480, 360), (1, 2))
TRUE_RIG = TRUE_RIG.model_copy(
    update={"camera": [c.model_copy(update={"name": n}) for c, n in zip(TRUE_RIG.camera, NAMES, strict=True)]}
)


@pytest.fixture(scope="module")
def board_views():
    renderer = BoardRenderer([*TRUE_RIG.cameras, TRUE_RIG.depth], BOARD)
    return [
        renderer.render_views(board_pose)
        for board_pose in generate_board_poses(np.random.default_rng(0), 14, range_mm=(520, 700))
    ]


def write_take(directory, board_views, names=NAMES):
    for number, views in enumerate(board_views):
        for name, view in zip(names, views, strict=False):
            (directory / name).mkdir(parents=True, exist_ok=True)
            (directory / name / f"{number}.png").write_bytes(cv2.imencode(".png", view)[1])
    return directory


def run_calibrate(directory, out, *extra_arguments, board=BOARD, grid="1x2"):
    arguments = [
        "calibrate",
        "--from",
        directory,
        "--grid",
        grid,
        "--board",
        board,
        "--pixel-um",
        10,
        "--out",
        out,
        *extra_arguments,
    ]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_take_directory_gives_summary_rig_and_report(tmp_path, board_views):
    directory, out = write_take(tmp_path / "take", board_views, (*NAMES, "depth_colour")), tmp_path / "rig.toml"
    summary = json.loads(
        run_calibrate(directory, out, "--at-mm", 1800, "--working-distance-mm", 1000, 2500, "--json").stdout
    )
    assert summary["pitch_mm"] == pytest.approx([compute_baselines_mm(TRUE_RIG)[0, 1], 0], rel=0.002)
    assert summary["focal_length_mm"] == pytest.approx(compute_mean_focal_px(TRUE_RIG) / 100, rel=0.003)
    assert summary["magnification"] == pytest.approx(1800 / summary["focal_length_mm"])
    assert (summary["at_mm"], summary["grid"], summary["weak"]) == (1800, [list(NAMES)], [])
    rig = Rig.load(out)
    assert (rig.working_distance_mm, rig.depth.resolution) == ((1000, 2500), (640, 480))
    assert compute_misregistration_px(rig, TRUE_RIG) < 0.1
    report = (tmp_path / "rig.report.html").read_text()
    assert report.count("<img") == 4
    assert "&lt;i&gt;" in report and "<i>" not in report

    good_rig_bytes = out.read_bytes()
    shutil.rmtree(directory / "depth_colour")
    write_take(directory, [[board_views[n][0], np.roll(board_views[n][1], 6 * (n % 3), 0)] for n in range(14)])
    with pytest.raises(InputError, match=r"rig\.toml is unchanged, as this result is weak"):
        run_calibrate(directory, out)
    assert out.read_bytes() == good_rig_bytes
    assert Rig.load(tmp_path / "rig.weak.toml").measured.weak


@pytest.mark.parametrize(
    ("corrupt_views", "options", "message"),
    [
        (lambda v: [view * 0 + 90 for view in v], {}, "No board was found"),
        (lambda v: v, {"board": "charuco:7x5:28:21:DICT_4X4_50"}, "Wrong board: .* of 9x6 squares"),
        (lambda v: [v[0], v[1][::2, ::2]], {}, "Mixed resolutions: .* is 480x360"),
        (lambda v: [v[0], v[1] * 0 + 90], {}, "a é never saw the board"),
        (lambda v: [view[:, ::-1] for view in v], {}, r"images of a é, b <i>\$x\$ are mirrored"),
        (lambda v: [v[0], v[1][::-1]], {}, "images of a é are mirrored"),
        (lambda v: v, {"grid": "3x3"}, "has 9 cameras, but there are 2"),
    ],
)
def test_invalid_take_is_reported_and_the_rig_is_unchanged(tmp_path, board_views, corrupt_views, options, message):
    out = tmp_path / "rig.toml"
    out.write_text("original")
    with pytest.raises(InputError, match=f"take: .*{message}"):
        run_calibrate(
            write_take(tmp_path / "take", [corrupt_views(views[:2]) for views in board_views[:4]]), out, **options
        )
    assert (out.read_text(), len(list(tmp_path.iterdir()))) == ("original", 2)


def test_long_take_that_starts_without_the_board_is_subsampled(tmp_path, board_views, monkeypatch):
    monkeypatch.setattr("ninesight.workflows.calibration_take.MAX_POSES", 6)
    empty = [[view * 0 + 90 for view in board_views[0]]] * 3
    observations, read_views = read_observations(
        write_take(tmp_path, empty + [views for views in board_views[:6] for _ in "ab"]), BOARD
    )
    assert len(observations.poses) == 6
    assert np.array_equal(read_views(2)[1], board_views[2][0])


def test_exif_orientation_and_a_time_offset_do_not_change_the_result(tmp_path, board_views, caplog):
    for number, (views, next_views) in enumerate(pairwise(board_views)):
        for name, view in zip(NAMES, (views[0], next_views[1]), strict=True):
            (tmp_path / "take" / name).mkdir(parents=True, exist_ok=True)
            exif = Image.Exif()
            exif[0x0112] = (1, 6, 3, 2)[number % 4]
            Image.fromarray(view).save(tmp_path / "take" / name / f"{number}.jpg", quality=97, exif=exif)
    summary = json.loads(run_calibrate(tmp_path / "take", tmp_path / "rig.toml", "--json").stdout)
    assert summary["pitch_mm"][0] == pytest.approx(compute_baselines_mm(TRUE_RIG)[0, 1], rel=0.003)
    assert "time offset of -1 frames" in caplog.text


def test_the_board_command_never_overwrites(tmp_path):
    arguments = ["board", str(tmp_path / "b.pdf"), "--paper", "A3", "--json"]
    assert json.loads(CliRunner().invoke(app, arguments).stdout)["board"] == "charuco:9x6:42:31.5:DICT_4X4_50"
    assert "already exists" in str(CliRunner().invoke(app, arguments).exception)


def test_the_wizard_runs_in_a_terminal_against_nodes(tmp_path, board_views):
    address, progress = find_free_address(), tmp_path / "rig.progress.json"
    site = f'rig = "rig.toml"\nmodel = "m.onnx"\nlisten = "{address}"\nmax_age_ms = 2000\ndeadline_ms = 500\n'
    (tmp_path / "site.toml").write_text(site)
    keyboard, terminal = pty.openpty()
    screen, pose = bytearray(), [4]

    def read_screen():
        if select.select([keyboard], [], [], 0.05)[0]:
            screen.extend(os.read(keyboard, 1 << 16))

    def answer_prompt(text, keys):
        wait_until(lambda: text.encode() in screen, read_screen, 120)
        screen.clear()
        os.write(keyboard, keys.encode())

    with ExitStack() as stack:
        for index, name in enumerate(("left", "right")):
            camera = TriggeredCamera(lambda _, index=index: board_views[pose[0]][index], crop=(0, 0, 960, 720))
            stack.enter_context(run_node(name, address, camera))
        command = [sys.executable, "-c", "from ninesight.cli.main import main; main()", "calibrate", "--grid", "1x2"]
        streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
        wizard = stack.enter_context(subprocess.Popen([*command, "--json"], cwd=tmp_path, env=environment, **streams))
        stack.callback(wizard.kill)
        answer_prompt("pixel size", "5um\n")
        answer_prompt("Printers rescale", "252\n")
        answer_prompt("Sharpness", "\n")
        for count, pose[0] in enumerate((4, 0, 1, 2, 3, 5), 1):
            answer_prompt(f"{count} poses", "")
        assert len(json.loads(progress.read_text())["poses"]) == 6
        answer_prompt("solve now", "\n")
        answer_prompt("To verify", "\n")
        answer_prompt("Enter: save", "\n")
        wait_until(lambda: wizard.poll() is not None, read_screen, 120)
        summary = json.loads(wizard.stdout.read())
    assert summary["sensor_mm"] == pytest.approx([4.8, 3.6])  # the nodes report 2x2 binning
    assert summary["pitch_mm"][0] == pytest.approx(compute_baselines_mm(TRUE_RIG)[0, 1], rel=0.002)
    assert Rig.load(tmp_path / "rig.toml").cameras[0].crop == (0, 0, 960, 720)
    assert not progress.exists()


def test_real_stereo_pairs_agree_with_opencv(real_data, tmp_path):
    run_calibrate(real_data / "stereo-chessboard", tmp_path / "rig.toml", board="chessboard:9x6:1")
    rig = Rig.load(tmp_path / "rig.toml")
    assert [camera.focal_px[0] for camera in rig.cameras] == pytest.approx([532.8, 537.2], rel=0.003)
    assert rig.pitch_mm[0] == pytest.approx(3.328, rel=0.002)
    assert rig.measured.rms_px < 0.219


def test_real_converging_webcams_agree_with_caliscope(real_data, tmp_path):
    directory = real_data / "charuco-4-cameras"
    run_calibrate(directory, tmp_path / "rig.toml", board="charuco:4x5:54:40.5:DICT_4X4_1000", grid="2x2")
    rig, reference = (
        Rig.load(tmp_path / "rig.toml"),
        tomllib.loads((directory / "camera_array.toml").read_text())["cameras"],
    )
    reference = [reference[name[-1]] for name in rig.names]
    positions_mm = np.array([-1000 * np.array(camera["translation"]) @ camera["rotation"] for camera in reference])
    assert [c.focal_px[0] for c in rig.cameras] == pytest.approx([c["matrix"][0][0] for c in reference], rel=0.015)
    assert compute_baselines_mm(rig) == pytest.approx(
        np.linalg.norm(positions_mm[:, None] - positions_mm, axis=2), rel=0.05
    )
    assert "off the grid" in rig.measured.weak[0]
