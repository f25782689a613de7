import pytest

from ninesight.planning.candidates import build_candidate, list_pitches_mm
from ninesight.planning.planner import search_candidates, select_recommendation
from ninesight.planning.requirements import SiteRequirements
from ninesight.planning.trials import SceneResult, build_trial_scenes

GATE = SiteRequirements(1500, 50, (2500, 5000))


@pytest.mark.parametrize(
    ("requirements", "pitches_mm", "focal_length_mm", "working_distance_mm"),
    [
        (GATE, [90, 120], 6, (1800, 5500)),
        (SiteRequirements(1500, 50, (7000, 10_000)), [70, 100], 16, (6300, 11_000)),
        (SiteRequirements(1500, 40, (2000, 2000)), [160, 220], 4, (1800, 2200)),
        (SiteRequirements(400, 500, (10_000, 10_000)), [50], 25, (9300, 11_000)),
        (SiteRequirements(600, 2, (1000, 3000)), [70, 100], 2.8, (820, 3300)),
    ],
)
def test_candidates_follow_from_the_geometry(requirements, pitches_mm, focal_length_mm, working_distance_mm):
    rig = build_candidate(requirements, (3, 3), pitches_mm[0])
    assert list_pitches_mm(requirements) == pitches_mm
    assert (rig.focal_length_mm, rig.working_distance_mm) == (focal_length_mm, working_distance_mm)


def test_trial_scenes_span_the_range_with_a_margin_of_cover():
    scenes = build_trial_scenes(GATE)
    assert (scenes[0].distance_mm, scenes[-1].distance_mm) == GATE.range_mm
    assert {(each.occluder, each.cover, each.occluder_width_mm) for each in scenes} == {
        ("plant", 0.7, 50),
        ("fence", 0.5, 50),
        ("fence", 0.6, 50),
    }


@pytest.mark.parametrize(
    ("miss_counts", "expected_gesture_counts", "expected_recommendation"),
    [
        ({(3, 90): 1, (2, 90): 1}, [36, 36, 12], (2, 90)),
        ({(3, 90): 0, (2, 90): 1}, [36, 12, 12], (3, 90)),
        ({(3, 120): 0}, [36, 36, 12], (3, 120)),
        ({(4, 90): 1}, [36, 36, 36], (4, 90)),
        ({}, [36, 36, 36], (3, 90)),
    ],
)
def test_the_search_recommends_the_highest_recall_and_then_the_fewest_cameras(
    miss_counts, expected_gesture_counts, expected_recommendation
):
    def run_scenes(rig, scenes):
        miss_count = miss_counts.get((rig.rows, rig.pitch_mm[0]), 3)
        return [SceneResult(each.distance_mm, 3, 3 - miss_count * (each.distance_mm == 2500)) for each in scenes]

    results = list(search_candidates(GATE, run_scenes))
    rig = select_recommendation(results).rig
    assert [result.gesture_count for result in results] == expected_gesture_counts
    assert (rig.rows, rig.pitch_mm[0]) == expected_recommendation
