"""The reconciler's decisions about the bundled registry: who may read, and what is called protected."""

import asyncio
import json

import msgspec
import pytest

from kuik.cli.explain.explanation import explain
from kuik.images.naming import anchor_tag
from kuik.images.platforms import Platform
from kuik.registry.manifests import parse_manifest
from kuik.registry.trimming import assembled
from kuik.resources.bundled_mirror import bundled_mirror
from kuik.resources.pods import Pod
from tests.support import images
from tests.support.memory_bundled import HOST, SECRET, MemoryBundled
from tests.support.objects import (
    alternative,
    auth,
    basic,
    conditions,
    copy_of,
    failing_to_pull,
    mirror,
    node,
    pod,
    pull_secret,
    rewritten_pod,
    running,
)

pytestmark = pytest.mark.looptime
IMAGE = "origin.test/app:1"
COPY = copy_of(IMAGE, HOST)
STORED = COPY.partition("/")[2]
OWN_IMAGE = "own.test/kuik:1"


def forwarder(node_name, is_ready=True):
    labels = {"app.kubernetes.io/component": "forwarder", "kuik.enix.io/bundled-registry": "true"}
    item = pod(OWN_IMAGE, name=f"forwarder-{node_name}", namespace="kuik-system", labels=labels, nodeName=node_name)
    return item | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": str(is_ready)}]}}


async def install(sim, *items, config="", storage=None, **spec):
    store = sim.registries[HOST] = sim.registries.get(HOST) or MemoryBundled()
    section = {"mirror": json.dumps(spec)} | (storage or {"claim": "store"})
    sim.configure(f"bundledRegistry: {json.dumps(section)}\n{config}")
    for name in ("billing", "shop", "kuik-system"):
        sim.namespace(name)
    await sim.run(
        SECRET, bundled_mirror(HOST, section["mirror"]), node("a", "amd64"), forwarder("a"), *items, seconds=30
    )
    return store


def private_origin(sim):
    """Returns the origin, and a running pod of `billing` with its Secret."""
    origin = sim.registries["origin.test"]
    origin.login = {basic("s3cret-of-billing"), basic("s3cret-of-shop")}
    built = origin.push("app:1", images.image())
    for team in ("billing", "shop"):
        sim.apply(pull_secret("own", {"origin.test": f"s3cret-of-{team}"}, team))
    return origin, running(pod(IMAGE, namespace="billing", secrets=["own"]), built.digest)


def reason(sim, origin=IMAGE):
    return sim.record(origin).get("reason", "")


@pytest.mark.parametrize("fault", ["down", "hang", 500, 429, 403, 404])
async def test_an_origin_that_fails_every_request_takes_no_access_away(sim, fault):
    origin, billing = private_origin(sim)
    store = await install(sim, billing)
    origin.fault = lambda *_: fault
    await asyncio.sleep(3600)
    assert store.may_read("billing", STORED)
    assert reason(sim) == ""


async def test_a_refused_namespace_loses_access_within_minutes_and_a_restart_does_not_give_it_back(sim):
    origin, billing = private_origin(sim)
    store = await install(sim, billing, pod(IMAGE, namespace="shop", secrets=["own"]))
    await asyncio.sleep(120)
    assert store.may_read("shop", STORED)
    origin.login.remove(basic("s3cret-of-billing"))
    await asyncio.sleep(420)
    assert not store.may_read("billing", STORED)
    origin.fault = lambda *_: "down"
    await sim.restart()
    await asyncio.sleep(600)
    assert not store.may_read("billing", STORED)
    assert store.may_read("shop", STORED)
    assert await sim.image_for(IMAGE, namespace="billing") == IMAGE
    assert await sim.image_for(IMAGE, namespace="shop") == COPY


async def test_a_firewall_that_refuses_only_the_images_takes_no_access_away(sim):
    origin, billing = private_origin(sim)
    store = await install(sim, billing)
    origin.fault = lambda _, path: None if path == "/v2/" else 403
    await asyncio.sleep(3600)
    assert store.may_read("billing", STORED)


async def test_a_secret_that_has_been_rotated_away_takes_no_access_away(sim):
    origin, billing = private_origin(sim)
    origin.push("app:0", images.image())
    origin.login.add(basic("s3cret-of-last-year"))
    sim.apply(pull_secret("old", {"origin.test": "s3cret-of-last-year"}, "billing"))
    store = await install(sim, billing, pod("origin.test/app:0", name="old", namespace="billing", secrets=["old"]))
    sim.delete_pod("old", "billing")
    origin.login.remove(basic("s3cret-of-last-year"))
    for _ in range(90):
        await asyncio.sleep(10)
        assert store.may_read("billing", STORED)
    assert "formerReaders" not in sim.record("origin.test/app:0")


