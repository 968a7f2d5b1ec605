"""A mirror loses neither a last copy nor what a pod runs, and its garbage still goes."""

import random
from asyncio import sleep

import pytest

from tests.support import images
from tests.support.limits import PullQuota
from tests.support.objects import (
    alternative,
    basic,
    mirror,
    node,
    pod,
    pull_secret,
    rewritten_pod,
    running,
    selector,
    workload,
)

pytestmark = pytest.mark.looptime
APP, PATH, TAG = "a.io/app:1", "m/a.io/app", "1_test-1"
KEEP = {"retention": "10s", "keepLastCopy": True}
WAITING = {"waiting": {"reason": "ImagePullBackOff"}}


def runs(built, name="p", minute=0, **status):
    return running(pod(APP, name=name), built.digest, f"2026-01-01T00:{minute:02}:00Z", **status)


def anchor(built):
    return f"{built.digest.replace(':', '-')}_test-1"


def drop(sim, built):
    for each in built.everything():
        sim.registries["a.io"].manifests["app"].pop(each.digest)


async def test_a_copy_stays_while_its_origin_serves_only_its_digest(sim, publish, destination):
    built = publish(APP)
    await sim.run(mirror(cleanup=KEEP), pod(APP))
    sim.registries["a.io"].tags["app"].clear()
    sim.delete_pod()
    await sleep(300)
    assert TAG in destination.tags[PATH]
    assert sim.record(APP)["sourceAnswer"] == "Unavailable"
    publish(APP, built=built)
    await sleep(400)
    assert destination.all_tags() == set()


@pytest.mark.parametrize("lost_read", range(6))
async def test_one_bare_404_of_the_destination_deletes_no_last_copy(sim, publish, destination, lost_read):
    built = publish(APP)
    await sim.run(mirror(cleanup=KEEP), pod(APP))
    drop(sim, built)
    sim.delete_pod()
    await sleep(20)
    reads = iter(range(10**6))
    destination.fault = lambda _, path: 404 if path.endswith(TAG) and next(reads) == lost_read else None
    await sleep(400)
    assert destination.tags[PATH] == {TAG: built.digest}


async def test_404s_of_the_destination_have_no_last_copy_overwritten(sim, publish, destination):
    built = publish(APP)
    await sim.run(mirror(), pod(APP))
    drop(sim, built)
    publish(APP)
    destination.calls.clear()
    # Reads fail until something is pushed, as behind an ingress that has lost its registry for a while.
    destination.fault = lambda method, _: 404 if method in ("GET", "HEAD") and not destination.count("PUT") else None
    await sleep(300)
    assert destination.count("PUT")
    assert destination.tags[PATH] == {TAG: built.digest}


async def test_a_lost_tag_is_not_restored_before_what_pods_run_has_an_anchor(sim, publish, destination):
    old = publish(APP)
    await sim.run(mirror(driftPolicy="Ignore"), runs(old))
    await sim.stop()
    # A copy that failed at its very end has written the tag, so no record knows of it.
    new = destination.push(f"{PATH}:{TAG}", publish(APP))
    del destination.tags[PATH][TAG]
    del destination.manifests[PATH][old.digest]
    await sim.run(runs(new, "q", minute=1), seconds=60)
    assert destination.tags[PATH][TAG] == old.digest
    assert destination.tags[PATH][anchor(new)] == new.digest


@pytest.mark.parametrize("lister", ["mirror.test/m/a.io", "alias.test/m/a.io", "second.test/m/a.io"])
async def test_no_copy_vouches_for_itself_or_for_another(sim, publish, destination, lister):
    built = publish(APP)
    sim.registries["alias.test"] = destination
    mirrors = mirror(cleanup=KEEP), mirror("second", "second.test/m", cleanup=KEEP)
    await sim.run(*mirrors, alternative("a.io", lister), pod(f"a.io/app@{built.digest}"), seconds=30)
    drop(sim, built)
    sim.delete_pod()
    await sleep(300)
    assert destination.tags[PATH] == {anchor(built): built.digest}


