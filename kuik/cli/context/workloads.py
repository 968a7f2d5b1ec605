"""The images that run, each with the workloads that need it."""

from collections.abc import AsyncIterator

import msgspec

from kuik.cli.context.inputs import NamedPod
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cluster.listing import list_all
from kuik.resources.pods import DRILL_LABEL, UNFINISHED, Pod
from kuik.resources.templates import collection_of


async def running_workloads(snapshot: ClusterSnapshot, namespace: str | None = None) -> AsyncIterator[NamedPod]:
    """Yields each live pod of a namespace, or of all, under the name of its controller.

    Without a cluster, the pods come from the files. Those of a drill are left out.
    """
    if snapshot.api is None:
        for workload in (await snapshot.inputs.workloads(namespace or "default"))[0]:
            if workload.pod.is_live and namespace in (None, workload.namespace):
                controller = workload.pod.controller
                yield workload._replace(name=f"{workload.namespace}/{controller}") if controller else workload
        return
    async for body in list_all(snapshot.api, collection_of("Pod", namespace), UNFINISHED):
        workload = named_pod(body)
        if DRILL_LABEL not in workload.pod.labels:
            yield workload


def named_pod(body: msgspec.Raw) -> NamedPod:
    """Decodes a pod of the API server, under the name of its controller."""
    pod = msgspec.json.decode(body, type=Pod)
    assert pod.metadata and pod.metadata.namespace
    name = pod.controller or f"Pod/{pod.metadata.name}"
    return NamedPod(f"{pod.metadata.namespace}/{name}", pod.metadata.namespace, pod)
