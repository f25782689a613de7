"""POSTs each gesture to a URL, at most once and never after it has expired."""

import time
from functools import partial

import httpx

from ninesight.common.events import Gesture
from ninesight.common.worker import Worker
from ninesight.daemon.outputs import Record
from ninesight.daemon.settings import WebhookSettings

_MAX_BACKLOG = 16
_RETRY_INTERVAL_S = 0.25


class WebhookOutput:
    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        self._host = httpx.URL(settings.url).host  # the rest of the URL may be a secret, so no message includes it
        # No proxy from the environment, and no reuse of a connection that the server may have closed.
        self._client = httpx.Client(trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))
        self._worker = Worker(f"the webhook at {self._host}", _MAX_BACKLOG)

    @property
    def error_message(self) -> str:
        error = self._worker.error
        return f"the last POST to the webhook at {self._host} failed ({error}); check [webhook]" if error else ""

    def send_record(self, record: Record, is_repeat: bool = False) -> None:
        if isinstance(record.event, Gesture):
            self._worker.try_submit(partial(self._post_with_retries, record))

    def close(self) -> None:
        self._worker.close(timeout_s=self._settings.timeout_s, last_job=self._client.close)

    def _post_with_retries(self, record: Record[Gesture]) -> None:
        while True:
            try:
                return self._post_record(record)
            except httpx.HTTPError as error:
                # After any other error the server may have acted, and a retry would repeat the gesture.
                if not isinstance(error, httpx.ConnectError) or record.remaining_s < 2 * _RETRY_INTERVAL_S:
                    raise OSError(str(error) or type(error).__name__) from error
            time.sleep(_RETRY_INTERVAL_S)

    def _post_record(self, record: Record[Gesture]) -> None:
        def check_expiry(step: str, _details: object) -> None:
            if step.endswith("send_request_headers.started") and record.remaining_s <= 0:
                raise TimeoutError("the gesture expired before it could be sent")

        with self._client.stream(
            "POST",
            self._settings.url,
            json=record.to_json_object(),
            timeout=self._settings.timeout_s,
            extensions={"trace": check_expiry},  # runs after the name lookup and the connect, which may be slow
        ) as response:
            if not response.is_success:
                raise OSError(f"status {response.status_code}")
