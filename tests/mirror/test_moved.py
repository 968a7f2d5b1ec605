"""`MOVED` means that the earlier mirror can go: origins from templates, old revisions, and last copies."""

from asyncio import sleep

import pytest

from tests.support import images
from tests.support.objects import (
    basic,
    failing_to_pull,
    mirror,
    node,
    pod,
    pull_secret,
    rewritten_pod,
    running,
    selector,
    workload,
)
from tests.support.old_kuik import old
from tests.support.simulation import ADAPTIVE

pytestmark = pytest.mark.looptime
APP = "a.io/team/app:1"
COPY = "mirror.test/m/a.io/team/app:1_test-1"
IN_V1 = f"old.test/o/{APP}"
IN_V2 = "old.test/o/team/app:1"
IN_NESTED = "old.test/o/a.io/team/app:1_test-1"
V1 = {"path": "old.test/o", "layout": "EnixV1"}
V2 = {"path": "old.test/o", "layout": "EnixV2"}
NESTED = {"path": "old.test/o"}
EACH_LAYOUT = pytest.mark.parametrize(("entry", "name"), [(V1, IN_V1), (V2, IN_V2), (NESTED, IN_NESTED)])


@pytest.fixture(autouse=True)
def adaptive(sim):
    sim.configure(ADAPTIVE)


async def move(sim, **options):
    return next(each for each in (await sim.kuik_status(**options))["moves"] if each["mirror"] == "ImageMirror/prod")


async def obstacles(sim, **options):
    found = await move(sim, **options)
    assert found["isMoved"] == (found["toMove"] == 0 and not found["obstacles"])
    return [(each["cause"], each["subject"], *each["neededBy"]) for each in found["obstacles"]]


def copied(destination):
    """The digest under each tag."""
    return {
        f"mirror.test/{path}:{tag}": digest for path, tags in destination.tags.items() for tag, digest in tags.items()
    }


def owned(item, kind, name, **labels):
    owners = [{"kind": kind, "name": name, "controller": True}]
    return item | {"metadata": item["metadata"] | {"ownerReferences": owners, "labels": labels}}


def revision(kind, image, name="web-1"):
    if kind == "ReplicaSet":
        return workload(kind, image, name=name)
    item = workload("StatefulSet", image, name=name)
    return {"kind": kind, "metadata": item["metadata"], "data": {"spec": item["spec"]}}


def from_v2(image=IN_V2, **more):
    return pod(image, records={"kuik.enix.io/original-images": {"c0": APP}}, **more)


OWNERS = {
    "Deployment": (owned(pod(IN_V2), "ReplicaSet", "web-1", **{"pod-template-hash": "1"}), "ReplicaSet"),
    "StatefulSet": (
        owned(pod(IN_V2), "StatefulSet", "web", **{"controller-revision-hash": "web-1"}),
        "ControllerRevision",
    ),
    "DaemonSet": (owned(pod(IN_V2), "DaemonSet", "web", **{"controller-revision-hash": "1"}), "ControllerRevision"),
}


@pytest.mark.parametrize("kind", OWNERS)
async def test_the_origin_is_in_the_pods_revision_and_not_in_a_template_that_has_changed(
    sim, publish, destination, kind
):
    publish(APP)
    built = publish(IN_V2)
    publish("b.io/team/app:1")
    replica, revision_kind = OWNERS[kind]
    changed = workload(kind, "b.io/team/app:1")
    await sim.run(mirror(copyFrom=[V2]), changed, revision(revision_kind, APP), running(replica, built.digest))
    assert copied(destination)[COPY] == built.digest
    assert len(copied(destination)) == 2
    assert await obstacles(sim) == []
    assert (await move(sim))["workloads"] == [f"default/{kind}/web"]


async def test_an_init_container_is_counted_for_its_origin_once_its_template_is_seen(sim, publish, destination):
    def with_init(image):
        return {"initContainers": [{"name": "first", "image": image}]}

    publish("a.io/main:1")
    publish(IN_V2)
    await sim.run(mirror(copyFrom=[V2]), owned(pod("a.io/main:1", **with_init(IN_V2)), "Job", "web"))
    sim.apply(workload("Job", "a.io/main:1", **with_init(APP)))
    await sleep(15)
    counts = sim.status()["images"]["copy"]
    assert counts["retained"] == 1
    assert await obstacles(sim) == []
    sim.api.delete("jobs", "web", "default")
    sim.delete_pod()
    await sleep(15)
    assert sim.status()["images"]["copy"]["retained"] == 3


