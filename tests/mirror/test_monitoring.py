from asyncio import sleep

import pytest

from kuik.images.reference import parse_reference
from kuik.inventory.facts import ImageUse
from kuik.inventory.routes import copy_routes
from kuik.resources.pods import PullSecrets
from kuik.routing.candidates import sources_for
from tests.support.objects import (
    alternative,
    auth,
    basic,
    catalog,
    conditions,
    mirror,
    monitor,
    pod,
    pull_secret,
    rewritten_pod,
    sample,
    secret,
    selector,
)
from tests.support.simulation import PACE

pytestmark = pytest.mark.looptime
APP, ALT = "a.io/app:1", "b.io/app:1"
OWN = {"kind": "ImageMonitor", "name": "all"}


async def run(sim, *items, seconds=13):
    await sim.run(*items, seconds=seconds)
    return status(sim)


def status(sim):
    return sim.status("imagemonitors", "all")


def counts(**values):
    return dict.fromkeys(("tracked", "inUse", "running", "standby", "retained", "available", "unavailable"), 0) | values


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(404, "ManifestNotFound"), (401, "Unauthorized"), (429, "QuotaExceeded"), ("down", "Unreachable")],
)
async def test_a_failure_enters_survives_a_restart_and_leaves_at_the_first_success(sim, publish, fault, reason):
    publish(APP)
    sim.registries["a.io"].fault = lambda *_: fault
    (entry,) = (await run(sim, monitor(), pod(APP, APP), pod(APP, name="q")))["unavailableImages"]
    assert (entry["ref"], entry["reason"], entry["pods"], "a.io" in entry["message"]) == (APP, reason, 2, True)
    assert conditions(status(sim)) == {"Ready": "IsReady", "ImagesUnavailable": "ChecksFailed"}
    assert sample("kuik_resource_condition", **OWN, type="ImagesUnavailable") == 1
    await sim.restart()
    await sleep(3)
    label = "private" if fault == 401 else APP
    assert (
        status(sim)["unavailableImages"],
        sample("kuik_image_origin_unavailable", **OWN, image=label, registry="a.io", reason=reason),
    ) == ([entry], 1)
    await sleep(10)
    assert len(sim.events("AnonymousAccessDenied")) == (fault == 401)
    sim.registries["a.io"].fault = lambda *_: None
    await sleep(10)
    assert (status(sim)["images"], conditions(status(sim))) == (
        {"origin": counts(tracked=1, inUse=1, running=1, available=1)},
        {"Ready": "IsReady"},
    )
    assert sample("kuik_image_origin_unavailable", **OWN, image=label, registry="a.io", reason=reason) is None


async def test_an_image_is_retained_and_checked_after_its_last_pod(sim, publish):
    built = publish(APP)
    await run(sim, monitor(unusedImageRetention="100s"), pod(APP))
    sim.delete_pod()
    await sleep(30)
    (entry,) = status(sim)["retainedImages"]
    await sim.restart()
    await sleep(65)
    assert (status(sim)["retainedImages"], entry["digest"]) == ([entry], built.digest)
    assert status(sim)["images"]["origin"] == counts(tracked=1, retained=1, available=1)
    await sleep(9)
    assert (status(sim)["images"]["origin"], status(sim)["checks"]) == (counts(), {})


async def test_alternatives_are_tracked_and_never_a_mirrors_copies(sim, publish):
    publish(ALT)
    sim.registries["c.io"].login = basic("s3cret")
    entries = (
        "a.io",
        "b.io",
        {"repositoryGroup": "c.io"} | auth("s"),
        {"repositoryGroup": "gone.io", "unavailable": True},
    )
    seen = await run(
        sim,
        monitor(monitorAlternatives=True),
        alternative(*entries),
        mirror(rewritePolicy="Always", cleanup={"enabled": False}),
        pull_secret("s", {"c.io": "expired"}),
        rewritten_pod(APP, ALT, "ImageAlternative/alt"),
        pod("mirror.test/m/a.io/app:1_test-1", name="clone"),
    )
    assert seen["images"] == {
        "origin": counts(tracked=1, inUse=1, standby=1, unavailable=1),
        "alternatives": counts(tracked=2, inUse=2, running=1, standby=1, available=1, unavailable=1),
    }
    (entry,) = seen["unavailableAlternatives"]
    assert [entry[key] for key in ("ref", "derivedFrom", "via", "reason")] == [
        "c.io/app:1",
        APP,
        "ImageAlternative/alt",
        "Unauthorized",
    ]
    assert ([cycle["registry"] for cycle in seen["checks"]["registries"]], len(sim.events("AlternativeUnusable"))) == (
        ["a.io", "b.io", "c.io"],
        1,
    )
    sim.apply(monitor())
    await sleep(2)
    assert ("alternatives" in status(sim)["images"], "AlternativesUnavailable" in conditions(status(sim))) == (
        False,
        False,
    )


