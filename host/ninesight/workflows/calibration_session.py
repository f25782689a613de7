"""The calibration wizard on live shots. Its poses are saved after each capture, so that it can resume."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ninesight.ingest.shot import Shot
from ninesight.monitoring.calibration import measure_motion_depths_mm
from ninesight.workflows.board_matching import is_same_print
from ninesight_calibration.board import Board
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write
from ninesight_calibration.observations import CalibrationObservations
from ninesight_calibration.rig import DEPTH_CAMERA
from ninesight_calibration.rig_store import get_progress_path
from ninesight_calibration.solver import CalibrationJob
from ninesight_calibration.wizard import CalibrationWizard


def load_saved_observations(rig_path: Path) -> CalibrationObservations | None:
    path = get_progress_path(rig_path)
    try:
        return CalibrationObservations.from_json(path.read_text(encoding="utf-8")) if path.exists() else None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: these saved poses cannot be read ({error}). Give --restart.") from error


class CalibrationSession:
    def __init__(
        self,
        job: CalibrationJob,
        board: Board,
        rig_path: Path,
        saved: CalibrationObservations | None,
        measure_distance: bool = True,
    ) -> None:
        """Resume from `saved`. If that is None, any saved poses are deleted."""
        self._progress_path = get_progress_path(rig_path)
        if saved is None:
            self._progress_path.unlink(missing_ok=True)  # otherwise a stop before the first pose would restore them
        elif is_same_print(saved.board, board):
            saved = replace(saved, board=board)  # the corners are in pixels, so they suit the new measurement
        else:
            raise InputError(
                f"The {len(saved.poses)} saved poses are of the board {saved.board}, not {board}. "
                "Use that board to resume, or --restart to discard them."
            )
        self._pool = ThreadPoolExecutor(4)
        self.wizard = CalibrationWizard(job, board, saved, measure_distance, measure_motion_depths_mm, self._pool.map)

    def process_shot(self, shot: Shot) -> None:
        images = {name: image for name, image in shot.pictures.items() if name != DEPTH_CAMERA}
        crops = {name: crop for name in images if len(crop := shot.frames[name].frame.crop) == 4}
        if shot.depth_colour is not None:
            images[DEPTH_CAMERA] = shot.depth_colour
        previous_observations = self.wizard.observations
        self.wizard.process_images(shot.time_ns, images, crops)
        if self.wizard.observations is not previous_observations and self.wizard.observations.poses:
            with atomic_write(self._progress_path) as temporary_path:
                temporary_path.write_text(self.wizard.observations.to_json(), encoding="utf-8")

    def close(self) -> None:
        self._pool.shutdown()
