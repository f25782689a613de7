"""`ninesight try`: the daemon and the console on one camera, without settings files."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from ninesight.cli.common import JsonFlag


def try_camera(
    source: Annotated[
        str | None,
        typer.Option(
            metavar="DEVICE_OR_VIDEO",
            help="A webcam (/dev/video0, or 0), a video, or an rtsp:// URL. [default: the first webcam]",
        ),
    ] = None,
    model: Annotated[Path | None, typer.Option(help="A gesture model. Without one, train in the console.")] = None,
    data_dir: Annotated[
        Path | None, typer.Option(help="For events, takes and models. [default: ~/.local/share/ninesight/try]")
    ] = None,
    http: Annotated[str | None, typer.Option(help="The console's address. [default: 127.0.0.1:8909]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Recognise gestures on one webcam, video or RTSP stream, until stopped. A video repeats.

    Example: ninesight try --source /dev/video0 --model gestures.onnx
    """
    import platformdirs

    from ninesight.console.startup import start_http_server
    from ninesight.daemon.background_logging import start_background_logging
    from ninesight.daemon.outputs.stdout import StdoutOutput
    from ninesight.daemon.service import Daemon
    from ninesight.workflows.single_camera import open_trial_site, parse_source, probe_image_size, run_local_node

    node_settings = parse_source(source)
    size = probe_image_size(node_settings)
    directory = data_dir or platformdirs.user_data_path("ninesight") / "try"
    start_background_logging()
    typer.echo(f"Starting on {size[0]}x{size[1]} images, with data in {directory}. Ctrl-C stops.", err=True)
    with (
        open_trial_site(directory, size, model, http) as site,
        Daemon(site, [StdoutOutput()] if as_json else []) as daemon,
    ):
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: daemon.stopping.set())
        start_http_server(daemon)
        with run_local_node(node_settings, site.listen, daemon.stopping):
            daemon.run_frame_loop()
