"""Which candidate wins, and how long that takes, on a virtual clock."""

import asyncio
import logging
import time

import pytest

from kuik.documents.timestamps import format_time
from kuik.registry.placeholder import placeholder_for
from tests.support import images
from tests.support.objects import (
    CLUSTER_ID,
    NO_ALTERNATIVES,
    REWRITES,
    alternative,
    auth,
    basic,
    mirror,
    monitor,
    pod,
    pull_secret,
    record,
)
from webhook import decisions

pytestmark = pytest.mark.looptime
APP, ALT, COPY = "a.io/app:1", "b.io/app:1", "mirror.test/m/a.io/app:1_test-1"


def publish(sim, *references):
    built = images.image()
    for reference in references:
        host, _, name = reference.partition("/")
        sim.registries[host].push(name, built)
    return built


def fail(sim, host, fault):
    sim.registries[host].fault = lambda *_: fault


async def timed(sim, work):
    started = sim.clock.monotonic()
    return await work, round(sim.clock.monotonic() - started, 1)


async def test_a_prompt_original_wins_and_no_other_is_asked(sim):
    sim.apply(alternative("docker.io/library", "b.io"), mirror())
    publish(sim, "docker.io/library/nginx:latest")
    assert await sim.admit(pod("nginx")) == pod("nginx")
    assert list(sim.registries) == ["docker.io"]


async def test_no_registry_is_asked_when_nothing_offers_a_candidate(sim):
    sim.apply(alternative("x.io", "y.io"))
    assert await sim.admit(pod(APP)) == pod(APP)
    assert not sim.registries


@pytest.mark.parametrize("fault", [404, 401, 403, 429, 502, "down", (200, {"RateLimit-Remaining": "0;w=21600"})])
async def test_any_failure_moves_on_without_a_retry(sim, fault):
    sim.apply(alternative("a.io", "b.io"))
    publish(sim, APP, ALT)
    fail(sim, "a.io", fault)
    assert await sim.image_for(APP) == ALT
    assert len(sim.registries["a.io"].calls) == 1


async def test_a_server_error_that_containerd_tries_again_gets_one_more_try(sim):
    sim.apply(alternative("a.io", "b.io"))
    publish(sim, APP, ALT)
    fail(sim, "a.io", 500)
    assert await sim.image_for(APP) == ALT
    assert len(sim.registries["a.io"].calls) == 2


async def test_list_order_beats_speed(sim):
    sim.apply(alternative("a.io", "b.io"))
    publish(sim, APP, ALT)
    sim.registries["a.io"].latency = 1.5
    assert await sim.image_for(APP) == APP


async def test_a_burst_of_500_pods_makes_one_probe_and_the_ttl_makes_the_next(sim):
    sim.apply(mirror())
    publish(sim, COPY)
    await sim.start_webhook()
    assert set(await asyncio.gather(*(sim.image_for(APP) for _ in range(500)))) == {COPY}
    publish(sim, APP)
    await asyncio.sleep(9)
    calls = len(sim.api.calls)
    assert await timed(sim, sim.image_for(APP)) == (COPY, 0)
    assert (len(sim.registries["a.io"].calls), len(sim.registries["mirror.test"].calls), len(sim.api.calls)) == (
        1,
        1,
        calls,
    )
    await asyncio.sleep(1.1)
    assert await sim.image_for(APP) == APP


async def test_containers_are_resolved_side_by_side(sim):
    sim.apply(mirror())
    sim.registries["a.io"].latency = 1
    await sim.start_webhook()
    _, seconds = await timed(sim, sim.admit(pod(*(f"a.io/app:{n}" for n in range(5)))))
    assert seconds == 1


async def test_only_the_first_pods_wait_for_silent_hosts(sim):
    hosts = ["a.io", "b.io", "c.io", "d.io", "e.io"]
    sim.apply(alternative(*hosts), mirror())
    publish(sim, COPY, COPY.replace(":1_", ":2_"), "a.io/app:3")
    for host in hosts:
        fail(sim, host, "hang")
    await sim.start_webhook()
    assert await timed(sim, sim.image_for(APP)) == (COPY, 3.0)
    await asyncio.sleep(5)
    assert await timed(sim, sim.image_for("a.io/app:2")) == (COPY.replace(":1_", ":2_"), 0)
    fail(sim, "a.io", None)
    await asyncio.sleep(5)
    await sim.image_for("a.io/app:2")
    await asyncio.sleep(0.1)
    assert await sim.admit(pod("a.io/app:3")) == pod("a.io/app:3")