@pytest.mark.parametrize("has_its_secret", [True, False])
async def test_a_namespace_that_has_left_gets_new_content_only_if_the_origin_still_lets_it_in(sim, has_its_secret):
    origin, billing = private_origin(sim)
    store = await install(sim, billing, pod(IMAGE, namespace="shop", secrets=["own"]), driftPolicy="Sync")
    await asyncio.sleep(120)
    sim.delete_pod("p", "shop")
    if not has_its_secret:
        sim.api.delete("secrets", "own", "shop")
    await asyncio.sleep(30)
    new = origin.push("app:1", images.image())
    await asyncio.sleep(600)
    assert sim.record(IMAGE)["content"]["digest"] == new.digest
    assert store.may_read("billing", STORED)
    assert store.may_read("shop", STORED) == has_its_secret


def roll_out_new_content(sim, origin):
    new = origin.push("app:1", images.image())
    item = pod(IMAGE, name="new", namespace="billing", secrets=["own"])
    sim.apply(running(item, new.digest, started="2026-06-01T00:00:00Z"))
    return new


def may_read_content(store, namespace, digest):
    return store.access["origin.test/app"].access_to(STORED.partition(":")[2], digest).admits(namespace)


async def test_a_private_image_that_is_deleted_stays_private_when_its_repository_is_opened(sim):
    origin, billing = private_origin(sim)
    store = await install(sim, billing)
    del origin.manifests["app"][origin.tags["app"].pop("1")]
    origin.push("app:2", images.image())
    origin.login = None
    sim.apply(pod(IMAGE, namespace="shop", secrets=["own"]))
    await asyncio.sleep(600)
    assert [name for name in ("", "billing", "shop") if store.may_read(name, STORED)] == ["billing"]


@pytest.mark.parametrize("copy_fails", [False, True])
async def test_public_new_content_does_not_open_the_old(sim, copy_fails):
    origin, billing = private_origin(sim)
    store = await install(sim, billing)
    old = origin.tags["app"]["1"]
    del origin.manifests["app"][old]
    origin.login = None
    origin.fault = lambda _, path: 500 if copy_fails and "/blobs/" in path else None
    new = roll_out_new_content(sim, origin)
    sim.apply(running(pod(IMAGE, namespace="shop"), new.digest, started="2026-06-01T00:00:00Z"))
    await asyncio.sleep(900)
    assert not may_read_content(store, "", old)
    assert not may_read_content(store, "shop", old)
    assert store.may_read("", STORED) != copy_fails


@pytest.mark.parametrize("copy_fails", [False, True])
@pytest.mark.parametrize("has_left", [False, True])
async def test_a_refusal_that_is_first_seen_when_the_tag_moves_closes_the_old_content(sim, copy_fails, has_left):
    origin, billing = private_origin(sim)
    old = origin.tags["app"]["1"]
    store = await install(sim, billing, pod(IMAGE, namespace="shop", secrets=["own"]))
    await asyncio.sleep(120)
    if has_left:
        sim.delete_pod("p", "shop")
    assert may_read_content(store, "shop", old)
    origin.fault = lambda _, path: 500 if copy_fails and "/blobs/" in path else None
    origin.login.remove(basic("s3cret-of-shop"))
    roll_out_new_content(sim, origin)
    await asyncio.sleep(900)
    assert not may_read_content(store, "shop", old)
    assert not store.may_read("shop", STORED)
    assert store.may_read("billing", STORED)


@pytest.mark.parametrize("is_refused_later", [False, True])
async def test_a_reader_that_gets_no_answer_when_the_tag_moves_is_asked_again(sim, is_refused_later):
    origin, billing = private_origin(sim)
    old = origin.tags["app"]["1"]
    store = await install(sim, billing, pod(IMAGE, namespace="shop", secrets=["own"]))
    await asyncio.sleep(120)
    sim.delete_pod("p", "shop")
    origin.limits.append(lambda _method, _path, login: ({}, login == basic("s3cret-of-shop")))
    new = roll_out_new_content(sim, origin)
    await asyncio.sleep(180)
    assert sim.record(IMAGE)["content"]["digest"] == new.digest
    origin.limits.clear()
    if is_refused_later:
        origin.login.remove(basic("s3cret-of-shop"))
    await asyncio.sleep(3600)
    assert [may_read_content(store, "shop", each) for each in (old, new.digest)] == [not is_refused_later] * 2


