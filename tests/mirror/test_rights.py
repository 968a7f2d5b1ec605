"""One condition names the rights that the reconciler lacks, and no copy is deleted while it holds."""

from asyncio import sleep

import pytest

from kuik.cluster.api import ApiError
from mirror.rights import REVIEWS
from tests.support.objects import alternative, conditions, failing_to_pull, mirror, monitor, pod
from tests.support.simulation import PACE

pytestmark = pytest.mark.looptime
APP, TAG = "a.io/app:1", "m/a.io/app:1_test-1"
BRIEF = {"retention": "10s"}
HOOKS = "mutatingwebhookconfigurations"
RIGHTS = {
    "cronjobs": "list/watch cronjobs.batch",
    "replicasets": "list/watch replicasets.apps",
    "pods/eviction": "create pods/eviction",
    "nodes": "list/watch nodes",
    "imagecopies": "get/list/watch/create/update/delete imagecopies.kuik.enix.io",
    HOOKS: f"list {HOOKS}.admissionregistration.k8s.io",
}


def message(sim):
    return next(each["message"] for each in sim.status()["conditions"] if each["type"] == "Ready")


@pytest.mark.parametrize("resource", RIGHTS)
async def test_copies_and_routing_go_on_and_the_sweep_waits_for_the_right(sim, publish, destination, resource):
    publish(APP)
    sim.api.forbidden.add((resource, None))
    await sim.run(mirror(cleanup=BRIEF, rewritePolicy="Always"), pod(APP), seconds=30)
    assert await sim.image_for(APP) == f"mirror.test/{TAG}"
    sim.delete_pod()
    await sleep(200)
    assert destination.all_tags() == {TAG}
    assert conditions(sim.status())["Ready"] == "MissingRights"
    assert f"may not {RIGHTS[resource]}: grant" in message(sim)
    sim.api.forbidden.clear()
    await sleep(200)
    assert destination.all_tags() == set()
    assert conditions(sim.status()) == {"Ready": "IsReady"}


async def test_a_purge_waits_for_a_right_that_was_taken_away(sim, publish, destination):
    publish(APP)
    await sim.run(mirror(cleanup={"onDelete": "Delete"}), pod(APP))
    sim.api.forbidden.add((HOOKS, None))
    await sleep(60)
    sim.delete_pod()
    sim.api.delete("imagemirrors", "prod")
    await sleep(200)
    assert destination.all_tags() == {TAG}
    assert conditions(sim.status())["Ready"] == "MissingRights"
    sim.api.forbidden.clear()
    await sleep(100)
    assert destination.all_tags() == set()
    assert sim.api.get("imagemirrors", "prod") is None


async def test_a_deleted_mirror_that_keeps_its_tags_does_not_wait_for_a_right_of_rescue(sim):
    sim.api.forbidden.add((HOOKS, None))
    await sim.run(mirror())
    sim.api.delete("imagemirrors", "prod")
    await sleep(15)
    assert sim.api.get("imagemirrors", "prod") is None


async def test_turning_the_features_off_is_the_other_way_out(sim):
    sim.api.forbidden |= {("jobs", None), (HOOKS, None)}
    await sim.run(mirror(trackWorkloads=False), monitor())
    assert "rbac.trackWorkloads: true" in message(sim)
    assert "trackWorkloads: false in every mirror and monitor" in message(sim)
    assert "rescue.enabled: false" in message(sim)
    sim.apply(monitor(trackWorkloads=False))
    sim.configure(PACE + "rescue: {enabled: false}")
    await sleep(15)
    assert conditions(sim.status()) == {"Ready": "IsReady"}


@pytest.mark.parametrize(
    ("resource", "of_monitor", "of_alternative"),
    [
        ("cronjobs", "MissingRights", "IsReady"),
        ("pods/eviction", "IsReady", "MissingRights"),
        (HOOKS, "IsReady", "MissingRights"),
        ("nodes", "IsReady", "IsReady"),
    ],
)
async def test_monitors_and_alternatives_report_only_what_they_need(sim, resource, of_monitor, of_alternative):
    sim.api.forbidden.add((resource, None))
    await sim.run(mirror(), monitor(), alternative("a.io", "b.io"))
    assert conditions(sim.status("imagemonitors", "all"))["Ready"] == of_monitor
    assert conditions(sim.status("imagealternatives", "alt"))["Ready"] == of_alternative


async def test_no_pod_is_rescued_while_it_is_unknown_which_pods_the_webhook_leaves_out(sim, publish):
    def image():
        return sim.api.get("pods", "p", "default")["spec"]["containers"][0]["image"]

    publish("b.io/app:1")
    sim.api.forbidden.add((HOOKS, None))
    await sim.run(alternative("a.io", "b.io"), failing_to_pull(pod(APP), f'failed to pull "{APP}"'))
    assert image() == APP
    sim.api.forbidden.clear()
    await sleep(20)
    assert image() == "b.io/app:1"


@pytest.mark.parametrize(("status", "reason"), [(403, "MissingRights"), (500, "IsReady")])
async def test_nothing_is_deleted_before_the_api_server_has_answered(sim, publish, destination, status, reason):
    async def without_reviews(method, path, *more, **options):
        if path == REVIEWS:
            raise ApiError(status, "no")
        return await request(method, path, *more, **options)

    request = sim.api.request
    sim.api.request = without_reviews
    publish(APP)
    await sim.run(mirror(cleanup=BRIEF), pod(APP))
    sim.delete_pod()
    await sleep(200)
    assert destination.all_tags() == {TAG}
    assert conditions(sim.status())["Ready"] == reason
