"""`ninesight enroll`: issue, list and revoke the keys of camera boards."""

import socket
from typing import Annotated

import typer

from ninesight.cli.common import JsonFlag, print_result
from ninesight.cli.run import DEFAULT_SITE_PATH, SiteOption
from ninesight_calibration.errors import InputError


def enroll_cameras(
    cameras: Annotated[list[str] | None, typer.Argument(help="One board's cameras; omit to list all.")] = None,
    config: SiteOption = DEFAULT_SITE_PATH,
    replace: Annotated[bool, typer.Option("--replace", help="Revoke these cameras' previous key.")] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="Revoke these cameras' key; print no ticket.")] = False,
    host_name: Annotated[str | None, typer.Option(help="The host name in the ticket; default: NAME.local.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Enroll a board. The printed ticket contains the board's secret key, so keep no copy.

    Paste it at the prompt of `ssh -t BOARD sudo ninesight-node enroll`.

    Example: ninesight enroll r0c0 --config site.toml
    """
    from ninesight.daemon.settings import Site
    from ninesight_edge import address

    site = Site.load(config)
    keys = site.open_keyring()
    if not cameras:
        if replace or revoke:
            raise InputError("name the cameras, as in: ninesight enroll r0c0 --revoke")
        keys.reload_cameras()
        for camera, key in sorted(keys.cameras.items()):
            print_result({"camera": camera, "public_key": key}, f"{camera}  {key}", as_json)
        if not keys.cameras:
            typer.echo("No camera is enrolled. Name one, as in: ninesight enroll r0c0", err=True)
    elif revoke:
        keys.revoke_cameras(cameras)
        print_result({"revoked": cameras}, f"Revoked {', '.join(cameras)}.", as_json)
    else:
        name, port = address.split_address(site.listen)
        if name in ("0.0.0.0", "::"):  # unlike a DHCP address, the name is stable
            name = socket.gethostname() + ("" if "." in socket.gethostname() else ".local")
        was_unencrypted = address.is_loopback(site.listen) and not keys.is_in_use
        ticket = keys.enroll_cameras(
            cameras, address.normalize_address(address.format_address(host_name or name, port)), replace
        )
        print_result(
            {"cameras": cameras, "host": ticket.host, "ticket": ticket.format_line()}, ticket.format_line(), as_json
        )
        typer.echo(
            f"Enrolled {', '.join(cameras)} for {ticket.host}. Paste the ticket at the prompt of:\n"
            "  ssh -t BOARD sudo ninesight-node enroll\n"
            "If that fails, repeat it with the same ticket. If the ticket is lost, enroll again with --replace.",
            err=True,
        )
        if address.is_loopback(site.listen):
            typer.echo(f'Other machines need listen = "tcp://0.0.0.0:{port}" in {config}.', err=True)
        if was_unencrypted:
            typer.echo("Restart the daemon: from now on it accepts enrolled nodes only.", err=True)
