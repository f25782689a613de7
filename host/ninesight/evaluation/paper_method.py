"""The paper's protocol: repeated leave-one-subject-out evaluation of each modality and vocabulary size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import joblib
import numpy as np
from numpy.typing import NDArray

from ninesight.common.child_processes import run_parallel
from ninesight.evaluation.protocol import EvaluationProtocol
from ninesight.evaluation.results import EvaluationResult, group_by_condition
from ninesight.features.paper import Descriptors, PaperFeatures
from ninesight.features.paper_settings import Modality
from ninesight.recognition.model import NONE_LABEL
from ninesight.takes import Annotation, open_take, read_training_annotations
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.training.bag_of_words import BagOfWords
from ninesight.training.extraction import is_marked_event
from ninesight.training.feature_cache import ProgressReporter, ignore_progress, map_annotations
from ninesight.training.folds import Fold, build_subject_folds
from ninesight.training.paper_extraction import (
    add_focal_depths,
    build_paper_features,
    extract_array_descriptors,
    extract_sensor_descriptors,
)
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

type Videos = list[Descriptors]  # one entry per take


class PaperEvaluation:
    def __init__(
        self,
        clips_csv: Path,
        rig: Rig | None,
        protocol: EvaluationProtocol,
        fps: float | None = None,
        progress: ProgressReporter = ignore_progress,
    ) -> None:
        annotations = [
            annotation for annotation in read_training_annotations(clips_csv) if not is_marked_event(annotation)
        ]
        self._folds = build_subject_folds(annotations, clips_csv)
        for fold in self._folds:
            if len({annotations[index].label for index in fold.train_indices}) < 2:
                raise InputError(
                    f"{clips_csv}: without {fold.name}, the SVM has one label. Add another subject's `none` takes."
                )
        rig = rig or load_take_rig(annotations[0].path, None)
        self._rig, self._protocol, self._fps, self._progress = rig, protocol, fps, progress
        self._clips_csv, self._width_px = clips_csv, build_paper_features(rig).width_px
        self._annotations = add_focal_depths(annotations, rig, fps, progress)

    def evaluate_modalities(self) -> Iterator[EvaluationResult]:
        """One result per modality, condition and vocabulary size, at the daemon's view width."""
        modalities = self._protocol.modalities or self._list_supported_modalities()
        videos, result_count = self._extract_videos(modalities), 0
        for modality in dict.fromkeys(modalities):
            for result in self._score_videos(modality, self._width_px, videos[modality], self._protocol.word_counts):
                result_count += 1
                if modality == "rgbd":
                    kept_fraction = self._compute_kept_fraction(result.condition, videos["rgbd"], videos["rgb"])
                    result = replace(result, kept_fraction=kept_fraction)
                yield result
        if not result_count:
            raise InputError(f"{self._clips_csv}: the training takes have fewer points than words. Lower --words.")

    def evaluate_other_resolutions(self, word_count: int) -> Iterator[EvaluationResult]:
        """The integral modality at half the daemon's view width and at twice it, up to the cameras' resolution."""
        widths_px = sorted({self._width_px // 2, min(2 * self._width_px, self._rig.resolution[0])} - {self._width_px})
        variants = tuple(PaperFeatures(width_px=width_px) for width_px in widths_px)
        for variant, videos in zip(variants, self._extract_array_videos(variants), strict=True):
            yield from self._score_videos(variant.modality, variant.width_px, videos, (word_count,))

    def _list_supported_modalities(self) -> tuple[Modality, ...]:
        has_depth = all(open_take(each.path, self._rig, self._fps).has_depth for each in self._annotations)
        return ("integral", "monocular", "rgbd", "rgb") if has_depth else ("integral", "monocular")

    def _extract_array_videos(self, variants: Sequence[PaperFeatures]) -> list[Videos]:
        jobs = [(annotation, self._rig, self._fps, variants) for annotation in self._annotations]
        videos_by_take = map_annotations(extract_array_descriptors, jobs, self._progress, "Finding points")
        return [list(videos) for videos in zip(*videos_by_take, strict=True)]

    def _extract_videos(self, modalities: Sequence[Modality]) -> dict[str, Videos]:
        """Descriptors by modality. The two modalities of one sensor are always extracted together."""
        videos: dict[str, Videos] = {}
        if {"rgbd", "rgb"} & {*modalities}:
            features, settings = build_paper_features(self._rig), self._protocol.depth_filter
            jobs = [(annotation, self._rig, self._fps, features, settings) for annotation in self._annotations]
            results = map_annotations(extract_sensor_descriptors, jobs, self._progress, "Filtering by depth")
            videos["rgb"] = [descriptors for descriptors, _ in results]
            videos["rgbd"] = [descriptors[keep_mask] for descriptors, keep_mask in results]
        if {"integral", "monocular"} & {*modalities}:
            variants = build_paper_features(self._rig, "integral"), build_paper_features(self._rig, "monocular")
            videos["integral"], videos["monocular"] = self._extract_array_videos(variants)
        return videos

    def _compute_kept_fraction(self, condition: str, filtered: Videos, unfiltered: Videos) -> float:
        indices = [index for index, annotation in enumerate(self._annotations) if annotation.condition == condition]
        return sum(len(filtered[k]) for k in indices) / max(sum(len(unfiltered[k]) for k in indices), 1)

    def _score_videos(
        self, modality: str, width_px: int, videos: Videos, word_counts: Sequence[int]
    ) -> list[EvaluationResult]:
        """Vocabulary sizes above a fold's number of training descriptors are skipped."""
        annotations, folds = self._annotations, self._folds
        max_word_count = min(sum(len(videos[index]) for index in fold.train_indices) for fold in folds)
        protocol = replace(self._protocol, word_counts=tuple(count for count in word_counts if count <= max_word_count))
        if not protocol.word_counts:
            return []
        # As one array, which joblib passes to all its workers through shared memory.
        descriptors, ends = np.vstack(videos), np.cumsum([len(video) for video in videos])
        runs = list(product(range(protocol.repeats), folds))
        predict_fold = joblib.delayed(_predict_fold)
        pending = run_parallel(
            predict_fold(descriptors, ends, annotations, fold, protocol, seed) for seed, fold in runs
        )
        predictions = np.hstack(list(self._progress(pending, f"Scoring {modality} at {width_px} px", len(runs))))
        results = [
            EvaluationResult(modality, condition, word_count, width_px, *group)
            for word_count, row in zip(protocol.word_counts, predictions, strict=True)
            for condition, group in group_by_condition(annotations, folds, row.reshape(protocol.repeats, -1)).items()
        ]
        return sorted(results, key=lambda result: result.condition)


def _predict_fold(
    descriptors: Descriptors,
    ends: NDArray[np.int64],
    annotations: list[Annotation],
    fold: Fold,
    protocol: EvaluationProtocol,
    seed: int,
) -> NDArray[np.str_]:
    """(word counts, test takes) labels. The vocabulary, the scaling and C are all fitted without the fold's subject."""
    videos, predictions = np.split(np.asarray(descriptors), ends[:-1]), []
    train_videos, test_videos = ([videos[k] for k in indices] for indices in (fold.train_indices, fold.test_indices))
    labels = [annotations[index].label for index in fold.train_indices]
    subjects = [annotations[index].subject for index in fold.train_indices]
    for word_count in protocol.word_counts:
        classifier = BagOfWords(train_videos, labels, subjects, replace(protocol.bag_of_words, words=word_count), seed)
        pairs = zip(classifier.predict_labels(test_videos), test_videos, strict=True)
        predictions.append([label if len(video) else NONE_LABEL for label, video in pairs])
    return np.array(predictions)
