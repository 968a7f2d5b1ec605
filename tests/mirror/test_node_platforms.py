"""`platforms.mode: Auto`."""

import json
from asyncio import sleep

import pytest

from tests.support import images
from tests.support.objects import conditions, mirror, node, pod

pytestmark = pytest.mark.looptime
APP, COPY = "a.io/app:1", "mirror.test/m/a.io/app:1_test-1"
AUTO = {"mode": "Auto"}


@pytest.fixture(autouse=True)
def published(publish):
    return publish(APP, built=images.of_platforms(4))


def architectures(destination):
    body, _ = destination.manifests["m/a.io/app"][destination.tags["m/a.io/app"]["1_test-1"]]
    return [entry["platform"]["architecture"] for entry in json.loads(body)["manifests"]]


async def test_it_copies_the_platforms_of_the_nodes_and_of_the_list(sim, destination):
    await sim.run(mirror(platforms=AUTO | {"list": ["linux/cpu1"]}), node("a", "amd64"), pod(APP))
    assert architectures(destination) == ["amd64", "cpu1"]
    assert sim.status()["nodePlatforms"] == ["linux/amd64"]
    assert sim.registries["a.io"].count("GET", "manifests") == 3


async def test_a_new_platform_is_added_and_the_copy_is_not_protected_until_then(sim, destination):
    await sim.run(mirror(platforms=AUTO, rewritePolicy="Always"), node("a", "amd64"), pod(APP), seconds=12)
    sim.apply(node("b", "arm64"))
    await sleep(3)
    assert sim.copied() == 0
    assert [each["reason"] for each in sim.status()["brokenImages"]] == ["PlatformMissing"]
    assert await sim.image_for(APP) == APP
    await sleep(10)
    assert architectures(destination) == ["amd64", "arm64"]
    assert sim.copied() == 1
    assert await sim.image_for(APP) == COPY


async def test_a_platform_stays_when_its_nodes_go_and_a_restart_copies_nothing(sim, destination):
    await sim.run(mirror(platforms=AUTO), node("a", "amd64"), node("b", "arm64"), pod(APP))
    sim.api.delete("nodes", "b")
    await sim.restart()
    await sleep(70)
    assert architectures(destination) == ["amd64", "arm64"]
    assert len(sim.events("ImageCopied") + sim.events("ImageResynced")) == 1


async def test_a_pod_for_a_platform_that_no_node_has_gets_the_copy_last(sim):
    await sim.run(mirror(platforms=AUTO, rewritePolicy="Always"), node("a", "amd64"), pod(APP))
    for_each = [await sim.image_for(APP, nodeSelector={"kubernetes.io/arch": each}) for each in ("amd64", "arm64")]
    assert for_each == [COPY, APP]


async def test_without_the_right_to_list_nodes_it_copies_all_and_says_so(sim, destination):
    sim.api.forbidden.add(("nodes", None))
    await sim.run(mirror(platforms=AUTO | {"list": ["linux/cpu1"]}), pod(APP))
    assert len(architectures(destination)) == 4
    assert conditions(sim.status()) == {"Ready": "MissingRights"}


async def test_nodes_are_watched_only_once_there_is_a_mirror(sim):
    await sim.run(pod(APP))
    assert not any("nodes" in path for _, path in sim.api.calls)


async def test_a_node_keeps_the_32_bit_platform_that_it_falls_back_on(sim, publish, destination):
    publish(APP, built=images.index(*(images.image(architecture=each) for each in ("386", "arm64", "s390x"))))
    await sim.run(mirror(platforms=AUTO), node("a", "amd64"), node("b", "arm64"), pod(APP))
    assert architectures(destination) == ["386", "arm64"]
