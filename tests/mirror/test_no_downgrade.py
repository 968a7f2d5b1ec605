"""With the smallest mirror, a new pod never gets older content in silence. `b.io` is an alternative of `a.io`."""

import time
from asyncio import sleep

import pytest

from kuik.documents.timestamps import format_time
from tests.support import images
from tests.support.objects import alternative, failing_to_pull, mirror, pod, running, workload

pytestmark = pytest.mark.looptime
APP = "a.io/app:latest"
OTHER = "b.io/app:latest"
COPY = "mirror.test/m/a.io/app:latest_test-1"


def runs(digest, name="p", minute=0):
    return running(pod(APP, name=name), digest, started=f"2026-01-01T00:{minute:02}:00Z")


def dies(sim, *hosts):
    for host in hosts:
        sim.registries[host].fault = lambda *_: "down"


async def start_pod(sim, name="new", digest=None, minute=30):
    """Admits and stores a pod, and returns its image."""
    admitted = await sim.admit(pod(APP, name=name))
    sim.apply(admitted)
    await sleep(1)
    if digest:
        sim.apply(running(admitted, digest, started=f"2026-01-01T00:{minute:02}:00Z"))
        await sleep(1)
    return admitted["spec"]["containers"][0]["image"]


def warnings(sim):
    events = (each for each in sim.api.list("events") if each["reason"] == "ImageContentDiffers")
    return [(each["type"], each["regarding"]["name"], each["note"]) for each in events]


async def test_a_tag_that_was_pushed_again_keeps_its_new_content(sim, publish, destination):
    await sim.run(mirror(), runs(publish(APP).digest))
    new = publish(APP)
    sim.apply(runs(new.digest, "q", minute=1))
    await sleep(30)
    dies(sim, "a.io")
    assert await start_pod(sim, digest=new.digest) == COPY
    assert destination.tags["m/a.io/app"]["latest_test-1"] == new.digest
    assert warnings(sim) == []


async def test_an_always_mirror_follows_the_tag_and_warns_of_nothing(sim, publish, destination):
    await sim.run(mirror(rewritePolicy="Always"), runs(publish(APP).digest))
    new = publish(APP)
    await sleep(60)
    assert await start_pod(sim, digest=new.digest) == COPY
    assert destination.tags["m/a.io/app"]["latest_test-1"] == new.digest
    assert warnings(sim) == []


@pytest.mark.parametrize("policy", ["OnFailure", "Always"])
@pytest.mark.parametrize("drift", [{}, {"driftPolicy": "Ignore"}])
async def test_a_lagging_alternative_goes_behind_an_exact_copy(sim, publish, policy, drift):
    publish(OTHER)
    await sim.run(mirror(**drift), alternative("a.io", "b.io", rewritePolicy=policy), runs(publish(APP).digest))
    dies(sim, "a.io")
    assert await sim.image_for(APP) == COPY


@pytest.mark.parametrize("reported", ["the index", "one platform"])
@pytest.mark.parametrize("is_copied", [True, False])
async def test_an_alternative_that_has_what_runs_keeps_its_place(sim, publish, destination, reported, is_copied):
    built = publish(APP, OTHER, built=images.multi_arch())
    destination.fault = lambda method, _: 403 if method != "GET" and method != "HEAD" and not is_copied else None
    digest = built.digest if reported == "the index" else built.children[0].digest
    await sim.run(mirror(), alternative("a.io", "b.io"), runs(digest))
    dies(sim, "a.io")
    assert await start_pod(sim, digest=digest) == OTHER
    assert warnings(sim) == []


@pytest.mark.parametrize(
    ("spec", "is_still_running", "is_offered"),
    [
        ({}, False, False),
        ({}, True, True),
        ({"driftPolicy": "Ignore"}, False, True),
        ({"driftPolicy": "Warn"}, False, True),
    ],
)
@pytest.mark.parametrize("source", [COPY, OTHER])
async def test_old_content_is_a_last_resort_while_it_runs_and_comes_with_a_warning(
    sim, publish, destination, source, spec, is_still_running, is_offered
):
    old = publish(APP, *([OTHER] if source == OTHER else []))
    await sim.run(mirror(**spec), alternative("a.io", "b.io"), runs(old.digest))
    new = publish(APP)
    dies(sim, "a.io", *(["mirror.test"] if source == OTHER else []))
    sim.apply(runs(new.digest, "q", minute=1))
    if not is_still_running:
        sim.delete_pod()
    await sleep(5)
    await sim.restart()
    await sleep(15)
    assert await start_pod(sim, digest=old.digest if is_offered else None) == (source if is_offered else APP)
    note = f"{source} is {old.digest}, and the newest pods of {APP} run {new.digest}"
    assert warnings(sim) == [("Warning", "new", note)] * is_offered


