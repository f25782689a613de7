"""The server is called in process, so a site may be off loopback without anything listening there."""

import stat
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from ninesight.console.auth import load_token
from ninesight.console.routes import api
from ninesight.console.server import create_app
from ninesight.daemon.settings import Site
from ninesight_calibration.errors import InputError


def create_client(directory, **settings):
    site = Site(data_dir=directory, model=directory / "gestures.onnx", **settings)
    app = create_app(SimpleNamespace(site=site, shot_listeners=[]))

    async def call_on_loopback(scope, receive, send):
        await app(scope | {"server": ("127.0.0.1", 8909)}, receive, send)

    return TestClient(call_on_loopback, base_url="http://127.0.0.1:8909"), load_token(site)


def list_protected_routes():
    api_routes = [
        (method, route.path) for route in api.routes for method in route.methods if route.path != "/api/login"
    ]
    return [*api_routes, ("GET", "/metrics"), ("GET", "/see-through.mjpg")]


@pytest.mark.parametrize("http", ["127.0.0.1:8909", "0.0.0.0:8909"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example:8909"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "192.0.2.1:8909"},
        {"Host": ""},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:8000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_foreign_hosts_and_origins_are_rejected_even_with_the_token(tmp_path, http, headers):
    client, token = create_client(tmp_path, http=http)
    for method, path in [*list_protected_routes(), ("GET", "/healthz"), ("POST", "/api/login")]:
        assert client.request(method, path, headers=headers | {"Authorization": f"Bearer {token}"}).status_code == 403


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1:8909", "[::1]:8909", "LOCALHOST"])
def test_loopback_needs_no_token_on_any_port(tmp_path, host):
    response = create_client(tmp_path)[0].get("/api/models", headers={"Host": host, "Origin": f"http://{host}"})
    assert response.status_code == 200
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert not (tmp_path / "console.token").exists()


@pytest.mark.parametrize("settings", [{"http": "0.0.0.0:8909"}, {"http_names": ["porch.example"]}])
def test_off_loopback_or_behind_a_proxy_everything_but_the_page_needs_the_token(tmp_path, settings):
    client, token = create_client(tmp_path, **settings)
    assert {client.request(*route).status_code for route in list_protected_routes()} == {401}
    assert [client.get(path).status_code for path in ("/", "/static/app.js")] == [200, 200]
    for invalid_token in ("", "é", token[:-1]):
        assert client.post("/api/login", json={"token": invalid_token}).status_code == 401
    assert client.get("/api/models", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    cookie = client.post("/api/login", json={"token": token}).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie
    assert client.get("/api/models").status_code == 200
    assert stat.S_IMODE((tmp_path / "console.token").stat().st_mode) == 0o600
    assert create_client(tmp_path, **settings)[1] == token


def test_empty_token_file_is_rejected(tmp_path):
    (tmp_path / "console.token").touch(0o600)
    with pytest.raises(InputError, match="Delete it"):
        create_client(tmp_path, http="0.0.0.0:8909")


def test_large_and_malformed_requests_get_an_error_message(tmp_path):
    client, _ = create_client(tmp_path)
    assert client.post("/api/recording", json={"gesture": "x" * 20_000}).status_code == 413
    assert (
        "repeats" in client.post("/api/recording", json={"gesture": "a", "person": "b", "repeats": 0}).json()["error"]
    )
    assert "since" in client.get("/api/history?since=yesterday").json()["error"]
