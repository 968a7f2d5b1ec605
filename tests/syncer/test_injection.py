"""The syncer on a virtual clock. The grace is 15 minutes."""

import base64
import json
import time
from asyncio import sleep
from itertools import pairwise

import pytest

from kuik.cluster.api import ApiError
from kuik.credentials.clouds import gcp
from kuik.credentials.clouds.identity import CloudError, Login
from tests.support import images
from tests.support.objects import (
    alternative,
    attached,
    auth,
    basic,
    failing_to_pull,
    mirror,
    pod,
    pull_secret,
    rewritten_pod,
    sample,
    secret,
    selector,
)

pytestmark = pytest.mark.looptime
APP, COPY, NAME = "a.io/app:1", "mirror.test/m/a.io/app:1_test-1", "kuik-inject-imagemirror-prod"
SOURCE = pull_secret(
    "reader", {"mirror.test": "s3cret", "mirror.test/other": "not for this path", "elsewhere.io": "nor this"}
)
HELD = {"mirror.test/m/": "s3cret"}


def pulling(policy="OnFailure", **spec):
    return mirror(
        path="mirror.test/m/",
        destination={"pull": auth("reader") | {"attachToAllPods": False}, "manage": auth("writer")},
        rewritePolicy=policy,
        **spec,
    )


def held(sim, namespace="default", name=NAME):
    stored = sim.api.get("secrets", name, namespace)
    auths = stored and json.loads(base64.b64decode(stored["data"][".dockerconfigjson"]))["auths"]
    return auths and {path: login["password"] for path, login in auths.items()}


async def run(sim, *items, seconds=3):
    sim.apply(SOURCE, pull_secret("writer", {"mirror.test": "manage-s3cret"}), *items)
    await sim.start_syncer()
    await sleep(seconds)


async def test_always_follows_the_namespaces_that_enter_and_leave(sim):
    sim.namespace("in", team="a")
    sim.api.put(
        "namespaces",
        {"metadata": {"name": "ending", "labels": {"team": "a"}, "deletionTimestamp": "now", "finalizers": ["x"]}},
    )
    await run(sim, pulling("Always", namespaceSelector=selector(team="a")))
    assert [held(sim, each) for each in ("in", "default", "ending")] == [HELD, None, None]
    sim.namespace("in")
    sim.namespace("default", team="a")
    await sleep(1)
    assert [held(sim, each) for each in ("in", "default")] == [{}, HELD]


async def test_on_failure_holds_only_the_entries_in_use_and_keeps_each_for_the_grace(sim):
    entries = [{"repositoryGroup": f"{host}/"} | auth("both") for host in ("b.io", "c.io")]
    await run(
        sim, alternative("a.io", *entries), pull_secret("both", {"b.io": "b", "c.io": "c"}), pod(APP, name="plain")
    )
    name = "kuik-inject-imagealternative-alt"
    assert held(sim, name=name) is None
    sim.apply(*(rewritten_pod(APP, f"{host}.io/app:1", "ImageAlternative/alt", name=host) for host in "bc"))
    await sleep(0.7)
    assert held(sim, name=name) == {"b.io": "b", "c.io": "c"}
    sim.delete_pod("b")
    await sleep(500)
    sim.delete_pod("c")
    seen = []
    for seconds in (398, 4, 500):
        await sleep(seconds)
        seen.append(held(sim, name=name))
    assert seen == [{"b.io": "b", "c.io": "c"}, {"c.io": "c"}, {}]


@pytest.mark.parametrize(
    "forged",
    [
        rewritten_pod(APP, COPY, namespace="outside", labels={"app": "x"}, secrets=[NAME]),
        rewritten_pod(APP, COPY, secrets=[NAME]),
        rewritten_pod(APP, "evil.test/m/a:1", labels={"app": "x"}, secrets=[NAME]),
        pod(COPY, labels={"app": "x"}, secrets=[NAME]),
    ],
    ids=["other namespace", "other labels", "other image", "no record"],
)
async def test_a_forged_record_gets_no_secret(sim, forged):
    sim.namespace("default", team="a")
    sim.namespace("outside")
    await run(sim, pulling(namespaceSelector=selector(team="a"), podSelector=selector(app="x")))
    sim.apply(forged)
    await sleep(5)
    assert (held(sim), held(sim, "outside")) == (None, None)


