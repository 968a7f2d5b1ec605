"""Reads the platforms of a cluster's nodes."""

import msgspec

from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.images.platforms import Platform, platforms_in
from kuik.resources.nodes import read_node

NODES = "/api/v1/nodes"


def read_platform(body: msgspec.Raw) -> Platform | None:
    node = read_node(body)
    labels = node.metadata.labels
    system = node.status.node_info.operating_system or labels.get("kubernetes.io/os", "linux")
    architecture = node.status.node_info.architecture or labels.get("kubernetes.io/arch", "")
    return next(iter(platforms_in([f"{system}/{architecture}"])), None)


async def list_platforms(api: Api) -> tuple[Platform, ...]:
    platforms = {read_platform(body) async for body in list_all(api, NODES)}
    return tuple(sorted(filter(None, platforms), key=str))
