import pytest
from pydantic import ValidationError

from ninesight.workflows.recording_plan import RecordingPlan


@pytest.mark.parametrize(
    "name", ["", "  ", "x" * 41, "bell\a", "\ud800", "\u200b", "\u200d \ufeff", "\u3164", "\ufe0f"]
)
def test_name_must_be_short_and_visible(name):
    with pytest.raises(ValidationError):
        RecordingPlan(gesture=name, person="Ana")


@pytest.mark.parametrize(
    ("name", "expected"), [("\ufeffwa\u200bve\u200d ", "wave"), ("Zoe\u0308", "Zoë"), ("🙋\u200d♀", "🙋\u200d♀")]
)
def test_name_is_normalised(name, expected):
    assert RecordingPlan(gesture=name, person="Ana").gesture == expected
