"""A namespace gets no login that its pods do not need, and gets none before they do."""

from asyncio import sleep

import pytest

from tests.support import images
from tests.support.objects import (
    attached,
    auth,
    basic,
    failing_to_pull,
    mirror,
    pod,
    pull_secret,
    rewritten_pod,
    selector,
)
from tests.support.simulation import PACE
from tests.syncer.test_injection import APP, COPY, HELD, NAME, held, run

pytestmark = pytest.mark.looptime
OLD_COPY = "old.test/m/a.io/app:1_test-1"
OLD_LOGIN = pull_secret("old", {"old.test": "old-s3cret", "mirror.test": "old-s3cret"})
COPY_FROM = [{"path": "old.test/m", "layout": "Nested"} | auth("old")]


def smallest(**spec):
    return mirror(destination={"pull": auth("reader"), "manage": auth("reader")}, **spec)


@pytest.mark.parametrize(("pull", "policy"), [(attached("reader"), "OnFailure"), (auth("reader"), "Always")])
async def test_an_earlier_mirrors_login_is_there_only_while_a_pod_was_sent_to_it(sim, pull, policy):
    moving = mirror(destination={"pull": pull}, rewritePolicy=policy, copyFrom=COPY_FROM)
    await run(sim, OLD_LOGIN, moving, pod(OLD_COPY, name="by-hand", secrets=[NAME]))
    assert held(sim) == HELD
    sim.apply(rewritten_pod(APP, OLD_COPY, secrets=[NAME]))
    await sleep(1)
    assert held(sim) == HELD | {"old.test/m/": "old-s3cret"}
    sim.delete_pod()
    await sleep(1000)
    assert held(sim) == HELD


async def test_an_earlier_mirrors_login_does_not_stand_in_for_a_missing_pull_login(sim):
    same_path = [{"path": "mirror.test/m", "layout": "EnixV2"} | auth("old")]
    await run(sim, OLD_LOGIN, mirror(rewritePolicy="Always", copyFrom=same_path), rewritten_pod(APP, COPY))
    assert held(sim) is None


@pytest.mark.parametrize("was_emptied", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_mirror_that_routes_nothing_gives_its_login_to_nobody(sim, was_emptied, restarts):
    await run(sim, smallest(rewritePolicy="OnFailure" if was_emptied else "None"))
    sim.apply(smallest(rewritePolicy="None"))
    await sleep(2)
    sim.apply(rewritten_pod(APP, COPY, secrets=[NAME]))
    if restarts:
        await sim.start_syncer()
    await sleep(700)
    assert held(sim) == ({} if was_emptied else None)


async def test_pods_that_run_its_copies_keep_the_login_of_a_mirror_that_no_longer_routes(sim):
    await run(sim, smallest(), rewritten_pod(APP, COPY, secrets=[NAME]))
    sim.apply(smallest(rewritePolicy="None"))
    await sleep(2000)
    assert held(sim) == HELD
    await sim.start_syncer()
    sim.apply(pull_secret("reader", {"mirror.test": "new"}))
    await sleep(5)
    assert held(sim) == {"mirror.test/m/": "new"}


async def test_the_secret_waits_empty_in_the_selected_namespaces_and_costs_no_write_for_a_pod(sim):
    sim.namespace("default", team="a")
    sim.namespace("outside")
    await run(sim, smallest(namespaceSelector=selector(team="a")))
    assert held(sim) == {}
    assert held(sim, "outside") is None
    sim.api.calls.clear()
    sim.apply(pod(APP, secrets=[NAME]), pod(COPY, name="by-hand", secrets=[NAME]))
    await sleep(1)
    sim.apply(failing_to_pull(pod(APP, secrets=[NAME])))
    await sleep(1)
    assert sim.api.writes("secrets") == []
    sim.api.delete("secrets", NAME, "default")
    await sleep(600)
    assert held(sim) == {}


async def test_no_empty_secret_is_written_while_rescue_is_off(sim):
    sim.configure(PACE + "rescue: {enabled: false}")
    await run(sim, smallest())
    assert held(sim) is None
    sim.configure(PACE)
    await sleep(1)
    assert held(sim) == {}


async def protected_pod(sim):
    """A pod on its origin, which the smallest mirror has copied."""
    sim.registries["a.io"].push("app:1", images.image())
    sim.registries["mirror.test"].login = basic("s3cret")
    await run(sim, smallest())
    admitted = await sim.admit(pod(APP))
    await sim.run(admitted)
    return admitted


def image_of(sim):
    return sim.api.get("pods", "p", "default")["spec"]["containers"][0]["image"]


def fail_pull(sim, message):
    stuck = failing_to_pull(pod(image_of(sim)), f'failed to pull image "{image_of(sim)}": {message}')
    sim.api.change("pods", "p", {"status": stuck["status"]}, "default")


async def test_the_smallest_mirror_rescues_in_place_and_only_then_gives_its_login(sim):
    assert await protected_pod(sim) == pod(APP, secrets=[NAME])
    assert held(sim) == {}
    sim.registries["a.io"].fault = lambda *_: "down"
    fail_pull(sim, "connection refused")
    await sleep(5)
    assert image_of(sim) == COPY
    assert held(sim) == HELD


async def test_a_pull_that_came_before_the_login_does_not_cost_the_pod_its_copy(sim):
    await protected_pod(sim)
    fail_pull(sim, "connection refused")
    await sleep(1)
    fail_pull(sim, "401 Unauthorized")
    await sleep(25)
    assert image_of(sim) == COPY
    await sleep(30)
    assert image_of(sim) == APP


async def test_the_secret_of_a_deleted_mirror_does_not_turn_a_missing_image_into_a_refusal(sim):
    await sim.run(mirror("next"), pod(APP, secrets=[NAME]))
    assert [each["reason"] for each in sim.status(name="next")["failedImageCopies"]] == ["SourceNotFound"]
