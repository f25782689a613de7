"""A mistaken output path never overwrites a user's file."""

import os
import shutil
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from ninesight import InputError
from ninesight_calibration.files import is_writable_directory
from tests.command_runner import run_json_command
from tests.takes.helpers import make_rig, make_uniform_image, save_image, save_video

FIXTURES = Path(__file__).parents[1] / "fixtures"
REFOCUS = "refocus take --grid 1x3 --disparity-px 0 --out"


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def create_user_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for camera in make_rig().names:
        for frame in range(2):
            save_image(Path("take", camera, f"frame_{frame}.jpg"), make_uniform_image(50))
    save_image(Path("other", "0001.tif"), make_uniform_image(9))
    save_video(Path("walk.avi"), [make_uniform_image(0)] * 3)
    make_rig().save("rig.toml")
    for name in ("clips-1.csv", "take-1.mcap", "gestures-1.onnx", "objects-1.onnx"):
        shutil.copy(FIXTURES / name, name)
    for name in ("site.toml", "notes.txt", "index.html", "objects.html", "board.pdf"):
        Path(name).write_text("# user content")


@pytest.mark.parametrize(
    "command",
    [
        *(f"{REFOCUS} {out}" for out in ("take", "take/r0c0", "other", "rig.toml")),
        *(f"stips walk.avi --out {out}" for out in ("walk.avi", "take-1.mcap", "notes.txt", "take", "rig.toml/a.txt")),
        *(f"train clips-1.csv --rig rig.toml --out {out}" for out in ("clips-1.csv", "objects-1.onnx")),
        *(f"objects train take --out {out}" for out in ("take-1.mcap", "gestures-1.onnx")),
        "evaluate clips-1.csv --rig rig.toml --report .",
        "objects evaluate --report .",
        "calibrate --from take --out clips-1.csv",
        "simulate --out take",
        "objects simulate --out rig.toml",
        "record take-1.mcap",
        "board board.pdf",
        "init .",
    ],
)
def test_a_command_refuses_to_overwrite_user_files(command):
    files_before = read_all_files()
    with pytest.raises(InputError, match=r"Choose|Give a|Give --out|choose another"):
        run_json_command(*command.split())
    assert read_all_files() == files_before


def test_refocus_replaces_only_its_own_images():
    save_image(Path("out", "logo.png"), make_uniform_image(1))
    run_json_command(*REFOCUS.split(), "out")
    for last_frame_path in Path("take").glob("*/frame_1.jpg"):
        last_frame_path.unlink()
    run_json_command(*REFOCUS.split(), "out")
    assert sorted(path.name for path in Path("out").glob("*.png")) == ["000000.png", "logo.png"]

    save_image(Path("out", "000000.png"), make_uniform_image(1, (640, 480)))
    with pytest.raises(InputError, match=r"this command did not write 000000\.png"):
        run_json_command(*REFOCUS.split(), "out")


def test_stips_replaces_its_own_output():
    arguments = "stips", "walk.avi", "--out", "a.txt"
    first_summary, first_content = run_json_command(*arguments), Path("a.txt").read_bytes()
    os.utime("a.txt", (0, 0))
    assert run_json_command(*arguments) == first_summary
    assert Path("a.txt").stat().st_mtime > 0 and Path("a.txt").read_bytes() == first_content


def test_an_unwritable_cache_is_replaced_by_a_temporary_directory(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("notes.txt", "cache").absolute()))
    writable_flags = []
    monkeypatch.setattr(
        "ninesight.cli.init.print_result", lambda *_: writable_flags.append(is_writable_directory(user_cache_path()))
    )
    run_json_command("init", "porch")
    assert writable_flags == [True]
    assert not user_cache_path().exists()


@pytest.mark.parametrize("depth", ["2.1", "2,1", "nan"])
def test_a_depth_that_is_not_in_millimetres_writes_nothing(depth):
    with pytest.raises(InputError, match="give millimetres"):
        run_json_command("refocus", "take", "--rig", "rig.toml", "--depth", depth, "--out", "out")
    assert not Path("out").exists()
