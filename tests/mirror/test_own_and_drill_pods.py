"""Pods that are not like others: kuik's own, those of a drill, and those that are leaving or have no sandbox."""

import json
from asyncio import sleep

import pytest

from tests.support.objects import (
    alternative,
    auth,
    b64,
    basic,
    failing_to_pull,
    mirror,
    pod,
    pull_secret,
    sample,
    workload,
)

pytestmark = pytest.mark.looptime
APP, ALT, COPY = "a.io/app:1", "b.io/app:1", "mirror.test/m/a.io/app:1_test-1"
DRILL = {"kuik.enix.io/drill": "x"}
PAUSE = "registry.k8s.io/pause:3.10"


async def test_kuiks_image_is_not_copied_to_its_own_registry_but_to_another_and_other_images_are(sim, publish):
    publish("mirror.test/kuik:1", "mirror.test/app:1")
    own = workload("Deployment", "mirror.test/kuik:1")
    own["spec"]["template"]["metadata"]["labels"]["kuik.enix.io/own-pod"] = "true"
    pods = pod("mirror.test/kuik:1", labels={"kuik.enix.io/own-pod": "true"}), pod("mirror.test/app:1", name="app")
    await sim.run(mirror(), mirror("other", "other.test/m"), own, *pods, seconds=60)
    assert sorted(sim.records()) == [
        "mirror.test/m/mirror.test/app:1_test-1",
        "other.test/m/mirror.test/app:1_test-1",
        "other.test/m/mirror.test/kuik:1_test-1",
    ]


async def test_an_image_of_the_mirrors_own_registry_is_not_counted_as_unprotected(sim):
    await sim.run(mirror(), pod("mirror.test/team/app:1", APP), seconds=60)
    assert sample("kuik_mirror_images_unprotected", kind="ImageMirror", name="prod", reason="CopyFailed") == 1


async def test_only_a_drills_pod_leaves_a_healthy_origin(sim, publish):
    publish(APP, ALT, COPY)
    await sim.run(mirror(), alternative("a.io", "b.io"))
    for _ in range(2):
        assert await sim.image_for(APP) == APP
        assert await sim.image_for(APP, labels=DRILL) == ALT
        assert await sim.image_for(APP, labels={"kuik.enix.io/drill": "x-copies-first"}) == COPY


async def test_a_drills_pod_is_not_rescued_or_counted_and_its_login_goes_with_it(sim, publish, destination):
    def logins():
        secret = sim.api.get("secrets", "kuik-inject-imagemirror-prod", "default")
        return secret["data"][".dockerconfigjson"] != b64(json.dumps({"auths": {}}, separators=(",", ":")))

    publish(APP, COPY)
    destination.login = basic("s3cret")
    private = mirror(destination={"pull": auth("reader"), "manage": auth("reader")})
    await sim.run(pull_secret("reader", {"mirror.test": "s3cret"}), private)
    await sim.start_syncer()
    sim.apply(failing_to_pull(await sim.admit(pod(APP, labels=DRILL))))
    await sleep(40)
    assert logins()
    assert sim.api.writes("/pods/") == []
    assert sim.events("ImageFallback") == []
    assert sample("kuik_pull_stuck_pods", pod_namespace="default", image=COPY, registry="mirror.test") is None
    sim.delete_pod()
    await sleep(1)
    assert not logins()


async def test_a_terminating_pod_is_not_counted_as_stuck(sim):
    await sim.run(failing_to_pull(pod(APP)), seconds=3)
    assert sample("kuik_pull_stuck_pods", pod_namespace="default", image=APP, registry="a.io") == 1
    sim.api.change("pods", "p", {"metadata": {"finalizers": ["slow"]}}, "default")
    sim.delete_pod()
    await sleep(3)
    assert sample("kuik_pull_stuck_pods", pod_namespace="default", image=APP, registry="a.io") is None


@pytest.mark.parametrize(
    ("message", "image", "registry"),
    [
        (f'failed to get sandbox image "{PAUSE}": failed to pull image', PAUSE, "registry.k8s.io"),
        (f"creating pod sandbox: initializing source docker://{PAUSE}: pinging", PAUSE, "registry.k8s.io"),
        ('failed to setup network for sandbox "1eaf": plugin type="calico" failed', "", ""),
    ],
)
async def test_a_failed_sandbox_counts_until_the_pod_has_one(sim, message, image, registry):
    def stuck():
        return sample("kuik_pull_stuck_pods", pod_namespace="default", image=image, registry=registry)

    def set_sandbox(status):
        conditions = [{"type": "PodReadyToStartContainers", "status": status}]
        return sim.api.change("pods", "p", {"status": {"phase": "Pending", "conditions": conditions}}, "default")

    await sim.run(pod(APP), seconds=1)
    uid = set_sandbox("False")["metadata"]["uid"]
    await sleep(3)
    assert stuck() is None
    event = {"reason": "FailedCreatePodSandBox", "message": message, "involvedObject": {"uid": uid}}
    sim.api.put("events", {"metadata": {"name": "e", "namespace": "default"}} | event)
    await sleep(3)
    assert stuck() == 1
    set_sandbox("True")
    await sleep(3)
    assert stuck() is None
