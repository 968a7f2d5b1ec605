"""Says whether every node can pull from the bundled registry."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from kuik.documents.text import some_of
from kuik.resources.bundled_pods import FORWARDER, TRUST_LABEL, NodeRuntime, StorePod

# They speak TLS to loopback without verifying it. CRI-O has stopped doing so.
_TRUSTS_LOOPBACK = re.compile(r"(containerd|docker)://|cri-o://1\.([12]?[0-9]|3[0-4])\.")


class NodeProblem(NamedTuple):
    """Why some nodes cannot pull from the registry, and what to do about it."""

    cause: str
    fix: str = ""
    """Empty where the forwarders' pods tell."""


def node_problem(nodes: Collection[NodeRuntime], pods: Iterable[StorePod]) -> NodeProblem | None:
    """Returns the first problem. A forwarder is ready while the registry answers through it."""
    if names := sorted(node.name for node in nodes if not node.runs_forwarder):
        fix = "Windows, Fargate and virtual nodes need a mirror in an outside registry"
        return NodeProblem(f"The forwarder cannot run on {some_of(names)}", fix)
    if names := sorted(f"{node.name} ({node.runtime})" for node in nodes if not _trusts_loopback(node)):
        fix = f"Install what `kuik node-config` writes for it, and then label each such node {TRUST_LABEL}=true"
        return NodeProblem(f"The runtime does not trust the bundled registry on {some_of(names)}", fix)
    served = {pod.node for pod in pods if pod.component == FORWARDER and pod.is_ready}
    if names := sorted(node.name for node in nodes if node.name not in served):
        return NodeProblem(f"No forwarder is ready on {some_of(names)}")
    return None


def _trusts_loopback(node: NodeRuntime) -> bool:
    """A node that has not said yet what it runs has no forwarder yet either."""
    return not node.runtime or node.is_declared_to_trust or _TRUSTS_LOOPBACK.match(node.runtime) is not None
