"""A mirror copies what runs."""

from asyncio import sleep

import pytest

from tests.support import images
from tests.support.objects import alternative, conditions, mirror, pod, rewritten_pod, running, sample, workload

pytestmark = pytest.mark.looptime
APP, PATH = "a.io/app:1", "m/a.io/app"


def runs(built, name="p", minute=0, **status):
    return running(pod(APP, name=name), built.digest, f"2026-01-01T00:{minute:02}:00Z", **status)


def copied(destination):
    return destination.tags[PATH].get("1_test-1")


def counts(sim, *names):
    return tuple(sim.status()["images"]["copy"][name] for name in names)


@pytest.mark.parametrize("build", [images.image, images.multi_arch])
@pytest.mark.parametrize("tag", ["moved", "deleted"])
async def test_a_first_copy_takes_what_the_last_started_container_runs(sim, publish, destination, build, tag):
    old, wanted, _ = (publish(APP, built=build()) for _ in range(3))
    if tag == "deleted":
        sim.registries["a.io"].tags["app"].clear()
    await sim.run(mirror(), runs(wanted, "a", minute=5), runs(old, "b", minute=1))
    assert (copied(destination), counts(sim, "available", "outdated")) == (wanted.digest, (1, 0))


async def test_sync_follows_the_origin_and_pods_behind_it_are_not_outdated(sim, publish, destination):
    old, new = publish(APP), publish(APP)
    await sim.run(mirror(driftPolicy="Sync"), runs(old), seconds=45)
    assert (copied(destination), counts(sim, "available", "outdated")) == (new.digest, (1, 0))


def of_generation(generation, item):
    return item | {"metadata": item["metadata"] | {"generation": generation}}


UNBELIEVABLE = {
    "the status from before an edit": lambda other: of_generation(2, runs(other, image="a.io/app:0")),
    "or from before one that is not counted": lambda other: of_generation(None, runs(other, image="a.io/app:0")),
    "another repository": lambda other: runs(other, imageID=f"a.io/other@{other.digest}"),
    "a config digest": lambda other: runs(other, imageID=other.digest),
    "a forged record": lambda other: running(rewritten_pod(APP, "a.io/app:0"), other.digest),
    "an appended digest": lambda other: running(
        rewritten_pod(APP, f"mirror.test/{PATH}:1_test-1@{other.digest}"), other.digest
    ),
}


@pytest.mark.parametrize("policy", ["Ignore", "FollowPods"])
@pytest.mark.parametrize("case", UNBELIEVABLE)
async def test_no_pod_steers_a_shared_tag(sim, publish, destination, policy, case):
    other, tagged = publish("a.io/app:0"), publish(APP)
    await sim.run(mirror(driftPolicy=policy), UNBELIEVABLE[case](other), seconds=60)
    assert (copied(destination), counts(sim, "available", "outdated")) == (tagged.digest, (1, 0))


async def test_one_platform_of_an_index_stands_for_the_index(sim, publish, destination):
    child = images.image()
    index = publish(APP, built=images.index(child, images.image(architecture="arm64")))
    await sim.run(mirror(driftPolicy="FollowPods"), runs(child), seconds=60)
    assert (copied(destination), counts(sim, "available", "outdated")) == (index.digest, (1, 0))


async def test_a_copy_that_pods_have_left_behind_is_outdated_also_after_a_restart(sim, publish, destination):
    old = publish(APP)
    await sim.run(mirror(driftPolicy="Ignore"), runs(old))
    new = publish(APP)
    sim.apply(runs(new, "newer", minute=1))
    await sleep(15)
    (entry,) = sim.status()["outdatedImages"]
    assert (entry["ref"], entry["runningDigest"], entry["copiedDigest"]) == (APP, new.digest, old.digest)
    sim.registries["a.io"].fault = lambda *_: "down"
    await sim.restart()
    await sleep(5)
    assert (sim.status()["outdatedImages"], counts(sim, "available", "outdated")) == ([entry], (0, 1))
    assert conditions(sim.status())["DestinationOutOfSync"] == "OutdatedImages"
    assert sample("kuik_mirror_images_unprotected", kind="ImageMirror", name="prod", reason="Outdated") == 1
    assert await sim.image_for(APP) == f"mirror.test/{PATH}:1_test-1"
    sim.delete_pod("newer")
    await sleep(3)
    assert counts(sim, "available", "outdated") == (1, 0)


async def test_follow_pods_asks_once_and_ignores_a_node_with_an_old_cache(sim, publish, destination):
    old = publish(APP, built=images.multi_arch())
    await sim.run(mirror(driftPolicy="FollowPods"), runs(old))
    new, _ = publish(APP, built=images.multi_arch()), publish(APP, built=images.multi_arch())
    await sleep(60)
    assert copied(destination) == old.digest
    sim.apply(runs(new, "new", minute=1))
    for minute in range(2, 8):
        await sleep(30)
        sim.apply(runs(old, f"cached{minute}", minute=minute))
    assert (copied(destination), counts(sim, "available", "outdated")) == (new.digest, (1, 0))
    assert (destination.count("PUT", "/manifests/1_"), sim.registries["a.io"].count("HEAD", "/manifests/1")) == (2, 1)


async def test_follow_pods_goes_back_after_a_rollback_and_settles_when_pods_alternate(sim, publish, destination):
    old, new = publish(APP), publish(APP)
    await sim.run(mirror(driftPolicy="FollowPods"), runs(old))
    for built, seconds in ((new, 15), (old, 45)):
        publish(APP, built=built)
        sim.apply(runs(built, minute=1))
        await sleep(seconds)
        assert copied(destination) == built.digest
    for built in (new, old) * 10:
        publish(APP, built=built)
        sim.apply(runs(built, minute=2))
        await sleep(45)
    assert destination.count("PUT", "/manifests/1_") == 3


