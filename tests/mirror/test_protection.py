"""Broken copies, half-dead sources, and the health of a destination."""

from asyncio import sleep

import pytest

from tests.support import images
from tests.support.limits import PullQuota
from tests.support.objects import (
    alternative,
    auth,
    basic,
    conditions,
    failing_to_pull,
    mirror,
    monitor,
    pod,
    pull_secret,
    rewritten_pod,
    sample,
)

pytestmark = pytest.mark.looptime
APP, PATH = "a.io/app:1", "m/a.io/app"
COPY = f"mirror.test/{PATH}:1_test-1"
LOGINS = {"manage": auth("writer"), "pull": auth("reader")}


def gauge(name, **labels):
    return sample(f"kuik_mirror_{name}", kind="ImageMirror", name="prod", **labels)


def blobs_fail(status):
    return lambda method, path: status if "/blobs/" in path else None


async def test_a_copy_that_lost_a_layer_is_tried_last_and_repaired_by_its_digest(sim, publish, destination):
    built = publish(APP, built=images.multi_arch())
    await sim.run(mirror(rewritePolicy="Always", driftPolicy="FollowPods"), pod(APP))
    assert await sim.image_for(APP) == COPY
    lost, _ = destination.blobs[PATH].popitem()
    publish(APP)
    sim.registries["a.io"].fault = blobs_fail(503)
    await sleep(60)
    assert lost in sim.status()["brokenImages"][0]["message"]
    assert (sim.status()["images"]["copy"]["available"], gauge("images_unprotected", reason="Broken")) == (0, 1)
    assert await sim.image_for(APP) == APP
    sim.registries["a.io"].fault = lambda *_: None
    await sleep(90)
    assert (lost in destination.blobs[PATH], destination.tags[PATH]["1_test-1"]) == (True, built.digest)
    assert ("brokenImages" in sim.status(), await sim.image_for(APP)) == (False, COPY)


async def test_a_scan_asks_for_each_blob_once_in_a_repository(sim, publish, destination):
    built = publish(APP, "a.io/app:2", "a.io/app:3")
    await sim.run(mirror(), pod(APP, "a.io/app:2", "a.io/app:3"), seconds=45)
    destination.calls.clear()
    await sleep(30)
    assert destination.count("HEAD", "/blobs/") == len(built.blobs)


async def test_a_failed_pull_of_a_copy_has_it_repaired_before_the_next_scan(sim, publish, destination):
    publish(APP)
    sim.configure("registries: {default: {copy: {interval: 10s}}}")
    await sim.run(mirror(), pod(APP))
    lost, _ = destination.blobs[PATH].popitem()
    sim.apply(failing_to_pull(rewritten_pod(APP, COPY, name="cold")))
    await sleep(3)
    assert sim.status()["failedPulls"][0]["ref"] == COPY
    await sleep(40)
    assert (lost in destination.blobs[PATH], "failedPulls" in sim.status()) == (True, False)
    assert sim.status()["images"]["copy"]["available"] == 1


HALF_DEAD = {
    "503 on blobs": blobs_fail(503),
    "403 on blobs": blobs_fail(403),
    "a missing blob": blobs_fail(404),
    "429 on GET": lambda method, path: 429 if method == "GET" and "/manifests/" in path else None,
    "a missing digest": lambda method, path: 404 if "/manifests/sha256:" in path else None,
}


@pytest.mark.parametrize("fault", HALF_DEAD)
async def test_a_source_that_fails_a_pull_is_tried_last_until_a_check_passes(sim, publish, fault):
    publish(APP, "b.io/app:1", built=images.multi_arch())
    sim.registries["a.io"].fault = HALF_DEAD[fault]
    await sim.run(alternative("a.io", "b.io"))
    assert await sim.image_for(APP) == APP
    sim.apply(failing_to_pull(pod(APP)))
    await sleep(14)
    assert await sim.image_for(APP) == "b.io/app:1"
    sim.delete_pod()
    await sim.restart()
    await sleep(300)
    assert await sim.image_for(APP) == "b.io/app:1"
    assert conditions(sim.status("imagealternatives", "alt"))["PullsFailing"] == "PullCheckFailed"
    sim.registries["a.io"].fault = lambda *_: None
    await sleep(125)
    assert (await sim.image_for(APP), conditions(sim.status("imagealternatives", "alt"))) == (APP, {"Ready": "IsReady"})


