"""Files that show people or hold secrets are not readable by other users, under the usual umask."""

import os

import numpy as np
import pytest

from ninesight.common.frames import FrameSet
from ninesight.takes import McapWriter, write_take
from ninesight.training.dataset_store import DatasetStore
from tests.command_runner import run_json_command
from tests.takes.helpers import make_uniform_image


@pytest.fixture(autouse=True)
def set_default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def test_recordings_marked_events_and_settings_are_private_from_creation(tmp_path):
    frame_set = FrameSet(0, [make_uniform_image(10)] * 3, make_uniform_image(2000, dtype=np.uint16))
    names = ["r0c0", "r0c1", "r0c2"]
    run_json_command("init", tmp_path)
    write_take(tmp_path / "take", names, [frame_set], 30)
    run_json_command(
        "refocus", tmp_path / "take", "--grid", "1x3", "--disparity-px", "0", "--out", tmp_path / "refocused"
    )
    DatasetStore(tmp_path).add_event_features("0a" * 16, np.ones((3, 4), np.float32), "wave")
    with McapWriter(tmp_path / "a.mcap", names):
        files = [path for path in tmp_path.rglob("[!.]*") if path.is_file()]
        assert {path.suffix for path in files} == {".toml", ".avi", ".png", ".npy", ".csv", ".mcap"}
        assert [path for path in files if path.stat().st_mode & 0o077] == []
