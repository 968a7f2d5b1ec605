"""Each limit of the door, on the real process under a cap on memory. The benchmark `door` scales none down."""

import os

import pytest

from kuik.cli.demo.processes import wait_until
from tests.support import images
from tests.support.bundled import BundledRegistry, pulls
from tests.support.crowds import Crowd, cap_memory, connections_from, long_headers, request_head
from tests.support.lab import logs
from tests.support.objects import basic

MEBIBYTES = 512
SECONDS = 30
SCALED_DOWN = """
from kuik.store import connections
connections.MAX_SERVED = 8
connections.MAX_WAITING = 4
connections.FAIR_SHARE = 2
connections.IDLE_TIMEOUT_WHEN_FULL = 0.2
"""
HASTY = """
from kuik.store import connections, relay
connections.HANDSHAKE_TIMEOUT = connections.IDLE_TIMEOUT = connections.UNREAD_TIMEOUT = relay.STALL_TIMEOUT = 1.0
"""


@pytest.fixture
def capped(lab):
    def start(changes=""):
        lab.choose_id()
        folder = lab.sandbox.write("limits/sitecustomize.py", changes).parent
        store = BundledRegistry(lab, environment={"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"})
        cap_memory(store.child.popen.pid, MEBIBYTES)
        return store

    return start


def soon(what, condition):
    wait_until(what, condition, timeout=SECONDS)


def large_blob(store):
    """Returns a request for a public blob that no buffer can hold."""
    layer = images.layer(8_000_000, compression=0)
    store.push("large:1", images.image(layer))
    return request_head(f"GET /v2/large/blobs/{images.digest(layer)}")


def test_what_is_too_large_is_refused_with_the_reason_and_not_logged(capped):
    store = capped()
    built = store.push("app:1", images.image())

    def answer(method, path, **more):
        response = store.remote.http.request(method, f"{store.url}/v2/{path}", timeout=SECONDS, **more)
        return f"{response.status_code} {response.text}"

    assert answer("GET", f"app/tags/list?last={'0' * 4000}").startswith("200 ")
    assert answer("GET", f"app/tags/list?last={'0' * 4100}").startswith("400 Got more than 4096 bytes")
    assert answer("GET", "app/tags/list", headers={"X": "a" * 2000}).startswith("200 ")
    assert answer("GET", "app/tags/list", headers={"X": "a" * 2100}).startswith("400 Got more than 2048 bytes")
    assert answer("GET", "app/tags/list", headers={f"X{n}": "a" for n in range(24)}).startswith("200 ")
    assert answer("GET", "app/tags/list", headers={f"X{n}": "a" for n in range(33)}).startswith("400 Too many headers")
    assert "limit of 4 MiB" in answer("PUT", "app/manifests/2", data=iter([b" " * 2**20] * 5))
    assert "limit of 1000" in answer("PUT", "app/manifests/2", data=images.index(*[built] * 1001).body)

    def grant(tag):
        readers = [os.urandom(30).hex() for _ in range(40_000)]
        return answer("PUT", f"crowded/_kuik/access/{tag}/{built.digest}", json={"readers": readers})

    assert grant("1").startswith("204 ")
    assert "would take more than 4 MiB" in grant("2")
    assert pulls(store.as_namespace(""), "app:1", built)
    assert store.errors() == []


def test_an_address_that_takes_every_connection_keeps_no_other_out(capped):
    store = capped(SCALED_DOWN)
    built = store.push("app:1", images.image())
    request = large_blob(store)
    store.remote.http.close()
    with Crowd(store.port, 20, request, ca=store.ca) as crowd:
        soon("the crowd has every place", lambda: crowd.served >= 8)
        soon("the rest waits or is closed", lambda: connections_from(store.child.popen.pid) <= 8 + 4)
        assert pulls(store.as_namespace(""), "app:1", built)
    assert [each["address"] for each in logs(store.process) if "has" in each] == ["127.0.0.2"]


def test_within_their_share_idle_connections_make_room_and_downloads_do_not(capped):
    store = capped(SCALED_DOWN)
    built = store.push("app:1", images.image())
    request = large_blob(store)
    store.remote.http.close()
    with (
        Crowd(store.port, 2, request, source="127.0.0.2", ca=store.ca),
        Crowd(store.port, 2, request, source="127.0.0.3", ca=store.ca),
        Crowd(store.port, 2, request, source="127.0.0.4", ca=store.ca),
        Crowd(store.port, 2, source="127.0.0.5", ca=store.ca) as idle,
    ):
        soon("every place is taken", lambda: idle.served == 2)
        assert pulls(store.as_namespace(""), "app:1", built)
        assert [connections_from(store.child.popen.pid, f"127.0.0.{each}") for each in (2, 3, 4, 5)] == [2, 2, 2, 1]


def test_requests_that_are_sent_ahead_of_their_answers_do_not_fill_the_memory(capped):
    store = capped()
    built = store.push("app:1", images.image())
    requests = large_blob(store) + request_head("GET /v2/", *long_headers()) * 40
    with Crowd(store.port, 120, requests, ca=store.ca) as crowd:
        soon("the crowd is served", lambda: crowd.served == 120)
        assert pulls(store.as_namespace(""), "app:1", built)
        assert connections_from(store.child.popen.pid) == 120
    assert store.errors() == []


def test_silent_clients_are_dropped(capped):
    store = capped(HASTY)
    request = large_blob(store)
    upload = store.remote.http.post(f"{store.url}/v2/app/blobs/uploads/").headers["Location"]
    login = "Authorization: " + basic(*reversed(store.remote.http.auth))
    with (
        Crowd(store.port, 1),
        Crowd(store.port, 1, ca=store.ca),
        Crowd(store.port, 1, b"GET /v2/ HTTP/1.1\r\nHost", ca=store.ca),
        Crowd(store.port, 1, request, ca=store.ca),
        Crowd(
            store.port,
            1,
            request_head(f"PATCH {upload}", login, "Content-Length: 9") + b"a",
            source="127.0.0.3",
            ca=store.ca,
        ) as sender,
    ):
        soon("the upload has begun", lambda: sender.served)
        assert sender.first_answer(SECONDS).startswith(b"HTTP/1.1 408 ")
        assert list(store.folder.glob("**/app/_uploads/*/data")) == []
        soon("the others are closed", lambda: connections_from(store.child.popen.pid) == 0)