@pytest.mark.parametrize("destination", [{"manage": auth("writer")}, {"pull": auth("reader", injectPullSecret=False)}])
async def test_a_resource_that_injects_nothing_writes_nothing(sim, destination):
    await run(sim, mirror(destination=destination, rewritePolicy="Always"), rewritten_pod(APP, COPY))
    assert held(sim) is None


@pytest.mark.parametrize(
    "bad",
    [None, secret("reader", {}), pull_secret("reader", {"mirror.test/other": "x"})],
    ids=["missing", "malformed", "no match"],
)
async def test_a_source_that_turns_bad_lingers_for_the_grace_and_is_announced_once(sim, bad):
    await run(sim, pulling("Always"))
    sim.apply(bad) if bad else sim.api.delete("secrets", "reader", "kuik-system")
    await sleep(899)
    assert held(sim) == HELD
    await sleep(3)
    assert held(sim) == {}
    await sim.start_syncer()
    await sleep(3)
    assert len(sim.events("PullSecretInjectionFailed")) == 1
    sim.apply(pull_secret("reader", {"mirror.test": "rotated"}))
    await sleep(1)
    assert held(sim) == {"mirror.test/m/": "rotated"}


async def test_a_new_leader_empties_what_nothing_needs_and_creates_nothing(sim):
    for name in ("used", "never"):
        sim.namespace(name)
    await run(sim, pulling(), rewritten_pod(APP, COPY), rewritten_pod(APP, COPY, namespace="used"))
    sim.delete_pod()
    await sim.start_syncer()
    await sleep(5)
    assert [held(sim, each) for each in ("default", "used", "never")] == [{}, HELD, None]


async def test_a_deleted_secret_comes_back_with_a_new_pod_or_the_resync(sim):
    await run(sim, pulling("Always"))
    sim.api.delete("secrets", NAME, "default")
    sim.api.calls.clear()
    sim.apply(*(pod(COPY, name=f"p{n}", secrets=[NAME]) for n in range(100)))
    await sleep(2)
    assert (held(sim), len(sim.api.writes(NAME)) <= 2) == (HELD, True)
    sim.api.delete("secrets", NAME, "default")
    sim.api.calls.clear()
    await sleep(590)
    assert sim.api.writes("") == []
    await sleep(10)
    assert held(sim) == HELD


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"deletionTimestamp": "now", "finalizers": ["x"]}},
        {"spec": {"podSelector": selector(**{"bad key": ""})}},
    ],
)
async def test_a_resource_that_is_being_deleted_or_is_invalid_keeps_its_secrets(sim, change):
    await run(sim, pulling(), rewritten_pod(APP, COPY))
    sim.api.change("imagemirrors", "prod", change)
    await sleep(2000)
    assert held(sim) == HELD


async def test_a_rotation_goes_at_a_bounded_rate_and_a_pod_goes_ahead_of_it(sim):
    for number in range(600):
        sim.namespace(f"n{number}")
    await run(
        sim, pulling("Always"), alternative("a.io", {"repositoryGroup": "mirror.test/m"} | auth("reader")), seconds=60
    )
    sim.apply(pull_secret("reader", {"mirror.test": "rotated"}))
    await sleep(0.5)
    sim.apply(rewritten_pod(APP, "mirror.test/m/app:1", "ImageAlternative/alt"))
    await sleep(0.1)
    assert held(sim, name="kuik-inject-imagealternative-alt") == {"mirror.test/m/": "rotated"}
    counts = []
    for _ in range(7):
        counts.append(len(sim.api.writes("secrets")))
        await sleep(1)
    assert max(later - earlier for earlier, later in pairwise(counts)) <= 101
    assert held(sim, "n599") == {"mirror.test/m/": "rotated"}


