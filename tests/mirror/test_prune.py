"""`kuik prune` with the reconciler and the webhook, on a virtual clock. A mirror has its defaults unless it says so."""

import asyncio
from asyncio import sleep

import msgspec
import pytest

from kuik.cli.prune.page import page
from kuik.cli.prune.pruning import prune
from kuik.cli.prune.selection import PruneChoice, parse_image
from kuik.cluster.api import ApiError
from kuik.copies import prune_requests
from kuik.copies.prune_requests import REQUEST_LIFETIME, PruneRequest, write_requests
from kuik.documents.timestamps import format_time
from kuik.images.reference import parse_reference
from kuik.resources.model import PREFLIGHT, PRUNE
from kuik.resources.reservations import with_reservations
from tests.support import images
from tests.support.objects import mirror, pod, rewritten_pod, running, selector, workload
from tests.support.simulation import PACE

pytestmark = pytest.mark.looptime
APP = "a.io/app:1"
COPY = "mirror.test/m/a.io/app:1_test-1"
REPOSITORY = "m/a.io/app"
TAG = "1_test-1"
SHORT = {"retention": "100s"}


@pytest.fixture(autouse=True)
def hourly_scans(sim):
    sim.configure("registries: {default: {copy: {interval: 5s}, check: {interval: 5s}}}")


@pytest.fixture
def unused(sim, publish):
    """Starts with the copy of an image whose pod has just gone."""

    async def start(*mirrors, image=APP, built=None):
        built = publish(APP, built=built or images.multi_arch())
        await sim.run(pod(image), *(mirrors or [mirror()]))
        sim.delete_pod()
        await sleep(5)
        return built

    return start


async def run_prune(sim, image=None, *, older_than=None, yes=False, timeout=60):
    choice = PruneChoice(image and parse_image(image), older_than)
    async with sim.snapshot(asks_registries=False, trusts_records=True) as snapshot:
        return await prune(snapshot, choice, lambda *_: None, sim.clock.wall, deletes=yes, timeout=timeout)


async def states(sim, *arguments, **options):
    return [each.state for each in (await run_prune(sim, *arguments, **options)).copies]


def tags(destination):
    return set(destination.tags[REPOSITORY])


def lose_upstream(sim):
    sim.registries["a.io"].tags["app"].clear()
    sim.registries["a.io"].manifests["app"].clear()


def annotate(sim, text, name=PRUNE):
    sim.api.change("imagemirrors", "prod", {"metadata": {"annotations": {name: text}}})


def annotation(sim):
    return sim.api.get("imagemirrors", "prod")["metadata"].get("annotations", {}).get(PRUNE)


def request_for(sim, **changes):
    record = sim.records()[COPY]
    expires = format_time(sim.clock.wall() + REQUEST_LIFETIME)
    request = PruneRequest(COPY, record["content"]["digest"], record["unusedSince"], expires)
    return write_requests([msgspec.structs.replace(request, **changes)])


async def test_last_copies_and_orphans_are_listed_and_go_with_yes(sim, unused, publish, destination):
    publish(f"mirror.test/{REPOSITORY}:old_test-1", f"mirror.test/{REPOSITORY}:old_other")
    sim.configure(PACE)
    await unused(mirror(cleanup=SHORT))
    lose_upstream(sim)
    await sleep(60)
    assert [each.kind for each in (await run_prune(sim)).copies] == ["orphan"]
    await sleep(560)

    listing = await run_prune(sim)
    text = "\n".join(page(listing, PruneChoice(), sim.clock.wall(), deletes=False))
    assert [(each.kind, each.at_sources) for each in listing.copies] == [
        ("lastCopy", "unavailable"),
        ("orphan", "unavailable"),
    ]
    assert "last copy, no source has it; " in text
    assert "unused for 10 minutes" in text
    assert "Total: 2 tags of " in text
    assert listing.prunable.size == sum(each.size for each in listing.copies)
    assert await states(sim, older_than=3600, yes=True) == []
    assert destination.count("DELETE") == 0

    assert (await run_prune(sim, older_than=300, yes=True)).deleted == listing.prunable
    assert tags(destination) == {"old_other"}
    assert annotation(sim) is None
    assert sim.records() == {}


async def test_a_last_copy_says_when_its_sources_could_not_tell(sim, unused):
    await unused(mirror(cleanup=SHORT))
    sim.registries["a.io"].fault = lambda *_: "down"
    await sleep(3700)
    assert [each.at_sources for each in (await run_prune(sim)).copies] == ["unknown"]


@pytest.mark.parametrize("deletes_tags", [True, False])
@pytest.mark.parametrize("name", [APP, "a.io/app", "a.io/app@{digest}", COPY])
async def test_a_named_image_goes_at_once_and_is_not_copied_back(sim, unused, destination, name, deletes_tags):
    destination.deletes_tags = deletes_tags
    built = await unused()
    assert await states(sim, name.format(digest=built.digest), yes=True, timeout=5) == ["deleted"]
    await sleep(100)
    await sim.restart()
    await sleep(100)
    assert tags(destination) == set()
    assert sim.records() == {}
    assert sim.events("ImageDeleted") == [f"Deleted {COPY} (pruned)"]


