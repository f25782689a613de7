import numpy as np
import pytest

from ninesight.simulate import GESTURES, Scene
from ninesight.simulate.body import ARM_LIMB_COUNT
from ninesight.simulate.movements import FIDGETS
from ninesight.simulate.person import create_people


def create_subject(*gestures, **scene):
    return create_people(Scene(gestures=gestures, **scene))[0]


@pytest.mark.parametrize("hand", ["right", "left"])
@pytest.mark.parametrize(("name", "direction"), [("swipe_left", 1), ("swipe_right", -1)])
def test_a_swipe_keeps_its_direction_with_either_hand(name, direction, hand):
    person = create_subject(name, hand=hand)
    (event,) = person.annotations
    rest, early, late = (
        person.compute_hand_mm(np.interp(fraction, (0, 1), (event.start_s, event.end_s)))
        for fraction in (0, 0.35, 0.65)
    )
    assert (late[0] - early[0]) * direction > 350  # a person facing the rig has their left on the image's right
    assert (rest[0] > 0) == (hand == "left") and event.hand == hand


@pytest.mark.parametrize("name", [*GESTURES, *FIDGETS])
def test_a_movement_is_smooth_preserves_bone_lengths_and_stays_in_its_interval(name):
    for subject in range(3):
        person = create_subject(name, subject=subject, seed=subject)
        (event,) = person.annotations
        times_s = np.arange(0, event.end_s + 1, 1 / 60)
        arm = np.array([person.compute_limbs(time_s)[:ARM_LIMB_COUNT] for time_s in times_s])
        speed_mm_s = 60 * np.linalg.norm(np.diff(arm, axis=0), axis=-1).max(axis=(1, 2))
        movement_mask = (times_s[1:] > event.start_s) & (times_s[:-1] < event.end_s)
        assert speed_mm_s[~movement_mask].max() < 30 and 200 < speed_mm_s[movement_mask].max() < 6000
        bones_mm = np.linalg.norm(arm[:, :3, 1] - arm[:, :3, 0], axis=-1)
        assert np.ptp(bones_mm, axis=0).max() < 10
        assert event.label == (name if name in GESTURES else "none") and 1350 < event.depth_mm < 3200


def test_speed_duration_and_pause_set_the_timing():
    def measure_duration_s(**scene):
        (event,) = create_subject("wave", **scene).annotations
        return event.end_s - event.start_s

    assert measure_duration_s(speed=2) == pytest.approx(measure_duration_s() / 2)
    assert measure_duration_s(gesture_s=5) == pytest.approx(5)
    assert measure_duration_s(subject=1) != measure_duration_s()
    first, second = create_subject("wave", "wave", pause_s=0).annotations
    assert second.start_s == first.end_s


def test_a_partner_gestures_simultaneously_and_a_bystander_walks_behind():
    subject, partner, bystander = create_people(Scene(partner=("push",), bystander="walking", offset_mm=100))
    assert partner.annotations[0].start_s == subject.annotations[0].start_s and not bystander.annotations
    assert partner.compute_hand_mm(0)[0] - subject.compute_hand_mm(0)[0] > 600
    assert np.ptp([bystander.compute_hand_mm(time_s)[0] for time_s in range(14)]) > 3000
    assert bystander.distance_mm > subject.distance_mm
