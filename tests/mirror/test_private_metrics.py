"""Metrics need no login, so they name no image that does."""

from asyncio import sleep

import pytest
from prometheus_client import generate_latest

from tests.support.objects import (
    CONCEDED,
    NO_ALTERNATIVES,
    REWRITES,
    alternative,
    basic,
    failing_to_pull,
    mirror,
    monitor,
    pod,
    pull_secret,
    rewrite,
    rewritten_pod,
    sample,
)
from tests.support.simulation import PACE

pytestmark = pytest.mark.looptime
APP, COPY = "a.io/merger:1", "mirror.test/m/a.io/merger:1_test-1"
OWN = pull_secret("own", {"a.io": "s3cret"}, "default")
DOWN = "dial tcp: connection refused"


def is_named():
    return b"merger" in generate_latest()


def stuck_pods(image, registry="a.io"):
    return sample("kuik_pull_stuck_pods", pod_namespace="default", image=image, registry=registry)


def unavailable(image, reason):
    labels = {"kind": "ImageMonitor", "name": "all", "registry": "a.io"}
    return sample("kuik_image_origin_unavailable", image=image, reason=reason, **labels)


@pytest.mark.parametrize("is_private", [True, False])
async def test_an_outage_and_a_restart_change_nothing_about_what_is_named(sim, publish, is_private):
    sim.configure(PACE + "rescue: {enabled: false}")
    publish(APP)
    sim.registries["a.io"].login = basic("s3cret") if is_private else None
    routers = mirror(privateImages="Share"), alternative("a.io", "b.io")
    await sim.run(OWN, *routers, monitor(monitorAlternatives=True), pod(APP, secrets=["own"]), seconds=60)
    sim.registries["a.io"].fault = lambda *_: "down"
    records = {"c0": rewrite(APP, COPY)}
    sim.apply(
        failing_to_pull(rewritten_pod(APP, COPY, name="fallback", secrets=["own"]), DOWN),
        pod(APP, name="exhausted", records={NO_ALTERNATIVES: {"c0": ["ImageMirror/prod"]}}, secrets=["own"]),
        pod("c.io/other:1", name="conceded", records={CONCEDED: records}),
        pod("c.io/other:1", name="stale", records={REWRITES: records}),
    )
    label = "private" if is_private else APP
    for _ in range(2):
        for _ in range(60):
            await sleep(1)
            assert not (is_private and is_named())
        for series in ("fallback_active", "alternatives_exhausted", "rewrite_conceded", "rewrite_stale"):
            assert sample(f"kuik_{series}_pods", kind="ImageMirror", name="prod", image=label, registry="a.io") == 1
        assert unavailable(label, "Unreachable") == 1
        assert stuck_pods("private" if is_private else COPY, "mirror.test") == 1
        await sim.restart()


async def test_a_monitor_remembers_a_refusal_through_an_outage_and_a_restart_and_counts_each_image(sim, publish):
    publish(APP, "a.io/merger-ui:1")
    sim.registries["a.io"].login = basic("s3cret")
    await sim.run(monitor(), pod(APP, "a.io/merger-ui:1"), seconds=60)
    assert unavailable("private", "Unauthorized") == 2
    sim.registries["a.io"].fault = lambda *_: "down"
    await sleep(60)
    await sim.restart()
    await sleep(60)
    assert unavailable("private", "Unreachable") == 2
    assert not is_named()


async def test_an_image_that_cannot_be_copied_without_a_login_is_not_named(sim, publish):
    publish(APP)
    sim.registries["a.io"].login = basic("s3cret")
    await sim.run(mirror(), pod(APP))
    labels = {"kind": "ImageMirror", "name": "prod", "registry": "a.io", "reason": "Unauthorized"}
    assert sample("kuik_image_copy_failed", image="private", **labels) == 1
    assert not is_named()


@pytest.mark.parametrize(
    ("message", "secrets", "config", "label"),
    [
        (DOWN, [], "", APP),
        (DOWN, ["kuik-inject-imagemirror-prod"], "", APP),
        (DOWN, ["own"], "", "private"),
        (DOWN, [], "fallbackAuth: [{repositoryGroup: a.io, secretRef: {name: s}}]", "private"),
        (DOWN, [], "registries: {a.io: {nodeCredentials: true}}", "private"),
        ("401 Unauthorized", [], "", "private"),
        (f'Back-off pulling image "{APP}"', [], "", "private"),
    ],
)
async def test_a_stuck_pod_is_named_only_if_no_login_can_be_involved(sim, message, secrets, config, label):
    sim.configure(config)
    await sim.run(failing_to_pull(pod(APP, secrets=secrets), message))
    assert stuck_pods(label) == 1
    sim.apply(failing_to_pull(pod(APP, secrets=secrets), f'Back-off pulling image "{APP}"'))
    await sleep(5)
    assert stuck_pods(label) == 1
