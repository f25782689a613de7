from types import SimpleNamespace

from ninesight.demo.scoring import GroundTruth, Scorer, repeat_ground_truth


def score_events(scorer, *labels_and_times):
    events = [SimpleNamespace(label=label, emitted_s=emitted_s) for label, emitted_s in labels_and_times]
    return [outcome.kind for event in events for outcome in scorer.match_event(event)]


def test_each_movement_of_a_looping_stream_matches_at_most_one_event():
    movements = [GroundTruth("wave", 1, 3), GroundTruth("push", 5, 7), GroundTruth("none", 9, 11)]
    scorer = Scorer(repeat_ground_truth(movements, loop_duration_s=13))
    kinds = score_events(
        scorer, ("wave", 3.2), ("wave", 3.6), ("push", 8.5), ("push", 16), ("push", 20.9), ("wave", 23)
    )
    assert kinds == ["right", "false alarm", "missed", "false alarm", "ignored", "wrong", "right", "false alarm"]
    assert scorer.pop_unmatched(29.9) == []
    assert [outcome.ground_truth for outcome in scorer.pop_unmatched(30.1)] == [GroundTruth("wave", 27, 29)]


def test_overlapping_movements_match_by_label_and_stay_active_after_a_wrong_event():
    scorer = Scorer([GroundTruth("wave", 1, 3), GroundTruth("push", 2, 3)])
    kinds = score_events(scorer, ("push", 3.1), ("circle", 3.2), ("wave", 4), ("wave", 4))
    assert kinds == ["right", "wrong", "right", "false alarm"]
    assert scorer.pop_unmatched(99) == []
