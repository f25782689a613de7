"""Selects the rows of a clip list for training, and for evaluation on held-out subjects."""

from collections.abc import Sequence
from dataclasses import dataclass

from ninesight.recognition.model import NONE_LABEL
from ninesight.takes import Annotation
from ninesight.takes.label_directories import UNKNOWN_SUBJECT
from ninesight.training.cross_validation import get_person_groups, split_by_group
from ninesight.training.extraction import is_marked_event
from ninesight_calibration.errors import InputError

_MAX_TAKE_FOLD_COUNT = 5


@dataclass(frozen=True)
class Fold:
    subject: str
    train_indices: list[int]  # into the clip list
    test_indices: list[int]

    @property
    def name(self) -> str:
        return "the held-out takes" if self.subject == UNKNOWN_SUBJECT else f"subject {self.subject}"


def select_training_indices(annotations: Sequence[Annotation]) -> list[int]:
    """The indices of the clean takes, or of all takes if no gesture has a clean one."""
    has_clean_gesture = any(each.condition == "clean" and each.label != NONE_LABEL for each in annotations)
    return [index for index, each in enumerate(annotations) if each.condition == "clean" or not has_clean_gesture]


def is_detection_task(annotations: Sequence[Annotation]) -> bool:
    """Whether there is one gesture, which is then tested against the `none` takes instead of by forced choice."""
    return len({each.label for each in annotations} - {NONE_LABEL}) == 1


def build_subject_folds(annotations: Sequence[Annotation], clips: object) -> list[Fold]:
    """One fold per subject, or stratified folds of takes if the subjects are unknown.

    Marked events are not tested, nor are `none` takes in a forced choice. A marked event is trained on only if its
    subject is a known person, since it may otherwise show the tested one.
    """
    labels, is_marked = [each.label for each in annotations], [is_marked_event(each) for each in annotations]
    if is_by_take := all(each.subject == UNKNOWN_SUBJECT for each in annotations):
        splits = split_by_group(labels, range(len(labels)), _MAX_TAKE_FOLD_COUNT)
    else:
        splits = split_by_group(labels, get_person_groups([each.subject for each in annotations], is_marked))
    is_detection, trainable_indices, folds = is_detection_task(annotations), {*select_training_indices(annotations)}, []
    for train_indices, test_indices in splits:
        test_indices = [k for k in test_indices if (is_detection or labels[k] != NONE_LABEL) and not is_marked[k]]
        if not test_indices:
            continue
        train_indices = [index for index in train_indices if index in trainable_indices]
        folds.append(Fold(annotations[test_indices[0]].subject, train_indices, test_indices))
        if len({labels[index] for index in train_indices} - {NONE_LABEL}) < (1 if is_detection else 2):
            remedy = "Add a second take" if is_by_take else "List clean takes, by two subjects or more,"
            raise InputError(
                f"{clips}: without {folds[-1].name}, too few gestures are left to train on. {remedy} of each gesture."
            )
    tested_labels = {labels[index] for fold in folds for index in fold.test_indices}
    if not tested_labels - {NONE_LABEL}:
        raise InputError(f"{clips}: no take shows a gesture. List some, by two subjects or more.")
    if is_detection and NONE_LABEL not in tested_labels:
        raise InputError(f"{clips}: there is only one gesture. Add takes of another, or takes labelled '{NONE_LABEL}'.")
    return folds
