"""The site's training data, and the training run that reads it."""

import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ninesight.common.memory import release_free_memory
from ninesight.console.camera_sessions import require_rig
from ninesight.console.model_registry import ModelRegistry
from ninesight.console.training_run import TrainingRun
from ninesight.daemon.outputs import Record
from ninesight_calibration.errors import InputError

if TYPE_CHECKING:
    from ninesight.daemon.service import Daemon
    from ninesight.takes import Annotation
    from ninesight.training.dataset_store import DatasetStore


class TrainingService:
    """The video and feature libraries are imported on first use, so a daemon without viewers does not load them."""

    def __init__(self, daemon: Daemon, registry: ModelRegistry) -> None:
        self._daemon, self._registry = daemon, registry
        self._run_lock = threading.Lock()
        self._preview_lock = threading.Lock()  # a page requests many previews at once
        self._deleted_annotations: list[Annotation] = []  # whose files still exist
        self.run: TrainingRun | None = None  # the latest, which may have ended

    @cached_property
    def store(self) -> DatasetStore:
        from ninesight.training.dataset_store import DatasetStore

        return DatasetStore(self._daemon.site.data_dir)

    def start_training(self) -> None:
        with self._run_lock:
            require_rig(self._daemon)
            if self.run and self.run.is_running:
                raise InputError("Training is already running.")
            if not self.store.list_annotations():
                raise InputError("There are no takes yet. Record a gesture first.")
            self.run = TrainingRun(
                self.store.csv_path, self._daemon.site.rig, self._registry, self._delete_unused_files
            )

    def stop_training(self) -> None:
        with self._run_lock:
            if self.run:
                self.run.stop_training()

    def delete_take(self, key: str) -> None:
        """Delete the row now, and its files once no training run can be reading them."""
        with self._run_lock:
            self._deleted_annotations.append(self.store.delete_row(key))
        self._delete_unused_files()

    def relabel_event(self, event_id: str, label: str) -> None:
        """Add a recent event's features to the training data, under the label that it should have had."""
        from ninesight.features.points import POINT_COLUMN_COUNT

        records: list[Record] = [*self._daemon.dispatcher.recent_gestures, *self._daemon.dispatcher.recent_movements]
        event = next((record.event for record in records if record.id == event_id), None)
        if event is None or event.points is None:
            raise InputError("This event's features are no longer kept. Record the movement as a take.")
        if event.points.shape[1:] != (POINT_COLUMN_COUNT,):
            raise InputError(
                "This event's model does not keep the points that training needs. Record the movement as a take."
            )
        self.store.add_event_features(event_id, event.points, label, event.windows)

    def load_preview(self, key: str) -> Path:
        """Return the path of a take's filmstrip, rendering it if it is not cached."""
        from ninesight.workflows.take_review import review_take

        annotation = self.store.find_annotation(key)
        with self._preview_lock:
            if not (path := self.store.get_preview_path(annotation)).exists():
                review_take(annotation, require_rig(self._daemon), path)
                release_free_memory()
        if not path.exists():
            raise InputError(f"{annotation.path}: nothing moves within the working distance.")
        return path

    def _delete_unused_files(self) -> None:
        with self._run_lock:
            while self._deleted_annotations and not (self.run and self.run.is_running):
                self.store.delete_files(self._deleted_annotations.pop())
