"""Parsing and formatting of `tcp://HOST:PORT` addresses, shared by node and site settings."""

import ipaddress
from urllib.parse import urlsplit

from ninesight_edge.errors import EdgeError


def split_address(address: str) -> tuple[str, int]:
    """Return the host name and port of `tcp://NAME:PORT`."""
    try:
        parts = urlsplit(address.strip())
        if parts.scheme == "tcp" and parts.hostname and parts.port and parts.path in ("", "/"):
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise EdgeError(f"'{address}' is not a valid address; write it like tcp://127.0.0.1:5909")


def format_address(name: str, port: int) -> str:
    name = "127.0.0.1" if name == "localhost" else name  # ZeroMQ cannot bind to a host name
    return f"tcp://[{name}]:{port}" if ":" in name else f"tcp://{name}:{port}"


def normalize_address(address: str) -> str:
    return format_address(*split_address(address))


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(split_address(normalize_address(address))[0]).is_loopback
    except ValueError:
        return False


def is_ipv6(address: str) -> bool:
    return "[" in address