async def test_rescue_gives_the_copy_to_a_container_whose_origin_only_its_template_has(sim, publish):
    publish(APP, COPY)
    sim.configure(ADAPTIVE + "rescue: {enabled: true}")
    sim.registries["a.io"].fault = lambda *_: "down"
    await sim.run(
        mirror(copyFrom=[V2]), workload("Job", APP), failing_to_pull(owned(pod(IN_V2), "Job", "web")), seconds=40
    )
    assert sim.api.get("pods", "p", "default")["spec"]["containers"][0]["image"] == COPY


UNKNOWN_ORIGINS = {
    "a bare pod": [pod(IN_V2)],
    "an operator's pod": [owned(pod(IN_V2), "Cluster", "db")],
    "an injected container": [owned(pod("a.io/main:1", IN_V2), "Job", "web"), workload("Job", "a.io/main:1")],
    "a changed template": [owned(pod(IN_V2), "DaemonSet", "web"), workload("DaemonSet", "a.io/main:1")],
    "a pod that the mirror does not select": [from_v2(labels={"kuik": "no"})],
}


@pytest.mark.parametrize("path", ["mirror.test/m", "old.test/o"])
@pytest.mark.parametrize("case", UNKNOWN_ORIGINS)
async def test_a_pod_whose_origin_is_unknown_is_named(sim, publish, case, path):
    publish("a.io/main:1")
    publish(IN_V2)
    unless_opted_out = {"matchExpressions": [{"key": "kuik", "operator": "DoesNotExist"}]}
    await sim.run(mirror(path=path, copyFrom=[V2], podSelector=unless_opted_out), *UNKNOWN_ORIGINS[case])
    assert await obstacles(sim) == [("OriginUnknown", IN_V2, "default/p")]


@pytest.mark.parametrize("port", [7439, 7440])
async def test_a_pod_on_v1s_proxy_without_an_annotation_is_named(sim, publish, port):
    publish(APP, IN_V1)
    await sim.run(mirror(copyFrom=[V1]), pod(f"localhost:{port}/{APP}"))
    assert await obstacles(sim) == [("OriginUnknown", f"localhost:{port}/{APP}", "default/p")]


async def test_v1s_proxy_on_another_port_is_told_from_a_registry_on_the_node(sim, publish):
    publish("old.test/o/docker.io/library/nginx:1")
    rewritten = pod("localhost:7440/nginx:1")
    rewritten["metadata"]["annotations"] = {"original-image-c0": "nginx:1"}
    await sim.run(mirror(copyFrom=[V1]), rewritten, pod("localhost:5000/team/tool:1", name="local"))
    assert (await move(sim))["workloads"] == ["default/Pod/p"]
    assert await obstacles(sim) == []


@pytest.mark.parametrize("case", ["its revision is gone", "its ReplicaSet is gone", "its ReplicaSet was edited"])
async def test_a_template_that_may_have_changed_gives_no_origin(sim, publish, destination, case):
    other = "b.io/team/app:1"
    at_origin = publish(other)
    in_v2 = publish(IN_V2)
    replica, _ = OWNERS["DaemonSet" if case == "its revision is gone" else "Deployment"]
    owner = {
        "its revision is gone": workload("DaemonSet", other),
        "its ReplicaSet is gone": workload("Deployment", other),
        "its ReplicaSet was edited": workload("ReplicaSet", other, name="web-1"),
    }[case]
    await sim.run(mirror(copyFrom=[V2]), workload("ReplicaSet", "a.io/main:1", name="web-1"))
    sim.api.delete("replicasets", "web-1", "default")
    if case == "its ReplicaSet was edited":
        sim.apply(workload("ReplicaSet", "a.io/main:1", name="web-1"))
    sim.apply(owner, running(replica, in_v2.digest), workload("CronJob", other))
    await sleep(100)
    assert copied(destination)["mirror.test/m/b.io/team/app:1_test-1"] == at_origin.digest
    assert ("OriginUnknown", IN_V2, "default/p") in await obstacles(sim)


async def test_a_replication_controller_gives_its_pods_their_origin(sim, publish, destination):
    built = publish(IN_V2)
    owner = workload("ReplicationController", APP) | {"apiVersion": "v1"}
    await sim.run(mirror(copyFrom=[V2]), owner, owned(pod(IN_V2), "ReplicationController", "web"))
    assert copied(destination)[COPY] == built.digest
    assert await obstacles(sim) == []


async def test_the_reconciler_does_without_the_right_to_list_replication_controllers(sim, publish, destination):
    publish(IN_V2)
    sim.configure(ADAPTIVE + "rescue: {enabled: false}")
    sim.api.forbidden.add(("replicationcontrollers", None))
    await sim.run(mirror(copyFrom=[V2]), pod(APP))
    assert list(copied(destination)) == [COPY]
    assert {each["type"]: each["status"] for each in sim.status()["conditions"]}["Ready"] == "True"


