"""What kuik reads of the nodes and of its own pods, to know who can pull from the bundled registry."""

from typing import Any, NamedTuple

import msgspec

from kuik.images.reference import Reference, reference_or_none
from kuik.resources.templates import dig, has_ready_condition

COMPONENT = "app.kubernetes.io/component"
REGISTRY = "registry"
FORWARDER = "forwarder"
STORE_PODS = {"labelSelector": "kuik.enix.io/bundled-registry=true"}
TRUST_LABEL = "kuik.enix.io/trusts-bundled-registry"
_WITHOUT_DAEMONS = {("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet")}


class NodeRuntime(NamedTuple):
    """What a node pulls with."""

    name: str
    runtime: str
    runs_forwarder: bool
    is_declared_to_trust: bool


class StorePod(NamedTuple):
    """A pod of the registry, or a forwarder."""

    component: str
    node: str
    is_ready: bool
    image: Reference | None
    uses_cluster_dns: bool = False


def read_node_runtime(body: msgspec.Raw) -> NodeRuntime:
    node = msgspec.json.decode(body)
    labels = dig(node, "metadata", "labels") or {}
    system = dig(node, "status", "nodeInfo", "operatingSystem") or labels.get("kubernetes.io/os", "linux")
    return NodeRuntime(
        node["metadata"]["name"],
        dig(node, "status", "nodeInfo", "containerRuntimeVersion") or "",
        runs_forwarder=system == "linux" and _WITHOUT_DAEMONS.isdisjoint(labels.items()),
        is_declared_to_trust=labels.get(TRUST_LABEL) == "true",
    )


def read_store_pod(body: msgspec.Raw) -> StorePod:
    pod = msgspec.json.decode(body)
    image = reference_or_none(pod["spec"]["containers"][0]["image"])
    component = dig(pod, "metadata", "labels", COMPONENT)
    return StorePod(component, pod["spec"].get("nodeName", ""), is_ready(pod), image, uses_cluster_dns(pod["spec"]))


def uses_cluster_dns(spec: dict[str, Any]) -> bool:
    return spec.get("dnsPolicy") in ("ClusterFirst", "ClusterFirstWithHostNet")


def is_ready(pod: dict[str, Any]) -> bool:
    is_leaving = dig(pod, "metadata", "deletionTimestamp") is not None
    return not is_leaving and has_ready_condition(pod)