@pytest.mark.parametrize("cause", ["one node", "a wrong Secret"])
async def test_trouble_of_one_pod_reroutes_nobody_and_its_checks_are_bounded(sim, publish, cause):
    publish(APP, "b.io/app:1")
    origin = sim.registries["a.io"]
    origin.wants_tokens = cause == "a wrong Secret"
    origin.login = basic("right") if origin.wants_tokens else None
    await sim.run(alternative("a.io", "b.io"), pull_secret("own", {"a.io": "wrong"}, "default"))
    for number in range(100):
        sim.apply(failing_to_pull(pod(APP, secrets=["own"]), f"try {number}"))
        await sleep(1)
        assert "failedPulls" not in sim.status("imagealternatives", "alt")
    assert 1 <= origin.count("HEAD", "/manifests/1") <= 15


async def test_a_namespace_that_floods_delays_no_other(sim, publish):
    publish(APP, "b.io/app:1")
    sim.namespace("noisy")
    sim.registries["a.io"].fault = blobs_fail(503)
    flood = [failing_to_pull(pod(f"a.io/x{number}:1", name=f"p{number}", namespace="noisy")) for number in range(200)]
    await sim.run(alternative("a.io", "b.io"), *flood, seconds=30)
    sim.apply(failing_to_pull(pod(APP)))
    await sleep(10)
    assert await sim.image_for(APP) == "b.io/app:1"
    assert sim.registries["a.io"].count("HEAD", "/v2/x") <= 10


async def test_a_monitor_follows_a_tag_to_its_children_and_reads_the_index_once(sim, publish):
    child = images.image()
    publish(APP, built=images.index(child, images.image(architecture="arm64")))
    await sim.run(monitor(), pod(APP), seconds=45)
    del sim.registries["a.io"].manifests["app"][child.digest]
    await sleep(15)
    assert sim.status("imagemonitors", "all")["unavailableImages"][0]["reason"] == "Incomplete"
    assert sim.registries["a.io"].count("GET", child.digest) == 1
    assert sim.registries["a.io"].count("GET", "/manifests/") == 2


@pytest.mark.parametrize("fault", [(200, {"Content-Type": "text/html"}), (200, {})], ids=["html", "no type"])
async def test_a_web_page_is_no_image(sim, publish, fault):
    publish("b.io/app:1")
    sim.registries["a.io"].fault = lambda *_: fault
    sim.apply(alternative("a.io", "b.io"))
    assert await sim.image_for(APP) == "b.io/app:1"


async def test_a_probe_relies_on_no_old_token(sim, publish):
    publish(APP, "b.io/app:1")
    origin = sim.registries["a.io"]
    origin.wants_tokens = True
    sim.apply(alternative("a.io", "b.io"))
    assert await sim.image_for(APP) == APP
    origin.fault = lambda method, path: 503 if path == "/token" else None
    await sleep(31)
    assert await sim.image_for(APP) == "b.io/app:1"


def secrets(writer="right", reader="right"):
    return pull_secret("writer", {"mirror.test": writer}), pull_secret("reader", {"mirror.test": reader})


TROUBLE = {
    "down": ("DestinationUnreachable", lambda *_: "down"),
    "hanging": ("DestinationUnreachable", lambda *_: "hang"),
    "a web page": ("DestinationUnreachable", lambda *_: (200, {"Content-Type": "text/html"})),
    "blobs": ("DestinationUnreachable", blobs_fail(503)),
    "refused blobs": ("DestinationUnreachable", blobs_fail(403)),
    "GET of a manifest": (
        "DestinationUnreachable",
        lambda method, path: 503 if method == "GET" and "/manifests/" in path else None,
    ),
    "token server": ("DestinationUnreachable", lambda method, path: 503 if path == "/token" else None),
    "expired password": ("ManageCredentialRefused", lambda method, path: 401 if path == "/token" else None),
}


