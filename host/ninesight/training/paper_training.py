"""Trains the paper's model from a clip list."""

from collections import Counter
from pathlib import Path

from ninesight.features.paper_settings import ArrayModality
from ninesight.takes import read_training_annotations
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.training.bag_of_words import BagOfWords
from ninesight.training.extraction import is_marked_event
from ninesight.training.feature_cache import ProgressReporter, ignore_progress, map_annotations
from ninesight.training.folds import select_training_indices
from ninesight.training.paper_export import export_bag_of_words
from ninesight.training.paper_extraction import add_focal_depths, build_paper_features, extract_array_descriptors
from ninesight.training.paper_settings import BagOfWordsSettings
from ninesight.training.summary import PaperTrainingSummary
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write
from ninesight_calibration.rig import Rig


def train_paper_model(
    clips_csv: Path,
    rig: Rig | None,
    out: Path,
    settings: BagOfWordsSettings,
    modality: ArrayModality = "integral",
    fps: float | None = None,
    progress: ProgressReporter = ignore_progress,
) -> PaperTrainingSummary:
    """Train on the clean takes of `clips_csv`, and write the model to `out`."""
    all_takes = [annotation for annotation in read_training_annotations(clips_csv) if not is_marked_event(annotation)]
    annotations = [all_takes[index] for index in select_training_indices(all_takes)]
    labels, subjects = [each.label for each in annotations], [each.subject for each in annotations]
    if missing_labels := sorted({each.label for each in all_takes} - {*labels}):
        raise InputError(
            f"{clips_csv}: the paper's method trains on clean takes, and '{missing_labels[0]}' has none. Add some."
        )
    if len({*labels}) < 2:
        raise InputError(f"{clips_csv}: the paper's SVM needs at least two labels. Add takes of another.")
    rig = rig or load_take_rig(annotations[0].path, None)
    features = build_paper_features(rig, modality)
    jobs = [(annotation, rig, fps, (features,)) for annotation in add_focal_depths(annotations, rig, fps, progress)]
    videos = [video for (video,) in map_annotations(extract_array_descriptors, jobs, progress)]
    if (point_count := sum(map(len, videos))) < settings.words:
        raise InputError(
            f"{clips_csv}: the takes have {point_count} points, too few for {settings.words} words. Lower --words."
        )
    classifier = BagOfWords(videos, labels, subjects, settings, seed=0)
    with atomic_write(out) as temporary_path:
        temporary_path.write_bytes(export_bag_of_words(classifier, features))
    return PaperTrainingSummary(
        model=str(out),
        takes=dict(Counter(labels)),
        method=features.method,
        modality=features.modality,
        words=settings.words,
        descriptor=settings.descriptor,
        kernel=settings.kernel,
        c=classifier.svm.C,
        points=point_count,
    )
