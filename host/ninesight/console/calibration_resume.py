"""What an unfinished calibration has stored, so that its form can be filled in again after a reload or a restart."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ninesight.console.calibration_records import CalibrationSettings
from ninesight.daemon.settings import Site
from ninesight.workflows.board_matching import is_same_pattern
from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board
from ninesight_calibration.files import atomic_write
from ninesight_calibration.rig_store import get_progress_path


class SavedPoses(BaseModel):
    """`board` and `long_side_mm` are the settings that select the board of the poses. At most one is set."""

    count: int | None = None  # None if the file is unreadable
    board: str | None = None
    long_side_mm: float | None = None


class _ProgressFile(BaseModel):
    """Read without CalibrationObservations, whose import would load the solver into the daemon."""

    board: str
    poses: list[object]


def get_settings_path(site: Site) -> Path:
    return site.data_dir / "calibration-settings.json"


def save_settings(site: Site, settings: CalibrationSettings) -> None:
    with atomic_write(get_settings_path(site)) as temporary_path:
        temporary_path.write_text(settings.model_dump_json(exclude={"restart"}), encoding="utf-8")


def load_settings(site: Site) -> CalibrationSettings | None:
    with suppress(FileNotFoundError, ValueError):
        return CalibrationSettings.model_validate_json(get_settings_path(site).read_bytes())
    return None


def read_saved_poses(site: Site) -> SavedPoses | None:
    try:
        progress = _ProgressFile.model_validate_json(get_progress_path(site.rig).read_bytes())
        board = Board.parse_spec(progress.board)
    except FileNotFoundError:
        return None
    except ValueError:
        return SavedPoses()
    if is_same_pattern(board, Board.parse_spec(DEFAULT_BOARD_SPEC)):
        return SavedPoses(count=len(progress.poses), long_side_mm=round(board.square_mm * (board.cols + 1), 2))
    return SavedPoses(count=len(progress.poses), board=progress.board)
