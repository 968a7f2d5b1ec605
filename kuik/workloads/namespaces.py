"""A namespace is its labels."""

import msgspec


class _Metadata(msgspec.Struct):
    labels: dict[str, str] | None = None


class _Namespace(msgspec.Struct):
    metadata: _Metadata


def read_namespace_labels(body: bytes | msgspec.Raw) -> dict[str, str]:
    return msgspec.json.decode(body, type=_Namespace).metadata.labels or {}