async def test_new_copies_in_the_path_of_v2_are_no_obstacle(sim, publish):
    publish(APP, IN_V2)
    await sim.run(mirror(path="old.test/o", copyFrom=[V2]), rewritten_pod(APP, IN_NESTED))
    assert await obstacles(sim) == []
    assert (await move(sim))["workloads"] == []


async def test_a_template_that_kuik_rewrote_to_the_earlier_mirror_is_named(sim, publish):
    publish(APP, IN_NESTED)
    fixed = workload("CronJob", IN_NESTED)
    annotations = rewritten_pod(APP, IN_NESTED, by="ImageMirror/old")["metadata"]["annotations"]
    fixed["spec"]["jobTemplate"]["spec"]["template"]["metadata"]["annotations"] = annotations
    await sim.run(mirror(copyFrom=[NESTED]), fixed)
    assert await obstacles(sim) == [("InTemplate", IN_NESTED, "default/CronJob/web")]


@EACH_LAYOUT
@pytest.mark.parametrize("kind", ["ReplicaSet", "ControllerRevision"])
async def test_the_image_of_an_old_revision_moves(sim, publish, destination, entry, name, kind):
    built = publish(name)
    publish("a.io/never-mirrored:1")
    await sim.run(mirror(), revision(kind, APP), revision(kind, "a.io/never-mirrored:1", "web-2"))
    sim.apply(mirror(copyFrom=[entry]))
    await sleep(15)
    assert copied(destination) == {COPY: built.digest}
    assert await obstacles(sim) == []


async def test_an_old_revision_is_counted_until_the_earlier_mirror_answers_for_it(sim, publish, destination):
    publish(IN_V2)
    sim.registries["old.test"].fault = lambda *_: "down"
    await sim.run(mirror(copyFrom=[V2]), revision("ReplicaSet", APP))
    assert sim.status()["images"]["toMove"] == 1
    sim.registries["old.test"].fault = lambda *_: None
    await sleep(70)
    assert list(copied(destination)) == [COPY]


@EACH_LAYOUT
@pytest.mark.parametrize("kind", ["ReplicaSet", "CronJob", "Deployment"])
async def test_what_an_untracked_workload_needs_is_named(sim, publish, entry, name, kind):
    publish(APP, name)
    await sim.run(mirror(copyFrom=[entry], trackWorkloads=False), workload(kind, APP))
    assert await obstacles(sim) == [("NotCopied", APP, f"default/{kind}/web")]


async def test_revisions_that_may_not_be_listed_withhold_it(sim, publish):
    publish(APP, IN_V1)
    await sim.run(mirror(copyFrom=[V1], trackWorkloads=False))
    sim.api.forbidden.add(("replicasets", None))
    assert await obstacles(sim) == [("Unknown", "the ReplicaSets, which you may not list")]


@pytest.mark.parametrize(("entry", "name"), [(V1, IN_V1), (NESTED, IN_NESTED)])
@pytest.mark.parametrize("at_origin", ["the same", "another", "none"])
async def test_a_last_copy_is_named_as_spec_images_must_list_it(sim, publish, destination, entry, name, at_origin):
    built = publish(name)
    if at_origin != "none":
        publish(APP, built=built if at_origin == "the same" else None)
    await sim.run(mirror(copyFrom=[entry]))
    listed = {"the same": [], "another": [f"a.io/team/app@{built.digest}"], "none": [APP]}[at_origin]
    assert await obstacles(sim) == [("LastCopy", each) for each in listed]
    sim.apply(mirror(copyFrom=[entry], images=listed))
    await sleep(15)
    assert list(copied(destination).values()) == [built.digest] * len(listed)
    assert await obstacles(sim) == []
    assert await obstacles(sim, verify=True) == []


async def test_the_records_of_the_old_mirror_tell_its_last_copies_where_no_catalog_does(sim, publish):
    publish(APP)
    await sim.run(mirror("old", "old.test/o", {"layout": "Flat"}), pod(APP))
    sim.delete_pod()
    sim.registries["a.io"].fault = lambda *_: "down"
    sim.registries["old.test"].fault = lambda _, path: 403 if "_catalog" in path else None
    sim.apply(mirror(copyFrom=[NESTED | {"layout": "Flat"}]))
    await sleep(15)
    assert await obstacles(sim) == [("LastCopy", APP)]


