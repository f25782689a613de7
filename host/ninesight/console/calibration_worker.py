"""The functions that run in the calibration child process. Imports are deferred, as the daemon imports this module."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from ninesight.console.calibration_records import (
    CalibrationSettings,
    CalibrationSummary,
    CameraProgress,
    WizardProgress,
)
from ninesight_calibration.errors import InputError
from ninesight_calibration.optics import Optics
from ninesight_calibration.rig import DEFAULT_WORKING_DISTANCE_MM
from ninesight_calibration.rig_store import get_progress_path, load_existing_rig, lock_calibration

if TYPE_CHECKING:
    from ninesight.ingest.shot import Shot
    from ninesight.workflows.calibration_session import CalibrationSession
    from ninesight_calibration.board import Board

_session: CalibrationSession
_locks = ExitStack()  # held until the rig is saved or the process exits


def start_wizard(settings: CalibrationSettings, rig_path: Path) -> WizardProgress:
    from ninesight.workflows.calibration_session import CalibrationSession, load_saved_observations
    from ninesight_calibration.solver import CalibrationJob

    global _session
    _locks.enter_context(lock_calibration(rig_path))
    previous, saved = load_existing_rig(rig_path), None if settings.restart else load_saved_observations(rig_path)
    optics = (
        None if settings.only else Optics(settings.pixel_um, settings.sensor, settings.focal_mm, settings.crop_width)
    )
    grid = (previous.rows, previous.cols) if previous and settings.only else (settings.rows, settings.cols)
    default_distance_mm = previous.working_distance_mm if previous else DEFAULT_WORKING_DISTANCE_MM
    board = _select_board(settings, saved.board if saved else None)
    job = CalibrationJob(grid, optics, settings.working_distance_mm or default_distance_mm, previous, settings.only)
    measure_distance = not (settings.working_distance_mm or settings.only)
    _session = CalibrationSession(job, board, rig_path, saved, measure_distance)
    return _get_progress()


def process_shot(shot: Shot) -> WizardProgress:
    _session.process_shot(shot)
    return _get_progress()


def advance_step() -> WizardProgress:
    _session.wizard.advance_step()
    return _get_progress()


def save_result(rig_path: Path) -> CalibrationSummary:
    from ninesight.workflows.calibration_output import save_calibration
    from ninesight_calibration.report import format_summary_rows

    result = _session.wizard.result
    assert result
    saved = save_calibration(result, _session.wizard.held_out_views, rig_path)
    if not result.quality.weak:  # a weak calibration can be resumed with more poses
        get_progress_path(rig_path).unlink(missing_ok=True)
    _locks.close()
    return CalibrationSummary(
        rig_path=saved.rig,
        backup_path=saved.previous,
        report_path=saved.report,
        is_active=saved.rig == rig_path,
        figures=format_summary_rows(result),
        warnings=result.quality.weak,
    )


def render_board_pdf(paper: str) -> bytes:
    from ninesight_calibration.board_pdf import get_default_board, write_pdf

    with tempfile.TemporaryDirectory() as directory:
        write_pdf(get_default_board(paper), paper, path := Path(directory) / "board.pdf")
        return path.read_bytes()


def _select_board(settings: CalibrationSettings, saved_board: Board | None) -> Board:
    from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board

    if settings.board:
        return Board.parse_spec(settings.board)
    if settings.long_side_mm:
        board = Board.parse_spec(DEFAULT_BOARD_SPEC)
        return board.with_square_size(settings.long_side_mm / (board.cols + 1))
    if saved_board:
        return saved_board
    raise InputError("Printers rescale. Measure across all the squares of the board's long side, and give that.")


def _get_progress() -> WizardProgress:
    status = _session.wizard.get_status()
    cameras = [
        CameraProgress(
            name=camera.name,
            size=camera.size,
            corner_count=camera.corners,
            sharpness=camera.sharpness,
            overlap=camera.overlap,
            coverage=camera.zones,
            advice=camera.advice,
        )
        for camera in status.cameras
    ]
    return WizardProgress(
        step=status.step.value,
        instruction=status.instruction,
        action=status.action,
        notes=status.notes,
        cameras=cameras,
        pose_count=status.poses,
        progress=status.progress,
        target=status.target,
    )