async def test_a_copy_that_a_pod_cannot_pull_from_a_dead_destination_is_not_called_broken(sim, publish, destination):
    publish(APP)
    await sim.run(mirror(), pod(APP), seconds=31)
    destination.fault = lambda *_: 503
    sim.apply(failing_to_pull(rewritten_pod(APP, COPY, name="stuck")))
    await sleep(70)
    assert sim.record(APP)["reason"] == "DestinationDown"


@pytest.mark.parametrize("trouble", TROUBLE)
async def test_ready_goes_false_within_a_minute_and_comes_back(sim, publish, destination, trouble):
    publish(APP)
    destination.wants_tokens, destination.login = True, basic("right")
    await sim.run(mirror(destination=LOGINS), *secrets(), pod(APP), seconds=31)
    assert (conditions(sim.status()), gauge("destination_up")) == ({"Ready": "IsReady"}, 1)
    reason, destination.fault = TROUBLE[trouble]
    await sleep(59)
    assert (conditions(sim.status())["Ready"], gauge("destination_up")) == (reason, 0)
    assert (
        sim.status()["images"]["copy"]["available"],
        sum(gauge("images_unprotected", reason=each) for each in ("DestinationDown", "Broken")),
    ) == (
        0,
        1,
    )
    destination.fault = lambda *_: None
    await sleep(25)
    assert (conditions(sim.status()), sim.status()["images"]["copy"]["available"]) == ({"Ready": "IsReady"}, 1)


@pytest.mark.parametrize(
    ("logins", "reason"), [(LOGINS, "PullCredentialRefused"), ({"manage": auth("writer")}, "PullCredentialMissing")]
)
async def test_a_destination_that_nodes_cannot_read_protects_nothing(sim, publish, destination, logins, reason):
    publish(APP)
    destination.login = basic("right")
    await sim.run(mirror(destination=logins), *secrets(reader="wrong"), pod(APP))
    assert destination.all_tags()
    assert (conditions(sim.status())["Ready"], sim.status()["images"]["copy"]["available"]) == (reason, 0)


async def test_one_lost_request_is_no_outage(sim, destination):
    await sim.run(mirror(), seconds=29)
    destination.fault = lambda *_: "down"
    await sleep(4)
    destination.fault = lambda *_: None
    await sleep(30)
    assert sim.events("ResourceNotReady") == []


async def test_failures_clear_at_once_when_the_password_is_mended(sim, publish, destination):
    wanted = [f"a.io/app{number}:1" for number in range(5)]
    publish(*wanted)
    destination.login = basic("right")
    sim.configure("registries: {default: {copy: {interval: 1h}}}")
    await sim.run(mirror(destination=LOGINS), *secrets(writer="wrong"), pod(*wanted), seconds=600)
    assert (conditions(sim.status())["Ready"], len(sim.status()["failedImageCopies"])) == ("ManageCredentialRefused", 5)
    sim.apply(*secrets())
    await sleep(4)
    assert (conditions(sim.status())["Ready"], sim.status().get("failedImageCopies")) == ("IsReady", None)


async def test_a_login_that_may_only_read_is_refused(sim, publish, destination):
    publish(APP)
    destination.fault = lambda method, path: 403 if method in ("POST", "PUT") else None
    await sim.run(mirror(), pod(APP), seconds=30)
    assert conditions(sim.status())["Ready"] == "ManageCredentialRefused"


async def test_a_cleanup_that_keeps_failing_is_reported(sim, publish, destination):
    publish(APP)
    await sim.run(mirror(), pod(APP))
    destination.fault = lambda method, path: 500 if "/tags/" in path else None
    await sleep(100)
    assert conditions(sim.status())["Ready"] == "CleanupFailing"
    destination.fault = lambda *_: None
    await sleep(60)
    assert conditions(sim.status())["Ready"] == "IsReady"


@pytest.mark.parametrize("secret_access", ["permissive", "restricted"])
async def test_always_waits_for_the_injected_secret(sim, publish, destination, monkeypatch, secret_access):
    async def unreadable(*_):
        return None

    if secret_access == "restricted":
        monkeypatch.setattr("kuik.credentials.order.CredentialOrder.has_injected_login", unreadable)
    publish(APP)
    destination.login = basic("right")
    await sim.run(mirror(destination=LOGINS, rewritePolicy="Always"), *secrets(), pod(APP))
    assert await sim.image_for(APP) == APP
    await sim.start_syncer()
    await sleep(40)
    assert await sim.image_for(APP) == COPY


