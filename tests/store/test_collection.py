"""Each way in which plain distribution breaks images, tried on the real process."""

import contextlib
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

from kuik.cli.demo.processes import fetch
from tests.support import images
from tests.support.bundled import S3_LOGIN, BundledRegistry, Seaweed, SmallDisk, pulls
from tests.support.images import ACCEPT, Remote
from tests.support.lab import metric, until

MIB = 2**20
# Collections follow each other without waiting for a pause in the writes.
RESTLESS = """
from kuik.store import collector
collector.QUIET_SECONDS = collector.PATIENCE = collector.REGULAR_INTERVAL = 0.1
collector.REST_FACTOR = 0
"""


@pytest.fixture
def restless(lab):
    lab.choose_id()
    folder = lab.sandbox.write("restless/sitecustomize.py", RESTLESS).parent
    return BundledRegistry(lab, environment={"PYTHONPATH": str(folder)})


def as_kuik(store):
    """A client for one thread."""
    return Remote(store.url, store.remote.http.auth, store.ca)


@contextlib.contextmanager
def threads(count, stop):
    """A pool whose workers run until `stop` is set. A failure sets it too, so that the test ends."""
    with ThreadPoolExecutor(count) as pool:
        try:
            yield pool
        finally:
            stop.set()


def try_push(remote, name, built):
    try:
        remote.push(name, built)
    except (AssertionError, requests.RequestException):
        return False
    return True


def test_a_deleted_copy_gives_its_space_back_and_takes_nothing_else(store):
    shared = images.layer()
    kept = store.push("app:kept", images.index(images.image(shared), images.image(architecture="arm64")), "billing")
    anchored = store.push("app:moving", images.multi_arch())
    store.remote.push(f"app:{anchored.digest.replace(':', '-')}_id", anchored)
    store.push("app:moving", images.image())
    deleted = store.push("app:deleted", images.index(images.image(shared, own := images.layer())))
    alone = store.push("alone:1", images.image())
    store.delete_tag("app:deleted")
    store.delete_tag("alone:1")
    until(lambda: not (store.folder / "docker/registry/v2/repositories/alone").exists())

    assert not store.file_of_blob(images.digest(own)).exists()
    assert not any(store.file_of_blob(digest).exists() for digest in alone.blobs)
    assert pulls(store.as_namespace("billing"), "app:kept", kept)
    assert pulls(store.as_namespace(""), f"app:{anchored.digest}", anchored)
    store.validate("app:kept")

    store.push("app:deleted", deleted)
    store.validate("app:deleted")
    assert store.errors() == []


def test_collections_during_pushes_break_no_acknowledged_image_and_no_read(restless):
    steady = images.multi_arch()
    until(lambda: try_push(restless.remote, "steady:1", steady))
    base = images.layer()
    done = threading.Event()

    def push(number):
        built = images.index(images.image(base, images.layer()), images.image(architecture="arm64"))
        return f"app{number % 3}:{number}", built, try_push(as_kuik(restless), f"app{number % 3}:{number}", built)

    def read():
        remote = as_kuik(restless)
        return [pulls(remote, "steady:1", steady) for _ in iter(done.is_set, True)]

    results = []
    with threads(4, done) as pool:
        reads = pool.submit(read)
        # Until the race has gone both ways.
        while len(results) < 36 or len({is_acknowledged for _, _, is_acknowledged in results}) < 2:
            results += pool.map(push, range(len(results), len(results) + 6))
        seen = restless.collections
        until(lambda: restless.collections > seen + 1)
    assert [
        name for name, built, is_acknowledged in results if is_acknowledged and not pulls(restless.remote, name, built)
    ] == []
    assert all(reads.result())


def test_a_collection_that_has_failed_once_is_soon_tried_again(restless):
    until(lambda: try_push(restless.remote, "app:1", images.image()))
    # An empty link, as a write leaves for a moment, stops distribution's collector.
    next(restless.folder.glob("**/app/_manifests/revisions/sha256/*/link")).write_bytes(b"")
    until(lambda: metric(restless.process, "kuik_store_collections_total", result="Failed"))
    seen = restless.collections
    until(lambda: restless.collections > seen, timeout=30)


def test_a_tag_can_be_read_while_it_is_written_again(store):
    built = store.push("app:1", images.image())
    done = threading.Event()

    def write():
        http = as_kuik(store).http
        while not done.is_set():
            http.put(f"{store.url}/v2/app/manifests/1", data=built.body, headers={"Content-Type": built.media_type})

    with threads(1, done) as pool:
        pool.submit(write)
        http = store.as_namespace("").http
        statuses = {http.get(f"{store.url}/v2/app/manifests/1", headers=ACCEPT).status_code for _ in range(500)}
    assert statuses == {200}


def test_empty_files_are_repaired_at_the_start(store):
    store.push("app:1", images.image(), "billing")
    built = store.push("app:1", images.multi_arch(), "billing")
    half_written = store.remote.push("app", images.image())
    cut_short = store.remote.push("app:short", images.image())
    store.child.stop()
    store.file_of_blob(half_written.digest).write_bytes(b"")
    store.file_of_blob(cut_short.digest).write_bytes(cut_short.body[:50])
    for link in store.folder.rglob("link"):
        written = link.stat()
        link.write_bytes(b"")
        os.utime(link, ns=(written.st_atime_ns, written.st_mtime_ns))
    store.start()
    assert pulls(store.as_namespace("billing"), "app:1", built)
    store.push("app:again", half_written)
    store.validate("app:again")
    until(lambda: store.collections)
    assert store.errors() == []