@pytest.mark.parametrize("name", ["a.io/app:2", "a.io/ap", "b.io/app:1", f"a.io/app@sha256:{'b' * 64}"])
async def test_another_name_takes_nothing(sim, unused, name):
    await unused()
    assert await states(sim, name, yes=True) == []


@pytest.mark.parametrize("is_pinned", [False, True])
async def test_a_withdrawn_image_is_not_offered_and_returns_only_from_a_source(
    sim, unused, publish, destination, is_pinned
):
    built = images.multi_arch()
    image = f"{APP}@{built.digest}" if is_pinned else APP
    await unused(image=image, built=built)
    lose_upstream(sim)
    assert await states(sim, APP, yes=True) == ["deleted"]
    assert await sim.image_for(image) == image
    sim.apply(pod(image))
    await sleep(60)
    assert tags(destination) == set()
    publish(APP, built=built)
    await sleep(600)
    assert len(tags(destination)) == 1


async def test_a_manifest_that_another_cluster_has_stays_and_gets_no_tag_back(sim, unused, publish, destination):
    built = await unused()
    publish(f"mirror.test/{REPOSITORY}:1_other", built=built)
    lose_upstream(sim)
    assert await states(sim, APP, yes=True) == ["deleted"]
    sim.apply(pod(APP))
    await sleep(60)
    assert destination.tags[REPOSITORY] == {"1_other": built.digest}


async def test_an_image_whose_last_pod_was_pinned_to_the_copy_can_go_at_once(sim, publish, destination):
    built = publish(APP)
    publish(f"mirror.test/{REPOSITORY}:old_test-1")
    pinned = f"a.io/app@{built.digest}"
    await sim.run(mirror(), rewritten_pod(pinned, f"mirror.test/{REPOSITORY}@{built.digest}"))
    await sim.restart()
    await sleep(10)
    sim.delete_pod()
    await sleep(5)
    assert await states(sim, pinned, yes=True) == ["deleted"]


async def test_an_image_goes_with_its_former_content_from_every_mirror(sim, publish, destination):
    old = publish(APP)
    mirrors = (mirror(), mirror("same"), mirror("flat", "other.test/m", {"layout": "Flat"}))
    await sim.run(*mirrors, running(pod(APP), old.digest), seconds=30)
    new = publish(APP)
    sim.apply(running(pod(APP, name="new"), new.digest, started="2026-02-01T00:00:00Z"))
    await sleep(120)
    sim.delete_pod("new")
    await sleep(5)
    assert await states(sim, f"a.io/app@{old.digest}") == ["needed"] * 2
    sim.delete_pod()
    await sleep(5)
    report = await run_prune(sim, APP, yes=True)
    assert sorted(each.kind for each in report.copies if each.state == "deleted") == ["anchor"] * 2 + ["copy"] * 2
    await sleep(100)
    assert destination.all_tags() == set()
    assert sim.registries["other.test"].all_tags() == set()


def controller_revision():
    item = workload("StatefulSet", APP)
    return {"kind": "ControllerRevision", "metadata": item["metadata"], "data": {"spec": item["spec"]}}


NEEDS = {
    "default/Pod/p": pod(APP),
    "default/Pod/on-the-copy": pod(COPY, name="on-the-copy"),
    "default/CronJob/web": workload("CronJob", APP),
    "default/Deployment/web": workload("Deployment", COPY),
    "default/ReplicaSet/web": workload("ReplicaSet", APP),
    "default/ControllerRevision/web": controller_revision(),
    "spec.images of ImageMirror/same": mirror("same", images=[APP], podSelector=selector(nobody="here")),
}


@pytest.mark.parametrize("tracks_workloads", [True, False])
@pytest.mark.parametrize("who", NEEDS)
async def test_what_is_needed_is_refused_with_who_needs_it(sim, unused, destination, who, tracks_workloads):
    await unused(mirror(trackWorkloads=tracks_workloads))
    sim.apply(NEEDS[who])
    (copy,) = (await run_prune(sim, APP, yes=True)).copies
    assert copy.state == "needed"
    assert copy.needed_by == [who]
    assert destination.count("DELETE") == 0


async def test_a_reservation_is_a_need(sim, unused):
    await unused()
    annotate(sim, with_reservations("", {parse_reference(APP): sim.clock.wall() + 600}, 0), PREFLIGHT)
    assert (await run_prune(sim, APP, yes=True)).copies[0].needed_by == ["a reservation on ImageMirror/prod"]


async def test_a_repository_of_which_one_tag_is_needed_stays_whole(sim, unused, publish):
    publish("a.io/app:2")
    await unused(mirror(), pod("a.io/app:2", name="other"))
    assert await states(sim, "a.io/app", yes=True) == ["kept", "needed"]
    assert await states(sim, "a.io/app", older_than=1, yes=True) == ["deleted"]


async def test_nothing_is_requested_when_a_kind_cannot_be_listed(sim, unused):
    await unused(mirror(trackWorkloads=False))
    sim.api.forbidden.add(("cronjobs", None))
    with pytest.raises(ApiError):
        await run_prune(sim, APP, yes=True)
    assert annotation(sim) is None


