"""The real reconciler and webhook on a virtual clock, with the API server and the registries in memory."""

import asyncio
import base64
import contextlib
import json
import time
from functools import cached_property
from unittest import mock

import jsonpatch
import msgspec

from kuik.cli.context import loading
from kuik.cli.images.listing import list_images
from kuik.cli.status.assessment import assess
from kuik.cluster.nodes import watch_by_labels
from kuik.cluster.secrets import watch_secret_versions
from kuik.cluster.target import Target
from kuik.config.live import LiveConfig
from kuik.credentials.access import registry_access
from kuik.credentials.secrets import ClusterSecrets
from kuik.documents.timestamps import format_time
from kuik.images.cluster_id import ClusterIdentity
from kuik.inventory.inventory import watch_live_pods
from kuik.inventory.live_pods import read_pod_that_names_kuik
from kuik.registry.auth.session import RegistryClient
from kuik.resources.known_nodes import KnownNodes
from kuik.routing.resource_cache import ResourceCache
from kuik.runtime.clock import Clock
from mirror.dependencies import Dependencies
from mirror.leader import Leader
from mirror.records.writer import watch_stored_records
from syncer.leader import SyncerLeader
from tests.support import objects
from tests.support.memory_api import MemoryApi
from tests.support.memory_registry import MemoryTransport
from webhook.accounts import watch_enforcing_accounts
from webhook.metrics import RoutingCounters
from webhook.review import allow, read_review
from webhook.wiring import build_admission

PACE = "registries: {default: {copy: {interval: 10s}, check: {interval: 10s}}}\n"
PACE += "mirror: {destinationScan: {interval: 60s}}\n"
ADAPTIVE = "registries: {default: {copy: {mode: Adaptive}}}\n"


def review_of(pod, **request):
    request = {
        "uid": "u",
        "operation": "CREATE",
        "kind": {"group": "", "kind": "Pod"},
        "namespace": "default",
        "object": pod,
    } | request
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def patch_of(answer):
    assert answer["response"]["allowed"] is True
    return json.loads(base64.b64decode(answer["response"].get("patch", "W10=")))