async def test_a_private_image_is_checked_with_its_recorded_secret(sim, publish, destination):
    publish(APP)
    sim.registries["a.io"].login = basic("s3cret")
    secret = pull_secret("own", {"a.io": "s3cret"}, "default")
    await sim.run(mirror(cleanup=KEEP), secret, pod(APP, secrets=["own"]))
    await sim.stop()
    sim.delete_pod()
    await sim.run(seconds=130)
    assert destination.all_tags() == set()


@pytest.mark.parametrize("layout", ["Nested", "Flat"])
async def test_a_copy_that_an_old_revision_kept_goes_after_a_restart(sim, publish, destination, layout):
    publish(APP)
    revision = workload("Deployment", APP, name="old") | {"kind": "ReplicaSet"}
    await sim.run(mirror(destination={"layout": layout}, trackWorkloads=True, cleanup=KEEP), pod(APP), revision)
    sim.delete_pod()
    await sleep(130)
    await sim.restart()
    await sleep(130)
    assert len(destination.all_tags()) == 1
    sim.api.delete("replicasets", "old", "default")
    await sleep(130)
    assert destination.all_tags() == set()


async def test_200_due_copies_go_within_one_scan_interval_and_cost_no_pull(sim, publish_apps, destination):
    random.seed(0)  # A watch is then renewed in the middle of a repository's sweep.
    sim.configure("registries: {default: {copy: {mode: Adaptive}}}")
    await sim.run(mirror(cleanup=KEEP), pod(*publish_apps(200)), seconds=60)
    assert len(destination.all_tags()) == 200
    origin = sim.registries["a.io"]
    origin.limits.append(PullQuota())
    origin.calls.clear()
    sim.delete_pod()
    await sleep(10 + 3600 + 120)
    assert destination.all_tags() == set()
    assert origin.count("GET", "/manifests/") == 0


@pytest.mark.parametrize("policy", ["FollowPods", "Sync"])
async def test_what_a_tag_leaves_is_anchored_until_its_pods_have_gone(sim, publish, destination, policy):
    old = publish(APP, built=images.multi_arch())
    await sim.run(mirror(driftPolicy=policy, cleanup=KEEP | {"retention": "100s"}), runs(old))
    new = publish(APP, built=images.multi_arch())
    drop(sim, old)
    sim.apply(runs(new, "new", minute=1))
    await sleep(300)
    await sim.restart()
    await sleep(300)
    assert destination.tags[PATH] == {TAG: new.digest, anchor(old): old.digest}
    assert destination.times("PUT", anchor(old))[0] < destination.times("PUT", TAG)[-1]
    assert sim.events("OrphanTagFound") == []
    sim.delete_pod()
    await sleep(99)
    assert anchor(old) in destination.tags[PATH]
    await sleep(70)
    assert destination.tags[PATH] == {TAG: new.digest}


async def test_the_anchor_of_a_pin_stays_while_a_pod_runs_its_digest_by_the_tag(sim, publish, destination):
    publish(APP)
    await sim.run(mirror(driftPolicy="Ignore", cleanup={"retention": "100s"}), pod(APP))
    new = publish(APP)
    sim.apply(running(pod(APP), new.digest), pod(f"{APP}@{new.digest}", name="pinned"))
    await sleep(60)
    sim.delete_pod("pinned")
    await sleep(600)
    assert new.digest in destination.tags[PATH].values()
    await sim.restart()
    await sleep(600)
    assert new.digest in destination.tags[PATH].values()
    sim.delete_pod()
    await sleep(600)
    assert new.digest not in destination.tags[PATH].values()


async def test_what_pods_pulled_from_a_tag_that_an_earlier_release_moved_gets_an_anchor(sim, publish, destination):
    old = destination.push(f"{PATH}:{TAG}", images.image())
    new = destination.push(f"{PATH}:{TAG}", publish(APP))
    await sim.run(mirror(driftPolicy="Sync"), running(rewritten_pod(APP, f"mirror.test/{PATH}:{TAG}"), old.digest))
    assert destination.tags[PATH] == {TAG: new.digest, anchor(old): old.digest}


