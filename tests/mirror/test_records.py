"""Each copy has an ImageCopy, which is all that a leader leaves to the next."""

from asyncio import sleep

import pytest

from tests.support import images
from tests.support.objects import basic, conditions, mirror, pod, pull_secret, running, sample, sharing_mirror
from tests.support.simulation import ADAPTIVE, PACE

pytestmark = pytest.mark.looptime
APP, PATH = "a.io/app:1", "m/a.io/app"
COPY = f"mirror.test/{PATH}:1_test-1"


def writes(sim):
    return len(sim.api.writes("/imagecopies"))


def pushes(destination):
    return [call for call in destination.calls if call.method not in ("GET", "HEAD")]


async def test_a_record_says_what_was_copied_and_how_it_was_read(sim, publish):
    built = publish(APP, built=images.attested("amd64", "arm64"))
    sim.registries["a.io"].login = basic("s3cret")
    secrets = pull_secret("right", {"a.io": "s3cret"}, "default"), pull_secret("other", {"b.io": "x"}, "default")
    await sim.run(sharing_mirror(), *secrets, pod(APP, secrets=["other", "right"]))
    record = sim.records()[COPY]
    parts = {key: part for each in built.everything() for key, part in (each.blobs | {each.digest: each.body}).items()}
    assert record["origin"] == APP
    assert record["protected"] is True
    assert record["content"]["digest"] == built.digest
    assert record["content"]["platforms"] == ["linux/amd64", "linux/arm64"]
    assert record["content"]["size"] == sum(map(len, parts.values()))
    assert record["pullSecrets"][0] == "default/right"
    assert record["needsLogin"] is True
    assert "s3cret" not in repr(record)


async def test_a_login_that_was_sent_is_not_taken_for_needed(sim, publish):
    publish(APP)
    sim.registries["a.io"].wants_tokens = True
    await sim.run(mirror(), pull_secret("s", {"a.io": "s3cret"}, "default"), pod(APP, secrets=["s"]))
    assert sim.record(APP)["needsLogin"] is False


async def test_pods_scans_and_restarts_write_no_record(sim, publish):
    built = publish(APP)
    sim.namespace("other")
    await sim.run(mirror(), running(pod(APP), built.digest))
    before = writes(sim)
    for number in range(5):
        sim.apply(running(pod(APP, name=f"p{number}", namespace="other", secrets=[f"s{number}"]), built.digest))
        await sleep(20)
        sim.delete_pod(f"p{number}", "other")
        await sleep(20)
    await sim.restart()
    await sleep(130)
    assert writes(sim) == before


async def test_the_retention_goes_on_across_leaders_whatever_the_status_lists(sim, publish, destination):
    publish(APP)
    await sim.run(mirror(cleanup={"retention": "2h"}), pod(APP))
    sim.delete_pod()
    await sleep(3000)
    since = sim.record(APP)["unusedSince"]
    await sim.stop()
    sim.api.change("imagemirrors", "prod", {"status": None})
    await sim.run(seconds=3700)
    assert sim.status()["pendingDeletion"] == [{"ref": COPY, "origin": APP, "unusedSince": since}]
    await sleep(700)
    assert destination.all_tags() == set()
    assert sim.records() == {}


async def test_mirrors_that_share_a_tag_share_its_record_and_each_has_its_verdict(sim, publish):
    old = publish(APP)
    await sim.run(mirror("a", driftPolicy="Sync"), mirror("b"), running(pod(APP), old.digest), seconds=30)
    new = publish(APP)
    await sleep(60)
    sim.apply(running(pod(APP), new.digest, "2026-01-02T00:00:00Z"))
    await sleep(5)
    assert [(each["mirror"], each["verdict"]) for each in sim.record(APP)["mirrors"]] == [("a", {}), ("b", {})]
    sim.api.delete("imagemirrors", "a")
    await sleep(15)
    assert [each["mirror"] for each in sim.record(APP)["mirrors"]] == ["b"]
    sim.api.delete("imagemirrors", "b")
    await sleep(15)
    assert sim.records() == {}


@pytest.mark.parametrize("has_leader", [True, False])
@pytest.mark.parametrize("cleans_up", [True, False])
async def test_lost_records_are_built_again_and_nothing_is_copied(sim, publish, destination, has_leader, cleans_up):
    publish(APP, "a.io/app:old", built=images.multi_arch())
    await sim.run(mirror(cleanup={"enabled": cleans_up}), pod(APP), pod("a.io/app:old", name="old"), seconds=30)
    sim.delete_pod("old")
    await sleep(5)
    before = {copy: (each["origin"], each["content"]) for copy, each in sim.records().items()}
    destination.calls.clear()
    if not has_leader:
        await sim.stop()
    sim.lose_records()
    await (sleep(15) if has_leader else sim.run())
    assert len(before) == 2
    assert {copy: (each["origin"], each["content"]) for copy, each in sim.records().items()} == before
    assert pushes(destination) == []


