"""Who may use the server."""

import socket as sockets

import pytest
from serving import ask, dial, sensor, serving, web
from websockets.exceptions import InvalidStatus

from streamrk.serve.app import App
from streamrk.serve.guard import Access
from streamrk.serve.server import Server

TOKEN = "a-secret-for-the-tests"


@pytest.fixture(scope="module")
def plant():
    with serving(sensor()) as server:
        yield server.url


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "LocalHost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "evil.example", "Origin": "http://evil.example"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_headers_are_refused(plant, headers, status):
    assert {web.get(plant + path, headers=headers).status_code for path in ("/", "/model")} == {status}


def test_foreign_pages_cannot_open_streams(plant):
    for path, origin, status in ("/stream", "http://evil.example", 403), ("/style.css", None, 404):
        with pytest.raises(InvalidStatus, match=str(status)):
            dial(plant, path, origin=origin)
    assert "default-src 'self'" in web.get(plant).headers["content-security-policy"]
    assert web.get(f"{plant}/%2e%2e/app.py").status_code == 404


def test_a_token_guards_all_but_the_page_and_health():
    access = Access(TOKEN, ["Plant.example"], ["https://app.example"])
    with serving(sensor(), access=access) as server:
        url, bearer = server.url, {"Authorization": f"Bearer {TOKEN}"}
        statuses = {"/": 200, "/health": 200, "/model": 401, "/table": 401, "/model?token=é": 401}
        assert {path: web.get(url + path).status_code for path in statuses} == statuses
        assert web.get(f"{url}/model", headers=bearer | {"Host": "plant.example"}).status_code == 200
        for path in "/stream", f"/stream?token={TOKEN[:-1]}":
            with pytest.raises(InvalidStatus, match="401"):
                dial(url, path)
        for path in "/stream%0A", "/stream/":
            with pytest.raises(InvalidStatus, match="40[14]"):
                dial(url, path)
        assert web.get(f"{url}/model%0A").status_code in (401, 404)
        for path, headers in (
            ("/stream", bearer),
            (f"/stream?token={TOKEN}", {"Origin": "https://app.example"}),
        ):
            with dial(url, path, additional_headers=headers) as socket:
                assert ask(socket, {"type": "start"})["type"] == "ready"


def test_it_listens_beyond_loopback_only_with_a_token(monkeypatch):
    monkeypatch.setattr(sockets, "create_server", lambda *_, **__: pytest.fail("it must not bind"))
    with pytest.raises(ValueError, match="STREAMRK_TOKEN"):
        Server(App(sensor()), "0.0.0.0")
    for settings in {"token": "short"}, {"hosts": ["http://a"]}, {"origins": ["*"]}:
        with pytest.raises(ValueError):
            Access(**settings)
