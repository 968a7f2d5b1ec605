"""Chooses which node pulls which image. No I/O happens here.

Each image is pulled on each platform, and each node pulls from each registry. A node that has an image only asks for
its manifest, so one that lacks it goes first.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from kuik.resources.nodes import Node

T = TypeVar("T")
# Nodes that differ in one of these may differ in their trust or their firewall.
_POOL_LABELS = (
    "topology.kubernetes.io/zone",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "node-role.kubernetes.io/control-plane",
)


class ReroutedImage(NamedTuple):
    """An image that some workloads would get in an outage."""

    source: str
    workloads: tuple[str, ...]
    nodes: frozenset[str]
    """Those that could run them."""
    nodes_with_it: frozenset[str]

    @property
    def host(self) -> str:
        return self.source.partition("/")[0]


def choose_pulls(
    images: Sequence[ReroutedImage], nodes: Sequence[Node], size: int, chance: random.Random
) -> list[tuple[ReroutedImage, str]]:
    """Returns pairs of an image and a node, for up to `size` images and about as many nodes."""
    images = _spread([each for each in images if each.nodes], lambda each: (each.host, each.nodes), chance)[:size]
    usable = [node for node in nodes if any(node.metadata.name in each.nodes for each in images)]
    in_order = _spread(usable, _pool_of, chance)
    sampled = {node.metadata.name for node in in_order[:size]}
    pulls: list[tuple[ReroutedImage, str]] = []
    load: Counter[str] = Counter()
    for image in images:
        by_platform = defaultdict(list)
        for node in in_order:
            if node.metadata.name in image.nodes:
                by_platform[_platform_of(node)].append(node.metadata.name)
        for names in by_platform.values():
            name = min(names, key=lambda each: (each not in sampled, each in image.nodes_with_it, load[each]))
            load[name] += 1
            pulls.append((image, name))
    for name in sorted(sampled):
        for host in sorted({each.host for each in images if name in each.nodes}):
            chosen = [image for image, node in pulls if node == name and image.host == host]
            possible = (each for each in images if each.host == host and name in each.nodes)
            best = min((*chosen, *possible), key=lambda each: name in each.nodes_with_it)
            if best not in chosen:
                pulls.append((best, name))
    return pulls


def _spread(items: Iterable[T], group_of: Callable[[T], Hashable], chance: random.Random) -> list[T]:
    """Orders items at random, but so that every group has one before any has two."""
    shuffled = list(items)
    chance.shuffle(shuffled)
    groups = defaultdict(list)
    for item in shuffled:
        groups[group_of(item)].append(item)
    return [item for one_of_each in zip_longest(*groups.values()) for item in one_of_each if item is not None]


def _platform_of(node: Node) -> tuple[str, str]:
    return node.status.node_info.operating_system, node.status.node_info.architecture


def _pool_of(node: Node) -> Hashable:
    return node.status.node_info, *map(node.metadata.labels.get, _POOL_LABELS)
