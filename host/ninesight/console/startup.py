"""Starts the daemon's HTTP server without delaying the frame loop."""

import logging
import socket
import threading
from pathlib import Path

from ninesight.daemon.service import Daemon
from ninesight_edge import address

log = logging.getLogger(__name__)


def start_http_server(daemon: Daemon, config_path: Path | None = None) -> None:
    """Serve the console, /healthz and /metrics until the daemon stops. A busy port is logged, and is not fatal.

    The console saves zones to `config_path`.
    """
    if not (http_address := daemon.site.http):
        return
    host, port = address.split_address(f"tcp://{http_address}")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        log.warning("no /healthz or /metrics: cannot listen at %s (%s); change http", http_address, error.strerror)
        return

    def import_and_serve() -> None:
        from ninesight.console import server  # deferred: FastAPI takes longer to import than everything else

        server.run_server(daemon, listener, config_path)

    threading.Thread(target=import_and_serve, name="http", daemon=True).start()
    log.info("serving http://%s", http_address)
