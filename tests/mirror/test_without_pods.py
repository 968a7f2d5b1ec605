"""`trackWorkloads` and `spec.images`."""

from asyncio import sleep

import pytest

from tests.support.objects import conditions, mirror, monitor, pod, sample, selector, workload

pytestmark = pytest.mark.looptime
KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")
BRIEF = {"cleanup": {"retention": "10s"}}


async def test_each_kind_of_template_keeps_its_image_until_it_goes(sim, publish, destination):
    publish(*(f"a.io/{kind.lower()}:1" for kind in KINDS), "a.io/other:1")
    tracking = mirror(trackWorkloads=True, podSelector=selector(app="web"), **BRIEF)
    workloads = [workload(kind, f"a.io/{kind.lower()}:1") for kind in KINDS]
    await sim.run(
        tracking,
        mirror("plain", "mirror.test/plain", trackWorkloads=False),
        *workloads,
        workload("Job", "a.io/other:1", name="x"),
        seconds=100,
    )
    await sim.restart()
    await sleep(200)
    assert destination.all_tags() == {f"m/a.io/{kind.lower()}:1_test-1" for kind in KINDS}
    assert (
        sim.status()["images"]["copy"]["standby"],
        sample("kuik_images_without_pod", kind="ImageMirror", name="prod"),
    ) == (5, 5)

    sim.api.delete("cronjobs", "web", "default")
    await sleep(130)
    assert len(destination.all_tags()) == 4
    sim.apply(mirror(trackWorkloads=False, **BRIEF))
    await sleep(130)
    assert destination.all_tags() == set()


async def test_nothing_is_watched_when_every_resource_opts_out(sim):
    await sim.run(mirror(trackWorkloads=False), monitor(trackWorkloads=False))
    assert [path for _, path in sim.api.calls if "/apps/" in path or "/batch/" in path] == []


async def test_while_workloads_cannot_be_read_nothing_is_deleted_and_pods_are_still_served(sim, publish, destination):
    publish("a.io/job:1", "a.io/app:1")
    await sim.run(mirror(trackWorkloads=True, **BRIEF), workload("CronJob", "a.io/job:1"))
    sim.api.forbidden.add(("cronjobs", None))
    sim.apply(pod("a.io/app:1"))
    await sim.restart()
    await sleep(300)
    assert (len(destination.all_tags()), conditions(sim.status())["Ready"]) == (2, "MissingRights")
    sim.api.forbidden.clear()
    await sleep(200)
    assert (len(destination.all_tags()), conditions(sim.status())["Ready"]) == (2, "IsReady")


async def test_listed_images_count_whatever_the_selectors_and_a_bad_one_costs_only_itself(sim, publish, destination):
    publish("a.io/kept:1")
    listed = {"images": ["a.io/kept:1", "a.io/absent:1", "a" * 64], "podSelector": selector(nobody="here")}
    await sim.run(mirror(excludeImages=["**"], **listed, **BRIEF), monitor(**listed), seconds=200)
    assert (destination.all_tags(), conditions(sim.status())["Ready"]) == ({"m/a.io/kept:1_test-1"}, "InvalidConfig")
    (failure,) = sim.status("imagemonitors", "all")["unavailableImages"]
    assert (failure["ref"], failure["pods"]) == ("a.io/absent:1", 0)
    sim.apply(mirror(**BRIEF))
    await sleep(130)
    assert destination.all_tags() == set()


async def test_a_copy_that_a_template_names_stays_and_its_pinned_digest_outlives_a_moved_tag(sim, publish, destination):
    built = publish("a.io/app:1", "a.io/named:1")
    await sim.run(
        mirror(trackWorkloads=True, driftPolicy="Sync", **BRIEF), pod("a.io/app:1", "a.io/named:1"), seconds=30
    )
    copies = (f"mirror.test/m/a.io/app:1_test-1@{built.digest}", "mirror.test/m/a.io/named:1_test-1")
    sim.apply(workload("CronJob", *copies), pod("a.io/app:1"))
    publish("a.io/app:1")
    await sleep(300)
    assert sorted(each == built.digest for each in destination.tags["m/a.io/app"].values()) == [False, True]
    assert destination.tags["m/a.io/named"] == {"1_test-1": built.digest}
