"""Registers the commands, and reports input errors without a traceback."""

import os
import sys
from typing import Annotated

import typer

from ninesight.cli import (
    audit,
    board,
    calibrate,
    classify,
    demo,
    doctor,
    enroll,
    evaluate,
    init,
    objects,
    plan,
    record,
    refocus,
    replay,
    run,
    simulate,
    stips,
    train,
    try_camera,
)
from ninesight_calibration.errors import InputError
from ninesight_edge.errors import EdgeError

app = typer.Typer(
    help="Recognise hand gestures through foliage and fences with a camera array.",
    epilog="Example: ninesight demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.run_demo)
app.command("try")(try_camera.try_camera)
app.command("plan")(plan.plan_rig)
app.command("init")(init.initialize_site)
app.command("enroll")(enroll.enroll_cameras)
app.command("doctor")(doctor.diagnose_site)
app.command("board")(board.write_board)
app.command("calibrate")(calibrate.calibrate_cameras)
app.command("run")(run.run_daemon)
app.command("record")(record.record_take)
app.command("replay")(replay.replay_take)
app.command("refocus")(refocus.refocus_take)
app.command("stips")(stips.write_stips)
app.command("train")(train.train_gesture_model)
app.command("classify")(classify.classify_gesture_takes)
app.command("evaluate")(evaluate.evaluate_method)
app.command("audit")(audit.audit_recordings)
app.command("simulate")(simulate.simulate_takes)
app.add_typer(objects.app, name="objects")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"ninesight {version('ninesight')}")
        raise typer.Exit


@app.callback()
def _ensure_writable_cache(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    from tempfile import TemporaryDirectory

    import platformdirs

    from ninesight_calibration.files import is_writable_directory

    # Numba raises an error if neither the installation nor the user's cache directory is writable.
    if not is_writable_directory(cache_directory := platformdirs.user_cache_path()):
        typer.echo(f"{cache_directory} is not writable, so nothing is cached. Set XDG_CACHE_HOME to move it.", err=True)
        os.environ["XDG_CACHE_HOME"] = context.with_resource(TemporaryDirectory(prefix="ninesight-"))


def main() -> None:
    try:
        app()
    except (InputError, EdgeError) as error:
        sys.exit(f"ninesight: {error}")
    except MemoryError:
        sys.exit("ninesight: out of memory. Check that each file is the right one, or use fewer or smaller images.")
    except OSError as error:
        sys.exit(f"ninesight: {error.filename}: {error.strerror}" if error.filename else f"ninesight: {error}")