@pytest.mark.parametrize("child", [1, 2], ids=["a platform", "an attestation"])
@pytest.mark.parametrize("part", ["blobs", "manifests"])
async def test_what_the_nodes_can_pull_stays_when_another_part_is_lost(sim, publish, destination, child, part):
    built = publish(APP, built=images.attested("amd64", "arm64"))
    await sim.run(mirror(), node("n", "amd64"), runs(built))
    lost = built.children[child]
    del getattr(destination, part)[PATH][lost.digest if part == "manifests" else list(lost.blobs)[-1]]
    drop(sim, built)
    publish(APP, built=images.multi_arch())
    await sleep(300)
    assert destination.tags[PATH] == {TAG: built.digest}
    assert sim.record(APP)["protected"] is True
    assert [each["ref"] for each in sim.status()["partialImages"]] == [APP]
    publish("a.io/app:back", built=built)
    await sleep(600)
    assert "problem" not in sim.record(APP)


@pytest.mark.parametrize("newer_pods_stay", [True, False])
async def test_a_copy_never_leaves_what_the_origins_tag_names(sim, publish, destination, newer_pods_stay):
    cached, current = publish(APP), publish(APP)
    await sim.run(mirror(driftPolicy="FollowPods"), runs(current))
    sim.apply(runs(cached, "cached", minute=9))
    if not newer_pods_stay:
        sim.delete_pod()
    await sleep(300)
    assert destination.tags[PATH] == {TAG: current.digest}
    assert sim.record(APP)["protected"] is newer_pods_stay


async def test_a_copy_follows_the_origins_tag_back(sim, publish, destination):
    cached, current = publish(APP), publish(APP)
    await sim.run(mirror(driftPolicy="FollowPods"), runs(current))
    sim.apply(runs(cached, minute=9))
    await sleep(100)
    publish(APP, built=cached)
    await sleep(300)
    assert destination.tags[PATH][TAG] == cached.digest


@pytest.mark.parametrize("is_copied", [True, False])
async def test_one_namespaces_alternative_decides_no_shared_copy(sim, publish, destination, is_copied):
    other = publish("a.io/app:other", "b.io/app:1")
    own = publish(APP)
    sim.namespace("team", team="a")
    await sim.run(mirror(driftPolicy="FollowPods"), *([runs(own)] if is_copied else []))
    tagged = publish(APP)
    rerouted = rewritten_pod(APP, "b.io/app:1", "ImageAlternative/alt", namespace="team")
    sim.apply(alternative("a.io", "b.io", namespaceSelector=selector(team="a")))
    sim.apply(running(rerouted, other.digest, "2026-01-02T00:00:00Z"))
    await sleep(300)
    assert destination.tags[PATH] == {TAG: (own if is_copied else tagged).digest}
    assert sim.record(APP)["protected"] is True


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("end", ["the Job ends", "the container waits on a pull"])
@pytest.mark.parametrize("is_copied", [True, False])
async def test_a_digest_that_ran_for_a_moment_is_remembered_until_it_is_copied(
    sim, publish, destination, restarts, end, is_copied
):
    sim.configure("registries: {default: {copy: {interval: 100s}, check: {interval: 100s}}}")
    old = publish(APP)
    await sim.run(mirror(driftPolicy="FollowPods"), *([runs(old)] if is_copied else []), seconds=110)
    brief = publish(APP)
    sim.apply(runs(brief, "job", minute=1))
    await sleep(10)
    publish(APP)
    if end == "the Job ends":
        sim.delete_pod("job")
    else:
        sim.apply(runs(brief, "job", state=WAITING, lastState={"terminated": {"startedAt": "2026-01-01T00:01:00Z"}}))
    await sleep(1)
    if restarts:
        await sim.restart()
    await sleep(500)
    assert destination.tags[PATH][TAG] == brief.digest


