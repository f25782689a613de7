"""The held-out result that `train` reports."""

from dataclasses import replace

import numpy as np
import pytest

from ninesight.takes import Annotation, read_annotations, write_annotations
from ninesight.training import fitting
from ninesight.training.extraction import build_default_features, extract_examples
from ninesight.training.feature_cache import map_annotations
from ninesight.training.train import train_model
from tests.trained_model import RIG


@pytest.fixture(scope="module")
def examples(training_run):
    """Three gestures by each of three people, without augmentations."""
    jobs = [(each, RIG, None, build_default_features(RIG), True) for each in read_annotations(training_run.clips_csv)]
    return [
        replace(example, positives=(), negatives=(), mirrorable_positives=())
        for (example,) in map_annotations(extract_examples, jobs)
    ]


def test_marked_events_are_not_a_second_person(training_run, examples, tmp_path):
    annotations = [replace(each, subject="Ana") for each in read_annotations(training_run.clips_csv)[:4]]
    for example in examples[:3]:
        np.save(path := tmp_path / f"{example.label}.npy", example.points)
        annotations.append(Annotation(path, example.label, "marked events"))
    write_annotations(tmp_path / "clips.csv", annotations)
    held_out = train_model(tmp_path / "clips.csv", RIG, tmp_path / "model.onnx").held_out
    assert held_out.by == "take"
    assert {label: sum(row.values()) for label, row in held_out.confusion.items()} == {annotations[0].label: 2}


def test_a_tested_person_is_absent_from_the_training_fold(examples, monkeypatch):
    """Only the first and the fifth person perform the third gesture, and only the first has a `none` take."""
    dataset = [replace(example, subject=subject) for subject in "abcde" for example in examples[:2]]
    dataset += [replace(examples[2], subject=subject) for subject in "ae"]
    dataset.append(replace(examples[3], subject="a", label="none"))
    trained_subjects, regressions = [], fitting._Classifiers

    def record_subjects(fold_examples, *arguments):
        trained_subjects.append({example.subject for example in fold_examples})
        return regressions(fold_examples, *arguments)

    monkeypatch.setattr(fitting, "_Classifiers", record_subjects)
    _, held_out, _ = fitting.fit_model(dataset, build_default_features(RIG))
    assert held_out.by == "subject"
    assert sorted(subject for subjects in trained_subjects for subject in {*"abcde"} - subjects) == [*"abcde"]
    assert sum(sum(row.values()) for row in held_out.confusion.values()) == len(dataset)
