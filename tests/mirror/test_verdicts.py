"""An image is protected only while a cold node of any platform could pull what the newest pods run."""

import json
from asyncio import sleep

import pytest

from tests.support import images
from tests.support.objects import (
    alternative,
    basic,
    conditions,
    failing_to_pull,
    mirror,
    monitor,
    node,
    pod,
    pull_secret,
    rewritten_pod,
    running,
)
from tests.support.simulation import ADAPTIVE

pytestmark = pytest.mark.looptime
APP, PATH, TAG = "a.io/app:1", "m/a.io/app", "1_test-1"
COPY = f"mirror.test/{PATH}:{TAG}"
ONLY_AMD64 = {"mode": "List", "list": ["linux/amd64"]}
ON_AMD64 = {"nodeSelector": {"kubernetes.io/arch": "amd64"}}


def runs(built, name="p", minute=0, **status):
    return running(pod(APP, name=name), built.digest, f"2026-01-01T00:{minute:02}:00Z", **status)


def needing(operator, *architectures):
    term = {"matchExpressions": [{"key": "kubernetes.io/arch", "operator": operator, "values": architectures}]}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    }


async def exposed(sim):
    """The causes that `kuik status` gives, which must be the same with and without --verify."""
    recorded, verified = [
        [each["cause"] for each in (await sim.kuik_status(verify))["exposed"]] for verify in (False, True)
    ]
    assert recorded == verified
    return recorded


@pytest.mark.parametrize("policy", ["Ignore", "FollowPods", "Sync"])
async def test_only_nodes_have_a_digest_that_the_origin_has_dropped(sim, publish, policy):
    publish(APP)
    await sim.run(mirror(driftPolicy=policy), runs(images.image()), seconds=40)
    assert sim.record(APP)["protected"] is (policy == "Sync")
    assert await exposed(sim) == ([] if policy == "Sync" else ["OnlyOnNodes"])


async def test_a_digest_that_the_origin_drops_later_is_noticed(sim, publish):
    await sim.run(mirror(driftPolicy="Ignore"), runs(publish(APP)))
    new = publish(APP)
    sim.apply(runs(new, minute=1))
    await sleep(30)
    assert await exposed(sim) == ["Outdated"]
    del sim.registries["a.io"].manifests["app"][new.digest]
    assert await exposed(sim) == ["OnlyOnNodes"]
    await sleep(120)
    assert sim.record(APP)["mirrors"][0]["verdict"]["cause"] == "NoSource"


@pytest.mark.parametrize("gone", ["the tag", "the digest"])
async def test_only_nodes_have_an_image_that_goes_while_its_copy_waits(sim, publish, gone):
    sim.configure("")
    built = publish(APP)
    await sim.run(mirror(), runs(built))
    assert await exposed(sim) == ["NotCopied"]
    if gone == "the tag":
        sim.registries["a.io"].tags.clear()
    else:
        del sim.registries["a.io"].manifests["app"][built.digest]
        publish(APP)
    assert await exposed(sim) == ["OnlyOnNodes"]
    assert "must not be drained" in (await sim.kuik_status())["exposed"][0]["summary"]


@pytest.mark.parametrize("generation", [1, None], ids=["an unedited pod", "an older Kubernetes"])
@pytest.mark.parametrize("policy", ["Ignore", "FollowPods"])
async def test_a_digest_that_is_reported_under_another_tag_is_believed(sim, publish, destination, generation, policy):
    old = publish(APP)
    await sim.run(mirror(driftPolicy=policy), runs(old))
    new = publish(APP, "a.io/app:1.1")
    item = runs(new, "new", minute=1, image="a.io/app:1.1")
    item["metadata"]["generation"] = generation
    sim.apply(item)
    await sleep(60)
    assert destination.tags[PATH][TAG] == (new if policy == "FollowPods" else old).digest
    assert await exposed(sim) == ([] if policy == "FollowPods" else ["Outdated"])


