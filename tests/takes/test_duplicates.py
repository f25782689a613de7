import shutil
from pathlib import Path

import numpy as np

from ninesight.takes import Annotation, find_duplicate_takes, read_training_annotations, write_annotations
from tests.takes.helpers import save_video

BACKGROUND = np.kron(np.random.default_rng(0).integers(40, 160, (6, 8)), np.ones((8, 8))).astype(np.uint8)


def write_gesture(path, speed, **encoding):
    images = [BACKGROUND.copy() for _ in range(12)]
    for index, image in enumerate(images):
        image[20:28, speed * index : speed * index + 8] = 240
    path.parent.mkdir(exist_ok=True)
    save_video(path, images, **encoding)
    return path.parent


def test_copies_and_re_encodings_are_found_but_not_similar_takes(tmp_path):
    original = write_gesture(tmp_path / "original" / "r0c0.avi", 4)
    paths = [
        original,
        write_gesture(tmp_path / "similar" / "r0c0.avi", 3),
        Path(shutil.copytree(original, tmp_path / "copy")),
        write_gesture(tmp_path / "re-encoded" / "left.mp4", 4, codec="libx264"),
    ]
    annotations = [Annotation(path, "wave", path.name) for path in paths]
    assert find_duplicate_takes(annotations) == [(0, 2), (0, 3), (2, 3)]


def test_only_overlapping_intervals_are_duplicates(tmp_path):
    take = write_gesture(tmp_path / "take" / "r0c0.avi", 4)
    rows = [("ann", 0, 0.2), ("ann", 0, 0.1), ("bo", 0.2, None), ("cy", 0.3, 0.35)]
    annotations = [Annotation(take, "wave", subject, "clean", *interval) for subject, *interval in rows]
    assert find_duplicate_takes(annotations) == [(0, 1), (2, 3)]


def test_duplicate_is_named_and_omitted_or_counted_under_its_first_subject(tmp_path, caplog):
    first, second = (write_gesture(tmp_path / name / "r0c0.avi", speed) for name, speed in (("a", 4), ("b", 2)))
    rows = [(first, "ann"), (second, "bo"), (Path(shutil.copytree(first, tmp_path / "c")), "bo")]
    annotations = [Annotation(path, "wave", subject) for path, subject in rows]
    write_annotations(tmp_path / "clips.csv", [*annotations, Annotation(first, "none", "cy", end_s=0.1)])
    assert read_training_annotations(tmp_path / "clips.csv") == [
        *annotations[:2],
        Annotation(first, "none", "ann", end_s=0.1),
    ]
    assert f"{tmp_path / 'c'} (subject bo) is a duplicate of {first} (subject ann)" in caplog.text