async def test_a_first_copy_prefers_an_alternative_that_has_what_runs(sim, publish, destination):
    ran = publish("b.io/app:1")
    publish(APP)
    await sim.run(mirror(), alternative("a.io", "b.io"), runs(ran), seconds=40)
    assert destination.tags[PATH] == {TAG: ran.digest}


async def moved_by_a(sim, publish, cleanup_of_a, cleanup_of_b):
    """Two mirrors share a tag. One moves it while a pod runs the old digest, which the origin drops."""
    old = publish(APP)
    mirrors = mirror("a", driftPolicy="Sync", cleanup=cleanup_of_a), mirror("b", cleanup=cleanup_of_b)
    await sim.run(*mirrors, runs(old), seconds=30)
    drop(sim, old)
    sim.apply(runs(publish(APP), "new", minute=1))
    await sleep(100)
    return old


async def test_an_anchor_outlives_the_mirror_that_wrote_it_and_then_goes(sim, publish, destination):
    old = await moved_by_a(sim, publish, {"onDelete": "Delete"}, KEEP)
    sim.api.delete("imagemirrors", "a")
    await sleep(200)
    assert anchor(old) in destination.tags[PATH]
    sim.delete_pod()
    await sleep(100)
    assert list(destination.tags[PATH]) == [TAG]


async def test_a_shared_tags_anchor_waits_for_the_longer_retention(sim, publish, destination):
    old = await moved_by_a(sim, publish, {"retention": "10s"}, {"enabled": False})
    sim.delete_pod()
    await sleep(200)
    assert anchor(old) in destination.tags[PATH]
    assert [each["totals"]["images"] for each in (await sim.kuik_images())["mirrors"]] == [2, 2]


async def test_an_anchor_stands_for_each_tag_that_has_left_it(sim, publish):
    old = publish(APP, "a.io/app:stable")
    await sim.run(mirror(driftPolicy="Sync"), running(pod(APP, "a.io/app:stable"), old.digest), seconds=40)
    publish(APP, "a.io/app:stable")
    await sleep(100)
    assert sim.record(f"a.io/app@{old.digest}")["anchorOf"] == [TAG, "stable_test-1"]


async def test_an_image_that_has_turned_private_is_checked_with_its_last_pods_secret(sim, publish, destination):
    publish(APP)
    await sim.run(mirror(cleanup=KEEP), pod(APP))
    sim.registries["a.io"].login = basic("s3cret")
    sim.apply(pull_secret("own", {"a.io": "s3cret"}, "default"), pod(APP, secrets=["own"]))
    await sleep(10)
    sim.delete_pod()
    await sleep(200)
    assert destination.all_tags() == set()


async def test_a_rollback_under_sync_does_not_wait_for_its_turn_among_the_drift_checks(
    sim, publish, publish_apps, destination
):
    old = publish(APP)
    await sim.run(mirror(driftPolicy="Sync"), runs(old), pod(*publish_apps(20), name="many"), seconds=150)
    sim.apply(runs(publish(APP), minute=1))
    await sleep(400)
    sim.apply(runs(publish(APP, built=old), minute=9))
    await sleep(30)
    assert destination.tags[PATH][TAG] == old.digest or not sim.record(APP)["protected"]


@pytest.mark.parametrize("tag", ["has moved on", "is deleted"])
async def test_a_copy_comes_back_from_a_digest_that_only_a_cache_had(sim, publish, destination, tag):
    cached, current = publish(APP), publish(APP)
    await sim.run(mirror(driftPolicy="FollowPods"), runs(current))
    publish(APP) if tag == "has moved on" else sim.registries["a.io"].tags.clear()
    sim.apply(runs(cached, "cached", minute=9))
    await sleep(100)
    sim.delete_pod("cached")
    await sleep(100)
    assert (destination.tags[PATH][TAG], sim.record(APP)["protected"]) == (current.digest, True)


