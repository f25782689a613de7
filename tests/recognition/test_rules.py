from dataclasses import replace

import pytest

from ninesight.common.events import Gesture
from ninesight.daemon.settings import Site
from ninesight.recognition.rules import EventRules, GestureRule, Zone
from ninesight_calibration.errors import InputError

WAVE = Gesture("wave", 0.8, 0, 1, 1.2, 2000, 9, position_mm=(100, -50, 2000))
ZONES = {"path": Zone(x_mm=(-500, 500), z_mm=(1500, 2500)), "left": Zone(x_mm=(-2000, 0)), "near": Zone(z_mm=(0, 2100))}


@pytest.mark.parametrize(
    ("rule", "changes", "expected_reason"),
    [
        (GestureRule(), {"score": 0.49}, "low_score"),
        (GestureRule(min_score=0.9), {}, "low_score"),
        (GestureRule(min_score=0.3), {"score": 0.4}, None),
        (GestureRule(min_score=0.9), {"label": "push"}, None),
        (GestureRule(zones=("left", "path")), {}, None),
        (GestureRule(zones=("left",)), {}, "outside_zone"),
        (GestureRule(zones=("path",)), {"position_mm": (100, 0, 2600)}, "outside_zone"),
        (GestureRule(zones=("path",)), {"position_mm": None}, "outside_zone"),
    ],
)
def test_a_candidate_is_raised_or_gets_its_reason(rule, changes, expected_reason):
    event = EventRules({"wave": rule}, ZONES).apply_rules(replace(WAVE, **changes))
    assert getattr(event, "reason", None) == expected_reason


def test_a_gesture_lists_every_zone_that_contains_it():
    assert EventRules(zones=ZONES).apply_rules(WAVE).zones == ("path", "near")


def test_the_cooldown_counts_from_the_last_raised_gesture():
    rules = EventRules({"wave": GestureRule(cooldown_s=5)})
    events = [rules.apply_rules(replace(WAVE, end_s=end_s)) for end_s in (1, 4, 7, 11)]
    assert [getattr(event, "reason", None) for event in events] == [None, "cooldown", None, "cooldown"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[zones.gate]\nz_mm = [1.5, 3]", "give millimetres"),
        ("[zones.gate]\nx_mm = [500, -500]", "the smaller first"),
        ('[gestures.wave]\nzones = ["gat"]\n[zones.gate]', r"add a table \[zones.gat\]"),
        ("[gestures.wave]\nzones = []", "gestures.wave.zones"),
        ("[gestures.wave]\nmin_score = 80", "gestures.wave.min_score"),
        ('[webhook]\nurl = "gate.local/open"', "HTTP address"),
    ],
)
def test_invalid_settings_are_named(tmp_path, text, expected_message):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        Site.load(tmp_path / "site.toml")


def test_a_rule_for_a_label_that_the_model_lacks_is_refused():
    with pytest.raises(InputError, match="no label 'Wave'"):
        EventRules({"Wave": GestureRule()}).check_labels(["wave", "none"], "gestures.onnx")
