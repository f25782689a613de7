"""Matches events to gestures one to one: same label, emitted between the gesture's start and 1 s after its end."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from ninesight.demo.scoring import GroundTruth, OutcomeKind, Scorer


@dataclass
class EventScore:
    gesture_count: int = 0
    delays_s: list = field(default_factory=list)  # of the matched events, after the labelled end
    missed: list = field(default_factory=list)
    false_events: list = field(default_factory=list)

    def add_stream(self, ground_truth, gestures):
        """`ground_truth` holds (label, start_s, end_s)."""
        missed = sorted((GroundTruth(*fields) for fields in ground_truth), key=lambda movement: movement.start_s)
        scorer = Scorer(list(missed))
        self.gesture_count += len(missed)
        for gesture in sorted(gestures, key=lambda gesture: gesture.emitted_s):
            outcome = scorer.match_event(gesture)[-1]
            if outcome.kind is OutcomeKind.RIGHT:
                missed.remove(outcome.ground_truth)
                self.delays_s.append(gesture.emitted_s - outcome.ground_truth.end_s)
            else:
                times_s = round(gesture.start_s, 1), round(gesture.end_s, 1)
                self.false_events.append((gesture.label, *times_s, round(gesture.score, 2)))
        self.missed += [(movement.label, round(movement.start_s, 1)) for movement in missed]
        return self

    def __str__(self):
        hit_count = len(self.delays_s)
        f1 = 2 * hit_count / max(self.gesture_count + hit_count + len(self.false_events), 1)
        delay = f"{np.median(self.delays_s):.2f} s" if hit_count else "-"
        return f"{hit_count} of {self.gesture_count} | {len(self.false_events)} | {f1:.2f} | {delay}"


TABLE_HEADER = "Found | False events | F1 | Median delay |\n| --- | --- | --- | --- | --- |"


def recognize_gestures(frame_sets, rig, model):
    """The gestures that the daemon's pipeline reports for a stream."""
    from ninesight.recognition.pipeline import Pipeline

    cv2.setNumThreads(0)
    pipeline = Pipeline(rig, model)
    gestures = [gesture for frame_set in frame_sets for gesture in pipeline.process_frame_set(frame_set).gestures]
    return gestures + pipeline.end_stream().gestures
