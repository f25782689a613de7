"""The HTTP application and its server: /healthz, /metrics, the MJPEG stream and the console."""

import logging
import socket
import sys
from contextlib import closing
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import uvicorn
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from ninesight.common.events import HealthState
from ninesight.console.auth import STREAM_PATH, AccessPolicy, AuthMiddleware, make_error_response
from ninesight.console.routes import api
from ninesight.console.state import ConsoleState
from ninesight.console.stream import MEDIA_TYPE
from ninesight.daemon.diagnostics import HealthReport
from ninesight.daemon.metrics import DaemonCollector
from ninesight.workflows.recording_plan import format_validation_error
from ninesight_calibration.errors import InputError
from ninesight_edge.errors import EdgeError

if TYPE_CHECKING:
    from ninesight.daemon.service import Daemon

_STATIC_DIRECTORY = Path(__file__).with_name("static")

log = logging.getLogger(__name__)


def create_app(daemon: Daemon, config_path: Path | None = None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.policy = AccessPolicy.from_site(daemon.site)
    app.state.console = ConsoleState(daemon, config_path, has_login=bool(app.state.policy.token))
    app.add_middleware(AuthMiddleware, policy=app.state.policy)
    for error_type in (InputError, OSError, RequestValidationError):
        app.add_exception_handler(error_type, _handle_error)
    app.include_router(api)
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    registry = CollectorRegistry()
    registry.register(DaemonCollector(daemon))
    ProcessCollector(registry=registry)

    @app.get("/")
    async def get_page() -> Response:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.get(STREAM_PATH)
    async def stream_see_through(width: Annotated[int, Query(ge=64, le=1920)] = 640) -> Response:
        return StreamingResponse(app.state.console.stream.generate_parts(width), media_type=MEDIA_TYPE)

    @app.get("/healthz")
    async def get_health() -> Response:
        health = daemon.health_reporter.get_health()
        report = health.to_json_object() | asdict(HealthReport.from_health(health, daemon.site))
        return JSONResponse(report, 503 if health.state == HealthState.UNAVAILABLE else 200)

    @app.get("/metrics")
    async def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app


def run_server(daemon: Daemon, listener: socket.socket, config_path: Path | None) -> None:
    """Serve requests on `listener` until the daemon stops."""

    async def check_for_stop() -> None:
        server.should_exit = daemon.stopping.is_set()

    try:
        app = create_app(daemon, config_path)
    except (InputError, EdgeError, OSError) as error:
        log.error("the HTTP server did not start, because the login token is unavailable: %s", error)
        listener.close()
        return
    sys.setswitchinterval(0.001)  # bounds each wait of the frame loop for a handler that holds the interpreter lock
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        limit_concurrency=64,
        timeout_graceful_shutdown=1,
        callback_notify=check_for_stop,
        timeout_notify=0,
    )
    server = uvicorn.Server(config)
    with closing(app.state.console):
        server.run([listener])


async def _handle_error(_: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        return make_error_response(HTTPStatus.UNPROCESSABLE_CONTENT, format_validation_error(error))
    filename = getattr(error, "filename", None)
    return make_error_response(HTTPStatus.CONFLICT, f"{filename}: {error.strerror}" if filename else str(error))
