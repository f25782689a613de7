"""The HTTP client for commands that find the cameras in use by a running daemon."""

from typing import Self

import httpx
from pydantic import BaseModel, TypeAdapter

from ninesight.daemon.diagnostics import HealthReport
from ninesight.daemon.settings import Site
from ninesight.workflows.recording_plan import RecordingPlan, RecordingStatus
from ninesight_calibration.errors import InputError

_TIMEOUT_S = 30


class DaemonClient:
    """Each method raises InputError if the daemon does not respond, or with the daemon's message if it refuses."""

    def __init__(self, site: Site, token: str = "") -> None:
        self._site = site
        address = site.http.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]")
        if not address:
            raise self._make_unreachable_error()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # trust_env=False: the token must not go to a proxy that the environment names.
        self._http = httpx.Client(base_url=f"http://{address}", headers=headers, timeout=_TIMEOUT_S, trust_env=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def fetch_health_report(self) -> HealthReport:
        report = self._send_request("GET", "/healthz", TypeAdapter(HealthReport))
        if report.listen != self._site.listen:  # another site's daemon
            raise self._make_unreachable_error()
        return report

    def start_recording(self, plan: RecordingPlan) -> RecordingStatus:
        return self._request_recording("POST", plan)

    def fetch_recording_status(self) -> RecordingStatus:
        return self._request_recording("GET")

    def stop_recording(self) -> RecordingStatus:
        return self._request_recording("DELETE")

    def _request_recording(self, method: str, plan: RecordingPlan | None = None) -> RecordingStatus:
        adapter = TypeAdapter[RecordingStatus | None](RecordingStatus | None)
        if status := self._send_request(method, "/api/recording", adapter, plan):
            return status
        raise InputError("The daemon has restarted. The takes recorded so far are kept.")

    def _send_request[T](self, method: str, path: str, adapter: TypeAdapter[T], body: BaseModel | None = None) -> T:
        try:
            reply = self._http.request(method, path, json=body and body.model_dump(mode="json")).json()
            if not (isinstance(reply, dict) and "error" in reply):
                return adapter.validate_python(reply)
        except (httpx.HTTPError, ValueError) as error:
            raise self._make_unreachable_error() from error
        raise InputError(reply["error"])

    def _make_unreachable_error(self) -> InputError:
        return InputError(
            f"{self._site.listen} is in use, but this site's daemon does not answer by HTTP. Stop it, and try again."
        )


def fetch_health_report(site: Site) -> HealthReport:
    """Raises InputError unless this site's own daemon responds."""
    with DaemonClient(site) as client:
        return client.fetch_health_report()
