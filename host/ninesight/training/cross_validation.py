"""Cross-validation folds in which no group, such as a person or a take, is on both sides."""

import warnings
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, StratifiedGroupKFold

type Split = tuple[list[int], list[int]]  # training indices, test indices


def get_person_groups(subjects: Sequence[str], is_marked_event: Sequence[bool]) -> list[str | None]:
    """Each sample's person, or None for a marked event whose subject recorded no take: it may show anyone."""
    people = {subject for subject, is_marked in zip(subjects, is_marked_event, strict=True) if not is_marked}
    return [subject if subject in people else None for subject in subjects]


def split_by_group(
    labels: Sequence[str], groups: Sequence[Hashable | None], max_fold_count: int | None = None
) -> list[Split]:
    """Test each group once. A sample whose group is None is on neither side of any fold.

    Each group is its own fold, in order of first appearance, unless there are more than `max_fold_count` groups and
    stratified folds can train on every label that two groups have.
    """
    indices = np.flatnonzero([group is not None for group in groups])
    known_groups = [group for group in groups if group is not None]
    group_ids = {group: number for number, group in enumerate(dict.fromkeys(known_groups))}
    if len(group_ids) < 2:
        return [([], indices.tolist())] if group_ids else []
    sample_labels, sample_groups = np.array(labels)[indices], [group_ids[group] for group in known_groups]
    splits = list(LeaveOneGroupOut().split(indices, groups=sample_groups))
    group_counts = Counter(label for label, _ in set(zip(sample_labels, sample_groups, strict=True)))
    if max_fold_count and len(splits) > max_fold_count and max(group_counts.values()) > 1:
        splitter = StratifiedGroupKFold(min(max_fold_count, max(group_counts.values())))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a label with fewer samples than folds
            stratified_splits = [
                split for split in splitter.split(indices, sample_labels, sample_groups) if len(split[1])
            ]
        shared_labels = {label for label, group_count in group_counts.items() if group_count > 1}
        if all(shared_labels <= {*sample_labels[train]} for train, _ in stratified_splits):
            splits = stratified_splits
    return [(indices[train].tolist(), indices[test].tolist()) for train, test in splits]