@pytest.mark.parametrize("has_first_pod_gone", [False, True])
@pytest.mark.parametrize("policy", ["FollowPods", "Ignore"])
async def test_old_content_does_not_become_the_newest_under_another_of_its_digests(
    sim, publish, destination, policy, has_first_pod_gone
):
    """A runtime reports an index or one of its children, and nodes of two platforms report two children."""
    old = publish(APP, built=images.multi_arch())
    await sim.run(mirror(driftPolicy=policy), runs(old.children[0]))
    new = publish(APP, built=images.multi_arch())
    sim.apply(runs(new, "new", minute=1), runs(old, "cached", minute=2))
    if has_first_pod_gone:
        sim.delete_pod()
    await sleep(200)
    expected = (new.digest, True) if policy == "FollowPods" else (old.digest, False)
    assert (destination.tags[PATH][TAG], sim.record(APP)["protected"]) == expected


@pytest.mark.parametrize("policy", ["FollowPods", "Ignore"])
async def test_a_restart_does_not_make_old_content_from_a_cache_the_newest(sim, publish, destination, policy):
    old = publish(APP)
    await sim.run(mirror(driftPolicy=policy), runs(old))
    new = publish(APP)
    sim.registries["a.io"].fault = lambda _, path: 503 if "/blobs/" in path else None
    sim.apply(runs(new, "new", minute=1), runs(old, "cached", minute=2))
    sim.delete_pod()
    await sleep(200)
    assert sim.record(APP)["reason"] == "Outdated"
    await sim.restart()
    await sleep(200)
    assert sim.record(APP).get("reason") == "Outdated"


@pytest.mark.parametrize("unseen", ["the records are lost", "the reconciler is down", "kuik is not installed yet"])
@pytest.mark.parametrize("policy", ["FollowPods", "Ignore", "Warn"])
async def test_the_origins_tag_tells_the_newest_digest_where_the_first_old_pod_went_unseen(
    sim, publish, destination, policy, unseen
):
    old = publish(APP)
    if unseen != "kuik is not installed yet":
        await sim.run(mirror(driftPolicy=policy), runs(old))
        await sim.stop()
        sim.delete_pod()
    if unseen == "the records are lost":
        sim.lose_records()
    new = publish(APP)
    sim.apply(mirror(driftPolicy=policy), runs(new, "new", minute=1), runs(old, "cached", minute=2))
    await sim.start()
    is_new_copied = policy == "FollowPods" or unseen == "kuik is not installed yet"
    expected = (new.digest, None) if is_new_copied else (old.digest, "Outdated")
    for _ in ("the first leader", "the next"):
        await sleep(200)
        assert (destination.tags[PATH][TAG], sim.record(APP).get("reason")) == expected
        await sim.restart()


async def test_a_command_that_verifies_asks_the_origins_tag_for_the_newest_digest(sim, publish):
    old = publish(APP)
    await sim.run(mirror(), runs(old))
    await sim.stop()
    sim.delete_pod()
    sim.apply(runs(publish(APP), "new", minute=1), runs(old, "cached", minute=2))
    assert [each["image"] for each in (await sim.kuik_status(verify=True))["exposed"]] == [APP]


async def test_the_origin_is_asked_once_about_a_digest_that_really_is_older(sim, publish):
    old, new = publish(APP), publish(APP)
    asked = []
    sim.registries["a.io"].fault = lambda _, path: asked.append(path)
    await sim.run(mirror(), runs(old), runs(new, "new", minute=1), seconds=2000)
    assert sum(old.digest in path for path in asked) == 1
    assert sim.record(APP)["protected"] is True


async def test_a_copy_that_ends_after_its_retention_keeps_its_origin_and_goes(sim, publish, destination):
    publish(APP, built=images.multi_arch())
    destination.delay = lambda path: 25 * ("/uploads/" in path)
    await sim.run(mirror(cleanup=KEEP, destination={"layout": "Flat"}), pod(APP), seconds=12)
    sim.delete_pod()
    await sleep(600)
    assert destination.count("PUT", TAG) >= 1
    assert (destination.all_tags(), sim.records()) == (set(), {})
