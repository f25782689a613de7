"""A site's training data: `clips.csv`, and the takes and marked events beside it. The disk quotas do not apply."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ninesight.features.trajectories import ArmWindows
from ninesight.takes import Annotation, read_annotations
from ninesight.takes.annotations import COLUMNS, CONDITIONS, is_clip_header
from ninesight.takes.sidecar_rig import get_sidecar_rig_path
from ninesight.takes.table_editor import TableEditor
from ninesight.takes.tables import Row
from ninesight.training.marked_events import save_marked_event
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write, lock_file

MARKED_EVENTS_SUBJECT = "marked events"  # the performer of a marked event is unknown

Rows = list[tuple[Annotation, Row]]


def compute_annotation_key(annotation: Annotation) -> str:
    """Identify a row in a URL, so that no request contains a path."""
    return hashlib.sha256(repr(annotation).encode()).hexdigest()[:20]


class DatasetStore:
    def __init__(self, data_dir: Path) -> None:
        self.directory = data_dir.absolute() / "takes"
        self.csv_path = self.directory / "clips.csv"

    def list_annotations(self) -> list[Annotation]:
        return read_annotations(self.csv_path, must_exist=False) if self.csv_path.exists() else []

    def find_annotation(self, key: str) -> Annotation:
        if annotation := next(
            (annotation for annotation in self.list_annotations() if compute_annotation_key(annotation) == key), None
        ):
            return annotation
        raise InputError(f"That take is no longer in {self.csv_path}.")

    def make_take_path(self, label: str) -> Path:
        """Return a new path in `directory`, whose name starts with the sanitised label."""
        prefix = re.sub(r"[^a-z0-9]+", "-", label.lower()).strip("-")[:24] or "take"
        return self.directory / f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}.mcap"

    def get_preview_path(self, annotation: Annotation) -> Path:
        identity = repr((annotation.path, annotation.start_s, annotation.end_s))
        return self.directory / ".previews" / f"{hashlib.sha256(identity.encode()).hexdigest()[:20]}.jpg"

    def add_annotation(self, annotation: Annotation) -> None:
        """List a file in `directory`. Existing rows for that file are updated, and keep their other cells."""
        values = (
            annotation.path.relative_to(self.directory).as_posix(),
            annotation.label,
            annotation.subject,
            annotation.condition,
        )
        cells = dict(zip(COLUMNS, values, strict=False))
        with self._edit_table() as (editor, rows):
            if annotation.condition == CONDITIONS[0] and not editor.has_column("condition"):
                del cells["condition"]
            matching_rows = [row for listed, row in rows if listed.path == annotation.path]
            for row in matching_rows:
                editor.update_row(row, cells)
            if not matching_rows:
                editor.append_row(cells)

    def add_event_features(
        self, event_id: str, points: NDArray[np.float32], label: str, windows: ArmWindows | None = None
    ) -> None:
        """Store an event's features, under the label that it should have had."""
        path = self.directory / "marked" / f"{event_id}.npy"
        save_marked_event(path, points, windows)
        self.add_annotation(Annotation(path, label, MARKED_EVENTS_SUBJECT))

    def write_warning(self, annotation: Annotation, warning: str) -> None:
        with atomic_write(_get_warning_path(annotation.path)) as temporary_path:
            temporary_path.write_text(warning + "\n", encoding="utf-8")

    def read_warning(self, annotation: Annotation) -> str:
        """Return the defect that was found when the take was recorded, or "" if there was none."""
        with suppress(OSError):
            return _get_warning_path(annotation.path).read_text(encoding="utf-8", errors="replace").strip()
        return ""

    def delete_annotation(self, key: str) -> None:
        self.delete_files(self.delete_row(key))

    def delete_row(self, key: str) -> Annotation:
        with self._edit_table() as (editor, rows):
            annotation = self.find_annotation(key)
            for listed, row in rows:
                if listed == annotation:
                    editor.delete_row(row)
        return annotation

    def delete_files(self, annotation: Annotation) -> None:
        """Delete the files of a deleted row, unless they are outside `directory` or another row uses them."""
        self.get_preview_path(annotation).unlink(missing_ok=True)
        file = annotation.path.resolve()
        is_managed = file.is_relative_to(self.directory.resolve()) and file.suffix in (".mcap", ".npy")
        if is_managed and all(other.path.resolve() != file for other in self.list_annotations()):
            for path in (file, get_sidecar_rig_path(file), _get_warning_path(file)):
                path.unlink(missing_ok=True)

    @contextmanager
    def _edit_table(self) -> Iterator[tuple[TableEditor, Rows]]:
        """Lock the list, and yield its editor and each annotation with its row. Saves unless the block raises."""
        with lock_file(self.csv_path):
            annotations = self.list_annotations()
            editor = TableEditor(self.csv_path, is_clip_header, COLUMNS[:4])
            yield editor, list(zip(annotations, editor.rows, strict=True))
            editor.save()


def _get_warning_path(take_path: Path) -> Path:
    return Path(f"{take_path}.warning.txt")