@pytest.mark.parametrize("tag", ["deleted", "moved"])
@pytest.mark.parametrize("arm64_is_late", [False, True])
async def test_the_platforms_that_cri_o_reports_become_an_index(sim, publish, destination, tag, arm64_is_late):
    amd64, arm64 = publish(APP, built=images.multi_arch()).children
    sim.registries["a.io"].tags.clear()
    if tag == "moved" and not arm64_is_late:
        publish(APP, built=images.multi_arch())
    await sim.run(node("a", "amd64"), node("b", "arm64"), seconds=0)
    sim.apply(mirror(), runs(amd64, "a"))
    if arm64_is_late:
        await sleep(30)
        assert sim.record(APP)["mirrors"][0]["verdict"]["missingPlatforms"] == ["linux/arm64"]
    sim.apply(runs(arm64, "b", minute=1))
    await sleep(60)
    index = json.loads(destination.manifests[PATH][destination.tags[PATH][TAG]][0])
    assert {each["platform"]["architecture"]: each["digest"] for each in index["manifests"]} == {
        "amd64": amd64.digest,
        "arm64": arm64.digest,
    }
    assert await exposed(sim) == []


@pytest.mark.parametrize(
    ("placement", "is_offered"),
    [
        ({}, False),
        (ON_AMD64, True),
        (needing("In", "amd64"), True),
        (needing("NotIn", "arm64"), True),
        (needing("In", "amd64", "arm64"), False),
    ],
)
async def test_a_copy_without_a_nodes_platform_goes_only_to_pods_that_cannot_need_it(
    sim, publish, placement, is_offered
):
    publish(APP, built=images.multi_arch())
    await sim.run(mirror(platforms=ONLY_AMD64), node("a", "amd64"), node("b", "arm64"), pod(APP))
    sim.registries["a.io"].fault = lambda *_: "down"
    assert await exposed(sim) == ["PlatformMissing"]
    assert await sim.image_for(APP, **placement) == (COPY if is_offered else APP)


@pytest.mark.parametrize("architectures", [["amd64"], ["amd64", "s390x"]])
async def test_a_platform_that_the_origin_lacks_too_is_not_missing(sim, publish, architectures):
    publish(APP, built=images.attested(*architectures))
    await sim.run(mirror(platforms=ONLY_AMD64), node("a", "amd64"), node("b", "arm64"), pod(APP))
    sim.registries["a.io"].fault = lambda *_: "down"
    assert await exposed(sim) == []
    assert await sim.image_for(APP) == COPY


async def test_a_moved_copy_of_one_platform_is_withheld_until_its_origin_completes_it(sim, publish, destination):
    built = publish(APP, built=images.multi_arch())
    publish("old.test/v2/app:1", built=built.children[0])
    sim.registries["a.io"].fault = lambda *_: "down"
    earlier = [{"path": "old.test/v2", "layout": "EnixV2"}]
    await sim.run(mirror(copyFrom=earlier), node("a", "amd64"), node("b", "arm64"), pod(APP), seconds=90)
    await sim.restart()
    await sleep(5)
    assert destination.tags[PATH][TAG] == built.children[0].digest
    assert await exposed(sim) == ["PlatformMissing"]
    assert await sim.image_for(APP) == APP
    assert await sim.image_for(APP, **ON_AMD64) == COPY
    sim.registries["a.io"].fault = lambda *_: None
    await sleep(300)
    assert destination.tags[PATH][TAG] == built.digest
    assert await exposed(sim) == []


async def test_the_first_arm64_node_withdraws_each_of_520_copies(sim, publish):
    sim.configure(ADAPTIVE)
    wanted = [f"a.io/app:{number}" for number in range(520)]
    publish(*wanted, built=images.multi_arch())
    pods = pod(*wanted[:260]), pod(*wanted[260:], name="q")
    await sim.run(mirror(platforms={"mode": "Auto"}), node("a", "amd64"), *pods, seconds=29)
    assert sim.copied() == 520
    sim.registries["a.io"].fault = lambda *_: "down"
    sim.apply(node("b", "arm64"))
    await sleep(3)
    assert {each["reason"] for each in sim.records().values()} == {"Broken"}
    assert [await sim.image_for(each) for each in ("a.io/app:0", "a.io/app:99")] == ["a.io/app:0", "a.io/app:99"]


