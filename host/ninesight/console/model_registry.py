"""Every model that the console has trained or replaced, so that any of them can be deployed again."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write, lock_file


class HeldOutResult(BaseModel, frozen=True, from_attributes=True):
    by: str  # "subject" or "take"
    accuracy: float
    confusion: dict[str, dict[str, int]]  # by actual label, then by predicted label


class ModelMetadata(BaseModel, frozen=True):
    """The content of `KEY.json`."""

    format: Literal[1] = 1
    time: AwareDatetime
    labels: list[str]
    takes: dict[str, int] | None = None  # the count for each label; None for a model that was trained elsewhere
    held_out: HeldOutResult | None = None
    replaced: str | None = None  # the key of the model that was active before this one


class DeploymentHistory(BaseModel, frozen=True):
    """The content of `history.json`: a stack, because one model can be deployed more than once."""

    format: Literal[1] = 1
    keys: list[str]


class ModelRegistry:
    """Stores `KEY.onnx` and `KEY.json`. The key is the model's digest, so a manually installed model is identified."""

    def __init__(self, directory: Path, active_path: Path, reload_model: Callable[[], object]) -> None:
        self.directory, self._active_path, self._reload_model = directory, active_path, reload_model
        self._history_path = directory / "history.json"

    def list_models(self) -> dict[str, ModelMetadata]:
        """Return the metadata by key, newest first."""
        models = {}
        for path in self.directory.glob("[0-9a-f]*.json"):
            with suppress(ValidationError):
                if path.with_suffix(".onnx").exists():
                    models[path.stem] = ModelMetadata.model_validate_json(path.read_bytes())
        return dict(sorted(models.items(), key=lambda item: item[1].time, reverse=True))

    def get_active_key(self) -> str | None:
        return _compute_key(self._active_path.read_bytes()) if self._active_path.exists() else None

    def add_model(
        self, path: Path, labels: list[str], takes: dict[str, int] | None = None, held_out: HeldOutResult | None = None
    ) -> str:
        """Copy the model at `path` into the registry, and return its key."""
        content, modified = path.read_bytes(), datetime.fromtimestamp(path.stat().st_mtime, UTC)
        key = _compute_key(content)
        replaced = existing.replaced if (existing := self.list_models().get(key)) else None
        _write_file(self.directory / f"{key}.onnx", content)
        self._write_metadata(
            key, ModelMetadata(time=modified, labels=labels, takes=takes, held_out=held_out, replaced=replaced)
        )
        return key

    def get_rollback_key(self) -> str | None:
        history = self._read_history()
        return history[-2] if len(history) > 1 else None

    def deploy_model(self, key: str) -> None:
        with lock_file(self._active_path):
            history, previous_key = self._read_history(), self.get_active_key()
            self._install_model(key)
            if previous_key != key:
                self._write_history([*history, key])
                self._write_metadata(key, self.list_models()[key].model_copy(update={"replaced": previous_key}))

    def roll_back_model(self) -> None:
        """Undo the latest deployment. Repeated calls undo the earlier ones, in reverse order."""
        with lock_file(self._active_path):
            if not (earlier_keys := self._read_history()[:-1]):
                raise InputError("There is no earlier model to roll back to.")
            self._install_model(earlier_keys[-1])
            self._write_history(earlier_keys)

    def _read_history(self) -> list[str]:
        """Return the keys of the deployed models that still exist, oldest first, ending with the active one."""
        models = self.list_models()
        if not (active_key := self.get_active_key()):
            return []
        try:
            keys = DeploymentHistory.model_validate_json(self._history_path.read_bytes()).keys
        except FileNotFoundError, ValidationError:  # derive it from the metadata, whose links may form a cycle
            keys = [active_key]
            while (model := models.get(keys[0])) and model.replaced and model.replaced not in keys:
                keys.insert(0, model.replaced)
        return [key for key, _ in groupby([*filter(models.__contains__, keys), active_key])]

    def _write_history(self, keys: list[str]) -> None:
        _write_file(self._history_path, DeploymentHistory(keys=keys).model_dump_json().encode())

    def _install_model(self, key: str) -> None:
        from ninesight.recognition.model_file import load_model

        models, previous_key, path = self.list_models(), self.get_active_key(), self.directory / f"{key}.onnx"
        if key not in models:
            raise InputError(f"Model {key} is no longer in {self.directory}.")
        load_model(path)  # validate first: the next start must never find an invalid model
        if previous_key and previous_key not in models:
            labels = []
            with suppress(InputError):
                labels = list(load_model(self._active_path).labels)
            self.add_model(self._active_path, labels)
        _write_file(self._active_path, path.read_bytes())
        try:
            self._reload_model()
        except Exception:
            if previous_key:
                _write_file(self._active_path, (self.directory / f"{previous_key}.onnx").read_bytes())
            raise

    def _write_metadata(self, key: str, metadata: ModelMetadata) -> None:
        with lock_file(path := self.directory / f"{key}.json"):
            if path.exists() and key not in self.list_models():  # damaged, or of a later format
                path.rename(path.with_name(f"{path.name}.unreadable"))
            _write_file(path, metadata.model_dump_json().encode())


def _compute_key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _write_file(path: Path, content: bytes) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)
