"""`ninesight init`: writes a new site's settings."""

from pathlib import Path
from typing import Annotated

import typer

from ninesight.cli.common import JsonFlag, print_result
from ninesight_calibration.errors import InputError

_TEMPLATE = """\
# A Ninesight site. Paths are relative to this file.
format = 1
rig = "rig.toml"
model = "gestures.onnx"
listen = "{listen}"  # where nodes connect. 0.0.0.0 admits enrolled boards; 127.0.0.1, only this machine
{data_dir}
# http = "127.0.0.1:8909"
# publish = "tcp://127.0.0.1:5910"  # events by ZeroMQ

# [exposure]
# max_us = 10000
# mains_hz = 50

# [trigger]
# port = "/dev/serial/by-id/..."
# rate_hz = 30

# [mqtt]
# host = "homeassistant.local"
# username = "ninesight"
# password = "..."

# [clips]  # store the frames around each gesture
# max_mb = 500
"""


def initialize_site(
    directory: Annotated[Path, typer.Argument(help="The directory for site.toml.")] = Path(),
    lan: Annotated[bool, typer.Option("--lan", help="Listen for enrolled boards on the network.")] = False,
    data_dir: Annotated[Path, typer.Option(help="The directory for the event log, takes and keys.")] = Path("data"),
    as_json: JsonFlag = False,
) -> None:
    """Write working settings for a new site.

    Example: ninesight init porch --lan
    """
    import tomli_w

    from ninesight_calibration.files import atomic_write, lock_file

    path = directory / "site.toml"
    listen = f"tcp://{'0.0.0.0' if lan else '127.0.0.1'}:5909"
    with lock_file(path), atomic_write(path, private=True) as temporary_path:  # it may hold the MQTT password
        if path.exists():
            raise InputError(f"{path}: this file already exists. Edit it, or choose another directory.")
        data_line = tomli_w.dumps({"data_dir": str(data_dir)}).strip()
        temporary_path.write_text(_TEMPLATE.format(listen=listen, data_dir=data_line), encoding="utf-8")
    next_steps = [
        f"ninesight enroll CAMERA --config {path}, for each board" if lan else "start a ninesight-node for each camera",
        f"ninesight doctor --config {path}",
        f"ninesight run --config {path}, which names what is still missing",
    ]
    print_result({"path": str(path), "listen": listen}, "\n  ".join([f"Wrote {path}. Next:", *next_steps]), as_json)