@pytest.mark.parametrize(
    ("entry", "name", "plural", "resource"),
    [
        (V1, IN_V1, "cachedimages", old("CachedImage", sourceImage=APP)),
        (
            V2,
            IN_V2,
            "clusterimagesetmirrors",
            old("ClusterImageSetMirror") | {"status": {"matchingImages": [{"image": APP}]}},
        ),
    ],
)
async def test_so_do_the_resources_of_enix(sim, publish, entry, name, plural, resource):
    whole = images.multi_arch()
    publish(name, built=images.index(whole.children[0]))
    sim.registries["old.test"].fault = lambda _, path: 403 if "_catalog" in path else None
    await sim.run(mirror(copyFrom=[entry]))
    sim.api.put(plural, resource)
    assert await obstacles(sim) == [("LastCopy", APP)]
    publish(APP, built=whole)
    assert await obstacles(sim) == []
    assert (await move(sim))["unlisted"] == ["old.test/o"]


@pytest.mark.parametrize("cause", ["a node could not run it", "the copy came first"])
async def test_a_version_that_pods_run_and_the_copy_lacks_is_named_and_not_protected(sim, publish, cause):
    publish(APP, built=images.multi_arch())
    former = publish(IN_V2, built=images.index(images.multi_arch().children[0]))
    user = running(from_v2(), former.digest)
    if cause == "the copy came first":
        await sim.run(mirror(copyFrom=[V2], images=[APP]))
        sim.apply(user)
    else:
        await sim.run(node("first", "amd64"), node("second", "arm64"), mirror(copyFrom=[V2]), user)
    await sleep(120)
    assert sim.status()["images"]["toMove"] == 1
    assert sim.copied() == 0
    assert await obstacles(sim) == [("OtherVersion", f"a.io/team/app@{former.digest}", "default/Pod/p")]


async def test_another_version_is_needed_only_by_the_pods_that_run_it(sim, publish):
    current = publish(APP)
    former = publish(IN_V2)
    newer = running(pod(APP, name="q"), current.digest, started="2026-02-01T00:00:00Z")
    await sim.run(mirror(copyFrom=[V2]), running(from_v2(), former.digest), newer, seconds=200)
    assert await obstacles(sim) == [("OtherVersion", f"a.io/team/app@{former.digest}", "default/Pod/p")]


async def test_pods_on_one_platform_of_the_copy_are_no_obstacle(sim, publish):
    whole = publish(APP, built=images.multi_arch())
    cut_down = publish(IN_V2, built=images.index(whole.children[0]))
    await sim.run(mirror(copyFrom=[V2]), running(from_v2(), cut_down.digest), seconds=120)
    assert (await move(sim))["isMoved"]


async def test_it_waits_for_another_mirror_that_moves_from_the_same_place(sim, publish):
    publish(IN_V2)
    sim.registries["second.test"].fault = lambda method, _: 403 if method == "POST" else None
    second = mirror("second", "second.test/m", copyFrom=[V2])
    await sim.run(mirror(copyFrom=[V2], podSelector=selector(team="none")), second, pod(APP))
    assert ("OtherMirror", "ImageMirror/second") in await obstacles(sim)


async def test_it_is_withheld_while_the_destination_is_down(sim, publish, destination):
    publish(IN_V2)
    await sim.run(mirror(copyFrom=[V2]), pod(APP))
    destination.fault = lambda *_: "down"
    await sleep(200)
    assert await obstacles(sim) == [("NotCopied", APP, "default/Pod/p")]


async def test_a_private_image_is_named_with_a_cause_of_its_own(sim, publish):
    publish(IN_V2)
    sim.registries["old.test"].login = basic("s3cret")
    entry = V2 | {"auth": {"secretRef": {"name": "reader"}}}
    await sim.run(pull_secret("reader", {"old.test": "s3cret"}), mirror(copyFrom=[entry]), pod(APP), seconds=100)
    assert await obstacles(sim) == [("Private", APP, "default/Pod/p")]
    sim.apply(mirror(copyFrom=[entry], privateImages="Share"))
    await sleep(100)
    assert await obstacles(sim) == []


async def test_an_image_that_no_mirror_takes_is_no_obstacle_while_its_origin_has_it(sim, publish):
    publish(APP, IN_V2)
    await sim.run(mirror(copyFrom=[V2], includeImages=["docker.io/**"]), from_v2())
    assert await obstacles(sim) == []
    assert (await move(sim))["workloads"] == ["default/Pod/p"]


async def test_an_image_that_is_refused_as_a_namesakes_is_named_until_it_is_left_out(sim, publish):
    built = publish(IN_V2)
    namesake = workload("Deployment", "b.io/team/app:1")
    await sim.run(mirror(copyFrom=[V2]), running(from_v2(), built.digest), namesake, seconds=100)
    assert await obstacles(sim) == [("Refused", "b.io/team/app:1", "default/Deployment/web")]
    sim.apply(mirror(copyFrom=[V2], excludeImages=["b.io/team/app:1"]))
    await sleep(100)
    assert await obstacles(sim) == []
    assert (await move(sim))["isMoved"]
