"""The `ninesight-node` command. Imports are deferred, so that `--help` is fast on a small board."""

import argparse
import fcntl
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from ninesight_edge.errors import EdgeError

_EXAMPLES = """examples:
  ninesight-node --config r0c0.toml
  ninesight-node doctor --config r0c0.toml
  ssh -t pi@board sudo ninesight-node enroll --source picamera"""


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="ninesight-node",
        description="Stream one camera to the Ninesight host.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "command",
        nargs="?",
        choices=("doctor", "enroll"),
        help="doctor checks this board; enroll prompts for the host's ticket, or reads it from a pipe",
    )
    parser.add_argument("--config", type=Path, help="the node's settings")
    parser.add_argument("--json", action="store_true", help="print JSON Lines and nothing else")
    parser.add_argument("--dir", type=Path, default=Path("/etc/ninesight"), help="enroll: where settings and keys go")
    parser.add_argument("--source", default="picamera", help="enroll: the source for new settings (picamera)")
    options = parser.parse_args()
    if options.command != "enroll" and not options.config:
        parser.error("--config is required")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle OpenBLAS threads busy-wait
    try:
        if options.command == "enroll":
            _enroll_board(options.dir, options.source, options.json)
        elif options.command == "doctor":
            from ninesight_edge.doctor import print_findings, run_diagnostics

            sys.exit(print_findings([*run_diagnostics(options.config)], options.json))
        else:
            _run_node(options.config, options.json)
    except EdgeError as error:
        sys.exit(f"ninesight-node: {error}")
    except OSError as error:
        sys.exit(f"ninesight-node: {error.filename or 'error'}: {error.strerror}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run_node(config: Path, as_json: bool) -> None:
    from ninesight_edge.health import NodeHealth
    from ninesight_edge.node import Node
    from ninesight_edge.settings import load_node_settings
    from ninesight_edge.systemd import configure_logging

    def print_health(health: NodeHealth) -> None:
        if as_json:
            print(json.dumps(asdict(health)), flush=True)

    configure_logging()
    node = Node(load_node_settings(config), print_health)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: node.stop_event.set())
    node.run()


def _enroll_board(directory: Path, source: str, as_json: bool) -> None:
    from getpass import getpass

    from ninesight_edge import tickets, wire
    from ninesight_edge.cameras import SOURCES

    if source not in SOURCES:
        raise EdgeError(f"--source must be one of {', '.join(SOURCES)}, not '{source}'")
    try:
        text = getpass("Paste the ticket (it stays hidden): ") if sys.stdin.isatty() else sys.stdin.read()
    except EOFError as error:
        raise EdgeError("no ticket was entered. Get one from `ninesight enroll` on the host.") from error
    ticket = tickets.parse_ticket(text, "standard input")
    directory.mkdir(parents=True, exist_ok=True)
    for camera in ticket.cameras:
        key_path, config = directory / f"{camera}.key", directory / f"{camera}.toml"
        with _lock_directory(directory):
            tickets.write_private_file(key_path, ticket.format_line() + "\n")
            if not config.exists():
                camera_source = "kinect" if camera == wire.DEPTH and source in ("picamera", "usb", "rtsp") else source
                tickets.write_private_file(config, f'camera = "{camera}"\nsource = "{camera_source}"\n')
                config.chmod(0o644)
        record = {"camera": camera, "host": ticket.host, "key": str(key_path), "config": str(config)}
        message = f"{camera} is enrolled with {ticket.host}. Check {config}, then start or restart its node."
        print(json.dumps(record) if as_json else message)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, and flush its entries to disk before releasing it."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