async def test_a_tag_that_has_moved_unseen_does_not_get_the_readers_of_its_old_content(sim):
    """As when the reconciler dies between a push and its record."""
    origin, billing = private_origin(sim)
    store = await install(sim, billing, pod(IMAGE, namespace="shop", secrets=["own"]))
    await asyncio.sleep(120)
    sim.delete_pod("p", "shop")
    await asyncio.sleep(30)
    origin.fault = lambda *_: "down"
    new = store.push(STORED, images.image())
    await sim.restart()
    await asyncio.sleep(120)
    assert sim.record(IMAGE)["content"]["digest"] == new.digest
    assert not store.may_read("shop", STORED)


async def test_a_first_copy_does_not_get_the_readers_of_content_that_failed_to_be_copied(sim):
    origin, billing = private_origin(sim)
    origin.fault = lambda _, path: 500 if "/blobs/" in path else None
    store = await install(sim, billing, pod(IMAGE, namespace="shop", secrets=["own"]))
    await asyncio.sleep(120)
    sim.api.delete("secrets", "own", "shop")
    origin.login.remove(basic("s3cret-of-shop"))
    await asyncio.sleep(120)
    new = roll_out_new_content(sim, origin)
    await asyncio.sleep(10)
    origin.fault = lambda *_: None
    await asyncio.sleep(1800)
    assert may_read_content(store, "billing", new.digest)
    assert not may_read_content(store, "shop", new.digest)


async def test_a_refusal_outlives_the_mirror_and_its_records(sim):
    origin, billing = private_origin(sim)
    store = await install(sim, billing)
    origin.login.remove(basic("s3cret-of-billing"))
    await asyncio.sleep(420)
    sim.api.delete("secrets", "own", "billing")
    sim.api.delete("imagemirrors", "bundled")
    await asyncio.sleep(900)
    assert sim.record(IMAGE)["formerReaders"] == ["billing"]
    assert not store.may_read("billing", STORED)


async def test_a_reader_whose_pods_and_record_have_gone_is_still_checked(sim):
    origin, billing = private_origin(sim)
    store = await install(sim, billing, pod(IMAGE, namespace="shop", secrets=["own"]))
    await asyncio.sleep(120)
    sim.delete_pod(namespace="billing")
    await asyncio.sleep(30)
    sim.api.delete("imagemirrors", "bundled")
    await asyncio.sleep(900)
    assert store.may_read("billing", STORED)
    origin.login.remove(basic("s3cret-of-billing"))
    await asyncio.sleep(420)
    assert not store.may_read("billing", STORED)
    assert store.may_read("shop", STORED)


async def test_a_mirror_that_is_deleted_under_its_pods_is_made_again_at_once(sim):
    sim.registries["origin.test"].push("app:1", images.image())
    await install(sim, rewritten_pod(IMAGE, COPY, "ImageMirror/bundled"))
    settings = sim.config.current
    sim.configure("")
    await asyncio.sleep(30)
    assert "deletionTimestamp" in sim.api.get("imagemirrors", "bundled")["metadata"]
    assert reason(sim) == "Unknown"
    sim.config.set(settings)
    await asyncio.sleep(30)
    sim.registries["origin.test"].fault = lambda *_: "down"
    assert await sim.image_for(IMAGE) == COPY
    assert reason(sim) == ""


async def test_an_image_that_turns_private_is_closed_to_strangers(sim):
    origin, billing = private_origin(sim)
    logins = origin.login
    origin.login = None
    origin.tags["app"]["same"] = origin.tags["app"]["1"]
    store = await install(sim, billing, pod("origin.test/app:same"))
    assert store.may_read("", STORED)
    origin.login = logins
    await asyncio.sleep(3 * 3600)
    assert not store.may_read("", STORED)
    assert not store.may_read("", STORED.replace(":1_", ":same_"))
    assert store.may_read("billing", STORED)