async def test_a_refused_write_is_counted_announced_once_and_tried_again(sim):
    sim.api.forbidden.add(("secrets", "default"))
    before = sample("kuik_secret_applies_total", result="Failed") or 0
    await run(sim, pulling("Always"), seconds=20)
    assert (
        sample("kuik_secret_applies_total", result="Failed") > before + 2,
        len(sim.events("PullSecretInjectionFailed")),
    ) == (True, 1)
    sim.api.forbidden.clear()
    await sleep(60)
    assert held(sim) == HELD


@pytest.mark.parametrize(("policy", "attaches"), [("Always", False), ("OnFailure", True)])
async def test_a_cloud_login_is_injected_renewed_in_time_and_kept_while_renewal_fails(
    sim, monkeypatch, policy, attaches
):
    tokens = iter(["first", "second"])

    async def login(_):
        if (token := next(tokens, None)) is None:
            raise CloudError("refused")
        return Login("oauth2accesstoken", token, time.time() + 3600)

    monkeypatch.setattr(gcp, "login", login)
    provider = {"auth": {"provider": {"name": "gcp"}, "injectPullSecret": True}}
    pull = provider | {"attachToAllPods": attaches}
    await run(sim, mirror(path="gcr.io/m", destination={"pull": pull}, rewritePolicy=policy))
    seen = []
    for seconds in (2870, 20, 3000):
        await sleep(seconds)
        seen.append(held(sim)["gcr.io/m/"])
    assert (seen, len(sim.events("PullSecretInjectionFailed"))) == (["first", "second", "second"], 1)
    await sim.start_syncer()
    await sleep(60)
    assert held(sim) == {"gcr.io/m/": "second"}


@pytest.mark.parametrize(
    "passwords", [{"mirror.test/m/a.io": "s3cret"}, {"mirror.test/m": "stale", "mirror.test": "s3cret"}]
)
async def test_the_webhook_probes_with_the_credential_that_the_pod_will_get(sim, passwords):
    for host, name in (("a.io", "app:1"), ("mirror.test", "m/a.io/app:1_test-1")):
        sim.registries[host].push(name, images.image())
    sim.registries["mirror.test"].login = basic("s3cret")
    sim.apply(pulling("Always"), pull_secret("reader", passwords))
    assert await sim.image_for(APP) == APP


async def test_a_new_pod_goes_ahead_of_the_namespaces_that_have_pods_already(sim):
    for number in range(400):
        sim.namespace(f"n{number}")
        sim.apply(rewritten_pod(APP, COPY, namespace=f"n{number}"))
    await run(sim, pulling(), seconds=0.5)
    sim.apply(rewritten_pod(APP, COPY))
    await sleep(0.1)
    assert (held(sim), held(sim, "n399")) == (HELD, None)


async def test_a_new_leader_keeps_an_entry_whose_token_service_is_down(sim, monkeypatch):
    async def refuse(_):
        raise CloudError("refused")

    cloud = {"repositoryGroup": "gcr.io/x", "auth": {"provider": {"name": "gcp"}, "injectPullSecret": True}}
    name, both = "kuik-inject-imagealternative-alt", {"gcr.io/x/": "token", "mirror.test/m/": "s3cret"}
    sim.namespace("leaving", team="a")
    sim.namespace("default", team="a")
    monkeypatch.setattr(gcp, "login", lambda _: sleep(0, Login("u", "token", time.time() + 3600)))
    entries = ("a.io", cloud, {"repositoryGroup": "mirror.test/m"} | auth("reader"))
    await run(sim, alternative(*entries, rewritePolicy="Always", namespaceSelector=selector(team="a")))
    monkeypatch.setattr(gcp, "login", refuse)
    await run(sim, seconds=60)
    sim.namespace("leaving")
    await sleep(2)
    assert (held(sim, name=name), held(sim, "leaving", name)) == (both, {})


async def test_what_an_invalid_resource_left_is_emptied_once_it_is_valid_and_narrower(sim):
    await run(sim, pulling("Always"))
    await run(sim, pulling("Always", podSelector=selector(**{"bad key": ""})))
    sim.apply(pulling("Always", namespaceSelector=selector(team="a")))
    await sleep(2)
    assert held(sim) == {}


