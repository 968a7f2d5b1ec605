"""The workloads that have no pod now and may start one at any time: CronJobs, and those scaled to zero."""

from collections.abc import AsyncIterator, Container
from typing import Any

import msgspec

from kuik.cli.context.inputs import NamedPod, name_of
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cluster.api import ApiError
from kuik.cluster.listing import list_all
from kuik.documents.values import value_of
from kuik.resources.templates import WORKLOAD_GROUPS, collection_of, dig, may_start_pods, pod_in


async def idle_workloads(
    snapshot: ClusterSnapshot, with_pods: Container[str], namespace: str | None = None
) -> AsyncIterator[NamedPod]:
    """Yields the pod template of each workload that is not named in `with_pods`, of one namespace or of all."""
    async for item in workloads_in(snapshot, namespace):
        name, its_namespace = name_of(item, "default")
        if name not in with_pods and (pod := pod_in(item)):
            yield NamedPod(name, its_namespace, pod)


async def workloads_in(snapshot: ClusterSnapshot, namespace: str | None) -> AsyncIterator[dict[str, Any]]:
    """Yields the cluster's workloads that may still start pods."""
    if snapshot.api is None:
        return
    for kind, group in WORKLOAD_GROUPS.items():
        try:
            async for body in list_all(snapshot.api, collection_of(kind, namespace)):
                item = msgspec.json.decode(body) | {"apiVersion": f"{group}/v1", "kind": kind}
                if may_start_pods(item):
                    yield item
        except ApiError as error:
            if error.status != 403:
                raise
            snapshot.notes.append(f"You may not list {kind}s, so those that have no pod are left out")


def idle_in_files(snapshot: ClusterSnapshot) -> set[str]:
    """Names the workloads in the files that would start no pod when applied."""
    items = (value_of(document.node) for document in snapshot.inputs.documents)
    return {
        name_of(item, "default")[0]
        for item in items
        if dig(item, "kind") == "CronJob" or dig(item, "spec", "replicas") == 0
    }