@pytest.mark.parametrize("lost", [("blobs", "manifests", "tags"), ("blobs",)], ids=["everything", "its blobs"])
@pytest.mark.parametrize("policy", ["OnFailure", "None"])
async def test_a_destination_that_loses_its_storage_is_filled_again(sim, publish_apps, destination, lost, policy):
    sim.configure(ADAPTIVE)
    await sim.run(mirror(rewritePolicy=policy), pod(*publish_apps(10)), seconds=91)
    sim.registries["a.io"].fault = lambda *_: 503
    for table in lost:
        getattr(destination, table).clear()
    await sleep(35)
    assert {each["reason"] for each in sim.records().values()} == {"Broken"}
    sim.registries["a.io"].fault = lambda *_: None
    await sleep(300)
    assert {each["protected"] for each in sim.records().values()} == {True}


@pytest.mark.parametrize("failing", ["the copy", "the origin"])
async def test_a_failed_pull_has_the_copy_looked_up(sim, publish, destination, failing):
    sim.configure(ADAPTIVE)
    publish("a.io/first:1", APP)
    await sim.run(mirror(), pod("a.io/first:1", APP))
    for table in (destination.tags, destination.manifests):
        table[PATH].clear()
    sim.apply(
        failing_to_pull(rewritten_pod(APP, COPY, name="cold") if failing == "the copy" else pod(APP, name="cold"))
    )
    await sleep(10)
    assert TAG in destination.tags[PATH]


@pytest.mark.parametrize(
    "words",
    [
        'failed commit on ref "layer-{want}": unexpected commit digest {got}, expected {want}: failed precondition',
        "writing blob: Digest did not match, expected {want}, got {got}",
    ],
    ids=["containerd", "CRI-O"],
)
async def test_a_blob_with_other_bytes_is_hashed_and_repaired(sim, publish, destination, words):
    sim.configure(ADAPTIVE)
    built = publish(APP, "a.io/app:2")
    await sim.run(mirror(), pod(APP, "a.io/app:2"))
    digest, content = list(built.blobs.items())[-1]
    destination.blobs[PATH][digest] = content[::-1]
    sim.registries["a.io"].fault = lambda *_: 503
    message = words.format(want=digest, got=images.digest(content[::-1]))
    sim.apply(failing_to_pull(rewritten_pod(APP, COPY, name="cold"), message))
    await sleep(10)
    sim.delete_pod("cold")
    await sim.restart()
    await sleep(10)
    assert {each["reason"] for each in sim.records().values()} == {"Broken"}
    assert await exposed(sim) == ["CopyFails", "CopyFails"]
    sim.registries["a.io"].fault = lambda *_: None
    await sleep(300)
    assert destination.blobs[PATH][digest] == content
    assert await exposed(sim) == []


@pytest.mark.parametrize(
    ("status", "reason", "fix"), [(500, "PushFailing", "See the log"), (507, "DestinationFull", "more storage")]
)
@pytest.mark.parametrize("part", ["/blobs/", "/manifests/"])
async def test_a_destination_that_fails_only_pushes_is_not_ready(sim, publish, destination, status, reason, fix, part):
    publish(APP)
    publish("a.io/new:1")
    await sim.run(mirror(), pod(APP))
    destination.fault = lambda method, path: status if method in ("POST", "PUT", "PATCH") and part in path else None
    sim.apply(pod("a.io/new:1", name="new"))
    await sleep(40)
    assert conditions(sim.status())["Ready"] == reason
    assert fix in sim.status()["conditions"][0]["message"]
    assert sim.record(APP)["protected"] is True
    await sleep(1000)
    destination.fault = lambda *_: None
    await sleep(30)
    assert conditions(sim.status()) == {"Ready": "IsReady"}


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_login_that_gets_429_demotes_its_origin_for_that_login_alone(sim, publish, restarts):
    publish(APP, "b.io/app:1")
    origin = sim.registries["a.io"]
    origin.login = {basic("spent"), basic("fine")}
    origin.limits.append(lambda method, path, login: ({}, login == basic("spent") and method == "GET"))
    for name in ("spent", "fine"):
        sim.namespace(name)
        sim.apply(pull_secret("own", {"a.io": name}, name))
    stuck = failing_to_pull(pod(APP, namespace="spent", secrets=["own"]))
    await sim.run(alternative("a.io", "b.io"), monitor(), stuck, seconds=30)
    if restarts:
        sim.delete_pod(namespace="spent")
        await sim.restart()
        await sleep(60)
    assert await sim.image_for(APP, namespace="fine", secrets=["own"]) == APP
    assert await sim.image_for(APP, namespace="spent", secrets=["own"]) == "b.io/app:1"
