import json
from asyncio import sleep

import pytest

from tests.support import images
from tests.support.objects import mirror, pod, sample

pytestmark = pytest.mark.looptime
APP, REPOSITORY = "a.io/app:1", "m/a.io/app"


def only(*platforms, name="prod", **spec):
    return mirror(name, platforms={"mode": "List", "list": list(platforms)}, **spec)


def stored(destination):
    digest = destination.tags[REPOSITORY]["1_test-1"]
    return json.loads(destination.manifests[REPOSITORY][digest][0])


def architectures(destination):
    return [each["platform"]["architecture"] for each in stored(destination)["manifests"]]


async def test_keeps_the_listed_platforms_with_their_attestations_and_drifts_by_the_upstream_digest(
    sim, publish, destination
):
    built = publish(APP, built=images.attested("amd64", "arm64"))
    await sim.run(only("linux/amd64", driftPolicy="Sync"), pod(APP), seconds=60)
    await sim.restart()
    await sleep(100)
    assert [each["digest"] for each in stored(destination)["manifests"]] == [
        each.digest for each in built.children[::2]
    ]
    assert stored(destination)["annotations"]["kuik.enix.io/upstream-digest"] == built.digest
    assert destination.blobs[REPOSITORY].keys().isdisjoint(built.children[1].blobs)
    assert (sim.registries["a.io"].count("GET", "manifests/1"), sim.events("ImageResynced")) == (1, [])
    assert sample("kuik_mirror_images_trimmed", kind="ImageMirror", name="prod") == 1

    moved = publish(APP, built=images.attested("amd64", "arm64"))
    await sleep(60)
    assert stored(destination)["annotations"]["kuik.enix.io/upstream-digest"] == moved.digest
    assert "driftedImages" not in sim.status()


@pytest.mark.parametrize("case", ["pinned", "referrers", "none of them", "all of them"])
async def test_some_images_are_copied_whole(sim, publish, destination, case):
    built = publish(APP, built=images.multi_arch())
    listed = {"none of them": ["linux/s390x"], "all of them": ["linux/amd64", "linux/arm64/v8"]}.get(
        case, ["linux/amd64"]
    )
    await sim.run(
        only(*listed, copyReferrers=case == "referrers"), pod(f"{APP}@{built.digest}" if case == "pinned" else APP)
    )
    assert list(destination.tags[REPOSITORY].values()) == [built.digest]


async def test_a_platform_that_is_wanted_later_is_added_without_moving_the_tag(sim, publish, destination):
    built = publish(APP, built=images.attested("amd64", "arm64", "s390x"))
    await sim.run(only("linux/amd64"), pod(APP))
    publish(APP, built=images.multi_arch())
    sim.apply(only("linux/arm64", name="twin"))
    await sleep(200)
    assert architectures(destination) == ["amd64", "arm64", "unknown", "unknown"]
    assert len(sim.events("ImageResynced")) == 1
    sim.apply(mirror())
    await sleep(30)
    assert destination.tags[REPOSITORY]["1_test-1"] == built.digest


@pytest.mark.parametrize("is_tag_lost", [False, True])
async def test_a_repair_keeps_a_platform_that_is_no_longer_wanted(sim, publish, destination, is_tag_lost):
    built = publish(APP, built=images.multi_arch())
    await sim.run(only("linux/amd64", "linux/arm64"), pod(APP))
    sim.apply(only("linux/amd64"))
    lost = list(built.children[0].blobs)[-1]
    del destination.blobs[REPOSITORY][lost]
    if is_tag_lost:
        destination.tags[REPOSITORY].clear()
    await sim.restart()
    await sleep(100)
    assert lost in destination.blobs[REPOSITORY]
    assert destination.tags[REPOSITORY] == {"1_test-1": built.digest}


async def test_a_pod_that_asks_for_another_architecture_keeps_its_origin(sim, publish):
    publish(APP, built=images.multi_arch())
    await sim.run(only("linux/amd64", rewritePolicy="Always"), pod(APP))
    chosen = [await sim.image_for(APP, nodeSelector={"kubernetes.io/arch": each}) for each in ("amd64", "arm64")]
    assert chosen == [f"mirror.test/{REPOSITORY}:1_test-1", APP]


async def test_in_an_outage_a_pod_gets_the_mirror_that_has_its_architecture(sim, publish):
    publish(APP, built=images.multi_arch())
    await sim.run(only("linux/amd64"), mirror("whole", "mirror.test/whole"), pod(APP))
    await sleep(30)
    sim.registries["a.io"].fault = lambda *_: "down"
    chosen = [await sim.image_for(APP, nodeSelector={"kubernetes.io/arch": each}) for each in ("amd64", "arm64")]
    assert chosen == ["mirror.test/m/a.io/app:1_test-1", "mirror.test/whole/a.io/app:1_test-1"]
