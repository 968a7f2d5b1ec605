"""Rescue evicts a pod that missed the webhook, and so lacks a private mirror's pull Secret."""

import asyncio
import itertools
from asyncio import sleep

import pytest

from kuik.cluster.api import ApiError
from tests.support.objects import alternative, auth, basic, failing_to_pull, mirror, pod, pull_secret, running, workload

pytestmark = pytest.mark.looptime
APP, COPY = "a.io/app:1", "mirror.test/m/a.io/app:1_test-1"
SECRET = "kuik-inject-imagemirror-prod"
DISRUPTED = [{"type": "DisruptionTarget", "status": "True"}]
COUNTED_FIRST = [
    {"action": "Count", "onExitCodes": {"operator": "NotIn", "values": [42]}},
    {"action": "Ignore", "onPodConditions": DISRUPTED},
]


class Outage:
    """The origin is down. It plays the controller and the kubelet of one workload."""

    def __init__(self, sim):
        self.sim = sim
        self.calls_webhook = True
        self.calls = itertools.repeat(True)
        self._numbers = itertools.count()
        self._task = None

    def set_webhook_ready(self, is_ready):
        endpoints = [{"addresses": ["10.0.0.1"], "conditions": {"ready": is_ready}}]
        metadata = {"name": "webhook-x", "namespace": "kuik-system"}
        self.sim.api.put("endpointslices", {"metadata": metadata, "endpoints": endpoints})

    async def begin(self, kind="ReplicaSet", replicas=1, images=(APP,), change=lambda item: item, **fields):
        item = workload(kind, *images) if kind in ("Job", "StatefulSet") else workload("Deployment", *images)
        item = item | {"kind": kind, "status": fields.pop("status", {})}
        item["spec"].update(fields)
        self.owner = self.sim.api.put(f"{kind.lower()}s", item)
        self.images = images
        self.replicas = replicas
        for _ in range(replicas):
            self.sim.apply(change(failing_to_pull(self._new_pod())))
        await self.sim.start_webhook()
        await self.sim.start()
        self._task = asyncio.create_task(self._replace())

    def _new_pod(self):
        item = pod(*self.images, name=f"web-{next(self._numbers)}")
        owner = {"kind": self.owner["kind"], "name": "web", "uid": self.owner["metadata"]["uid"], "controller": True}
        item["metadata"]["ownerReferences"] = [owner]
        return item

    async def _replace(self):
        while True:
            await sleep(0.5)
            for _ in range(self.replicas - len(self.sim.api.list("pods"))):
                if self.calls_webhook and next(self.calls):
                    self.sim.apply(running(await self.sim.admit(self._new_pod()), ""))
                else:
                    self.sim.apply(failing_to_pull(self._new_pod()))

    @property
    def evictions(self):
        return len(self.sim.api.writes("/eviction"))

    @property
    def images_in_use(self):
        return [each["spec"]["containers"][0]["image"] for each in self.sim.api.list("pods")]

    @property
    def notes(self):
        return " ".join(self.sim.events("ImageRescueNeedsNewPod"))


@pytest.fixture
async def outage(sim, publish, destination):
    publish(COPY)
    destination.login = basic("s3cret")
    hook = {"name": "pods.kuik.enix.io", "clientConfig": {"service": {"name": "webhook", "namespace": "kuik-system"}}}
    sim.api.put("mutatingwebhookconfigurations", {"metadata": {"name": "kuik"}, "webhooks": [hook]})
    logins = {"pull": auth("reader"), "manage": auth("reader")}
    sim.apply(pull_secret("reader", {"mirror.test": "s3cret"}), mirror(destination=logins))
    scene = Outage(sim)
    scene.set_webhook_ready(True)
    yield scene
    scene._task.cancel()


async def test_each_pod_is_evicted_once_and_not_before_the_webhook_is_ready(outage):
    outage.set_webhook_ready(False)
    await outage.begin(replicas=40)
    await sleep(20)
    assert outage.evictions == 0
    assert "the webhook is not ready" in outage.notes
    outage.set_webhook_ready(True)
    await sleep(25)
    assert outage.images_in_use == [COPY] * 40
    assert outage.evictions == 40


@pytest.mark.parametrize("restarts", [False, True])
async def test_evictions_that_do_not_help_end_after_six(outage, restarts):
    outage.calls_webhook = False
    await outage.begin(replicas=1 if restarts else 5)
    for seconds in (100, 100, 700, 2000, 400):
        await sleep(seconds)
        if restarts:
            await outage.sim.restart()
    await sleep(20)
    assert outage.evictions == 6
    assert "earlier evictions have not helped" in outage.notes


async def test_replacements_that_miss_a_webhook_which_is_not_yet_reachable_get_more_tries(outage):
    outage.calls_webhook = False
    await outage.begin(replicas=3)
    await sleep(10)
    assert outage.evictions == 1
    assert "missed the webhook too (see `kuik doctor`). It tries again" in outage.notes
    await sleep(100)
    outage.calls_webhook = True
    await sleep(100)
    assert outage.images_in_use == [COPY] * 3


async def test_a_webhook_that_misses_every_other_pod_still_gets_them_all(outage):
    outage.calls = itertools.cycle((True, False))
    await outage.begin(replicas=30)
    await sleep(90)
    assert outage.images_in_use == [COPY] * 30


