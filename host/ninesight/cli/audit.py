"""`ninesight audit`: recall and false events on continuous recordings."""

from pathlib import Path
from typing import Annotated

import typer

from ninesight.cli.common import (
    FpsOption,
    JsonFlag,
    ModelOption,
    RigOption,
    describe_report,
    print_result,
    track_progress,
)


def audit_recordings(
    events: Annotated[Path, typer.Argument(help="A clip list whose rows mark movements by start_s and end_s.")],
    model: ModelOption,
    rig: RigOption = None,
    report: Annotated[Path | None, typer.Option(help="A directory for index.html and outcomes.csv.")] = None,
    fps: FpsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay recordings, and measure recall, false events an hour and delay.

    Any time that no row marks holds no gesture. List a recording without gestures with the label `none` and no times.

    Example: ninesight audit events.csv --model gestures.onnx --rig rig.toml --report audit
    """
    from ninesight.common.arguments import parse_rig
    from ninesight.evaluation.audit import audit_model
    from ninesight.evaluation.audit_report import describe_summary, write_audit_report
    from ninesight_calibration.files import check_replaceable

    camera_rig = parse_rig(rig)
    if report:
        check_replaceable(report / "index.html", "<title>Ninesight audit")
        check_replaceable(report / "outcomes.csv", "path,outcome,")
    result = audit_model(events, model, camera_rig, fps, track_progress)
    summary = result.summarize_outcomes()
    print_result(summary.to_json_object(), "\n".join(describe_summary(summary)), as_json)
    if report:
        path = report / "index.html"
        backup_path = write_audit_report(path, f"{model} on {events}", result, camera_rig, fps, track_progress)
        typer.echo(describe_report(path, backup_path), err=as_json)
