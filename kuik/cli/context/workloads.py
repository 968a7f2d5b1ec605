"""Reads a cluster's pods and pod templates, each under the name of its workload."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import msgspec

from kuik.cli.context.inputs import NamedPod, name_of
from kuik.cli.context.pod_context import PodContext
from kuik.cli.context.pulls import ImagePull, pulls_of
from kuik.cli.context.rights import unless_forbidden
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.documents.values import value_of
from kuik.inventory.live_pods import ContainerUse
from kuik.resources.bundled_pods import COMPONENT, FORWARDER, REGISTRY
from kuik.resources.pods import DRILL_LABEL, UNFINISHED, Container, Pod
from kuik.resources.templates import WORKLOAD_GROUPS, collection_of, dig, may_start_pods, pod_in, template_of

_PROCESSES = ("webhook", "reconciler", "secret-syncer", "proxy", REGISTRY, FORWARDER)


class WorkloadPod(NamedTuple):
    """A pod or a pod template, with what decides how it is routed."""

    name: str
    """That of its workload, as `namespace/Kind/name`."""
    namespace: str
    pod: Pod
    context: PodContext
    is_idle: bool = False
    """It is the template of a workload that has no pod now, such as a CronJob or one that is scaled to zero."""


async def pod_in_context(snapshot: ClusterSnapshot, named: NamedPod, *, is_idle: bool = False) -> WorkloadPod:
    return WorkloadPod(*named, await snapshot.context_of(named.namespace, named.pod), is_idle)


async def workload_pods(
    snapshot: ClusterSnapshot, namespace: str | None = None, *, with_idle: bool = False
) -> AsyncIterator[WorkloadPod]:
    """Yields the live pods of a namespace, or of all. With `with_idle`, the workloads that have no pod follow."""
    idle = _idle_in_files(snapshot)
    with_pods = set()
    async for named in live_pods(snapshot, namespace):
        with_pods.add(named.name)
        yield await pod_in_context(snapshot, named, is_idle=named.name in idle)
    if with_idle:
        async for named in workload_templates(snapshot, namespace):
            if named.name not in with_pods:
                yield await pod_in_context(snapshot, named, is_idle=True)


async def running_pulls(snapshot: ClusterSnapshot) -> AsyncIterator[tuple[ContainerUse, ImagePull]]:
    """Yields the pull of each image of each live pod."""
    async for workload in workload_pods(snapshot):
        for _, use, pull in pulls_of(workload.pod, workload.context, snapshot.config):
            if pull:
                yield use, pull


async def live_pods(snapshot: ClusterSnapshot, namespace: str | None = None) -> AsyncIterator[NamedPod]:
    """Yields each live pod of a namespace, or of all, under the name of its controller.

    Without a cluster, the pods come from the files. Those of a drill are left out.
    """
    if snapshot.api is None:
        for workload in (await snapshot.inputs.workloads(namespace or "default")).pods:
            if workload.pod.is_live and namespace in (None, workload.namespace):
                controller = workload.pod.controller
                yield workload._replace(name=f"{workload.namespace}/{controller}") if controller else workload
        return
    async for body in list_all(snapshot.api, collection_of("Pod", namespace), UNFINISHED):
        pod = msgspec.json.decode(body, type=Pod)
        assert pod.metadata and pod.metadata.namespace
        name = pod.controller or f"Pod/{pod.metadata.name}"
        if DRILL_LABEL not in pod.labels:
            yield NamedPod(f"{pod.metadata.namespace}/{name}", pod.metadata.namespace, pod)


async def workload_templates(snapshot: ClusterSnapshot, namespace: str | None = None) -> AsyncIterator[NamedPod]:
    """Yields the pod template of each workload that may still start pods."""
    async for item in workloads_in(snapshot, namespace):
        if pod := pod_in(item):
            yield NamedPod(*name_of(item, "default"), pod)


async def workloads_in(snapshot: ClusterSnapshot, namespace: str | None) -> AsyncIterator[dict[str, Any]]:
    """Yields the cluster's workloads that may still start pods."""
    if snapshot.api is None:
        return
    for kind, group in WORKLOAD_GROUPS.items():
        with unless_forbidden(snapshot.notes, f"You may not list {kind}s, so those that have no pod are left out"):
            async for body in list_all(snapshot.api, collection_of(kind, namespace)):
                item = msgspec.json.decode(body) | {"apiVersion": f"{group}/v1", "kind": kind}
                if may_start_pods(item):
                    yield item


async def templates_of_kind(api: Api, kind: str) -> AsyncIterator[tuple[NamedPod, dict[str, Any]]]:
    """Yields the pod template of each workload or revision of a kind, with the object that holds it."""
    async for body in list_all(api, collection_of(kind)):
        item = msgspec.json.decode(body)
        if pod := template_of(kind, item):
            namespace = dig(item, "metadata", "namespace")
            yield NamedPod(f"{namespace}/{kind}/{dig(item, 'metadata', 'name')}", namespace, pod), item


def _idle_in_files(snapshot: ClusterSnapshot) -> set[str]:
    """Names the workloads in the files that would start no pod when applied."""
    items = (value_of(document.node) for document in snapshot.inputs.documents)
    return {
        name_of(item, "default")[0]
        for item in items
        if dig(item, "kind") == "CronJob" or dig(item, "spec", "replicas") == 0
    }


def process_container(pod: Pod) -> Container | None:
    """The container that runs a process of kuik. The chart names it, and the pod's component, after that process."""
    process = pod.labels.get(COMPONENT)
    if process not in _PROCESSES or pod.spec is None:
        return None
    return next((each for each in pod.spec.containers or () if each.name == process), None)