async def test_a_pod_that_pins_a_public_copy_in_an_outage_is_offered_it(sim):
    origin = sim.registries["origin.test"]
    pinned = f"origin.test/app@{origin.push('app:1', images.image()).digest}"
    await install(sim, pod(IMAGE))
    origin.fault = lambda *_: "down"
    sim.apply(pod(pinned, namespace="shop"))
    await asyncio.sleep(60)
    assert sim.record(pinned)["needsLogin"] is False
    assert reason(sim, pinned) == ""


async def test_share_opens_it_to_every_login_and_to_no_stranger(sim):
    _, billing = private_origin(sim)
    store = await install(sim, billing, privateImages="Share")
    assert store.may_read("default", STORED)
    assert not store.may_read("", STORED)
    await sim.stop()
    await install(sim)
    assert not store.may_read("default", STORED)
    assert store.may_read("billing", STORED)
    assert "PrivateImagesExposed" not in conditions(sim.status(name="bundled"))


@pytest.mark.parametrize("left", ["a last copy", "an anchor"])
async def test_turning_share_off_also_closes_what_no_pod_uses(sim, left):
    origin, billing = private_origin(sim)
    cleanup = {"retention": "10s", "enabled": left == "a last copy"}
    store = await install(sim, billing, privateImages="Share", cleanup=cleanup)
    path, _, tag = STORED.partition(":")
    if left == "an anchor":
        digest = store.tags[path].pop(tag)
        store.tags[path][anchor_tag(digest, sim.identity.id)] = digest
    origin.fault = lambda *_: "down"
    sim.delete_pod(namespace="billing")
    await asyncio.sleep(7300)
    assert store.access[path].open_to("shop")
    sim.configure(f"bundledRegistry: {json.dumps({'mirror': json.dumps({'cleanup': cleanup}), 'claim': 'store'})}")
    sim.apply(bundled_mirror(HOST, json.dumps({"cleanup": cleanup})))
    await asyncio.sleep(30)
    assert not store.access[path].open_to("shop")
    assert store.access[path].open_to("billing")


async def test_a_reader_that_the_registry_has_not_been_told_of_is_not_protected(sim):
    _, billing = private_origin(sim)
    store = await install(sim, billing)
    store.fault = lambda method, _: 503 if method == "PUT" else None
    sim.apply(billing | {"metadata": {"name": "p", "namespace": "shop"}})
    await asyncio.sleep(600)
    assert reason(sim) == "Unknown"
    assert store.count("PUT", "_kuik") < 50
    store.fault = lambda *_: None
    await asyncio.sleep(150)
    assert store.may_read("shop", STORED)
    assert reason(sim) == ""


async def test_a_push_that_loses_a_layer_to_a_collection_is_made_again_at_once(sim):
    built = sim.registries["origin.test"].push("app:1", images.image())
    store = sim.registries[HOST] = MemoryBundled()
    serve = store.handle

    def collect_first(method, url, headers, body):
        if method != "PUT" or "/manifests/" not in url.path:
            return serve(method, url, headers, body)
        store.handle = serve
        store.blobs.clear()
        return 400, {}, b'{"errors":[{"code":"MANIFEST_BLOB_UNKNOWN"}]}'

    store.handle = collect_first
    await install(sim, pod(IMAGE))
    assert store.blobs[STORED.partition(":")[0]] == built.blobs
    assert [each for each in sim.events("ImageCopyFailed") if IMAGE in each] == []
    assert reason(sim) == ""


async def test_no_other_host_is_sent_its_logins(sim):
    other = sim.registries["other.test"]
    sent = []
    other.allows = lambda _, __, login: sent.append(login)
    login = auth("kuik-bundled-registry")
    elsewhere = mirror(path="other.test/m", destination={"manage": login, "pull": login})
    await install(sim, elsewhere, alternative("origin.test", {"repositoryGroup": "other.test"} | login), pod(IMAGE))
    await sim.image_for(IMAGE)
    assert set(sent) == {""}
    assert "is not the bundled registry" in sim.status()["conditions"][0]["message"]


async def test_a_pod_without_any_secret_is_rescued_to_a_public_copy(sim):
    sim.registries["origin.test"].push("app:1", images.image())
    await install(sim, pod(IMAGE))
    sim.registries["origin.test"].fault = lambda *_: "down"
    sim.apply(failing_to_pull(pod(IMAGE)))
    await asyncio.sleep(20)
    assert sim.api.get("pods", "p", "default")["spec"]["containers"][0]["image"] == COPY