async def test_a_secret_ref_that_comes_before_its_secret_gets_the_grace(sim):
    await run(sim, pulling("Always"))
    sim.api.change("imagemirrors", "prod", {"spec": {"destination": {"pull": auth("reader-v2")}}})
    await sleep(800)
    assert held(sim) == HELD


async def test_a_new_leader_sends_nothing_for_a_resource_that_never_injected(sim):
    await run(sim, alternative("a.io", "b.io"))
    assert sim.api.writes("secrets") == []


async def test_a_rotation_that_is_seen_while_reads_are_throttled_arrives_afterwards(sim, monkeypatch):
    async def throttled(*_, **__):
        raise ApiError(429, "too many requests")

    sim.apply(
        mirror(destination={"pull": auth("reader")}, rewritePolicy="Always"),
        pull_secret("reader", {"mirror.test": "old"}),
    )
    await sim.start_syncer()
    await sleep(5)
    with monkeypatch.context() as throttle:
        throttle.setattr(sim.api, "find", throttled)
        sim.apply(pull_secret("reader", {"mirror.test": "new"}))
        await sleep(20)
        assert held(sim) == {"mirror.test/m/": "old"}
    await sleep(5)
    assert held(sim) == {"mirror.test/m/": "new"}


def attaching(**spec):
    return mirror(destination={"pull": attached("reader")}, **spec)


async def test_an_attached_secret_is_there_before_any_pod_and_follows_namespaces_and_selectors(sim):
    sim.namespace("a", team="a")
    await run(sim, attaching(namespaceSelector=selector(team="a")))
    sim.namespace("new", team="a")
    sim.namespace("b", team="b")
    await sleep(1)
    assert [held(sim, each) for each in ("a", "new", "b")] == [HELD, HELD, None]
    sim.apply(attaching(namespaceSelector=selector(team="b")))
    await sleep(2)
    assert [held(sim, each) for each in ("a", "new", "b")] == [{}, {}, HELD]


async def test_pods_that_only_name_an_attached_secret_cause_no_write(sim):
    await run(sim, attaching())
    sim.api.calls.clear()
    for number in range(5):
        sim.apply(pod(APP, name=f"p{number}", secrets=[NAME]))
        await sleep(1)
    assert sim.api.writes("") == []


@pytest.mark.parametrize(
    "changed",
    [failing_to_pull(pod(APP, secrets=[NAME])), rewritten_pod(APP, COPY, secrets=[NAME])],
    ids=["stuck", "rescued"],
)
async def test_a_deleted_attached_secret_comes_back_for_a_pod_that_needs_it(sim, changed):
    await run(sim, attaching(), pod(APP, secrets=[NAME]))
    sim.api.delete("secrets", NAME, "default")
    sim.apply(changed)
    await sleep(1)
    assert held(sim) == HELD


async def test_turning_attach_off_keeps_the_login_where_pods_run_from_the_mirror(sim):
    namespaces = ("rescued", "by-hand", "on-its-origin")
    for name in namespaces:
        sim.namespace(name)
    pods = (
        rewritten_pod(APP, COPY, namespace="rescued", secrets=[NAME]),
        pod(COPY, namespace="by-hand", secrets=[NAME]),
        pod(APP, namespace="on-its-origin", secrets=[NAME]),
    )
    await run(sim, attaching(), *pods)
    sim.apply(pulling())
    await sleep(2000)
    assert [held(sim, each) for each in namespaces] == [HELD, HELD, {}]
    await sim.start_syncer()
    sim.apply(pull_secret("reader", {"mirror.test": "new"}))
    await sleep(5)
    assert [held(sim, each) for each in namespaces] == [{"mirror.test/m/": "new"}, {"mirror.test/m/": "new"}, {}]
    sim.delete_pod(namespace="by-hand")
    await sleep(2)
    assert held(sim, "by-hand") == {}