async def test_nothing_is_requested_without_a_reconciler(sim, unused):
    await unused()
    await sim.stop()
    assert not (await run_prune(sim, APP, yes=True)).has_reconciler
    assert annotation(sim) is None


@pytest.mark.parametrize("others", [[], [mirror("same")]], ids=["alone", "beside a mirror with cleanup"])
async def test_a_mirror_without_cleanup_keeps_its_copies(sim, unused, destination, others):
    await unused(mirror(cleanup={"enabled": False}), *others)
    (copy,) = (await run_prune(sim, APP, yes=True)).copies
    assert "ImageMirror/prod has cleanup.enabled: false" in copy.message
    annotate(sim, request_for(sim))
    await sleep(60)
    assert tags(destination) == {TAG}


async def test_a_registry_that_refuses_is_reported_and_tried_again_on_the_next_request(sim, unused, destination):
    await unused()
    destination.deletes = False
    (copy,) = (await run_prune(sim, APP, yes=True)).copies
    assert copy.state == "refused"
    assert "RegistryDeleteUnsupported" in copy.message
    await sleep(REQUEST_LIFETIME)
    assert annotation(sim) is None
    destination.deletes = True
    assert await states(sim, APP, yes=True) == ["deleted"]


async def test_a_request_waits_for_the_lease_and_outlives_a_restart(sim, unused, destination):
    await unused()
    sim.has_lease = False
    assert await states(sim, APP, yes=True, timeout=20) == ["pending"]
    assert tags(destination) == {TAG}
    await sim.stop()
    sim.has_lease = True
    await sim.run(seconds=10)
    assert tags(destination) == set()
    assert annotation(sim) is None


async def test_a_pod_that_comes_and_goes_makes_a_request_void(sim, unused, destination):
    await unused()
    old_request = request_for(sim)
    destination.fault = lambda method, path: 503 if "tags/list" in path else None
    pruning = asyncio.create_task(states(sim, APP, yes=True))
    await sleep(3)
    sim.apply(pod(APP))
    await sleep(0.1)
    sim.delete_pod()
    destination.fault = lambda *_: None
    assert await pruning == ["kept"]
    annotate(sim, old_request)
    await sleep(60)
    assert tags(destination) == {TAG}
    assert annotation(sim) is None


@pytest.mark.parametrize("change", [{"expires": format_time(1)}, {"digest": f"sha256:{'b' * 64}"}], ids=str)
async def test_a_request_that_does_not_apply_is_removed(sim, unused, destination, change):
    await unused()
    annotate(sim, request_for(sim, **change))
    await sleep(10)
    assert tags(destination) == {TAG}
    assert annotation(sim) is None


async def test_a_tag_that_has_moved_behind_the_records_back_stays(sim, unused, publish, destination):
    await unused()
    publish(COPY)
    await run_prune(sim, APP, yes=True)
    assert tags(destination) == {TAG}


async def test_a_malformed_annotation_deletes_nothing_and_is_overwritten(sim, unused, destination):
    await unused()
    annotate(sim, request_for(sim).replace("}]", "},1]"))
    await sleep(60)
    assert tags(destination) == {TAG}
    assert await states(sim, APP, yes=True) == ["deleted"]


async def test_a_copy_that_is_lost_already_is_not_repaired_after_its_withdrawal(sim, unused, destination):
    await unused()
    destination.tags[REPOSITORY].clear()
    assert await states(sim, APP, yes=True) == ["deleted"]
    await sim.restart()
    await sleep(60)
    assert tags(destination) == set()


@pytest.mark.parametrize("delay", [0, 0.1, 0.5, 1, 2])
async def test_a_leader_that_dies_just_after_the_deletion_is_not_undone(sim, unused, destination, delay):
    await unused()
    untagged = asyncio.Event()
    destination.before_untag = lambda *_: untagged.set()
    annotate(sim, request_for(sim))
    await untagged.wait()
    await sleep(delay)
    await sim.restart()
    await sleep(120)
    assert tags(destination) == set()
    assert sim.records() == {}


async def test_more_copies_than_the_annotation_holds_go_in_batches(sim, unused, publish, destination, monkeypatch):
    monkeypatch.setattr(prune_requests, "MAX_BYTES", 500)
    for number in range(7):
        publish(f"mirror.test/{REPOSITORY}:old{number}_test-1")
    await unused()
    await sim.restart()
    await sleep(10)
    assert await states(sim, yes=True) == ["deleted"] * 7
    assert tags(destination) == {TAG}


async def test_a_mirror_that_is_deleted_with_its_tags_says_that_last_copies_stay(sim, unused, destination):
    await unused(mirror(cleanup={"onDelete": "Delete"}))
    lose_upstream(sim)
    sim.api.delete("imagemirrors", "prod")
    await sleep(60)
    assert sim.api.get("imagemirrors", "prod") is None
    assert tags(destination) == {TAG}
    (note,) = sim.events("LastCopiesKept")
    assert "leaves 1 of this cluster's tags at mirror.test/m" in note
