"""An index of which a child is not served."""

import json
from asyncio import sleep

import pytest

from tests.support import images
from tests.support.objects import alternative, conditions, mirror, monitor, node, pod, sample

pytestmark = pytest.mark.looptime
APP, REPOSITORY = "a.io/app:1", "m/a.io/app"
AMD64, ARM64, AMD64_ATTESTATION, ARM64_ATTESTATION = range(4)


@pytest.fixture
def publish_without(sim, publish):
    def push(*positions):
        built = publish(APP, built=images.attested("amd64", "arm64"))
        for position in positions:
            del sim.registries["a.io"].manifests["app"][built.children[position].digest]
        return built

    return push


def copied(destination, built):
    """The positions of the children that the copy has."""
    (digest,) = destination.tags[REPOSITORY].values()
    digests = [child.digest for child in built.children]
    return [
        digests.index(each["digest"]) for each in json.loads(destination.manifests[REPOSITORY][digest][0])["manifests"]
    ]


def broken():
    return sample("kuik_mirror_images_unprotected", kind="ImageMirror", name="prod", reason="Broken")


async def test_it_is_copied_without_the_attestation_and_the_status_says_so(sim, publish_without, destination):
    built = publish_without(ARM64_ATTESTATION)
    await sim.run(mirror(driftPolicy="Sync"), pod(APP))
    await sim.restart()
    await sleep(200)
    assert copied(destination, built) == [AMD64, ARM64, AMD64_ATTESTATION]
    (entry,) = sim.status()["partialImages"]
    assert f"without the attestation ({built.children[ARM64_ATTESTATION].digest})" in entry["message"]
    assert sim.status()["images"]["copy"]["available"] == 1
    assert conditions(sim.status()) == {"Ready": "IsReady"}
    assert sim.registries["a.io"].count("GET", "manifests/") == 5


async def test_it_is_not_protected_while_a_node_needs_the_missing_platform(sim, publish_without, destination):
    built = publish_without(ARM64)
    await sim.run(mirror(), node("a", "amd64"), pod(APP))
    assert copied(destination, built) == [AMD64, AMD64_ATTESTATION]
    assert (broken(), "brokenImages" in sim.status()) == (0, False)
    sim.apply(node("b", "arm64"))
    await sleep(30)
    assert (broken(), sim.status()["brokenImages"][0]["reason"]) == (1, "PlatformMissing")


async def test_any_platform_may_be_needed_when_the_nodes_cannot_be_listed(sim, publish_without):
    publish_without(ARM64)
    sim.api.forbidden.add(("nodes", None))
    await sim.run(mirror(), node("a", "amd64"), pod(APP))
    assert "not known" in sim.status()["brokenImages"][0]["message"]


async def test_a_platform_that_has_lost_a_layer_is_left_out_too(sim, publish_without, destination):
    built = publish_without(AMD64_ATTESTATION)
    del sim.registries["a.io"].blobs["app"][next(iter(built.children[ARM64].blobs))]
    await sim.run(mirror(), pod(APP))
    assert copied(destination, built) == [AMD64]


@pytest.mark.parametrize("giver", ["a.io", "b.io"])
async def test_it_is_completed_once_a_source_serves_the_child(sim, publish, publish_without, destination, giver):
    built = publish_without(ARM64)
    await sim.run(mirror(driftPolicy="Sync"), alternative("a.io", "b.io"), pod(APP))
    publish(f"{giver}/app:1", built=built)
    # The alternative's tag is not the origin's, and must not move the copy.
    publish("b.io/app:1")
    await sleep(200)
    assert destination.tags[REPOSITORY]["1_test-1"] == built.digest
    assert sim.status().keys().isdisjoint({"partialImages", "brokenImages", "failedImageCopies"})


@pytest.mark.parametrize("case", ["pinned", "signed", "only attestations are left", "its one wanted platform"])
async def test_some_are_not_copied_in_part(sim, publish_without, destination, case):
    built = publish_without(*([AMD64, ARM64] if "only" in case else [ARM64]))
    spec = {"platforms": {"mode": "List", "list": ["linux/arm64"]}} if "wanted" in case else {}
    await sim.run(
        mirror(copyReferrers=case == "signed", **spec), pod(f"{APP}@{built.digest}" if case == "pinned" else APP)
    )
    assert not destination.all_tags()
    assert "lacks the manifest" in sim.status()["failedImageCopies"][0]["message"]


@pytest.mark.parametrize("fault", [403, 429, 503, "down", "one 404", "404 to everything"])
async def test_a_passing_failure_leaves_nothing_out(sim, publish_without, destination, fault):
    built = publish_without()
    origin = sim.registries["a.io"]
    child = built.children[ARM64].digest

    def fail(method, path):
        if fault == "404 to everything":
            return 404 if origin.count("GET", child) else None
        if fault == "one 404":
            return 404 if method == "GET" and child in path else None
        return fault if child in path else None

    origin.fault = fail
    await sim.run(mirror(), pod(APP))
    assert origin.count("GET", child)
    assert not destination.all_tags()


@pytest.mark.parametrize(("missing", "moves"), [(ARM64, False), (ARM64_ATTESTATION, True)])
async def test_a_moved_tag_takes_no_platform_from_a_copy(sim, publish_without, destination, missing, moves):
    first = publish_without()
    await sim.run(mirror(driftPolicy="Sync"), pod(APP))
    publish_without(missing)
    await sleep(100)
    assert (list(destination.tags[REPOSITORY].values()) != [first.digest]) == moves
    assert ("so it stays" in str(sim.status().get("failedImageCopies"))) != moves


async def test_a_repair_keeps_a_child_that_only_the_destination_has(sim, publish_without, destination):
    built = publish_without()
    await sim.run(mirror(), pod(APP))
    del sim.registries["a.io"].manifests["app"][built.children[ARM64].digest]
    del destination.manifests[REPOSITORY][built.children[AMD64].digest]
    await sim.restart()
    await sleep(60)
    assert list(destination.tags[REPOSITORY].values()) == [built.digest]
    assert built.children[AMD64].digest in destination.manifests[REPOSITORY]


@pytest.mark.parametrize(("architecture", "available"), [("amd64", 1), ("arm64", 0)])
async def test_a_monitor_calls_available_what_the_nodes_can_pull(sim, publish_without, architecture, available):
    publish_without(ARM64)
    await sim.run(monitor(), node("a", architecture), pod(APP))
    totals = sim.status("imagemonitors", "all")["images"]["origin"]
    assert (totals["available"], totals["unavailable"]) == (available, 1 - available)
