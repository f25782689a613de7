"""Several models on annotated streams, and what the trajectories and the STIPs each contribute.

Each stream directory holds rig.toml, events.csv (a clip list with times) and its takes. People are tracked once for
all the models, which must track arms and share their analysis parameters. Events are matched as by `ninesight audit`.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
from joblib import Parallel, delayed

from ninesight.common.events import Gesture
from ninesight.evaluation.audit import AuditResult, OutcomeKind, TakeReplay
from ninesight.recognition.classification import CandidateClassifier
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pose_stage import PoseStage
from ninesight.recognition.rules import DEFAULT_MIN_SCORE, EventRules
from ninesight.recognition.spotting import GestureSpotter
from ninesight.takes import open_take, read_annotations
from ninesight.tracking.analyzer import FrameAnalyzer
from ninesight_calibration.rig import Rig

FUSED, TRAJECTORIES, STIPS = RULES = "Both (the product)", "Trajectories alone", "STIPs alone, on the proposals"


def iterate_poses(path, rig, analyzer, stage):
    for frame_set in open_take(path, rig).frame_sets():
        now_s = frame_set.time_ns / 1e9
        observations = analyzer.analyze_frame_set(frame_set, stage.is_tracking, is_vacant=not stage.track_ids)
        yield now_s, stage.add_observations(observations)
    yield now_s, stage.end_tracks()


def decide_labels(model, event):
    """The label that each ablated rule accepts for a classified proposal."""
    margins, (label, score) = model.compute_margins(event.windows)[0], model.predict_gesture(event.points)
    labels = {TRAJECTORIES: model.labels[margins.argmax()]} if margins.max() > 0 else {}
    return labels | ({STIPS: label} if score >= DEFAULT_MIN_SCORE else {})


def replay_take(path, model_paths):
    """The take's duration, and its gestures for each (model index, rule)."""
    cv2.setNumThreads(0)
    rig, models = Rig.load(path.parent / "rig.toml"), [*map(load_model, model_paths)]
    analyzer = FrameAnalyzer(rig, models[0].features.analysis, keeps_intermediate=False)
    spotters = [*map(GestureSpotter, models)]
    classifiers = [CandidateClassifier(model, analyzer, EventRules()) for model in models]
    stage = PoseStage(rig, analyzer.planes, max(spotter.history_s for spotter in spotters))
    gestures, accepted = defaultdict(list), defaultdict(list)
    for now_s, poses in iterate_poses(path, rig, analyzer, stage):
        for index, (model, spotter, classifier) in enumerate(zip(models, spotters, classifiers, strict=True)):
            for proposal in (each for each in spotter.add_poses(poses, stage.track_ids) if each.is_strong):
                event = classifier.verify_proposal(proposal, [*stage.observations], now_s)
                if isinstance(event, Gesture):
                    gestures[index, FUSED].append(event)
                for rule, label in decide_labels(model, event).items() if event else ():
                    if not any(map(proposal.overlaps_proposal, accepted[index, rule])):
                        accepted[index, rule].append(proposal)
                        gestures[index, rule].append(Gesture(label, 1, event.start_s, event.end_s, now_s, None, 0))
    return now_s, gestures


def format_summary(summary):
    counts = summary.counts
    cells = (
        f"{summary.found_count} of {summary.gesture_count}",
        counts[OutcomeKind.WRONG_OR_REPEATED],
        f"{counts[OutcomeKind.UNTRAINED_RAISED]} of {summary.untrained_count}",
        f"{counts[OutcomeKind.FALSE_IN_EVERYDAY_MOTION]} in {60 * summary.hours:.1f} min",
        "-" if summary.median_delay_s is None else f"{summary.median_delay_s:.2f} s",
    )
    return " | ".join(map(str, cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path, nargs="+")
    parser.add_argument("--models", type=Path, nargs="+", required=True)
    args = parser.parse_args()
    print("| Stream | Model | Rule | Found | Wrong or repeated | Untrained raised | False events | Median delay |")
    for stream in args.streams:
        annotations = read_annotations(stream / "events.csv")
        paths = sorted(filter(Path.is_dir, stream.resolve().iterdir()))
        results = Parallel(n_jobs=-1)(delayed(replay_take)(path, args.models) for path in paths)
        rows = [[each for each in annotations if each.path.resolve() == path] for path in paths]
        for model_index, model_path in enumerate(args.models):
            for rule_name in RULES:
                replays = [
                    TakeReplay(path, duration_s, take_rows, events[model_index, rule_name])
                    for path, take_rows, (duration_s, events) in zip(paths, rows, results, strict=True)
                ]
                result = AuditResult(load_model(model_path).labels[:-1], replays).summarize_outcomes()
                print(f"| {stream.name} | {model_path.stem} | {rule_name} | {format_summary(result)} |", flush=True)
