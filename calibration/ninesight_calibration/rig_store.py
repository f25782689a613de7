"""Save a calibrated rig, with a backup of the file that it replaces."""

from contextlib import AbstractContextManager
from pathlib import Path

from ninesight_calibration.errors import InputError
from ninesight_calibration.files import back_up_file, lock_file
from ninesight_calibration.rig import Rig


def load_existing_rig(path: Path) -> Rig | None:
    """Return the rig at `path`, or None if the file is absent or invalid."""
    try:
        return Rig.load(path)
    except InputError:
        return None


def save_rig(rig: Rig, rig_path: Path) -> tuple[Path, Path | None]:
    """Return the path written, and that of the backup if any. A weak rig replaces only another weak one."""
    with lock_file(rig_path):
        if _is_weak(rig) and rig_path.exists() and not _is_weak(load_existing_rig(rig_path)):
            rig_path = rig_path.with_name(f"{rig_path.stem}.weak{rig_path.suffix}")
        backup_path = back_up_file(rig_path) if rig_path.exists() else None
        rig.save(rig_path)
    return rig_path, backup_path


def lock_calibration(rig_path: Path) -> AbstractContextManager[None]:
    """Held from reading the rig and its saved poses until the result is written, so that no update is lost."""
    return lock_file(
        get_progress_path(rig_path), f"{rig_path}: another calibration of this rig is running. Finish or stop it first."
    )


def get_progress_path(rig_path: Path) -> Path:
    """Return the file in which the wizard stores its poses until it has written `rig_path`."""
    return rig_path.with_name(f"{rig_path.stem}.progress.json")


def _is_weak(rig: Rig | None) -> bool:
    return bool(rig and rig.measured and rig.measured.weak)
