"""`ninesight calibrate`: calibrate a rig from images of a board, and write rig.toml."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ninesight.cli.common import JsonFlag, parse_grid, print_result, track_progress
from ninesight.cli.run import DEFAULT_SITE_PATH, SiteOption
from ninesight_calibration.errors import InputError

if TYPE_CHECKING:
    from ninesight.workflows.calibration_take import Views
    from ninesight_calibration.board import Board
    from ninesight_calibration.solver import CalibrationJob, CalibrationResult


def calibrate_cameras(
    source: Annotated[Path | None, typer.Option("--from", help="A take of the board, in place of the wizard.")] = None,
    grid: Annotated[str | None, typer.Option(help="ROWSxCOLS. By default as in the rig at --out, or 3x3.")] = None,
    board: Annotated[str | None, typer.Option(help="chessboard:9x6:24.23 or charuco:9x6:28:21:DICT_4X4_50.")] = None,
    pixel_um: Annotated[float | None, typer.Option(help="The side of one of the sensor's pixels.")] = None,
    sensor: Annotated[str | None, typer.Option(help="The sensor, such as imx219, in place of --pixel-um.")] = None,
    focal_mm: Annotated[float | None, typer.Option(help="The lens's focal length, in place of --pixel-um.")] = None,
    crop_width: Annotated[
        int | None, typer.Option(min=1, help="Sensor pixels across a binned, scaled or cropped image.")
    ] = None,
    at_mm: Annotated[float | None, typer.Option(min=1e-3, max=1e9, help="The distance for the magnification.")] = None,
    working_distance_mm: Annotated[
        tuple[float, float] | None, typer.Option(metavar="NEAR FAR", help="Where hands may be. The wizard measures it.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(help="Recalibrate only this camera; may be repeated.")] = None,
    out: Annotated[Path | None, typer.Option(help="The rig to write. By default the site's, or rig.toml.")] = None,
    config: SiteOption = DEFAULT_SITE_PATH,
    restart: Annotated[bool, typer.Option("--restart", help="Discard the poses of an interrupted wizard.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure the cameras, their pitch, magnification and sensor size. Stop the daemon before the wizard.

    Example: ninesight calibrate --config site.toml --sensor imx219

    Example: ninesight calibrate --from images --grid 3x3 --board chessboard:9x6:24.23 --pixel-um 3.45 --out rig.toml
    """
    from ninesight.cli.calibration_prompts import prompt_for_optics
    from ninesight_calibration.board import Board
    from ninesight_calibration.files import check_writable
    from ninesight_calibration.optics import Optics
    from ninesight_calibration.rig import DEFAULT_WORKING_DISTANCE_MM
    from ninesight_calibration.rig_store import get_progress_path, load_existing_rig, lock_calibration
    from ninesight_calibration.solver import CalibrationJob

    if source is None:
        from ninesight.daemon.settings import Site

        if not sys.stdin.isatty():
            raise InputError("The wizard needs a terminal (ssh -t). Or give --from, with images of the board.")
        out = out or Site.load(config).rig
    out = out or Path("rig.toml")
    check_writable(out)
    if out.exists() and out.suffix.lower() != ".toml":
        raise InputError(f"{out}: this is not a rig file. Give --out a name that ends in .toml.")
    with lock_calibration(out):
        previous, references = load_existing_rig(out), (pixel_um, sensor, focal_mm)
        optics = (
            None
            if only
            else Optics(*references, crop_width)
            if source or any(references)
            else prompt_for_optics(crop_width)
        )
        grid_shape = parse_grid(grid) if grid and not only else (previous.rows, previous.cols) if previous else (3, 3)
        distance_mm = working_distance_mm or (previous.working_distance_mm if previous else DEFAULT_WORKING_DISTANCE_MM)
        job = CalibrationJob(grid_shape, optics, distance_mm, previous, tuple(only or ()))
        if source is None:
            result, views = _run_wizard(
                job, board, config, out, restart, measure_distance=not (working_distance_mm or only)
            )
        elif board is None:
            raise InputError("Give --board, with its square as you measured it: chessboard:9x6:24.23, for example.")
        else:
            result, views = _calibrate_take(source, job, Board.parse_spec(board))
        _save_result(result, views, out, at_mm, as_json)
        if source is None and not result.quality.weak:  # a weak calibration can be resumed with more poses
            get_progress_path(out).unlink(missing_ok=True)


def _calibrate_take(source: Path, job: CalibrationJob, board: Board) -> tuple[CalibrationResult, Views]:
    from rich.console import Console

    from ninesight.workflows.calibration_take import read_observations
    from ninesight_calibration import solver

    try:
        observations, read_pose_views = read_observations(source, board, job.check_cameras, track_progress)
        with Console(stderr=True).status("Solving"):
            result = solver.calibrate_rig(observations, job)
    except InputError as error:
        raise (error if str(error).startswith(str(source)) else InputError(f"{source}: {error}")) from None
    return result, read_pose_views(result.validation.pose_index) if result.validation else []


def _run_wizard(
    job: CalibrationJob, spec: str | None, config: Path, out: Path, restart: bool, measure_distance: bool
) -> tuple[CalibrationResult, Views]:
    from contextlib import closing

    from ninesight.cli import calibration_terminal
    from ninesight.cli.calibration_prompts import prompt_for_board
    from ninesight.daemon.settings import Site
    from ninesight.workflows.calibration_session import CalibrationSession, load_saved_observations
    from ninesight_calibration.board import Board

    saved = None if restart else load_saved_observations(out)
    board = Board.parse_spec(spec) if spec else saved.board if saved else prompt_for_board()
    with closing(CalibrationSession(job, board, out, saved, measure_distance)) as session:
        try:
            calibration_terminal.run_calibration_wizard(session, Site.load(config))
        except KeyboardInterrupt:
            print("Stopped. Run it again to resume, or with --restart if a camera has moved.", file=sys.stderr)
            raise typer.Exit(130) from None
    assert session.wizard.result
    return session.wizard.result, session.wizard.held_out_views


def _save_result(result: CalibrationResult, views: Views, out: Path, at_mm: float | None, as_json: bool) -> None:
    from ninesight.workflows.calibration_output import save_calibration
    from ninesight_calibration.report import format_summary_rows

    saved = save_calibration(result, views, out, at_mm)
    lines = [f"{name:18}{value}" for name, value in format_summary_rows(result, at_mm)]
    lines.append(
        f"Wrote {saved.rig} and {saved.report}." + f" The old file is {saved.previous}." * bool(saved.previous)
    )
    print_result(
        result.build_summary(at_mm).model_dump() | {"rig": str(saved.rig), "report": str(saved.report)},
        "\n".join(lines),
        as_json,
    )
    for fault in result.quality.weak:
        print(f"Weak: {fault}", file=sys.stderr)
    if saved.rig != out:
        raise InputError(f"{out} is unchanged, as this result is weak. To use it anyway, move {saved.rig} there.")