@pytest.mark.parametrize(
    ("settings", "fault", "idle"),
    [
        ("", lambda *_: "hang", 35),
        ("webhook: {availabilityCheck: {demoteKnownFailures: false}}", lambda *_: "hang", 5),
        ("", lambda _, path: None if path == "/v2/" else "hang", 5),
    ],
    ids=["30 s after the last ping", "turned off", "the ping is answered"],
)
async def test_a_host_is_waited_for_when_it_is_not_known_silent(sim, settings, fault, idle):
    sim.configure(settings)
    sim.apply(mirror())
    sim.registries["a.io"].fault = fault
    await sim.image_for(APP)
    await asyncio.sleep(idle)
    assert (await timed(sim, sim.image_for("a.io/app:2")))[1] == 2


async def test_at_the_deadline_the_best_known_candidate_wins_or_nothing_changes(sim):
    sim.configure("webhook: {availabilityCheck: {timeout: 20s}}")
    sim.apply(mirror())
    publish(sim, COPY)
    fail(sim, "a.io", "hang")
    await sim.start_webhook()
    assert await timed(sim, sim.image_for(APP)) == (COPY, 9)
    assert await timed(sim, sim.admit(pod("a.io/app:2"))) == (pod("a.io/app:2"), 9)
    assert sim.result == "deadline"


async def test_the_deletion_placeholder_is_not_an_image(sim):
    sim.apply(mirror())
    placeholder = placeholder_for(CLUSTER_ID)
    sim.registries["mirror.test"].push("m/a.io/app:1_test-1", images.Built(placeholder.body, placeholder.media_type))
    assert NO_ALTERNATIVES in (await sim.admit(pod(APP)))["metadata"]["annotations"]


async def test_a_pinned_image_is_probed_by_digest_and_keeps_it(sim):
    sim.apply(mirror())
    digest = publish(sim, "mirror.test/m/a.io/app").digest
    assert await sim.image_for(f"{APP}@{digest}") == f"{COPY}@{digest}"


@pytest.mark.parametrize(("fault", "expected"), [(401, APP), (403, APP), (404, COPY)])
async def test_node_credentials_make_a_refusal_count_as_available(sim, fault, expected):
    sim.configure("registries: {a.io: {nodeCredentials: true}}")
    sim.apply(mirror())
    publish(sim, COPY)
    fail(sim, "a.io", fault)
    assert await sim.image_for(APP) == expected


@pytest.mark.parametrize(("demote", "expected"), [("true", APP), ("false", COPY)])
async def test_an_always_mirror_and_a_container_that_pulls_always(sim, demote, expected):
    sim.configure(f"webhook: {{demoteMirrorWithPullPolicyAlways: {demote}}}")
    sim.apply(mirror(rewritePolicy="Always"))
    publish(sim, APP, COPY)
    admitted = await sim.admit(pod(containers=[{"name": "c", "image": APP, "imagePullPolicy": "Always"}]))
    assert admitted["spec"]["containers"][0]["image"] == expected


def pending(seconds_left):
    return record(COPY, APP, deleteAfter=format_time(time.time() + seconds_left))


FAILED = record(COPY, APP, {"reason": "CopyFailed"})


@pytest.mark.parametrize(
    ("known", "settings", "expected"),
    [
        (record(COPY, APP), "", COPY),
        (FAILED, "", APP),
        (record(COPY, APP, {"reason": "Broken"}), "", APP),
        (record(COPY, APP, {"reason": "Outdated"}), "", COPY),
        (FAILED, "webhook: {availabilityCheck: {demoteKnownFailures: false}}", COPY),
        (lambda: pending(30), "", APP),
        (lambda: pending(300), "", COPY),
        (record(COPY, APP), "registries: {mirror.test: {demote: true}}", APP),
    ],
)
async def test_a_mirror_is_demoted(sim, known, settings, expected):
    sim.configure(settings)
    sim.apply(mirror(rewritePolicy="Always"), known() if callable(known) else known)
    publish(sim, APP, COPY)
    assert await sim.image_for(APP) == expected


