"""Loads a gesture model from its file."""

from pathlib import Path

from ninesight.recognition.model import GestureModel
from ninesight_calibration.errors import InputError


def load_model(path: str | Path) -> GestureModel:
    try:
        return GestureModel(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Check the path, or make a model with `ninesight train`."
        ) from error
