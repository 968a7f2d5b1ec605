"""Two mirrors of one cluster share a repository: `prod` keeps copies for 2 hours, and `ci` for 10 s."""

from asyncio import sleep

import pytest

from tests.support.objects import conditions, mirror, pod, selector

pytestmark = pytest.mark.looptime
REPOSITORY = "m/a.io/app"
PROD_TAG = "prod_test-1"
CI_TAG = "ci_test-1"
HOUR = 3600


def team_mirror(name, **cleanup):
    return mirror(name, podSelector=selector(team=name), cleanup={"keepLastCopy": False} | cleanup)


def team_pod(team, tag, name=None):
    return pod(f"a.io/app:{tag}", name=name or team, labels={"team": team})


def tags(destination):
    return set(destination.tags[REPOSITORY])


@pytest.fixture
def both(sim, publish):
    """Starts with one pod for each mirror, each with a copy of its own."""

    async def start(prod=None, ci=None):
        publish("a.io/app:prod")
        publish("a.io/app:ci")
        sim.configure("registries: {default: {copy: {interval: 10s}}}\nmirror: {destinationScan: {interval: 5m}}")
        mirrors = (
            team_mirror("prod", **{"retention": "2h"} | (prod or {})),
            team_mirror("ci", retention="10s", **ci or {}),
        )
        await sim.run(*mirrors, team_pod("prod", "prod"), team_pod("ci", "ci"), seconds=25)

    return start


async def while_no_leader_runs(sim, *deleted_pods):
    await sleep(5)
    await sim.stop()
    for name in deleted_pods:
        sim.delete_pod(name)
    await sim.start()
    await sleep(5)


async def test_an_orphan_waits_for_the_longest_retention_and_a_mirrors_own_tag_for_its_own(sim, both, destination):
    await both()
    await while_no_leader_runs(sim, "prod")
    sim.delete_pod("ci")
    await sleep(400)
    assert tags(destination) == {PROD_TAG}
    await sleep(2 * HOUR - 420)
    assert tags(destination) == {PROD_TAG}
    await sleep(400)
    assert tags(destination) == set()


@pytest.mark.parametrize("ci_goes_first", [False, True])
async def test_a_tag_that_both_wanted_waits_for_the_longer_retention_across_leaders(
    sim, both, destination, ci_goes_first
):
    await both()
    sim.apply(team_pod("ci", "prod", "twin"))
    await sleep(5)
    assert sim.status(name="ci")["ownTags"] == [f"mirror.test/{REPOSITORY}:{CI_TAG}"]
    if ci_goes_first:
        sim.delete_pod("twin")
    await while_no_leader_runs(sim, "prod")
    await while_no_leader_runs(sim)
    if not ci_goes_first:
        sim.delete_pod("twin")
    await sleep(2 * HOUR - 60)
    assert PROD_TAG in tags(destination)
    await sleep(400)
    assert PROD_TAG not in tags(destination)


async def test_a_short_use_of_an_orphan_does_not_shorten_its_wait(sim, both, destination):
    await both()
    await while_no_leader_runs(sim, "prod")
    sim.apply(team_pod("ci", "prod", "twin"))
    await while_no_leader_runs(sim)
    sim.delete_pod("twin")
    await sleep(1.9 * HOUR)
    assert PROD_TAG in tags(destination)


async def test_a_tag_whose_owner_is_not_known_waits_for_the_longest_retention(sim, both, destination):
    await both()
    await sim.stop()
    sim.api.change("imagemirrors", "ci", {"status": {"ownTags": None}})
    sim.lose_records()
    await sim.run()
    sim.delete_pod("ci")
    await sleep(1.9 * HOUR)
    assert CI_TAG in tags(destination)


@pytest.mark.parametrize("history", ["its pod goes", "no leader runs", "ci uses it too", "ci uses it later"])
async def test_a_mirror_without_cleanup_keeps_its_tags_for_ever(sim, both, destination, history):
    await both(prod={"enabled": False, "retention": "20s"})
    if history == "ci uses it too":
        sim.apply(team_pod("ci", "prod", "twin"))
    if history == "no leader runs":
        await while_no_leader_runs(sim, "prod")
    else:
        sim.delete_pod("prod")
    await sleep(700)
    if history == "ci uses it later":
        sim.apply(team_pod("ci", "prod", "twin"))
    await while_no_leader_runs(sim)
    if history.startswith("ci"):
        sim.delete_pod("twin")
    sim.delete_pod("ci")
    await sleep(1000)
    assert tags(destination) == {PROD_TAG}
    assert "pendingDeletion" not in sim.status(name="ci")
    assert sim.events("OrphanTagFound") == []


