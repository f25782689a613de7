from pathlib import Path

import pytest

from ninesight_calibration.errors import InputError
from ninesight_calibration.observations import CalibrationObservations
from ninesight_calibration.rig import Rig
from ninesight_calibration.rig_store import lock_calibration, save_rig

FIXTURES = Path(__file__).parents[1] / "fixtures"
GOOD = Rig.load(FIXTURES / "rig-calibrated-1.toml")
WEAK = GOOD.model_copy(update={"measured": GOOD.measured.model_copy(update={"weak": ("r0c0: add poses",)})})


def test_stored_formats_still_open():
    assert (GOOD.names, GOOD.measured.poses, GOOD.depth.name) == (("r0c0", "r0c1"), 20, "depth")
    text = (FIXTURES / "calibration-progress-1.json").read_text()
    observations = CalibrationObservations.from_json(text)
    assert (observations.board.square_mm, len(observations.poses[0][0].ids), observations.poses[0][1]) == (28, 8, None)
    assert observations.to_json() == text.strip()


def test_every_replaced_rig_is_backed_up(tmp_path):
    rig_path = tmp_path / "rig.toml"
    rig_path.write_text("typed by hand")
    assert save_rig(GOOD, rig_path) == (rig_path, tmp_path / "rig.previous-1.toml")
    assert save_rig(GOOD, rig_path) == (rig_path, tmp_path / "rig.previous-2.toml")
    assert (tmp_path / "rig.previous-1.toml").read_text() == "typed by hand"
    assert Rig.load(rig_path) == GOOD


def test_a_weak_rig_replaces_only_a_weak_one(tmp_path):
    rig_path = tmp_path / "rig.toml"
    assert [save_rig(rig, rig_path)[0].name for rig in (WEAK, WEAK, GOOD, WEAK)] == ["rig.toml"] * 3 + ["rig.weak.toml"]
    assert (Rig.load(rig_path), Rig.load(tmp_path / "rig.weak.toml")) == (GOOD, WEAK)


def test_a_second_calibration_of_one_rig_is_refused(tmp_path):
    rig_path = tmp_path / "rig.toml"
    with lock_calibration(rig_path), pytest.raises(InputError, match="another calibration"), lock_calibration(rig_path):
        pass
    with lock_calibration(rig_path):
        save_rig(GOOD, rig_path)
    assert list(tmp_path.iterdir()) == [rig_path]