async def test_an_outdated_copy_goes_behind_an_alternative_that_has_what_runs(sim, publish):
    spec = {"rewritePolicy": "Always", "driftPolicy": "Ignore"}
    await sim.run(mirror(**spec), alternative("a.io", "b.io"), runs(publish(APP).digest))
    sim.apply(runs(publish(APP, OTHER).digest, "q", minute=1))
    await sleep(15)
    dies(sim, "a.io")
    assert await sim.image_for(APP) == OTHER


async def test_rescue_makes_no_downgrade_either_and_the_pod_is_told_why(sim, publish):
    old = publish(APP)
    await sim.run(mirror(), runs(old.digest))
    dies(sim, "a.io")
    new = publish(APP)
    sim.apply(runs(new.digest, minute=1))
    await sleep(5)
    sim.apply(failing_to_pull(pod(APP, name="stuck")))
    await sleep(60)
    assert sim.api.get("pods", "stuck", "default")["spec"]["containers"][0]["image"] == APP
    (note,) = sim.events("OlderContentWithheld")
    assert f"it is {old.digest}, and the newest pods run {new.digest}. driftPolicy: Warn" in note


async def test_a_copy_that_is_ahead_of_its_pods_is_no_downgrade(sim, publish):
    old = publish(APP)
    await sim.run(mirror(driftPolicy="Sync"), runs(old.digest))
    new = publish(APP)
    await sleep(60)
    dies(sim, "a.io")
    assert await start_pod(sim) == COPY
    assert warnings(sim) == [
        ("Warning", "new", f"{COPY} is {new.digest}, and the newest pods of {APP} run {old.digest}")
    ]


async def test_without_a_pod_the_copy_goes_first_and_the_alternative_stays_on_offer(sim, publish):
    publish(APP)
    publish(OTHER)
    await sim.run(mirror(), alternative("a.io", "b.io"), workload("CronJob", APP))
    dies(sim, "a.io")
    assert await sim.image_for(APP) == COPY
    dies(sim, "mirror.test")
    await sleep(60)
    assert await sim.image_for(APP) == OTHER


async def test_an_alternative_that_stands_in_for_an_origin_may_move_the_tag(sim, publish):
    gone = alternative({"repositoryGroup": "a.io", "unavailable": True}, "b.io")
    await sim.run(mirror(), gone, runs(publish(OTHER).digest))
    publish(OTHER)
    assert await sim.image_for(APP) == OTHER


async def test_a_cluster_without_a_mirror_gets_the_warning_too(sim, publish):
    old = publish(OTHER)
    new = publish(APP)
    await sim.run(alternative("a.io", "b.io"), runs(new.digest))
    dies(sim, "a.io")
    for minute, name in enumerate(("first", "second"), 30):
        assert await start_pod(sim, name, old.digest, minute) == OTHER
    note = f"{OTHER} is {old.digest}, and the newest pods of {APP} run {new.digest}"
    assert warnings(sim) == [("Warning", "first", note), ("Warning", "second", note)]


@pytest.mark.parametrize(("minute", "is_warned"), [(30, True), (5, False)])
async def test_a_pod_from_a_time_without_a_leader_is_warned_unless_it_came_before_the_new_content(
    sim, publish, minute, is_warned
):
    old = publish(APP)
    await sim.run(mirror(driftPolicy="Ignore"), runs(old.digest))
    await sim.stop()
    dies(sim, "a.io")
    admitted = await sim.admit(pod(APP, name="new"))
    admitted["metadata"]["creationTimestamp"] = format_time(time.time())
    sim.apply(running(admitted, old.digest, started=f"2026-01-01T00:{minute:02}:00Z"))
    await sim.run(runs(publish(APP).digest, "q", minute=10))
    assert [name for _, name, _ in warnings(sim)] == ["new"] * is_warned


