"""Reads the platforms of a cluster's nodes."""

import msgspec

from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.images.platforms import Platform, platforms_in

NODES = "/api/v1/nodes"


class _NodeInfo(msgspec.Struct, rename="camel"):
    """What a kubelet reports of its machine."""

    operating_system: str = ""
    architecture: str = ""


class _NodeStatus(msgspec.Struct, rename="camel"):
    """The field that kuik decodes of a node's status."""

    node_info: _NodeInfo = msgspec.field(default_factory=_NodeInfo)


class _NodeMetadata(msgspec.Struct):
    """The field that kuik decodes of a node's metadata."""

    labels: dict[str, str] = {}


class _Node(msgspec.Struct):
    """A node as the API server sends it."""

    metadata: _NodeMetadata
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


def read_platform(body: msgspec.Raw) -> Platform | None:
    node = msgspec.json.decode(body, type=_Node)
    labels = node.metadata.labels
    system = node.status.node_info.operating_system or labels.get("kubernetes.io/os", "linux")
    architecture = node.status.node_info.architecture or labels.get("kubernetes.io/arch", "")
    return next(iter(platforms_in([f"{system}/{architecture}"])), None)


async def list_platforms(api: Api) -> tuple[Platform, ...]:
    platforms = {read_platform(body) async for body in list_all(api, NODES)}
    return tuple(sorted(filter(None, platforms), key=str))
