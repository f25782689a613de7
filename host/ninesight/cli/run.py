"""`ninesight run`: the daemon."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from ninesight.cli.common import JsonFlag

SiteOption = Annotated[Path, typer.Option("--config", help="The site's settings file.")]
DEFAULT_SITE_PATH = Path("site.toml")


def run_daemon(
    config: SiteOption = DEFAULT_SITE_PATH,
    record: Annotated[Path | None, typer.Option(help="Also store the frames it consumes, in this .mcap file.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Recognise gestures from the live cameras, until stopped. SIGHUP reloads the rig and the model.

    Example: ninesight run --config site.toml
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # startup is about to load the rig and model

    from ninesight.console.startup import start_http_server
    from ninesight.daemon.background_logging import start_background_logging
    from ninesight.daemon.outputs.stdout import StdoutOutput
    from ninesight.daemon.service import Daemon
    from ninesight.daemon.settings import Site

    start_background_logging()
    with Daemon(Site.load(config), [StdoutOutput()] if as_json else []) as daemon:
        if record:
            daemon.start_recording(record)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: daemon.stopping.set())
        signal.signal(signal.SIGHUP, lambda *_: daemon.submit_call(daemon.request_reload))
        start_http_server(daemon, config)
        daemon.run_frame_loop()
