from dataclasses import replace
from itertools import product
from pathlib import Path

from ninesight.takes import Annotation
from ninesight.training.folds import Fold, build_subject_folds

ROWS = product("ab", ("wave", "push", "none"), ("clean", "occluded"))
ANNOTATIONS = [Annotation(Path(), label, subject, condition) for subject, label, condition in ROWS]
FOLDS = [Fold("a", [6, 8, 10], [0, 1, 2, 3]), Fold("b", [0, 2, 4], [6, 7, 8, 9])]


def test_folds_train_on_the_clean_takes_of_other_subjects():
    assert build_subject_folds(ANNOTATIONS, "clips.csv") == FOLDS


def test_folds_train_on_occluded_takes_if_none_is_clean():
    occluded = [replace(annotation, condition="occluded") for annotation in ANNOTATIONS]
    assert build_subject_folds(occluded, "clips.csv")[0].train_indices == [*range(6, 12)]


def test_a_marked_event_is_trained_on_only_if_it_is_attributed_to_another_subject():
    anonymous, attributed = (Annotation(Path("event.npy"), "wave", subject) for subject in ("console", "a"))
    assert build_subject_folds([*ANNOTATIONS, anonymous], "clips.csv") == FOLDS
    expected = [FOLDS[0], replace(FOLDS[1], train_indices=[0, 2, 4, 12])]
    assert build_subject_folds([*ANNOTATIONS, attributed], "clips.csv") == expected