def test_kill_9_breaks_no_acknowledged_push(restless):
    chance = random.Random(7)
    acknowledged = {}
    stop = threading.Event()

    def push_until_stopped():
        remote = as_kuik(restless)
        while not stop.is_set():
            built = images.image()
            name = f"app:{built.digest[7:19]}"
            if try_push(remote, name, built):
                acknowledged[name] = built
            for old, again in list(acknowledged.items())[-2:]:
                try_push(remote, old, again)

    for victim in ("door", "distribution", "door", "distribution", "door"):
        stop.clear()
        enough = len(acknowledged) + chance.randint(1, 4)
        with threads(2, stop) as pool:
            pushers = [pool.submit(push_until_stopped) for _ in range(2)]
            until(lambda enough=enough: len(acknowledged) >= enough)
            door = psutil.Process(restless.child.popen.pid)
            for process in [door] if victim == "door" else door.children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            stop.set()
            assert [each.result() for each in pushers] == [None, None]
        if victim == "door":
            restless.start()
        until(lambda: restless.remote.tags("app"))
        assert [name for name, built in acknowledged.items() if not pulls(restless.remote, name, built)] == []


def test_a_second_registry_waits_for_the_volume(store):
    built = store.push("app:1", images.image())
    first = store.child
    second = store.spawn()
    until(lambda: "waiting for another registry" in second.child.log.read_text())
    assert fetch(f"{second.health_url}/readyz") is None
    assert first.stop(signal.SIGTERM) == 0
    second.wait_until_ready()
    assert pulls(store.remote, "app:1", built)


def put_again(store, tag, built):
    url = f"{store.url}/v2/app/manifests/{tag}"
    return store.remote.http.put(url, data=built.body, headers={"Content-Type": built.media_type})


def test_a_full_volume_refuses_writes_harms_nothing_and_recovers(lab):
    lab.choose_id()
    disk = SmallDisk(lab.sandbox, 24)
    store = BundledRegistry(lab, folder=disk.folder)
    live = store.push("app:live", images.image(), "billing", "shop")
    store.push("app:large", images.image(images.layer(12 * MIB)))
    second = images.image(images.layer(12 * MIB))
    with pytest.raises(requests.HTTPError, match="507") as refusal:
        store.remote.push("app:second", second)
    assert "used and" in refusal.value.response.text
    assert store.space["usedBytes"] == pytest.approx(12 * MIB, rel=0.1)

    # A sender that does not announce its size is stopped on the way.
    location = store.remote.http.post(f"{store.url}/v2/app/blobs/uploads/").headers["Location"]
    assert store.remote.http.patch(store.url + location, data=(bytes(MIB) for _ in range(20))).status_code == 507
    until(lambda: store.space["freeBytes"] > 7 * MIB)

    # The reserve lets a namespace lose its access.
    (disk.folder / "filler").write_bytes(bytes(9 * MIB))
    until(lambda: store.space["freeBytes"] == 0)
    store.grant("app:live", live, "billing", refused=["shop"])
    assert not pulls(store.as_namespace("shop"), "app:live", live)

    disk.fill()
    assert put_again(store, "live", live).status_code == 507
    store.child.stop()
    store.start()
    assert pulls(store.as_namespace("billing"), "app:live", live)
    store.delete_tag("app:large")
    until(lambda: store.space["freeBytes"] > 7 * MIB)
    disk.resize(48)
    until(lambda: try_push(store.remote, "app:second", second))
    store.validate("app:second")
    store.validate("app:live")


def test_a_limit_keeps_it_from_filling_a_shared_disk(lab):
    lab.choose_id()
    store = BundledRegistry(lab, "--volume-limit=10Mi")
    store.push("app:1", images.image(images.layer(4 * MIB)))
    assert not try_push(store.remote, "app:2", images.image(images.layer(4 * MIB)))
    store.delete_tag("app:1")
    until(lambda: store.space["usedBytes"] < MIB)
    assert try_push(store.remote, "app:2", images.image(images.layer(4 * MIB)))


def test_on_s3_replicas_serve_while_the_writer_is_down(lab, sandbox):
    lab.choose_id()
    bucket = Seaweed(sandbox)
    environment = S3_LOGIN | {"AWS_CA_BUNDLE": "/absent", "REGISTRY_HTTP_ADDR": "tcp://10.0.0.1:5000"}
    writer = BundledRegistry(lab, *bucket.flags, environment=environment)
    flags = (*bucket.flags, "--replica=1", f"--writer-address={writer.host}")
    replica = BundledRegistry(lab, *flags, environment=environment)
    until(lambda: writer.collections)  # The first one would take the layers of a push that it meets.
    private = replica.push(
        "app:1", images.index(images.image(images.layer(11 * MIB)), images.image(architecture="arm64")), "billing"
    )
    deleted = replica.push("app:deleted", images.image())
    alone = replica.push("alone:1", images.image())
    replica.remote.delete("app", deleted.digest)
    replica.remote.delete("alone", alone.digest)
    assert replica.remote.tags("app") == {"1"}
    blob = f"{replica.url}/v2/app/blobs/{next(iter(deleted.blobs))}"
    until(lambda: replica.remote.http.head(blob).status_code == 404)
    assert writer.errors() == []

    writer.child.stop()
    replica.validate("app:1")
    assert pulls(replica.as_namespace("billing"), "app:1", private)
    assert not pulls(replica.as_namespace("shop"), "app:1", private)
    assert "only be read" in put_again(replica, "2", private).text
    writer.start()
    assert put_again(replica, "2", private).status_code == 201
    until(lambda: writer.collections)
    assert writer.errors() == []