@pytest.mark.parametrize("is_replaced", [True, False])
@pytest.mark.parametrize(
    "fields",
    [
        {"status": {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: q"}]}},
        {"kind": "DaemonSet", "status": {"currentNumberScheduled": 3, "desiredNumberScheduled": 4}},
    ],
)
async def test_a_workload_that_a_quota_keeps_short_is_rescued_or_loses_one_stuck_pod(outage, fields, is_replaced):
    await outage.begin(replicas=3, **fields)
    outage.replicas = 3 if is_replaced else 0
    await sleep(200)
    assert outage.images_in_use == ([COPY] * 3 if is_replaced else [APP] * 2)


def with_started_init(item):
    item["status"]["initContainerStatuses"] = [{"name": "init", "state": {"terminated": {"startedAt": "2026"}}}]
    return item


def of_another_owner(item):
    item["metadata"]["ownerReferences"][0]["uid"] = "an earlier one"
    return item


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"change": with_started_init}, "it has started a container"),
        ({"change": of_another_owner}, "its ReplicaSet would not replace it"),
        ({"status": {"conditions": [{"type": "ReplicaFailure", "status": "True"}]}}, "already lacks a pod"),
        ({"kind": "Job", "backoffLimit": 0, "podFailurePolicy": {"rules": COUNTED_FIRST}}, "would fail its Job"),
        ({"kind": "Workflow"}, "its Workflow may not replace it"),
        ({"images": (APP, "a.io/uncopied:1")}, "a new pod could not pull a.io/uncopied:1"),
        ({"kind": "StatefulSet", "template": pod("a.io/next:2")}, "a new pod could not pull a.io/next:2"),
        ({"kind": "Job", "suspend": True}, "its Job would not replace it"),
        ({"kind": "Job", "backoffLimit": 0}, "would fail its Job. Once nothing speaks against it, recreate the Job"),
        ({"kind": "Job", "status": {"failed": 5, "uncountedTerminatedPods": {"failed": ["u"]}}}, "would fail its Job"),
        ({"kind": "Job", "backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 0}, "would fail its Job"),
        (
            {"kind": "Job", "podFailurePolicy": {"rules": [{"action": "FailJob", "onPodConditions": DISRUPTED}]}},
            "would fail",
        ),
        (
            {
                "kind": "Job",
                "podFailurePolicy": {
                    "rules": [{"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}]
                },
            },
            "would fail its Job",
        ),
    ],
)
async def test_a_pod_is_left_when_an_eviction_would_harm_or_not_help(outage, options, words):
    await outage.begin(**options)
    await sleep(20)
    assert outage.evictions == 0
    assert words in outage.notes


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"backoffLimit": 0, "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": DISRUPTED}]}},
        {"podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]}},
    ],
)
async def test_a_job_that_can_spare_a_try_gets_a_new_pod(outage, fields):
    await outage.begin("Job", **fields)
    await sleep(5)
    assert outage.images_in_use == [COPY]


async def test_the_evictions_of_a_parallel_job_do_not_add_up_to_its_failure(outage):
    await outage.begin("Job", replicas=5, backoffLimit=2)
    for _ in range(20):
        await sleep(5)
        outage.sim.api.change("jobs", "web", {"status": {"failed": outage.evictions}}, "default")
    assert outage.evictions == 2


async def test_an_account_that_would_deny_the_new_pod_keeps_the_old(outage):
    metadata = {"name": "default", "namespace": "default"}
    enforcing = {"annotations": {"kubernetes.io/enforce-mountable-secrets": "true"}}
    outage.sim.api.put("serviceaccounts", {"metadata": metadata | enforcing})
    await outage.begin()
    await sleep(20)
    assert outage.evictions == 0
    outage.sim.api.put("serviceaccounts", {"metadata": metadata, "imagePullSecrets": [{"name": SECRET}]})
    await sleep(20)
    assert outage.images_in_use == [COPY]


async def test_a_disruption_budget_is_waited_for_and_uses_up_no_try(outage):
    outage.sim.api.eviction_refusal = ApiError(429, "Cannot evict pod")
    await outage.begin()
    await sleep(200)
    assert outage.images_in_use == [APP]
    assert "disruption budget" in outage.notes
    outage.sim.api.eviction_refusal = None
    await sleep(20)
    assert outage.images_in_use == [COPY]


async def test_a_pod_that_starts_while_its_sources_are_asked_is_spared(outage, destination):
    destination.latency = 0.5
    await outage.begin()
    await sleep(0.3)
    outage.sim.apply(running(outage.sim.api.get("pods", "web-0", "default"), ""))
    await sleep(20)
    assert outage.evictions == 1
    assert outage.images_in_use == [APP]


@pytest.mark.parametrize("is_webhook_ready", [True, False])
async def test_a_move_in_place_waits_a_while_for_the_eviction_that_the_next_container_needs(
    outage, publish, is_webhook_ready
):
    def behind_init(item):
        init, app = item["status"]["containerStatuses"][::-1]
        app["state"] = {"waiting": {"reason": "PodInitializing"}}
        item["spec"]["initContainers"] = [item["spec"]["containers"].pop()]
        return item | {"status": {"phase": "Pending", "initContainerStatuses": [init], "containerStatuses": [app]}}

    publish("c.io/init:1")
    outage.sim.apply(alternative("b.io", "c.io"))
    outage.set_webhook_ready(is_webhook_ready)
    await outage.begin(images=(APP, "b.io/init:1"), change=behind_init)
    await sleep(60)
    assert outage.sim.events("ImageRescued") == []
    await sleep(90)
    assert outage.images_in_use == [COPY if is_webhook_ready else APP]
    assert len(outage.sim.events("ImageRescued")) == (0 if is_webhook_ready else 1)