@pytest.mark.parametrize("has_pod", [True, False])
@pytest.mark.parametrize(("policy", "expected"), [("Always", OTHER), ("OnFailure", COPY)])
async def test_an_alternative_whose_tag_has_moved_on_from_what_it_gave_pods_is_no_downgrade(
    sim, publish, policy, expected, has_pod
):
    old = publish(APP, OTHER)
    dies(sim, "a.io")
    await sim.run(mirror(), alternative("a.io", "b.io", rewritePolicy=policy), workload("CronJob", APP))
    assert await start_pod(sim, "p", old.digest) == OTHER
    await sleep(100)
    if not has_pod:
        sim.delete_pod()
    await sleep(5)
    await sim.restart()
    publish(OTHER)
    await sleep(60)
    assert await sim.image_for(APP) == expected
    dies(sim, "mirror.test")
    await sleep(60)
    assert await sim.image_for(APP) == OTHER


@pytest.mark.parametrize("policy", ["Always", "OnFailure"])
@pytest.mark.parametrize("why", ["it has a version tag", "the origin has rolled back"])
async def test_a_lagging_alternative_is_not_offered_for_having_the_newest_digest_too(sim, publish, policy, why):
    newest = publish(*(["b.io/app:2"] if why == "it has a version tag" else [APP, OTHER]))
    await sim.run(mirror(), alternative("a.io", "b.io", rewritePolicy=policy), runs(publish(APP, OTHER).digest))
    publish(APP, built=newest)
    sim.apply(runs(newest.digest, "q", minute=1))
    await sleep(30)
    sim.delete_pod()
    await sleep(30)
    await sim.restart()
    await sleep(60)
    assert await sim.image_for(APP) == APP
    dies(sim, "a.io")
    await sleep(60)
    assert await sim.image_for(APP) == COPY
    dies(sim, "mirror.test")
    await sleep(60)
    assert await sim.image_for(APP) == APP


async def test_a_job_from_a_nodes_cache_withholds_the_copy_only_while_it_runs(sim, publish):
    stale = publish(APP)
    await sim.run(mirror(), workload("CronJob", APP), runs(stale.digest))
    sim.apply(runs(publish(APP).digest, minute=1))
    await sleep(30)
    sim.delete_pod()
    await sim.restart()
    dies(sim, "a.io")
    sim.apply(runs(stale.digest, "job", minute=30))
    await sleep(20)
    sim.delete_pod("job")
    await sleep(20)
    assert await sim.image_for(APP) == COPY


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_workloads_only_pod_is_not_replaced_by_an_older_one(sim, publish, restarts):
    await sim.run(mirror(), workload("Deployment", APP), runs(publish(APP).digest))
    dies(sim, "a.io")
    sim.apply(runs(publish(APP).digest, minute=1))
    await sleep(600)
    sim.delete_pod()
    await sleep(5)
    if restarts:
        await sim.restart()
    await sleep(20)
    assert await sim.image_for(APP) == APP


async def test_a_newer_copy_that_a_pod_runs_stays_protected_when_the_tag_moves_again(sim, publish):
    copied = publish(APP)
    await sim.run(mirror(), runs(images.image().digest), seconds=100)
    dies(sim, "a.io")
    assert await start_pod(sim, digest=copied.digest) == COPY
    assert sim.record(APP)["protected"]
    sim.registries["a.io"].fault = lambda *_: None
    publish(APP)
    await sleep(2000)
    assert sim.record(APP)["protected"]


@pytest.mark.parametrize("is_copy_running", [True, False])
async def test_older_content_from_a_nodes_cache_is_not_followed_once_its_pod_has_gone(
    sim, publish, destination, is_copy_running
):
    cached, copied = publish(APP), publish(APP)
    await sim.run(mirror(), runs(copied.digest), seconds=100)
    sim.apply(runs(cached.digest, "late", minute=5))
    await sleep(100)
    sim.delete_pod("late")
    await sleep(10)
    if not is_copy_running:
        sim.apply(pod(APP, name="pending"))
        sim.delete_pod()
    publish(APP)
    await sleep(2000)
    assert destination.tags["m/a.io/app"]["latest_test-1"] == copied.digest


async def test_a_copy_that_is_newer_than_what_runs_stays_on_offer_when_the_tag_moves_again(sim, publish):
    publish(APP)
    await sim.run(mirror(), runs(images.image().digest), seconds=100)
    publish(APP)
    await sleep(2000)
    await sim.restart()
    await sleep(200)
    dies(sim, "a.io")
    assert await sim.image_for(APP) == COPY
