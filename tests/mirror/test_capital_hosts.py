"""The kubelet matches a login to a host as the pod writes it, capitals included."""

from asyncio import sleep

import pytest

from tests.support.objects import auth, basic, failing_to_pull, mirror, pod, pull_secret, sharing_mirror
from tests.support.simulation import PACE

pytestmark = pytest.mark.looptime
WRITTEN = "Reg.Example:5000/app:1"
COPY = "mirror.test/m/reg.example_5000/app:1_test-1"


@pytest.fixture(autouse=True)
def private_origin(sim, publish):
    publish(WRITTEN.lower())
    sim.registries["reg.example:5000"].login = basic("s3cret")
    sim.apply(
        pull_secret("same", {"Reg.Example:5000": "s3cret"}, "default"),
        pull_secret("lower", {"reg.example:5000": "s3cret"}, "default"),
    )


@pytest.mark.parametrize(("secret", "routed"), [("same", WRITTEN), ("lower", COPY)])
async def test_the_origin_is_available_only_with_a_login_of_the_same_spelling(sim, publish, secret, routed):
    publish(COPY)
    sim.apply(mirror())
    assert await sim.image_for(WRITTEN, secrets=[secret]) == routed


async def test_the_reconciler_copies_with_the_pods_login(sim):
    await sim.run(sharing_mirror(), pod(WRITTEN, secrets=["same"]))
    assert sim.copied() == 1


async def test_a_rewritten_pod_keeps_its_spelling_for_the_way_back(sim, publish):
    publish(COPY)
    sim.configure(PACE + "rescue: {enabled: true}")
    sim.apply(mirror(rewritePolicy="Always"))
    admitted = await sim.admit(pod(WRITTEN, secrets=["same"]))
    assert admitted["spec"]["containers"][0]["image"] == COPY
    await sim.run(failing_to_pull(admitted))
    await sleep(5)
    assert sim.api.get("pods", "p", "default")["spec"]["containers"][0]["image"] == WRITTEN


async def test_kuiks_own_secrets_match_in_any_case(sim, destination):
    destination.login = basic("w")
    sim.apply(pull_secret("writer", {"Mirror.Test": "w"}))
    logins = {"manage": auth("writer"), "pull": auth("writer")}
    await sim.run(sharing_mirror(destination=logins), pod(WRITTEN, secrets=["same"]))
    assert sim.copied() == 1