def node_with(runtime="containerd://2.1.0", **labels):
    item = node("b", "amd64")
    item["metadata"]["labels"] |= labels
    return item | {"status": {"nodeInfo": {"containerRuntimeVersion": runtime}}}


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([node_with(), forwarder("b")], ""),
        ([node_with()], "No forwarder is ready on b"),
        ([node_with(), forwarder("b", is_ready=False)], "No forwarder is ready on b"),
        ([node_with("cri-o://1.34.2"), forwarder("b")], ""),
        ([node_with("cri-o://1.35.0"), forwarder("b")], "kuik node-config"),
        ([node_with("cri-o://1.35.0", **{"kuik.enix.io/trusts-bundled-registry": "true"}), forwarder("b")], ""),
        ([node_with(**{"kubernetes.io/os": "windows"})], "outside registry"),
        ([node_with(**{"eks.amazonaws.com/compute-type": "fargate"})], "outside registry"),
    ],
)
async def test_nothing_is_protected_or_sent_there_first_while_a_node_cannot_pull(sim, items, cause):
    sim.registries["origin.test"].push("app:1", images.image())
    await install(sim, pod(IMAGE), rewritePolicy="Always")
    await sim.start_syncer()
    sim.apply(*items)
    await asyncio.sleep(15)
    assert reason(sim) == ("DestinationDown" if cause else "")
    assert cause in sim.status(name="bundled")["conditions"][0]["message"]
    assert await sim.image_for(IMAGE) == (IMAGE if cause else COPY)
    for verify in (False, True):
        exposed = {each["image"] for each in (await sim.kuik_status(verify))["exposed"]}
        assert (IMAGE in exposed) == bool(cause)