async def test_a_demoted_alternative_that_wins_from_behind_is_recorded_as_on_failure(sim):
    sim.apply(
        alternative("a.io", "b.io", rewritePolicy="Always"),
        monitor() | {"status": {"unavailableAlternatives": [{"ref": ALT}]}},
    )
    publish(sim, ALT)
    assert '"policy":"OnFailure"' in (await sim.admit(pod(APP)))["metadata"]["annotations"][REWRITES]
    sim.api.delete("imagemonitors", "all")
    await asyncio.sleep(0.1)
    assert '"policy":"Always"' in (await sim.admit(pod(APP)))["metadata"]["annotations"][REWRITES]


async def test_a_demoted_original_gets_its_place_back_when_it_answers(sim):
    sim.apply(mirror(), monitor() | {"status": {"unavailableImages": [{"ref": APP}]}})
    publish(sim, APP, COPY)
    sim.registries["a.io"].latency = 1
    await sim.start_webhook()
    assert await timed(sim, sim.image_for(APP)) == (COPY, 0)
    await asyncio.sleep(3600)
    assert await sim.image_for(APP) == APP


async def test_one_tenants_access_never_answers_for_anothers(sim):
    sim.apply(mirror(), pull_secret("s", {"a.io": "s3cret"}, "default"), pull_secret("s", {"a.io": "wrong"}, "other"))
    publish(sim, APP, COPY)
    sim.registries["a.io"].login = basic("s3cret")
    assert await sim.image_for(APP, secrets=["absent", "../s", "s"]) == APP
    assert await sim.image_for(APP, secrets=["s"], namespace="other") == COPY
    assert await sim.image_for(APP) == COPY


async def test_the_webhook_never_uses_fallback_auth(sim):
    sim.configure("fallbackAuth: [{repositoryGroup: a.io, secretRef: {name: s}}]")
    sim.apply(mirror(), pull_secret("s", {"a.io": "s3cret"}))
    publish(sim, APP, COPY)
    sim.registries["a.io"].login = basic("s3cret")
    assert await sim.image_for(APP) == COPY


async def test_a_changed_secret_takes_effect_at_once(sim):
    sim.apply(mirror(destination={"pull": auth("s")}), pull_secret("s", {"mirror.test": "old"}))
    publish(sim, COPY)
    sim.registries["mirror.test"].login = basic("s3cret")
    assert await sim.image_for(APP) == APP
    sim.apply(pull_secret("s", {"mirror.test": "s3cret"}))
    await asyncio.sleep(0.1)
    assert await sim.image_for(APP) == COPY


async def test_a_candidate_that_answers_only_anonymously_is_a_last_resort(sim):
    sim.apply(alternative("a.io", "b.io", "c.io"), pull_secret("s", {"b.io": "expired"}, "default"))
    publish(sim, ALT, "c.io/app:1", "b.io/app:2")
    refusals = iter([403, None, 403, None])
    sim.registries["b.io"].fault = lambda _, path: None if path == "/v2/" else next(refusals)
    assert await sim.image_for(APP, secrets=["s"]) == "c.io/app:1"
    assert await sim.image_for("a.io/app:2", secrets=["s"]) == "b.io/app:2"


async def test_a_lost_token_request_costs_one_verdict_and_not_a_minute(sim):
    sim.apply(mirror())
    publish(sim, APP, COPY)
    faults = iter([(401, {"WWW-Authenticate": 'Bearer realm="/token"'}), "hang"])
    sim.registries["a.io"].fault = lambda *_: next(faults, None)
    assert await sim.image_for(APP) == COPY
    await asyncio.sleep(11)
    assert await sim.image_for(APP) == APP


async def test_one_tenants_slow_secret_does_not_spoil_the_verdict_of_another(sim, monkeypatch):
    sim.apply(mirror())
    publish(sim, APP, COPY)
    sim.registries["a.io"].latency = 0.3
    await sim.start_webhook()
    monkeypatch.setattr(sim.api, "find", lambda *_, **__: asyncio.sleep(1.9))
    await sim.image_for(APP, secrets=["absent"])
    assert await sim.image_for(APP) == APP


