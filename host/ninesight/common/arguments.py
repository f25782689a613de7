"""Validates the arguments that the public Python functions share."""

from numbers import Real
from os import PathLike
from pathlib import Path

from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

type PathArgument = str | PathLike[str]


def parse_path(value: object, name: str) -> Path:
    if not isinstance(value, str | PathLike) or not str(value):
        raise InputError(f"{name}: got {value!r}; a path is required.")
    return Path(value)


def parse_rig(rig: object) -> Rig | None:
    if not isinstance(rig, Rig | str | PathLike | None):
        raise InputError(f"rig: got {type(rig).__name__}; a Rig, the path of one, or None is required.")
    return Rig.load(Path(rig)) if isinstance(rig, str | PathLike) else rig


def check_fps(fps: object) -> None:
    if fps is not None and not (isinstance(fps, Real) and float(fps) > 0):
        raise InputError(f"fps: got {fps!r}; a positive number of frames per second, or None, is required.")


def check_optional_type(value: object, name: str, expected_type: type) -> None:
    if not isinstance(value, expected_type | None):
        raise InputError(f"{name}: got {type(value).__name__}; a {expected_type.__name__}, or None, is required.")
