"""`ninesight plan`: recommends a rig for a site."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ninesight.cli.common import JsonFlag, describe_report, print_result, track_progress
from ninesight_calibration.errors import InputError

_COLUMN_WIDTHS = (6, 8, 8, 17, 13, 12)


def plan_rig(
    occluder_mm: Annotated[float, typer.Option(help="From the rig to the middle of the hedge or fence.")],
    occluder_width_mm: Annotated[float, typer.Option(help="The width of one leaf or slat.")],
    range_mm: Annotated[
        tuple[float, float], typer.Option(metavar="NEAR FAR", help="From the rig to where people stand.")
    ],
    out: Annotated[Path | None, typer.Option(help="A rig.toml to write. An existing rig is backed up.")] = None,
    occluder: Annotated[
        Literal["plant", "broad_leaves", "fence", "blinds"] | None,
        typer.Option(help="Default: a plant and a fence, in turn."),
    ] = None,
    cover: Annotated[float, typer.Option(help="The occluded fraction of a view. Scenes are up to 0.2 denser.")] = 0.5,
    report: Annotated[
        Path | None, typer.Option(help="A directory for index.html, with the images. Default: plan, beside --out.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Recommend a grid, pitch and lens, by simulating gestures behind your occluder. Takes a few minutes.

    Example: ninesight plan --occluder-mm 1500 --occluder-width-mm 50 --range-mm 2500 5000 --out rig.toml
    """
    from ninesight.planning import planner
    from ninesight.planning.report import (
        HEADINGS,
        REPORT_SIGNATURE,
        build_table_row,
        describe_recommendation,
        describe_rig,
        write_plan_report,
    )
    from ninesight.planning.requirements import DEFAULT_OCCLUDER_KINDS, SiteRequirements
    from ninesight_calibration.files import check_replaceable
    from ninesight_calibration.rig_store import save_rig

    kinds = (occluder,) if occluder else DEFAULT_OCCLUDER_KINDS
    requirements = SiteRequirements(occluder_mm, occluder_width_mm, range_mm, cover, kinds)
    if out:
        _check_rig_output_path(out)
    report_path = (report or (out.with_name("plan") if out else Path("plan"))) / "index.html"
    check_replaceable(report_path, REPORT_SIGNATURE)

    typer.echo(f"{requirements.describe_site()}.\nTraining a model on simulated people...", err=True)
    results = []
    for result in planner.simulate_candidates(requirements, track_progress):
        typer.echo(f"Simulated {describe_rig(result.rig)}: {result.recall:.0%} found.", err=True)
        results.append(result)
    recommended = planner.select_recommendation(results)
    results.sort(key=lambda result: (result is recommended, len(result.rig.cameras), result.rig.pitch_mm))

    if not as_json:
        typer.echo(f"\n{_format_row(HEADINGS)}")
    for result in results:
        record = result.rig.model_dump(include={"rows", "cols", "pitch_mm", "focal_length_mm"})
        print_result(record | {"recall": result.recall}, _format_row(build_table_row(result)), as_json)
    typer.echo("\n".join(["", *describe_recommendation(requirements, recommended)]), err=as_json)
    if out:
        _, backup_path = save_rig(recommended.rig, out)
        typer.echo(f"Wrote {out}." + (f" The earlier rig is now {backup_path}." if backup_path else ""), err=as_json)
    backup_path = write_plan_report(report_path, requirements, results, track_progress)
    typer.echo(f"{describe_report(report_path, backup_path)} It shows the see-through images.", err=as_json)


def _check_rig_output_path(out: Path) -> None:
    """A site's daemon may use a calibrated rig, which a plan's nominal values must not replace."""
    from ninesight_calibration.files import check_writable
    from ninesight_calibration.rig_store import load_existing_rig

    check_writable(out)
    if out.exists() and out.stat().st_size:
        if (existing_rig := load_existing_rig(out)) is None:
            raise InputError(f"{out}: this exists, and is not a rig. Choose another --out, or remove it.")
        if existing_rig.camera:
            raise InputError(f"{out}: this is a calibrated rig. Choose another --out, or remove it.")


def _format_row(cells: tuple[str, ...]) -> str:
    return "".join(cell.ljust(width) for cell, width in zip(cells, _COLUMN_WIDTHS, strict=True)).rstrip()