@pytest.mark.parametrize("prod", [{}, {"enabled": False}])
async def test_a_purge_leaves_what_may_be_the_other_mirrors(sim, both, destination, prod):
    await both(prod=prod, ci={"onDelete": "Delete"})
    await while_no_leader_runs(sim, "prod")
    sim.api.delete("imagemirrors", "ci")
    await sleep(20)
    assert sim.api.get("imagemirrors", "ci") is None
    assert tags(destination) == {PROD_TAG}


async def test_two_mirrors_that_are_purged_together_leave_nothing(sim, both, destination):
    await both(prod={"onDelete": "Delete"}, ci={"onDelete": "Delete"})
    sim.apply(team_pod("ci", "prod", "twin"))
    await sleep(5)
    for name in ("prod", "ci"):
        sim.api.delete("imagemirrors", name)
    await sleep(30)
    assert sim.api.list("imagemirrors") == []
    assert tags(destination) == set()


@pytest.mark.parametrize("how", ["plainly", "without cleanup", "while invalid", "while no leader runs", "by force"])
async def test_a_warning_names_the_mirror_that_will_sweep_the_kept_tags(sim, both, how):
    await both(prod={"enabled": how != "without cleanup"})
    if how == "while invalid":
        sim.apply(mirror(podSelector=selector(**{"bad key": ""})))
        await sleep(5)
    if how == "while no leader runs":
        await sim.stop()
    if how == "by force":
        sim.api.change("imagemirrors", "prod", {"metadata": {"finalizers": []}})
    sim.api.delete("imagemirrors", "prod")
    if how == "while no leader runs":
        await sim.start()
    await sleep(20)
    (event,) = (each for each in sim.api.list("events") if each["reason"] == "KeptTagsWillBeSwept")
    assert event["type"] == "Warning"
    assert "ImageMirror/prod is deleted and leaves its tags, but ImageMirror/ci" in event["note"]
    assert "unused for 10s" in event["note"]


@pytest.mark.parametrize(("prod", "ci"), [({"onDelete": "Delete"}, {}), ({}, {"enabled": False})])
async def test_no_warning_when_no_kept_tag_will_be_swept(sim, both, prod, ci):
    await both(prod, ci)
    sim.api.delete("imagemirrors", "prod")
    await sleep(20)
    assert sim.api.get("imagemirrors", "prod") is None
    assert sim.events("KeptTagsWillBeSwept") == []


@pytest.mark.parametrize("prod", [{}, {"enabled": False}])
async def test_a_tag_that_changes_hands_while_no_leader_runs_keeps_the_longer_wait(sim, both, destination, prod):
    await both(prod=prod)
    await sim.stop()
    sim.delete_pod("prod")
    await sim.run(team_pod("ci", "prod", "twin"))
    sim.delete_pod("twin")
    await sleep(700)
    assert PROD_TAG in tags(destination)


async def test_one_wrong_404_does_not_make_a_tag_another_mirrors(sim, both, destination):
    await both(prod={"enabled": False, "retention": "20s"})
    sim.delete_pod("prod")
    await sleep(700)
    destination.fault = lambda _, path: 404 if path.endswith(PROD_TAG) else None
    sim.apply(team_pod("ci", "prod", "twin"))
    await sleep(1)
    destination.fault = lambda *_: None
    await sleep(30)
    sim.delete_pod("twin")
    await sleep(400)
    assert PROD_TAG in tags(destination)


async def test_a_mirror_that_keeps_its_tags_outlasts_the_purge_of_the_other(sim, both, destination):
    await both(ci={"onDelete": "Delete"})
    destination.latency = 2
    for name in ("ci", "prod"):
        sim.api.delete("imagemirrors", name)
    await sleep(4)
    assert conditions(sim.status())["DeletionBlocked"] == "OtherMirrorSharesRepository"
    await sleep(60)
    assert sim.api.list("imagemirrors") == []
    assert tags(destination) == {PROD_TAG}


async def test_a_purge_waits_for_an_invalid_mirror_and_says_so(sim, both, destination):
    await both(ci={"onDelete": "Delete"})
    sim.apply(mirror(podSelector=selector(**{"bad key": ""})))
    await sleep(5)
    sim.api.delete("imagemirrors", "ci")
    await sleep(30)
    assert "ImageMirror/prod shares a repository" in str(sim.status(name="ci")["conditions"])
    sim.apply(team_mirror("prod"))
    await sleep(30)
    assert tags(destination) == {PROD_TAG}


async def test_the_warning_also_names_a_mirror_that_has_yet_to_use_the_repository(sim, publish):
    publish("a.io/app:prod")
    await sim.run(team_mirror("prod"), team_mirror("ci"), team_pod("prod", "prod"))
    sim.api.delete("imagemirrors", "prod")
    await sleep(10)
    assert "ImageMirror/ci" in sim.events("KeptTagsWillBeSwept")[0]
