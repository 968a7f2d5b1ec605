"""Today's processes carry on in the cluster and the registries that a release left."""

import base64
import json
from asyncio import sleep

import pytest

from kuik.cluster.identity import read_identity
from kuik.registry.placeholder import placeholder_for
from tests.release.folders import read_sample
from tests.release.stores.registries import dump_registries, load_registries
from tests.release.stores.wall_clock import wall_clock_from
from tests.release.values import lost, without
from tests.support.objects import REWRITES, pod

pytestmark = pytest.mark.looptime
DESTINATION, DOWNTIME = "mirror.test", 600
# Words for people, and what moves on with each check.
PASSING = {"message", "selfChecked", "lastAttempt", "cursor", "cycleStarted", "cycleDuration"}
# Hashes of the names of copies, which the records now hold in full.
REPLACED = {"copyFingerprints"}


@pytest.fixture
def upgrade(sim, release):
    """Gives the simulation all that the release stored, at a date shortly after. It starts no process."""
    scene, clocks = read_sample(release, "scene"), []

    async def load(leave_out=()):
        clocks.append(wall_clock_from(scene["time"] + DOWNTIME))
        clocks[-1].start()
        sim.configure(scene["config"])
        sim.apply(*(each for each in read_sample(release, "objects") if each not in leave_out))
        load_registries(sim.registries, read_sample(release, "registries"))
        sim.identity = await read_identity(sim.api, "kuik-system")

    yield load
    for clock in clocks:
        clock.stop()


@pytest.fixture
def injected(stored):
    return [each for each in stored("Secret") if each["metadata"]["namespace"] != "kuik-system"]


def current(sim, item):
    return sim.api.get(f"{item['kind'].lower()}s", item["metadata"]["name"], item["metadata"].get("namespace"))


def tags_in(registry):
    return {path: repository["tags"] for path, repository in registry["repositories"].items()}


async def test_the_cluster_keeps_its_id_and_knows_it_for_its_own(sim, upgrade, stored):
    (config_map,) = stored("ConfigMap")
    await upgrade()
    assert sim.identity.id == config_map["data"]["clusterID"]
    assert not sim.identity.is_foreign
    sim.api.change("namespaces", "kube-system", {"metadata": {"uid": "of-another-cluster"}})
    assert (await read_identity(sim.api, "kuik-system")).is_foreign


async def test_the_reconciler_keeps_every_status_with_its_times_and_copies_nothing_twice(sim, upgrade, stored):
    await upgrade()
    await sim.run(seconds=300)
    for item in stored("ImageAlternative", "ImageMirror", "ImageMonitor"):
        assert lost(without(PASSING | REPLACED, item), current(sim, item)) == []
    for mirror in stored("ImageMirror"):
        assert current(sim, mirror)["status"]["selfChecked"] > mirror["status"]["selfChecked"]
    assert [call for call in sim.registries[DESTINATION].calls if call.method not in ("GET", "HEAD")] == []


async def test_copies_that_are_lost_come_back_with_the_same_names_and_digests(sim, upgrade, release):
    before = tags_in(read_sample(release, "registries")[DESTINATION])
    # No origin has these as they were any more.
    kept = {f"m/a.test/{name}" for name in ("moved", "gone", "deleted")}
    await upgrade()
    for path in before.keys() - kept:
        sim.registries[DESTINATION].tags[path].clear()
        sim.registries[DESTINATION].manifests[path].clear()
    await sim.run(seconds=300)
    assert lost(before, tags_in(dump_registries(sim.registries)[DESTINATION])) == []


async def test_the_webhook_finds_every_copy_when_its_origin_is_gone(sim, upgrade, stored):
    pods = [each for each in stored("Pod") if "annotations" not in each["metadata"]]
    await upgrade()
    for host in sim.registries.keys() - {DESTINATION}:
        sim.registries[host].manifests.clear()
    chosen = [
        await sim.image_for(each["spec"]["containers"][0]["image"], labels=each["metadata"].get("labels"))
        for each in pods
    ]
    assert {image.partition("/")[0] for image in chosen} == {DESTINATION}


async def test_a_tag_that_was_being_deleted_is_known_for_it(sim, upgrade, release):
    tags = tags_in(read_sample(release, "registries")[DESTINATION])
    await upgrade()
    assert list(tags["m/a.test/deleted"].values()) == [placeholder_for(sim.identity.id).digest]
    assert await sim.image_for("a.test/deleted:1") == "a.test/deleted:1"


async def test_a_clone_of_a_rewritten_pod_keeps_its_images_records_and_secrets(sim, upgrade, stored):
    (before,) = (each for each in stored("Pod") if each["metadata"]["name"] == "rewritten")
    await upgrade()
    assert await sim.admit(before) == before


async def test_a_new_pod_gets_the_same_images_records_and_secrets(sim, upgrade, stored):
    (before,) = (each for each in stored("Pod") if each["metadata"]["name"] == "rewritten")
    records = json.loads(before["metadata"]["annotations"][REWRITES])
    await upgrade()
    after = await sim.admit(pod(*(record["origin"] for record in records.values())))
    assert lost(before["spec"], after["spec"]) == []
    assert lost(records, json.loads(after["metadata"]["annotations"][REWRITES])) == []


@pytest.mark.parametrize("are_deleted", [False, True], ids=["kept", "made again"])
async def test_injected_secrets_have_the_same_names_labels_owners_and_content(sim, upgrade, injected, are_deleted):
    await upgrade(leave_out=injected if are_deleted else ())
    await sim.start_syncer()
    await sleep(30)
    assert injected
    assert [each for secret in injected for each in lost(with_closed_keys(secret), current(sim, secret))] == []


def with_closed_keys(secret):
    """The Secret with a slash at the end of each key that has a path, which the first releases left out."""
    auths = json.loads(base64.b64decode(secret["data"][".dockerconfigjson"]))["auths"]
    content = json.dumps(
        {"auths": {key.rstrip("/") + "/" if "/" in key else key: login for key, login in auths.items()}},
        separators=(",", ":"),
    )
    return secret | {"data": {".dockerconfigjson": base64.b64encode(content.encode()).decode()}}