async def test_always_with_node_credentials_waits_for_the_copy(sim, publish, destination):
    publish(APP)
    destination.login = basic("right")
    sim.configure("registries: {default: {copy: {interval: 10s}}, mirror.test: {nodeCredentials: true}}")
    always = mirror(destination={"manage": auth("writer")}, rewritePolicy="Always")
    await sim.run(always, *secrets(), pod(APP), seconds=5)
    assert await sim.image_for(APP) == APP
    await sleep(10)
    assert (await sim.image_for(APP), conditions(sim.status())) == (COPY, {"Ready": "IsReady"})


@pytest.mark.parametrize("bad", ["app", "other"])
async def test_one_copy_that_cannot_be_read_is_broken_and_no_outage(sim, publish, destination, bad):
    publish(APP, "a.io/other:1")
    await sim.run(mirror(rewritePolicy="Always"), pod(APP, "a.io/other:1"), seconds=25)
    destination.fault = lambda method, path: 500 if f"/{bad}/blobs/" in path else None
    await sleep(90)
    assert (sim.events("ResourceNotReady"), sim.status()["images"]["copy"]["available"]) == ([], 1)
    assert await sim.image_for(f"a.io/{bad}:1") == f"a.io/{bad}:1"
    destination.fault = lambda *_: None
    await sleep(65)
    assert sim.status()["images"]["copy"]["available"] == 2


async def test_with_node_credentials_the_blobs_are_read_as_the_manager(sim, publish, destination):
    publish(APP)
    destination.login = basic("right")
    sim.configure("registries: {default: {copy: {interval: 10s}}, mirror.test: {nodeCredentials: true}}")
    await sim.run(mirror(destination={"manage": auth("writer")}, rewritePolicy="Always"), *secrets(), pod(APP))
    destination.fault = blobs_fail(503)
    await sleep(45)
    assert (conditions(sim.status())["Ready"], await sim.image_for(APP)) == ("DestinationUnreachable", APP)


async def test_a_destinations_quota_is_not_spent_on_its_checks_and_is_an_outage_once_used_up(sim, publish, destination):
    publish(APP)
    quota = PullQuota()
    destination.limits.append(quota)
    sim.configure("registries: {default: {copy: {interval: 10s}}}")
    await sim.run(mirror(), pod(APP), seconds=65)
    left = quota.remaining()
    await sleep(300)
    assert quota.remaining() == left
    while quota.pull():
        pass
    await sleep(45)
    assert conditions(sim.status())["Ready"] == "DestinationUnreachable"


async def test_an_empty_mirror_is_ready_where_unknown_repositories_are_refused(sim, destination):
    destination.login = basic("right")
    destination.fault = lambda method, path: 401 if "/manifests/" in path else None
    await sim.run(mirror(destination=LOGINS), *secrets())
    assert conditions(sim.status()) == {"Ready": "IsReady"}


async def test_the_failed_pull_of_a_private_image_survives_a_restart(sim, publish):
    publish(APP, "b.io/app:1")
    sim.registries["a.io"].login, sim.registries["a.io"].fault = basic("right"), blobs_fail(503)
    private = pod(APP, secrets=["own"])
    await sim.run(
        alternative("a.io", "b.io"), pull_secret("own", {"a.io": "right"}, "default"), failing_to_pull(private)
    )
    sim.apply(private | {"status": {}})
    await sim.restart()
    await sleep(60)
    assert await sim.image_for(APP, secrets=["own"]) == "b.io/app:1"


async def test_failed_pulls_of_copies_clear_when_the_destination_is_back(sim, publish, destination):
    publish(APP)
    await sim.run(mirror(), pod(APP))
    destination.fault = blobs_fail(503)
    sim.apply(failing_to_pull(rewritten_pod(APP, COPY, name="cold")))
    await sleep(400)
    destination.fault = lambda *_: None
    await sleep(15)
    assert (sim.status().get("failedPulls"), sim.status()["images"]["copy"]["available"]) == (None, 1)