async def test_an_edit_is_undone(sim, publish):
    publish(APP)
    await sim.run(mirror(), pod(APP))
    sim.api.change("imagecopies", sim.record(APP)["metadata"]["name"], {"unusedSince": "2000-01-01T00:00:00Z"})
    await sleep(2)
    assert "unusedSince" not in sim.record(APP)


NONSENSE = "not / a:valid@thing"
ODD_RECORDS = [
    {"copy": NONSENSE},
    {"origin": NONSENSE, "anchorOf": [NONSENSE], "owner": NONSENSE, "pullSecrets": [NONSENSE, "", "a/../b"]},
    {"content": dict.fromkeys(("digest", "upstreamDigest", "parts"), NONSENSE) | {"size": -1}},
    {"content": dict.fromkeys(("children", "platforms", "trimmedTo", "unserved", "damaged"), (NONSENSE,))},
    {"mirrors": []},
    {"mirrors": [{"mirror": "prod", "origin": NONSENSE, "verdict": {"reason": "New", "missingPlatforms": [NONSENSE]}}]},
    {"mirrors": [{"mirror": "prod", "origin": APP, "verdict": {}, "podDigests": [{"digest": NONSENSE}]}]},
]


@pytest.mark.parametrize("change", ODD_RECORDS)
async def test_a_record_that_kuik_would_not_write_stops_nothing(sim, publish, change):
    publish(APP)
    await sim.run(mirror(), pod(APP))
    await sim.start_webhook()
    await sim.stop()
    sim.api.change("imagecopies", sim.record(APP)["metadata"]["name"], change)
    assert (await sim.kuik_status())["oldVerdicts"]
    assert (await sim.kuik_images())["oldVerdicts"]
    assert await sim.image_for(APP) == APP
    await sim.start()
    await sleep(30)
    assert (await sim.kuik_status())["exposed"] == []
    assert (await sim.kuik_images())["totals"]["whole"] == 1


@pytest.mark.parametrize("since", ["the start", "later"])
async def test_without_records_copies_go_on_and_nothing_is_deleted(sim, publish, destination, since):
    publish(APP)
    await sim.run(mirror(cleanup={"retention": "10s"}))
    sim.api.forbidden.add(("imagecopies", None))
    if since == "the start":
        await sim.restart()
    sim.apply(pod(APP))
    await sleep(30)
    sim.delete_pod()
    await sleep(300)
    assert destination.all_tags() == {f"{PATH}:1_test-1"}
    assert conditions(sim.status())["Ready"] == "MissingRights"
    assert conditions(sim.status())["RecordsOutOfDate"] == "RecordsUnwritable"
    sim.api.forbidden.clear()
    await sleep(200)
    assert destination.all_tags() == set()
    assert conditions(sim.status()) == {"Ready": "IsReady"}


async def test_a_mirror_that_does_not_work_protects_nothing(sim, publish):
    publish(APP)
    await sim.run(mirror(), pod(APP))
    sim.apply(mirror(podSelector={"matchLabels": {"no spaces": "x"}}))
    await sleep(5)
    assert conditions(sim.status())["Ready"] == "InvalidConfig"
    assert sim.record(APP)["reason"] == "Unknown"
    sim.apply(mirror())
    await sleep(5)
    assert sim.record(APP)["protected"] is True


async def test_commands_read_the_verdicts_and_send_the_mirror_nothing(sim, publish_apps, destination):
    sim.configure(ADAPTIVE)
    fine, broken = publish_apps(2)
    await sim.run(mirror(), pod(fine, broken, "a.io/absent:1"))
    destination.blobs["m/a.io/app1"].popitem()
    sim.registries["a.io"].fault = lambda *_: 503
    await sim.restart()
    await sleep(12)
    destination.calls.clear()
    recorded = await sim.kuik_status(), await sim.kuik_images()
    assert destination.calls == []
    verified = await sim.kuik_status(verify=True), await sim.kuik_images(verify=True)
    assert destination.calls != []
    for status, listing in (recorded, verified):
        assert {each["image"] for each in status["exposed"]} == {broken, "a.io/absent:1"}
        assert {each["origin"]: each["reason"] for each in listing["mirrors"][0]["images"]} == {
            fine: "",
            broken: "Broken",
        }
    assert sample("kuik_mirror_images_unprotected", kind="ImageMirror", name="prod", reason="Broken") == 1


async def test_verify_sees_a_loss_before_the_reconciler_and_needs_none(sim, publish, destination):
    publish(APP)
    sim.configure(PACE)
    await sim.run(mirror(), pod(APP))
    assert (await sim.kuik_status())["oldVerdicts"] == ""
    await sim.stop()
    destination.tags.clear()
    assert "no reconciler" in (await sim.kuik_status())["oldVerdicts"]
    assert "no reconciler" in (await sim.kuik_images())["oldVerdicts"]
    verified = await sim.kuik_status(verify=True)
    assert verified["oldVerdicts"] == ""
    assert [each["cause"] for each in verified["exposed"]] == ["NotRepaired"]