def daemon(namespace="default", folder="/var/log", **spec):
    item = pod(IMAGE, namespace=namespace, volumes=[{"name": "v", "hostPath": {"path": folder}}], **spec)
    item["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "agent", "controller": True}]
    return item


def attacher(namespace):
    return pod(name="attacher", namespace=namespace, containers=[{"name": "csi-attacher", "image": "other.test/a:1"}])


def with_cluster_dns(item):
    return item | {"spec": item["spec"] | {"dnsPolicy": "ClusterFirst"}}


S3 = {"s3Endpoint": "https://s3.corp.example"}
DNS = pod(IMAGE, namespace="kube-system", labels={"k8s-app": "kube-dns"})


@pytest.mark.parametrize(
    ("items", "storage", "is_needed"),
    [
        ([daemon(hostNetwork=True)], None, False),
        ([daemon("kube-system", hostNetwork=True)], None, True),
        ([daemon(hostNetwork=True, priorityClassName="system-node-critical")], None, True),
        ([daemon(folder="/opt/cni/bin/")], None, True),
        ([daemon(folder="/var/lib/kubelet/plugins_registry/")], None, True),
        ([daemon(folder="/var/lib/kubelet/plugins_registry/")], S3, False),
        ([pod(IMAGE, namespace="shop"), attacher("shop")], None, True),
        ([pod(IMAGE, namespace="kube-system"), attacher("kube-system")], None, False),
        ([DNS], None, False),
        ([DNS], S3, False),
        ([DNS, with_cluster_dns(forwarder("a"))], S3, True),
        ([pod(IMAGE, namespace="shop")], {"s3Endpoint": "http://minio.shop.svc:9000"}, True),
        ([pod(IMAGE), forwarder("a") | {"spec": pod("origin.test/kuik:1", nodeName="a")["spec"]}], None, True),
    ],
)
async def test_what_a_new_node_needs_to_reach_it_is_not_protected_or_sent_there_first(sim, items, storage, is_needed):
    sim.namespace("kube-system")
    sim.registries["origin.test"].push("app:1", images.image())
    await install(sim, *items, storage=storage, rewritePolicy="Always")
    await sim.start_syncer()
    await asyncio.sleep(10)
    assert reason(sim) == ("NeededToStart" if is_needed else "")
    assert await sim.image_for(IMAGE) == (IMAGE if is_needed else COPY)
    for verify in (False, True):
        causes = {each["image"]: each["cause"] for each in (await sim.kuik_status(verify))["unprotectable"]}
        assert causes.get(IMAGE) == ("NeededToStart" if is_needed else None)
    if is_needed:
        async with sim.snapshot() as snapshot:
            (explained,) = await explain(snapshot, "default", msgspec.convert(pod(IMAGE), Pod), None, probe=True)
        states = {each.reference: str(each.image_state) for each in explained.candidates}
        assert states[COPY] == "unavailable (NeededToStart)"


@pytest.mark.parametrize(
    ("config", "is_adaptive"),
    [
        ("", True),
        ("registries: {default: {copy: {interval: 1m}}}", False),
        ("registries: {origin.test: {copy: {mode: Fixed}}}", False),
    ],
)
async def test_it_copies_in_adaptive_mode_unless_the_config_sets_a_pace(sim, config, is_adaptive):
    for tag in "123":
        sim.registries["origin.test"].push(f"app:{tag}", images.image())
    store = await install(sim, pod(*(f"origin.test/app:{tag}" for tag in "123")), config=config)
    assert (len(store.all_tags()) == 3) == is_adaptive


@pytest.mark.parametrize("nodes_have_a_login", [False, True])
async def test_having_run_public_old_content_opens_the_private_new_only_where_nodes_have_a_login(
    sim, nodes_have_a_login
):
    origin, _ = private_origin(sim)
    logins, origin.login = origin.login, None
    config = f"registries: {{origin.test: {{nodeCredentials: {nodes_have_a_login}}}}}"
    store = await install(sim, running(pod(IMAGE, namespace="shop"), origin.tags["app"]["1"]), config=config)
    origin.login = logins
    new = roll_out_new_content(sim, origin)
    await asyncio.sleep(900)
    assert may_read_content(store, "billing", new.digest)
    assert may_read_content(store, "shop", new.digest) == nodes_have_a_login


async def test_a_refusal_during_a_long_copy_takes_effect_at_once_and_stays(sim):
    origin, billing = private_origin(sim)
    old = origin.tags["app"]["1"]
    store = await install(sim, billing, pod(IMAGE, namespace="shop", secrets=["own"]))
    await asyncio.sleep(120)
    origin.piece_delay = lambda path: 10 if "/blobs/" in path else 0
    new = origin.push("app:1", images.image(images.layer(1_000_000)))
    item = pod(IMAGE, name="new", namespace="billing", secrets=["own"])
    sim.apply(running(item, new.digest, started="2026-06-01T00:00:00Z"))
    await asyncio.sleep(30)
    origin.login.remove(basic("s3cret-of-shop"))
    await asyncio.sleep(400)
    assert sim.record(IMAGE)["content"]["digest"] == old
    assert not store.may_read("shop", STORED)

    while sim.record(IMAGE)["content"]["digest"] == old:
        await asyncio.sleep(1)
    origin.fault = lambda *_: "down"
    await asyncio.sleep(3600)
    assert not store.may_read("shop", STORED)
    assert store.may_read("billing", STORED)


async def test_a_refusal_by_an_alternative_takes_nothing_away(sim):
    origin, billing = private_origin(sim)
    other = sim.registries["other.test"]
    other.login = {basic("s3cret-of-kuik")}
    sim.apply(pull_secret("own", {"origin.test": "s3cret-of-billing", "other.test": "s3cret-of-elsewhere"}, "billing"))
    rule = alternative("origin.test", {"repositoryGroup": "other.test"} | auth("alt"))
    store = await install(sim, billing, pull_secret("alt", {"other.test": "s3cret-of-kuik"}), rule)
    origin.fault = lambda *_: "down"
    new = other.push("app:2", images.image())
    sim.apply(running(pod("origin.test/app:2", name="new", namespace="billing", secrets=["own"]), new.digest))
    await asyncio.sleep(3600)
    assert sim.record("origin.test/app:2")["content"]["digest"] == new.digest
    assert store.may_read("billing", STORED)


async def test_an_assembled_index_of_a_public_image_is_opened_when_its_origin_is_back(sim):
    origin = sim.registries["origin.test"]
    children = origin.push("app:1", images.multi_arch()).children[:2]
    manifests = [parse_manifest(each.body, each.media_type, each.digest, "it") for each in children]
    index = assembled({Platform("linux", "amd64"): manifests[0], Platform("linux", "arm64"): manifests[1]})
    store = sim.registries[HOST] = MemoryBundled()
    store.push(STORED, images.Built(index.body, index.media_type, {}, children))
    origin.fault = lambda *_: "down"
    await install(sim, pod(IMAGE, namespace="shop"))
    assert not store.may_read("", STORED)
    origin.fault = lambda *_: None
    await asyncio.sleep(4 * 3600)
    assert store.may_read("", STORED)
