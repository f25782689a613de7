"""Access control. The console shows people's rooms, so every request to the server passes through this middleware."""

import base64
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple, Self

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ninesight.daemon.settings import Site
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write, lock_file
from ninesight_edge import address
from ninesight_edge.tickets import read_private_file

STREAM_PATH = "/see-through.mjpg"  # also accepts Basic authentication, the only kind that video recorders offer
_MAX_BODY_BYTES = 16_384
_MIN_TOKEN_LENGTH = 16
_PUBLIC_PATHS = ("/", "/healthz", "/api/login")
_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def load_token(site: Site) -> str:
    """Return the login token, creating it on first use, or "" if only this machine can reach the console."""
    if address.is_loopback(f"tcp://{site.http}") and not site.http_names:
        return ""
    path = site.data_dir / "console.token"
    if not path.exists():
        with lock_file(path):
            if not path.exists():
                with atomic_write(path, private=True) as temporary_path:
                    temporary_path.write_text(secrets.token_urlsafe(18) + "\n", encoding="ascii")
    token = read_private_file(path).strip()
    if len(token) < _MIN_TOKEN_LENGTH or not token.isascii() or not token.isprintable():
        raise InputError(
            f"{path}: a token needs {_MIN_TOKEN_LENGTH} or more ASCII characters. Delete it to get a new one."
        )
    return token


class Rejection(NamedTuple):
    status: HTTPStatus
    message: str


@dataclass(frozen=True)
class AccessPolicy:
    token: str
    host_names: frozenset[str]
    cookie_name: str

    @classmethod
    def from_site(cls, site: Site) -> Self:
        hostname, (bind_host, port) = socket.gethostname(), address.split_address(f"tcp://{site.http}")
        names = ["localhost", "127.0.0.1", "::1", *site.http_names]
        if not address.is_loopback(f"tcp://{site.http}"):
            names += [bind_host, hostname, f"{hostname.partition('.')[0]}.local"]
        # The cookie's name includes the port, because browsers share cookies between ports.
        return cls(load_token(site), frozenset(name.lower() for name in names), f"ninesight_{port}")

    def is_valid_token(self, token: str) -> bool:
        return not self.token or secrets.compare_digest(token.encode(errors="replace"), self.token.encode())

    def check_request(self, scope: Scope) -> Rejection | None:
        headers, path = Headers(scope=scope), scope["path"]
        host = headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        name = (name if port.isdecimal() else host).strip("[]")
        if name not in self.host_names and name != (scope.get("server") or [None])[0]:  # possible DNS rebinding
            message = f"Host '{name}' is not a name of this machine. Use its address, or add the name to http_names."
            return Rejection(HTTPStatus.FORBIDDEN, message)
        is_cross_origin = headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}")
        if is_cross_origin or (headers.get("sec-fetch-site") in ("cross-site", "same-site") and path != "/"):
            return Rejection(HTTPStatus.FORBIDDEN, "The console does not accept cross-origin requests.")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MAX_BODY_BYTES:
            message = f"A request body needs a Content-Length of at most {_MAX_BODY_BYTES} bytes."
            return Rejection(HTTPStatus.CONTENT_TOO_LARGE, message)
        credentials = (
            headers.get("authorization", "").removeprefix("Bearer "),
            HTTPConnection(scope).cookies.get(self.cookie_name, ""),
            _parse_basic_password(headers) if path == STREAM_PATH else "",
        )
        if path in _PUBLIC_PATHS or path.startswith("/static/") or any(map(self.is_valid_token, credentials)):
            return None
        return Rejection(HTTPStatus.UNAUTHORIZED, "Log in with the token in console.token, in the site's data_dir.")


def _parse_basic_password(headers: Headers) -> str:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).decode().partition(":")[2]
    return ""


def make_error_response(status: HTTPStatus, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app, self._policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for header in _SECURITY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(*header)
                if message["status"] == HTTPStatus.UNAUTHORIZED and scope["path"] == STREAM_PATH:
                    MutableHeaders(scope=message)["www-authenticate"] = 'Basic realm="Ninesight"'
            await send(message)

        rejection = scope["type"] != "lifespan" and self._policy.check_request(scope)
        app = make_error_response(*rejection) if rejection else self._app
        await app(scope, receive, send_with_headers)