async def test_the_webhook_demotes_what_a_monitor_reports(sim, publish):
    publish(ALT)
    sim.registries["a.io"].fault = lambda _, path: None if path == "/v2/" else "hang"
    await run(sim, monitor(), alternative("a.io", "b.io"), pod(APP), seconds=25)
    started = sim.clock.monotonic()
    assert await sim.image_for(APP) == ALT
    assert sim.clock.monotonic() - started < 0.1


async def test_every_pods_secrets_are_tried_once_until_one_answers(sim, publish):
    publish(APP)
    sim.registries["a.io"].login = basic("s3cret")
    passwords = {"n1": "wrong", "n2": "wrong", "n3": "s3cret", "n4": "unused"}
    items = [
        each
        for space, word in passwords.items()
        for each in (pull_secret("s", {"a.io": word}, space), pod(APP, namespace=space, secrets=["s"]))
    ]
    assert (await run(sim, monitor(), *items))["images"]["origin"]["available"] == 1
    for result in ("Unauthorized", "Ok"):
        assert sample("kuik_registry_requests_total", registry="a.io", operation="Check", result=result) == 1
    assert ("GET", "/api/v1/namespaces/n4/secrets/s") not in sim.api.calls


async def test_a_refusal_is_not_shared_with_a_ring_that_holds_a_credential(sim, publish):
    publish(APP)
    sim.registries["a.io"].login = basic("s3cret")
    with_secret = pod(APP, name="q", secrets=["s"], labels={"team": "y"})
    sim.apply(
        monitor("x", podSelector=selector(team="x")),
        pod(APP, labels={"team": "x"}),
        pull_secret("s", {"a.io": "s3cret"}, "default"),
    )
    assert "unavailableImages" not in await run(sim, monitor(podSelector=selector(team="y")), with_secret, seconds=45)
    assert sim.status("imagemonitors", "x")["unavailableImages"]


def test_a_pods_secret_crosses_plain_http_only_where_an_insecure_entry_applies_to_it():
    resources = catalog(alternative({"repositoryGroup": "a.io", "insecure": True}, podSelector=selector(lab="yes")))
    uses = [
        ImageUse(sources_for(resources.scope({}, labels), parse_reference(APP)), PullSecrets(namespace, ("s",)))
        for namespace, labels in (("lab", {"lab": "yes"}), ("bank", {}))
    ]
    assert {route.insecure: [each.namespace for each in route.pods] for route in copy_routes(uses)} == {
        True: ["lab"],
        False: ["bank"],
    }


async def test_a_bad_fallback_secret_does_not_stop_the_check_and_makes_its_monitors_unready(sim, publish):
    sim.configure(PACE + "fallbackAuth: [{repositoryGroup: a.io, secretRef: {name: s}}]")
    publish(APP)
    seen = await run(sim, monitor(), monitor("other", podSelector=selector(a="b")), pod(APP))
    assert (conditions(seen), seen["images"]["origin"]["available"]) == ({"Ready": "SecretNotFound"}, 1)
    assert conditions(sim.status("imagemonitors", "other")) == {"Ready": "IsReady"}
    sim.apply(secret("s", {".dockercfg": "{}"}, type="kubernetes.io/dockercfg"))
    await sleep(2)
    assert conditions(status(sim)) == {"Ready": "SecretMalformed"}
