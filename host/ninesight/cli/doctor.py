"""`ninesight doctor`: a site's faults, with their remedies."""

from typing import Annotated

import typer

from ninesight.cli.common import JsonFlag
from ninesight.cli.run import DEFAULT_SITE_PATH, SiteOption


def diagnose_site(
    config: SiteOption = DEFAULT_SITE_PATH,
    seconds: Annotated[
        float, typer.Option(min=1, help="How long to monitor if no daemon runs. Misalignment needs 60.")
    ] = 4,
    as_json: JsonFlag = False,
) -> None:
    """Check the host and every camera, whether or not the daemon is running. Exits with 1 if anything is faulty.

    Example: ninesight doctor --config site.toml
    """
    from rich.console import Console

    from ninesight.console.client import fetch_health_report
    from ninesight.daemon.diagnostics import run_diagnostics
    from ninesight.daemon.settings import Site
    from ninesight_edge.doctor import print_findings

    with Console(stderr=True).status("Monitoring the cameras"):
        findings = run_diagnostics(Site.load(config), seconds, fetch_health_report)
    raise typer.Exit(print_findings(findings, as_json))