class Simulation:
    def __init__(self, cluster_id=objects.CLUSTER_ID, registries=None):
        self.api = MemoryApi()
        self.registries = MemoryTransport() if registries is None else registries
        self.identity, self.config = ClusterIdentity(cluster_id), LiveConfig(objects.config(PACE))
        self.has_lease = True
        self._reconciler, self._webhook, self._syncer = [], [], []
        self._accesses = contextlib.AsyncExitStack()
        self.namespace("default")

    @cached_property
    def clock(self):
        """Made on first use, since the loop's clock turns virtual only after the fixtures."""
        return Clock()

    def namespace(self, name, **labels):
        self.api.put("namespaces", {"metadata": {"name": name, "labels": labels}})

    def apply(self, *items):
        for item in items:
            plural = item["kind"].lower().replace("copy", "copie") + "s"
            if "spec" in item and item["kind"].startswith("Image"):
                item = _as_applied(item)
            old = self.api.get(plural, item["metadata"]["name"], item["metadata"].get("namespace")) or {}
            self.api.put(plural, {"status": old["status"]} | item if "status" in old else item)

    def delete_pod(self, name="p", namespace="default"):
        self.api.delete("pods", name, namespace)

    def status(self, plural="imagemirrors", name="prod"):
        return self.api.get(plural, name).get("status", {})

    def copied(self, name="prod"):
        return self.status(name=name)["images"]["copy"]["available"]

    def records(self):
        """By the tag that each is about."""
        return {each["copy"]: each for each in self.api.list("imagecopies")}

    def record(self, origin):
        (found,) = (each for each in self.api.list("imagecopies") if each.get("origin") == origin)
        return found

    def lose_records(self):
        for record in self.api.list("imagecopies"):
            self.api.delete("imagecopies", record["metadata"]["name"])

    def events(self, reason):
        return [event["note"] for event in self.api.list("events") if event["reason"] == reason]

    def configure(self, text):
        self.config.set(objects.config(text))

    async def _start_caches(self, tasks, *more, watch_records=ResourceCache.watch_hints):
        resources, versions = ResourceCache(self.api), watch_secret_versions(self.api, "kuik-system")
        informers = [*resources.informers, versions, *more]
        self._records = watch_records(resources)
        tasks += [asyncio.create_task(informer.run()) for informer in (*informers, self._records)]
        secrets = ClusterSecrets(self.api, "kuik-system", versions)
        access = await self._accesses.enter_async_context(
            registry_access(self.config, secrets, "kuik-system", client=RegistryClient(self.registries))
        )
        self.clouds = access.order.clouds
        listed = (informer.synced.wait() for informer in informers)
        return resources, versions, access, asyncio.gather(*listed, self._records.listed_or_refused())

    async def start(self):
        pods = watch_live_pods(self.api)
        resources, versions, access, synced = await self._start_caches(
            self._reconciler, pods, watch_records=watch_stored_records
        )
        records = self._records
        await synced
        dependencies = Dependencies(
            self.api, self.config, self.clock, self.identity, access, resources, pods, versions, records, "kuik-system"
        )
        self.started = self.clock.monotonic()
        self._reconciler.append(asyncio.create_task(Leader(dependencies, lambda: self.has_lease).run()))

    async def run(self, *items, seconds=15):
        """Applies the objects, starts the reconciler, and lets time pass."""
        self.apply(*items)
        await self.start()
        await asyncio.sleep(seconds)

    async def stop(self):
        await _cancel(self._reconciler)

    async def restart(self):
        await self.stop()
        await self.start()

    async def close(self):
        await self.stop()
        await _cancel(self._webhook)
        await _cancel(self._syncer)
        await self._accesses.aclose()

    async def start_syncer(self):
        await _cancel(self._syncer)
        pods = watch_live_pods(self.api, read_pod_that_names_kuik)
        resources, versions, access, synced = await self._start_caches(self._syncer, pods)
        await synced
        leader = SyncerLeader(
            self.api, "kuik-system", self.config, access.order, resources, pods, versions, lambda: self.has_lease
        )
        self._syncer.append(asyncio.create_task(leader.run()))

    async def start_webhook(self):
        accounts = watch_enforcing_accounts(self.api)
        known = KnownNodes()
        nodes = watch_by_labels(self.api, known)
        resources, _, access, synced = await self._start_caches(self._webhook, accounts)
        self._webhook.append(asyncio.create_task(nodes.run()))
        counters = RoutingCounters()
        resources.listeners.append(counters.update)
        await synced
        await nodes.listed_or_refused()
        self.admission = build_admission(
            self.api, "kuik-system", access, self.config, resources, accounts, known, self.identity.id, counters
        )
        self._webhook.append(asyncio.create_task(self.admission.logins.run()))

    async def admit(self, pod, timeout=9, **request):
        """The pod with the webhook's patch applied."""
        if not self._webhook:
            await self.start_webhook()
        request.setdefault("namespace", pod.get("metadata", {}).get("namespace", "default"))
        review, _ = read_review(json.dumps(review_of(pod, **request)).encode())
        patch, self.result = await self.admission.admit(review.request, self.clock.monotonic() + timeout)
        return jsonpatch.apply_patch(pod, patch_of(json.loads(allow(review, patch))))

    @contextlib.asynccontextmanager
    async def snapshot(self, **options):
        """The cluster as a command reads it. A reconciler that runs has just renewed its Lease."""
        lease = {"holderIdentity": "leader" if self._reconciler else None, "renewTime": format_time(time.time())}
        self.api.put(
            "leases", {"metadata": {"name": "reconciler.kuik.enix.io", "namespace": "kuik-system"}, "spec": lease}
        )

        def access(*arguments, client):
            return registry_access(*arguments, client=client or RegistryClient(self.registries))

        with (
            mock.patch.object(loading, "find_config", mock.AsyncMock(return_value=self.config.current)),
            mock.patch.object(loading, "find_registration", mock.AsyncMock(side_effect=loading.ApiError(403, ""))),
            mock.patch("kuik.cli.context.snapshot.registry_access", access),
        ):
            target = Target(namespace="kuik-system")
            async with loading.open_snapshot(
                loading.InputOptions(target, cluster_id=self.identity.id, **options), self.api
            ) as snapshot:
                yield snapshot

    async def kuik_status(self, verify=False):
        """The JSON of `kuik status`."""
        async with self.snapshot(trusts_records=not verify) as snapshot:
            return msgspec.to_builtins(await assess(snapshot, (), lambda *_: None))

    async def kuik_images(self, verify=False, asks_sources=False):
        """The JSON of `kuik images`."""
        async with self.snapshot(trusts_records=not verify) as snapshot:
            return msgspec.to_builtins(await list_images(snapshot, (), lambda *_: None, asks_sources=asks_sources))

    async def image_for(self, image, **more):
        return (await self.admit(objects.pod(image, **more)))["spec"]["containers"][0]["image"]


def _as_applied(item):
    """A resource with the annotation by which `kubectl apply` notes what the user wrote."""
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"spec": item["spec"]})}
    return item | {"metadata": item["metadata"] | {"annotations": applied | item["metadata"].get("annotations", {})}}


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    if tasks and (stuck := (await asyncio.wait(tasks, timeout=60))[1]):
        cancelled = [task for task in asyncio.all_tasks() if task.cancelling()]
        raise AssertionError(f"{stuck} did not end. These outlived their cancellation: {cancelled}")
    while tasks:
        with contextlib.suppress(asyncio.CancelledError):
            await tasks.pop()
