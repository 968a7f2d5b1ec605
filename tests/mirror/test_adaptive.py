"""`copy.mode: Adaptive`, on a virtual clock."""

from asyncio import sleep

import pytest

from mirror.pacing.concurrency import MAX_COPIES
from tests.support.objects import mirror, pod, sample
from tests.support.simulation import ADAPTIVE

pytestmark = pytest.mark.looptime


def most_at_once(registry, seconds):
    """How many images were being read at once, when the manifest of each takes `seconds`."""
    starts = registry.times("GET", "manifests")
    return max(sum(start <= moment < start + seconds for start in starts) for moment in starts)


def slow_manifests(registry, seconds):
    registry.delay = lambda path: seconds if "manifests" in path else 0


async def test_copies_start_10_s_after_the_lease_and_follow_each_other(sim, publish_apps):
    sim.configure(ADAPTIVE)
    await sim.run(mirror(), pod(*publish_apps(40)), seconds=9.9)
    assert sim.registries["a.io"].calls == []
    await sleep(4)
    assert sim.copied() == 40
    assert "copyBacklog" not in sim.status()
    assert sample("kuik_registry_interval_seconds", registry="a.io", operation="Copy") == 0


async def test_the_first_copy_does_not_wait_for_a_poll(sim, publish_apps):
    sim.configure(ADAPTIVE)
    await sim.run(mirror(), seconds=0.7)
    sim.apply(pod(*publish_apps(1)))
    await sleep(9.4)
    assert sim.registries["a.io"].calls != []


async def test_a_new_image_is_copied_at_once(sim, publish_apps, destination):
    sim.configure(ADAPTIVE)
    await sim.run(mirror())
    sim.apply(pod(*publish_apps(1)))
    await sleep(0.3)
    assert len(destination.all_tags()) == 1


@pytest.mark.parametrize(("written", "at_once"), [("", 4), (", concurrency: 1", 1), (", concurrency: 9", 9)])
async def test_all_mirrors_together_keep_to_the_concurrency(sim, publish_apps, written, at_once):
    sim.configure(ADAPTIVE.replace("Adaptive", "Adaptive" + written))
    slow_manifests(sim.registries["a.io"], 8)
    apps = publish_apps(20)
    pods = [pod(*apps[:10], name="x", labels={"to": "x"}), pod(*apps[10:], name="y", labels={"to": "y"})]
    mirrors = [mirror(to, f"mirror.test/{to}", podSelector={"matchLabels": {"to": to}}) for to in "xy"]
    await sim.run(*mirrors, *pods, seconds=60)
    assert most_at_once(sim.registries["a.io"], 8) == at_once


async def test_the_tags_of_one_repository_are_copied_side_by_side(sim, publish):
    sim.configure(ADAPTIVE)
    slow_manifests(sim.registries["a.io"], 2)
    tags = [f"a.io/app:{number}" for number in range(8)]
    for tag in tags:
        publish(tag)
    await sim.run(mirror(), pod(*tags), seconds=20)
    assert most_at_once(sim.registries["a.io"], 2) == 4
    assert sim.copied() == 8


@pytest.mark.parametrize("fault", [503, 429, "hang", "down"])
@pytest.mark.parametrize("host", ["a.io", "mirror.test"])
async def test_it_backs_off_from_a_failing_registry_and_recovers(sim, publish_apps, host, fault):
    sim.configure(ADAPTIVE)
    registry = sim.registries[host]
    await sim.run(mirror(), pod(*publish_apps(40)), seconds=9)
    registry.fault = lambda method, _: fault if host == "a.io" or method == "POST" else None
    await sleep(600)
    registry.calls.clear()
    await sleep(300)
    assert sim.status()["copyBacklog"][0]["reason"] == "Backoff"
    attempts = {
        call.path.split("/")[-3 if host == "a.io" else -4]
        for call in registry.calls
        if host == "a.io" or call.method == "POST"
    }
    assert len(attempts) <= 6
    registry.fault = lambda *_: None
    await sleep(130)
    assert sim.copied() == 40


async def test_a_reload_switches_the_mode_in_both_directions(sim, publish_apps):
    sim.configure("")
    apps = publish_apps(20)
    await sim.run(mirror(), pod(*apps[:10]))
    assert sim.status()["copyBacklog"][0]["estimatedWait"] == "30m0s"
    sim.configure(ADAPTIVE)
    await sleep(3)
    assert sim.copied() == 10
    sim.configure(ADAPTIVE.replace("}}}", "}}, a.io: {copy: {interval: 1m}}}"))
    sim.apply(pod(*apps[10:], name="q"))
    await sleep(125)
    assert sim.copied() == 12


async def test_hosts_that_hang_take_only_a_share_of_the_copies_in_flight(sim, publish_apps):
    sim.configure(ADAPTIVE)
    sim.namespace("flood")
    hosts = [f"h{number}.io" for number in range(MAX_COPIES)]
    for host in hosts:
        sim.registries[host].fault = lambda *_: "hang"
    flood = pod(*(f"{host}/app:{tag}" for host in hosts for tag in range(4)), namespace="flood")
    await sim.run(mirror(), flood)
    sim.apply(pod(*publish_apps(20)))
    await sleep(5)
    assert sum(len(sim.registries[host].calls) for host in hosts) <= 24
    assert sim.copied() == 20


@pytest.mark.parametrize("host", ["a.io", "mirror.test"])
async def test_one_broken_repository_does_not_delay_a_new_image(sim, publish_apps, host):
    sim.configure(ADAPTIVE)
    broken, healthy = publish_apps(2)
    sim.registries[host].fault = lambda _, path: 500 if "app0/blobs" in path else None
    await sim.run(mirror(), pod(broken), seconds=900)
    sim.apply(pod(healthy, name="q"))
    await sleep(14)
    assert sim.copied() == 1


async def test_namespaces_that_take_all_slots_together_leave_one_for_another(sim, publish_apps):
    sim.configure(ADAPTIVE)
    for name in ("one", "two", "three", "four"):
        sim.namespace(name)
        for number in range(24):
            sim.registries[f"{name}{number}.io"].fault = lambda *_: "hang"
        sim.apply(pod(*(f"{name}{number}.io/app:1" for number in range(24)), namespace=name))
    await sim.run(mirror())
    sim.apply(pod(*publish_apps(3)))
    await sleep(5)
    assert sim.copied() == 3
