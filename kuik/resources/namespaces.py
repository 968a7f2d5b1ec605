"""The fields of a namespace that kuik reads."""

from typing import NamedTuple

import msgspec

NAMESPACE_NAME = "kubernetes.io/metadata.name"
"""The label in which the API server keeps a namespace's name."""


class Namespace(NamedTuple):
    """What kuik keeps of a namespace: its labels, its UID and whether it is being deleted."""

    labels: dict[str, str]
    uid: str
    terminating: bool


class _NamespaceMetadata(msgspec.Struct, rename="camel"):
    """The fields that kuik decodes of a namespace's metadata."""

    uid: str = ""
    labels: dict[str, str] | None = None
    deletion_timestamp: str | None = None


class _NamespaceObject(msgspec.Struct):
    """A namespace as the API server sends it."""

    metadata: _NamespaceMetadata


def read_namespace(body: bytes | msgspec.Raw) -> Namespace:
    metadata = msgspec.json.decode(body, type=_NamespaceObject).metadata
    return Namespace(metadata.labels or {}, metadata.uid, metadata.deletion_timestamp is not None)
