"""What one namespace may use does not reach another through a mirror."""

from asyncio import sleep

import pytest

from tests.support import images
from tests.support.limits import PullQuota
from tests.support.objects import (
    alternative,
    basic,
    mirror,
    monitor,
    pod,
    pull_secret,
    running,
    selector,
    sharing_mirror,
)
from tests.support.simulation import ADAPTIVE

pytestmark = pytest.mark.looptime
APP = "a.io/app:1"
TEAM_A = selector(team="a")
A_OR_B = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["a", "b"]}]}
FALLBACK = (
    "fallbackAuth: [{repositoryGroup: a.io, secretRef: {name: login}, namespaceSelector: {matchLabels: {team: a}}}]"
)


@pytest.fixture(autouse=True)
def teams(sim):
    sim.configure(ADAPTIVE)
    for name in "ab":
        sim.namespace(name, team=name)


def stored_digest(destination):
    return destination.tags["m/a.io/app"].get("1_test-1")


@pytest.mark.parametrize(
    ("of_alternative", "of_mirror", "is_used"),
    [
        ({}, {}, True),
        ({"namespaceSelector": TEAM_A}, {}, False),
        ({"podSelector": TEAM_A}, {}, False),
        ({"namespaceSelector": TEAM_A}, {"namespaceSelector": TEAM_A}, True),
        ({"namespaceSelector": A_OR_B}, {"namespaceSelector": TEAM_A}, True),
        ({"namespaceSelector": TEAM_A}, {"namespaceSelector": A_OR_B}, False),
    ],
)
async def test_an_alternative_fills_a_mirror_only_if_it_applies_to_all_of_it(
    sim, publish, of_alternative, of_mirror, is_used
):
    publish("b.io/app:1")
    subject = pod(APP, namespace="a", labels={"team": "a"})
    await sim.run(mirror(**of_mirror), alternative("a.io", "b.io", **of_alternative), subject)
    assert sim.copied() == is_used


async def test_a_mirror_of_the_same_path_counts_too(sim, publish, destination):
    publish("b.io/app:1")
    mirrors = mirror(namespaceSelector=TEAM_A), mirror("all")
    await sim.run(*mirrors, alternative("a.io", "b.io", namespaceSelector=TEAM_A), pod(APP, namespace="a"))
    assert destination.all_tags() == set()


async def test_it_cannot_take_the_place_of_an_origin_that_it_marks_as_gone(sim, publish, destination):
    real = publish(APP)
    publish("b.io/app:1")
    entries = {"repositoryGroup": "a.io", "unavailable": True}, "b.io"
    await sim.run(mirror(), alternative(*entries, namespaceSelector=TEAM_A), pod(APP, namespace="a"))
    assert stored_digest(destination) == real.digest


async def test_it_serves_a_pinned_digest(sim, publish):
    built = publish("b.io/app:1")
    pinned = pod(f"a.io/app@{built.digest}", namespace="a")
    await sim.run(mirror(), alternative("a.io", "b.io", namespaceSelector=TEAM_A), pinned)
    assert sim.copied() == 1


async def test_it_serves_the_digest_that_a_pod_got_from_the_origin_and_no_other(sim, publish, destination):
    real = publish("b.io/app")
    forged = publish("b.io/app:1")
    record = {"c0": {"by": "ImageAlternative/alt", "origin": APP, "rewrittenTo": "b.io/app:1", "policy": "OnFailure"}}
    rewritten = pod("b.io/app:1", namespace="a", records={"kuik.enix.io/rewrites": record})
    await sim.run(mirror(), alternative("a.io", "b.io", namespaceSelector=TEAM_A), running(rewritten, forged.digest))
    assert stored_digest(destination) is None
    sim.apply(running(pod(APP, namespace="b"), real.digest, started="2025-01-01T00:00:00Z"))
    await sleep(30)
    assert stored_digest(destination) == real.digest


async def test_it_serves_what_an_origin_without_quota_names(sim, publish, destination):
    real = publish(APP, "b.io/app")
    publish("b.io/app:1", built=images.image())
    quota = PullQuota(2)
    quota.pull()
    sim.registries["a.io"].limits.append(quota)
    await sim.run(mirror(), alternative("a.io", "b.io", namespaceSelector=TEAM_A), pod(APP, namespace="a"))
    assert stored_digest(destination) == real.digest


@pytest.fixture
def private(sim, publish):
    publish(APP, "a.io/listed:1")
    sim.registries["a.io"].login = basic("secret")
    sim.apply(pull_secret("login", {"a.io": "secret"}))
    for name in "ab":
        own = sharing_mirror(
            name, f"mirror.test/{name}", namespaceSelector=selector(team=name), images=["a.io/listed:1"]
        )
        sim.apply(own, pod(APP, namespace=name), monitor(name, namespaceSelector=selector(team=name)))


async def test_a_fallback_login_serves_only_the_namespaces_that_it_selects(sim, private):
    sim.configure(ADAPTIVE + FALLBACK)
    await sim.run(seconds=130)
    assert (sim.copied("a"), sim.copied("b")) == (2, 0)
    assert [sim.status("imagemonitors", name)["images"]["origin"]["available"] for name in "ab"] == [1, 0]


async def test_a_fallback_selector_follows_the_config_and_the_labels(sim, private):
    await sim.run()
    sim.configure(ADAPTIVE + FALLBACK.replace("team: a", "paid: 'yes'"))
    await sleep(30)
    assert (sim.copied("a"), sim.copied("b")) == (0, 0)
    sim.namespace("b", team="b", paid="yes")
    await sleep(60)
    assert (sim.copied("a"), sim.copied("b")) == (0, 1)


async def test_it_gives_no_signatures(sim, publish, destination):
    built = publish("b.io/app:1")
    publish(f"b.io/app:{built.digest.replace(':', '-')}.sig")
    pinned = pod(f"a.io/app@{built.digest}", namespace="a")
    await sim.run(
        mirror(copyReferrers=True), alternative("a.io", "b.io", namespaceSelector=TEAM_A), pinned, seconds=100
    )
    assert [tag.endswith("_test-1") for tag in destination.all_tags()] == [True]
    assert len(sim.registries["b.io"].calls) < 10