async def test_a_namespace_that_floods_hanging_hosts_holds_up_no_other(sim):
    sim.apply(mirror())
    sim.namespace("flood")
    publish(sim, COPY, "mirror.test/m/h7.io/app:1_test-1")
    fail(sim, "a.io", 503)
    for number in range(200):
        fail(sim, f"h{number}.io", "hang")
    await sim.start_webhook()
    flood = asyncio.gather(*(sim.image_for(f"h{number}.io/app:1", namespace="flood") for number in range(200)))
    await asyncio.sleep(1)
    assert sum(bool(sim.registries[f"h{number}.io"].calls) for number in range(200)) == 64
    assert await timed(sim, sim.image_for(APP)) == (COPY, 0)
    assert (await flood)[7] == "mirror.test/m/h7.io/app:1_test-1"


async def test_a_namespace_that_floods_hanging_hosts_leaves_pings_for_the_others(sim, monkeypatch):
    monkeypatch.setattr("kuik.routing.probing.silence.MAX_PINGS", 4)
    monkeypatch.setattr("kuik.routing.probing.silence.PINGS_PER_REQUESTER", 2)
    sim.apply(mirror())
    sim.namespace("flood")
    publish(sim, COPY, COPY.replace(":1_", ":2_"))
    for host in ("a.io", *(f"h{number}.io" for number in range(10))):
        fail(sim, host, "hang")
    await sim.start_webhook()
    flood = asyncio.gather(*(sim.image_for(f"h{number}.io/app:1", namespace="flood") for number in range(10)))
    await asyncio.sleep(0.5)
    await asyncio.gather(flood, sim.image_for(APP))
    await asyncio.sleep(3)
    assert await timed(sim, sim.image_for("a.io/app:2")) == (COPY.replace(":1_", ":2_"), 0)


async def test_kept_decisions_are_bounded_by_their_candidates(sim, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_WEIGHT", 1000)
    sim.apply(mirror(rewritePolicy="Always"))
    publish(sim, COPY)
    for number in range(20):
        await sim.admit(pod(*[APP] * 100, name=f"p{number}"))
    kept = sim.admission.cache.decisions.values()
    assert 0 < sum(len(offer.candidates) for each in kept for _, offer in each.plan.open) <= 1000


async def test_a_dead_origin_leaves_the_mirror_its_turns(sim):
    sim.apply(mirror())
    publish(sim, *(f"mirror.test/m/a.io/app:{tag}_test-1" for tag in range(100)))
    fail(sim, "a.io", "hang")
    await sim.start_webhook()
    chosen, seconds = await timed(sim, asyncio.gather(*(sim.image_for(f"a.io/app:{tag}") for tag in range(100))))
    assert ({image.partition("/")[0] for image in chosen}, seconds) == ({"mirror.test"}, pytest.approx(2, abs=0.2))


async def test_a_pod_with_too_many_containers_is_left_alone(sim, caplog):
    sim.apply(mirror(rewritePolicy="Always"))
    publish(sim, COPY)
    assert (await sim.admit(pod(*[APP] * 500)))["spec"]["containers"][499]["image"] == COPY
    assert await sim.admit(pod(*[APP] * 501)) == pod(*[APP] * 501)
    assert "limit of 500" in caplog.records[-1].fields["error"]


@pytest.mark.parametrize("level", [logging.INFO, logging.DEBUG])
async def test_replicas_share_one_decision_at_any_log_level(sim, caplog, monkeypatch, level):
    caplog.set_level(level, "kuik")
    sim.apply(mirror(rewritePolicy="Always"))
    publish(sim, COPY)
    assert await sim.image_for(APP) == COPY
    monkeypatch.setattr("webhook.admission.Plan", None)
    assert await sim.image_for(APP) == COPY
    assert caplog.messages.count("probed a candidate") == (2 if level == logging.DEBUG else 0)


async def test_a_flood_of_one_namespace_lets_the_probe_of_another_through_first(sim):
    sim.apply(mirror())
    sim.namespace("flood")
    await sim.start_webhook()
    flood = sim.admit(pod(*(f"a.io/app:{number}" for number in range(60)), namespace="flood"))
    await asyncio.gather(flood, sim.image_for("a.io/other:1"))
    assert [call.path for call in sim.registries["a.io"].calls].index("/v2/other/manifests/1") < 3
