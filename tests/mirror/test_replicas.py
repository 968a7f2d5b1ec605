"""A new leader counts a workload's replicas together, and must come to what their events would have."""

from asyncio import sleep

import pytest

from tests.support import images
from tests.support.objects import (
    DIGEST,
    alternative,
    failing_to_pull,
    mirror,
    pod,
    rewritten_pod,
    running,
    selector,
)

pytestmark = pytest.mark.looptime
APP = "a.io/app:1"
BY = "ImageAlternative/alt"


def replicas(count):
    """Pods of one image that differ in each thing which replicas need not share."""
    for number in range(count):
        where = {"name": f"p{number}", "namespace": ("default", "other")[number % 2]}
        where["labels"] = {"routed": str(number % 3 > 0), "own": str(number)}
        item = rewritten_pod(APP, "b.io/app:1", BY, **where) if number % 5 == 0 else pod(APP, **where)
        yield failing_to_pull(item) if number % 7 == 0 else running(item, DIGEST, f"2026-01-01T00:00:{number % 60:02}Z")


def counts(sim):
    status = sim.status("imagealternatives", "alt")
    return status["pods"], status["containers"], [each["pods"] for each in status.get("activeFallbacks", ())]


async def test_a_restart_and_a_new_selector_count_what_the_events_did(sim):
    selecting = alternative("a.io", "b.io", podSelector=selector(routed="True"))
    await sim.run(selecting, seconds=3)
    sim.apply(*replicas(90))
    await sleep(3)
    from_events = counts(sim)
    assert from_events[0] == {"tracked": 60, "rewritten": 12}
    sim.apply(alternative("a.io", "b.io"))
    await sleep(3)
    assert counts(sim)[0] == {"tracked": 90, "rewritten": 18}
    sim.apply(selecting)
    await sim.restart()
    await sleep(3)
    assert counts(sim) == from_events
    for item in replicas(89):
        sim.delete_pod(item["metadata"]["name"], item["metadata"]["namespace"])
    await sleep(3)
    assert counts(sim)[0]["tracked"] == 1
    assert counts(sim)[2] == []


async def test_the_first_start_of_each_digest_is_found_among_its_replicas(sim, publish, destination):
    """The old digest's replicas mostly start last, as on nodes that have it cached."""
    old = publish(APP, built=images.image(images.layer()))
    new = publish(APP, built=images.image(images.layer()))
    publish(APP, built=images.image(images.layer()))
    starts = [(old, 2020 if number == 17 else 2026) for number in range(40)] + [(new, 2023)] * 3
    pods = (
        running(pod(APP, name=f"p{number}"), built.digest, f"{year}-01-01T00:00:00Z")
        for number, (built, year) in enumerate(starts)
    )
    await sim.run(mirror(), *pods, seconds=30)
    assert sim.record(APP)["content"]["digest"] == new.digest
