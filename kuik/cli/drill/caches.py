"""Knows which nodes have which image, and finds a copy that one lacks.

A node that has an image asks only for its manifest. Its layers may come from another host, which a firewall blocks.
"""

from collections import defaultdict
from collections.abc import Sequence

from kuik.cli.context.objects import list_objects
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cluster.api import Api
from kuik.images.reference import reference_or_none
from kuik.resources.nodes import Node
from kuik.resources.pods import UNFINISHED
from kuik.resources.templates import collection_of, dig


class NodeCaches:
    """The images that nodes are known to have."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._holders: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            for name in node.image_names:
                self._holders[_plain(name)].add(node.metadata.name)

    async def add_pods(self, api: Api, namespace: str) -> None:
        """A node's own list may be cut, so a namespace's pods count too."""
        for pod in await list_objects(api, collection_of("Pod", namespace), UNFINISHED):
            for field in ("initContainerStatuses", "containerStatuses"):
                for status in dig(pod, "status", field) or ():
                    if status.get("imageID"):
                        self._holders[_plain(status["image"])].add(pod["spec"].get("nodeName", ""))

    def holders_of(self, *names: str) -> frozenset[str]:
        """The nodes that have an image under one of its names."""
        return frozenset(node for name in names for node in self._holders.get(_plain(name), ()))

    def public_image_for(self, snapshot: ClusterSnapshot, node: str, host: str) -> str:
        """Returns the origin of the smallest public copy on a host that a node lacks, or nothing."""
        sizes = [
            (record.content.size, record.origin)
            for record in snapshot.records.by_copy.values()
            if record.content and record.origin and record.protected and record.needs_login is False
            if record.copy.startswith(f"{host}/") and not record.origin.startswith(f"{host}/")
            if node not in self.holders_of(record.origin, record.copy)
        ]
        return min(sizes, default=(0, ""))[1]


def _plain(image: str) -> str:
    """An image as nodes list it: in full, and by its digest if it has one."""
    reference = reference_or_none(image)
    return f"{reference.repository}@{reference.digest}" if reference and reference.digest else str(reference)
