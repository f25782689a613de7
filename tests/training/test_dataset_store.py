import csv

import numpy as np
import pytest

from ninesight.takes import Annotation, read_annotations
from ninesight.training.dataset_store import DatasetStore, compute_annotation_key
from ninesight_calibration.errors import InputError

SPECIAL_NAMES = ["../../up", "=1+1", "<b>hi</b>", 'a,b;"c"', "größer/波", "-", "#+"]


def add_take(store, label, subject="Ana"):
    annotation = Annotation(store.make_take_path(label), label, subject)
    annotation.path.parent.mkdir(parents=True, exist_ok=True)
    annotation.path.touch()
    store.add_annotation(annotation)
    return annotation


def test_names_are_escaped_in_paths_and_cells(tmp_path):
    store = DatasetStore(tmp_path)
    annotations = [add_take(store, label, label) for label in SPECIAL_NAMES]
    assert read_annotations(store.csv_path) == annotations
    assert {annotation.path.parent for annotation in annotations} == {store.directory}
    with store.csv_path.open(encoding="utf-8-sig") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))]


def test_spreadsheet_export_keeps_extra_columns_and_decimal_commas(tmp_path):
    store = DatasetStore(tmp_path)
    store.directory.mkdir()
    store.csv_path.write_text("Path;Label;Subject;Start (s);Notes\nold.mcap;wave;Bo;1,125;in gloves\n")
    before = store.list_annotations()
    annotation = add_take(store, "push")
    assert store.list_annotations() == [*before, annotation]
    assert "in gloves" in store.csv_path.read_text()


def test_deletion_removes_only_managed_files_that_no_other_row_uses(tmp_path):
    store = DatasetStore(tmp_path)
    managed = add_take(store, "wave")
    (outside := tmp_path / "outside.mcap").touch()
    rows = f"../outside.mcap,wave,Bo,clean\n{managed.path.name},push,Bo,clean\n"
    store.csv_path.write_text(store.csv_path.read_text() + rows)
    _, external, duplicate = store.list_annotations()
    for annotation in (external, duplicate):
        store.delete_annotation(compute_annotation_key(annotation))
    assert outside.exists() and managed.path.exists()
    store.delete_annotation(compute_annotation_key(managed))
    assert not managed.path.exists() and store.list_annotations() == []
    with pytest.raises(InputError, match="no longer"):
        store.delete_annotation(compute_annotation_key(managed))


def test_marking_an_event_again_corrects_its_label(tmp_path):
    store, points = DatasetStore(tmp_path), np.ones((3, 4), np.float32)
    for label in ("none", "wave"):
        store.add_event_features("0a" * 16, points, label)
    (annotation,) = read_annotations(store.csv_path)
    assert annotation.label == "wave"
    assert np.array_equal(np.load(annotation.path), points)


def test_unreadable_list_is_not_modified(tmp_path):
    store = DatasetStore(tmp_path)
    store.directory.mkdir()
    store.csv_path.write_text("my notes")
    with pytest.raises(InputError, match="head"):
        add_take(store, "wave")
    assert store.csv_path.read_text() == "my notes"


@pytest.mark.parametrize(("separator", "newline", "bom"), [(",", "\n", ""), (";", "\r\n", "\ufeff"), ("\t", "\r", "")])
def test_editing_keeps_every_other_byte(tmp_path, separator, newline, bom):
    store = DatasetStore(tmp_path)
    store.directory.mkdir()
    lines = ["Porch takes,,,,", "", "Path,,Label,Subject,", 'old.mcap,"a ""b""",wave,Bo,=1+1', ",,,,", ""]
    original = (bom + newline.join(lines).replace(",", separator)).encode()
    store.csv_path.write_bytes(original)
    annotation = add_take(store, "push")
    assert (
        store.csv_path.read_bytes()
        == original + f"{annotation.path.name},,push,Ana,{newline}".replace(",", separator).encode()
    )
    store.delete_annotation(compute_annotation_key(annotation))
    assert store.csv_path.read_bytes() == original


def test_a_missing_column_is_added_and_an_updated_row_keeps_its_notes(tmp_path):
    store = DatasetStore(tmp_path)
    store.directory.mkdir()
    store.csv_path.write_text(
        'path,label,subject,notes\na.mcap,wave,Bo,"two\nlines"\npath,label,subject,notes\nb,wave,Bo'
    )
    annotation = Annotation(store.directory / "a.mcap", "push", "Bo", "occluded")
    store.add_annotation(annotation)
    assert store.list_annotations() == [annotation, Annotation(store.directory / "b", "wave", "Bo")]
    assert '"two\nlines",occluded\n' in store.csv_path.read_text()
