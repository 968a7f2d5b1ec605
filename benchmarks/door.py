"""The bundled registry at each of its limits on connections and time, under a cap on memory, while a node pulls."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil

from benchmarks.measuring import timed
from kuik.cli.demo.processes import free_port, is_listening, wait_until
from kuik.store import connections, forwarder, relay
from tests.support import images
from tests.support.bundled import S3_LOGIN, BundledRegistry, Seaweed, pulls
from tests.support.crowds import Crowd, cap_memory, connections_from, long_headers, request_head
from tests.support.lab import Lab
from tests.support.objects import basic

CONNECTION_MEBIBYTES = 2
# The cap counts what is reserved too: the threads' stacks, and TLS buffers that are never filled.
DOOR_MEBIBYTES = connections.MAX_SERVED * CONNECTION_MEBIBYTES + 512
FORWARDER_MEBIBYTES = 512
SLOWEST_PULL = 60
UPLOADS = 256


def _peak_mib(pid):
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) / 1024


@contextlib.contextmanager
def _capped_store(lab, work):
    store = BundledRegistry(lab)
    cap_memory(store.child.popen.pid, DOOR_MEBIBYTES)
    yield store
    assert store.errors() == []
    status = store.child.stop(signal.SIGTERM)
    assert status == 0, f"after {work} it ended with {status}:\n{store.child.log.read_text()[-4000:]}"


def _large_blob(store):
    layer = images.layer(2**24, compression=0)
    store.push("large:1", images.image(layer))
    return request_head(f"GET /v2/large/blobs/{images.digest(layer)}")


def _large_manifest(store):
    small = images.image()
    document = json.loads(small.body) | {"annotations": {"padding": "a" * 4_000_000}}
    store.push("large:1", images.manifest(document, small.blobs.values()))
    return request_head("GET /v2/large/manifests/1")


def _large_access_list(store):
    built = store.push("crowded:1", images.image(), *(os.urandom(16).hex() for _ in range(100_000)))
    return request_head(f"GET /v2/crowded/blobs/{next(iter(built.blobs))}")


def _unfinished_headers(_):
    return request_head("GET /v2/", *long_headers())[:-2]


def _requests_sent_ahead(store):
    return _large_blob(store) + request_head("GET /v2/", *long_headers()) * 40


def _stalled_upload(store):
    upload = store.remote.http.post(f"{store.url}/v2/app/blobs/uploads/").headers["Location"]
    login = "Authorization: " + basic(*reversed(store.remote.http.auth))
    return request_head(f"PATCH {upload}", login, "Content-Length: 1000000") + b"a" * 1000


CROWDS = {
    "idle": lambda _: b"",
    "unfinished headers": _unfinished_headers,
    "unread layers": _large_blob,
    "requests sent ahead": _requests_sent_ahead,
    "unread 4 MiB manifests": _large_manifest,
    "4 MiB access lists": _large_access_list,
}


def _pull_seconds(store, built):
    def pull():
        assert pulls(store.as_namespace(""), "app:1", built)

    seconds = [timed(pull) for _ in range(5)]
    assert max(seconds) < SLOWEST_PULL
    return seconds


def _crowds(lab, tiny):
    count = 20 if tiny else connections.MAX_SERVED + connections.MAX_WAITING + 500
    seconds, of_door, of_distribution = {}, {}, {}
    for name, prepare in {"nobody": None, **CROWDS, "stalled uploads": _stalled_upload}.items():
        with _capped_store(lab, name) as store, contextlib.ExitStack() as stack:
            pid = store.child.popen.pid
            built = store.push("app:1", images.image())
            if prepare is _stalled_upload:
                for message in [prepare(store) for _ in range(min(count, UPLOADS))]:
                    stack.enter_context(Crowd(store.port, 1, message, ca=store.ca))
            elif prepare:
                message = prepare(store)
                store.remote.http.close()
                crowd = stack.enter_context(Crowd(store.port, count, message, ca=store.ca))
                wait_until("it is served", lambda crowd=crowd: crowd.served >= min(count, connections.MAX_SERVED))
                assert (
                    connections_from(pid) <= connections.MAX_SERVED + connections.MAX_WAITING + connections.FAIR_SHARE
                )
            seconds[name] = _pull_seconds(store, built)
            time.sleep(0 if tiny or not prepare else 20)
            of_door[name] = [_peak_mib(pid)]
            of_distribution[name] = [max(_peak_mib(each.pid) for each in psutil.Process(pid).children())]
    yield f"A small pull, while another address has opened {count} connections or {UPLOADS} uploads: seconds", seconds
    yield f"Peak RSS of the door, capped at {DOOR_MEBIBYTES}: MiB", of_door
    yield "Peak RSS of its distribution: MiB", of_distribution


def _with_a_bucket(lab, tiny):
    store = BundledRegistry(lab, *Seaweed(lab.sandbox).flags, environment=S3_LOGIN)
    wait_until("the first collection is over", lambda: store.collections)
    message = _requests_sent_ahead(store)
    door = psutil.Process(store.child.popen.pid)
    (distribution,) = (each for each in door.children() if "serve" in each.cmdline())
    processes = {"door": door, "its distribution": distribution}
    before = {name: _peak_mib(each.pid) for name, each in processes.items()}
    count = 20 if tiny else 300
    with Crowd(store.port, count, message, ca=store.ca) as crowd:
        wait_until("it is served", lambda: crowd.served == count)
        time.sleep(0 if tiny else 10)
        costs = {name: [(_peak_mib(each.pid) - before[name]) / count] for name, each in processes.items()}
    assert tiny or costs["door"][0] <= CONNECTION_MEBIBYTES, costs
    yield "With a bucket, a connection that sends requests ahead and reads nothing: MiB", costs


def _timeouts(lab):
    with _capped_store(lab, "silent clients") as store, contextlib.ExitStack() as stack:
        clients = {
            "no handshake": (b"", None, connections.HANDSHAKE_TIMEOUT),
            "idle": (b"", store.ca, connections.IDLE_TIMEOUT),
            "unfinished headers": (_unfinished_headers(store), store.ca, connections.IDLE_TIMEOUT),
            "stalled upload": (_stalled_upload(store), store.ca, relay.STALL_TIMEOUT),
            "unread layer": (_large_blob(store), store.ca, connections.UNREAD_TIMEOUT),
        }
        sources = {name: f"127.0.0.{number}" for number, name in enumerate(clients, 2)}
        for name, (message, ca, _) in clients.items():
            stack.enter_context(Crowd(store.port, 1, message, source=sources[name], ca=ca))
        started = time.monotonic()
        seconds = {}
        while len(seconds) < len(clients):
            time.sleep(1)
            for name in clients.keys() - seconds.keys():
                assert time.monotonic() - started < clients[name][2] + 60, f"{name}: it is still open"
                if not connections_from(store.child.popen.pid, sources[name]):
                    seconds[name] = [time.monotonic() - started]
    yield "Until a silent client is dropped: seconds", seconds


def _forwarder(lab, tiny):
    with _capped_store(lab, "a forwarder's crowd") as store:
        built = store.push("app:1", images.image())
        port = free_port()
        flags = (f"--port={port}", f"--to={store.host}")
        child = lab.sandbox.start("forwarder", sys.executable, "-m", "kuik", "forwarder", *flags)
        child.wait_until("listens", lambda: is_listening(port))
        cap_memory(child.popen.pid, FORWARDER_MEBIBYTES)
        count = 20 if tiny else forwarder.MAX_CONNECTIONS + 100
        with Crowd(port, count, _large_blob(store), ca=store.ca) as crowd:
            wait_until("it is served", lambda: crowd.served >= min(count, forwarder.MAX_CONNECTIONS))
            _pull_seconds(store, built)
            assert crowd.served <= forwarder.MAX_CONNECTIONS
            peak = _peak_mib(child.popen.pid)
        assert pulls(images.Remote(f"https://127.0.0.1:{port}", None, store.ca), "app:1", built)
        assert "Traceback" not in child.log.read_text()
    yield f"Peak RSS of a forwarder with {count} unread layers, capped at {FORWARDER_MEBIBYTES}: MiB", {"it": [peak]}


def at_its_limits(sandbox, tiny):
    lab = Lab(sandbox)
    lab.choose_id()
    yield from _crowds(lab, tiny)
    yield from _with_a_bucket(lab, tiny)
    yield from _forwarder(lab, tiny)
    if not tiny:
        yield from _timeouts(lab)