@pytest.mark.parametrize(("minute", "expected"), [(1, (1, 0)), (9, (0, 1))])
async def test_a_late_copy_of_an_ended_job_is_outdated_if_older_content_has_started_since(
    sim, publish, destination, minute, expected
):
    old, new = publish(APP), publish(APP)
    destination.fault = lambda *_: "down"
    await sim.run(mirror(), runs(old, "first"), runs(new, "job", minute=5), runs(old, "cached", minute=minute))
    sim.delete_pod("job")
    await sleep(5)
    destination.fault = lambda *_: None
    await sleep(120)
    assert (copied(destination), counts(sim, "available", "outdated")) == (new.digest, expected)


def revision(kind, image):
    item = workload("Deployment", image, name="old") | {"kind": kind}
    return item if kind == "ReplicaSet" else item | {"data": {"spec": item.pop("spec")}, "spec": None}


@pytest.mark.parametrize("kind", ["ReplicaSet", "ControllerRevision"])
async def test_an_old_revision_keeps_a_copy_and_causes_none(sim, publish, destination, kind):
    publish(APP, "a.io/never:1")
    never = revision(kind, "a.io/never:1") | {"metadata": {"name": "never", "namespace": "default"}}
    await sim.run(mirror(trackWorkloads=True, cleanup={"retention": "10s"}), pod(APP), revision(kind, APP), never)
    sim.delete_pod()
    await sleep(130)
    await sim.restart()
    await sleep(130)
    assert destination.all_tags() == {f"{PATH}:1_test-1"}
    sim.api.delete(f"{kind.lower()}s", "old", "default")
    await sleep(130)
    assert destination.all_tags() == set()


async def test_an_old_revision_does_not_hold_up_a_purge(sim, publish, destination):
    publish(APP)
    await sim.run(mirror(trackWorkloads=True, cleanup={"onDelete": "Delete"}), pod(APP), revision("ReplicaSet", APP))
    sim.api.delete("imagemirrors", "prod")
    await sleep(30)
    assert (sim.api.get("imagemirrors", "prod"), destination.all_tags()) == (None, set())


@pytest.mark.parametrize("on_delete", [False, True], ids=["by a sweep", "with its mirror"])
async def test_keep_last_copy_deletes_only_what_a_source_serves(sim, publish, destination, on_delete):
    lost = publish(APP)
    publish("a.io/served:1")
    cleanup = {"retention": "1h" if on_delete else "10s", "keepLastCopy": True, "onDelete": "Delete"}
    await sim.run(mirror(cleanup=cleanup), pod(APP, "a.io/served:1"), seconds=25)
    del sim.registries["a.io"].manifests["app"][lost.digest]
    publish(APP)
    sim.delete_pod()
    if on_delete:
        sim.api.delete("imagemirrors", "prod")
    await sleep(130)
    assert destination.all_tags() == {f"{PATH}:1_test-1"}
    if on_delete:
        assert sim.api.get("imagemirrors", "prod") is None
        return
    assert counts(sim, "lastCopies") == (1,)
    publish(APP, built=lost)
    await sleep(200)
    assert (destination.all_tags(), counts(sim, "lastCopies")) == (set(), (0,))


async def test_a_source_whose_blobs_fail_does_not_let_the_last_copy_go(sim, publish, destination):
    publish(APP)
    await sim.run(mirror(cleanup={"retention": "10s", "keepLastCopy": True}), pod(APP))
    sim.registries["a.io"].blobs["app"].popitem()
    sim.delete_pod()
    await sleep(130)
    assert (bool(copied(destination)), counts(sim, "lastCopies")) == (True, (1,))


async def test_a_repair_that_has_to_take_other_content_leaves_the_image_outdated(sim, publish, destination):
    old = publish(APP)
    await sim.run(mirror(), runs(old))
    del sim.registries["a.io"].manifests["app"][old.digest]
    new = publish(APP)
    destination.blobs[PATH].popitem()
    await sleep(90)
    assert (copied(destination), counts(sim, "available", "outdated")) == (new.digest, (0, 1))


async def test_an_alternative_with_other_content_moves_no_tag(sim, publish, destination):
    own, other = publish(APP), publish("b.io/app:1")
    await sim.run(mirror(driftPolicy="FollowPods"), alternative("a.io", "b.io"), runs(own))
    sim.registries["a.io"].fault = lambda *_: 503
    rerouted = rewritten_pod(APP, "b.io/app:1", "ImageAlternative/alt", name="new")
    sim.apply(running(rerouted, other.digest, "2026-01-02T00:00:00Z"))
    await sleep(90)
    assert copied(destination) == own.digest


async def test_a_new_leader_does_not_take_a_cached_digest_for_the_newest(sim, publish, destination):
    old, new = publish(APP), publish(APP)
    await sim.run(mirror(driftPolicy="FollowPods"), runs(new))
    await sim.stop()
    await sim.run(runs(old, "cached", minute=9), seconds=90)
    assert (copied(destination), counts(sim, "available")) == (new.digest, (1,))


async def test_one_platform_does_not_replace_an_index_whose_tag_is_gone(sim, publish, destination):
    old, new = publish(APP, built=images.multi_arch()), images.multi_arch()
    await sim.run(mirror(driftPolicy="FollowPods"), runs(old))
    publish(APP, built=new)
    sim.registries["a.io"].tags["app"].clear()
    sim.apply(runs(new.children[0], "new", minute=1))
    await sleep(60)
    assert (copied(destination), counts(sim, "available", "outdated")) == (old.digest, (0, 1))
