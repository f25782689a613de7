"""Trains the default model from a clip list or from label directories."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ninesight.recognition.model import NONE_LABEL
from ninesight.takes import Annotation, read_training_annotations
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.tracking.parameters import AnalysisParameters
from ninesight.training.candidates import extract_candidates, fit_best_model
from ninesight.training.extraction import find_camera_faults, is_marked_event
from ninesight.training.feature_cache import ProgressReporter, ignore_progress
from ninesight.training.summary import RecognizerKind, TrainingSummary
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write
from ninesight_calibration.rig import Rig

_MAX_LISTED_PATHS = 3
log = logging.getLogger(__name__)


def train_model(
    clips: Path, rig: Rig | None, out: Path, fps: float | None = None, progress: ProgressReporter = ignore_progress
) -> TrainingSummary:
    """Train on every take of `clips`, and write the model to `out`. `rig` is None for takes of one camera."""
    annotations = read_training_annotations(clips)
    if all(annotation.label == NONE_LABEL for annotation in annotations):
        raise InputError(f"{clips}: every label is '{NONE_LABEL}'. Add takes of at least one gesture.")
    indices = range(len(annotations))
    candidates = extract_candidates(annotations, indices, rig, fps, progress)
    if not (usable := [each for each in candidates if not each.list_empty_takes(annotations, indices)]):
        empty = min((each.list_empty_takes(annotations, indices) for each in candidates), key=len)
        description = _describe_empty_takes(empty, rig, fps, candidates[0].features.analysis)
        raise InputError(f"{description}, or remove the {'video' if clips.is_dir() else 'row'} from {clips}.")
    model = fit_best_model(usable, indices)
    if model.kind is RecognizerKind.FLOW and any(map(is_marked_event, annotations)):
        log.warning("%s: the flow recogniser was selected, which cannot train on the marked events.", clips)
        annotations = [annotation for annotation in annotations if not is_marked_event(annotation)]
    with atomic_write(out) as temporary_path:
        temporary_path.write_bytes(model.content)
    take_counts = dict(Counter(annotation.label for annotation in annotations))
    return TrainingSummary(
        str(out), take_counts, model.held_out, model.false_events, model.untracked_labels, model.kind
    )


def _describe_empty_takes(
    annotations: Sequence[Annotation], rig: Rig | None, fps: float | None, parameters: AnalysisParameters
) -> str:
    """The cause and a remedy for gesture takes that gave no example."""
    first = annotations[0]
    take_rig = load_take_rig(first.path, rig)
    faults = find_camera_faults(first, take_rig, fps, parameters)
    if len(faults) == len(take_rig.cameras):
        name, fault = next(iter(faults.items()))
        return f"{first.path}: no camera has a usable image ({name} {fault}). Record the take again"
    paths = ", ".join(str(annotation.path) for annotation in annotations[:_MAX_LISTED_PATHS])
    if len(annotations) > _MAX_LISTED_PATHS:
        paths += f" and {len(annotations) - _MAX_LISTED_PATHS} more"
    if rig is None:
        return f"{paths}: nothing moves. Record the gesture again"
    return f"{paths}: nothing moves within the rig's working distance. Check working_distance_mm"
