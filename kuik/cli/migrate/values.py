"""Reads the Helm values of v1 or v2.

Values can hold passwords. So a key that is not converted is only named, and what it holds is never kept.
"""

import difflib
from collections.abc import Iterator
from typing import get_type_hints

import msgspec
import yaml

from kuik.cli.migrate.formats import ChartValues, V2Config
from kuik.documents.loader import load_node
from kuik.documents.nodes import child, entries, is_null, items_at, text_at
from kuik.documents.values import value_of

_KeyPath = tuple[str, ...]
_CONFIG_KEYS = [field.encode_name for field in msgspec.structs.fields(V2Config)]
_TOP_LEVEL_KEYS = {
    *("architectures", "cachedImagesExpiryDelay", "controllers", "installCRD", "proxy", "psp"),
    *("registry", "registryUI", "docker-registry-ui", "minio"),
    *("configuration", "manager", "metrics", "registryMonitors", "unusedImageTTL"),
    *("insecureRegistries", "rootCertificateAuthorities", "rbac", "serviceAccount"),
    *("nameOverride", "fullnameOverride", "global"),
}
_PROCESSES = ("controllers", "proxy", "manager")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
_TYPES = get_type_hints(ChartValues, include_extras=True)
_FIELDS = {
    tuple(hint.__metadata__[-1].split(".")): field for field, hint in _TYPES.items() if hasattr(hint, "__metadata__")
}
"""The field of ChartValues that each key of the values is read into."""


def is_values(node: yaml.Node) -> bool:
    """Whether it has a key that only the old charts have, or none that is even like one of the config."""
    if not isinstance(node, yaml.MappingNode):
        return False
    keys = list(entries(node, ""))
    if "kind" in keys:
        return False
    is_like_config = any(difflib.get_close_matches(key[:100], _CONFIG_KEYS, cutoff=0.8) for key in keys[:1000])
    return not is_like_config or not _TOP_LEVEL_KEYS.difference(_CONFIG_KEYS).isdisjoint(keys)


def read_values(node: yaml.Node) -> ChartValues:
    fields = {
        field: load_node(found, _TYPES[field], ".".join(path))
        for path, field in _FIELDS.items()
        if (found := child(node, *path)) and not is_null(found)
    }
    unread = list(_unread_keys(node))
    variables = [text_at(each, "name") for process in _PROCESSES for each in items_at(node, process, "env")]
    return ChartValues(
        has_http_proxy=any(name.lower() in _PROXY_VARIABLES for name in variables),
        has_account_annotations=any(_unread_keys(node, ("serviceAccount", "annotations"))),
        other_keys=tuple(".".join(path) for path in unread if path[0] in _TOP_LEVEL_KEYS),
        unknown_keys=tuple(path[0] for path in unread if path[0] not in _TOP_LEVEL_KEYS),
        **fields,
    )


def _unread_keys(values: yaml.Node, parent: _KeyPath = ()) -> Iterator[_KeyPath]:
    """Yields the keys below a path that are set, and that no field is read from."""
    node = child(values, *parent)
    if not isinstance(node, yaml.MappingNode):
        return
    for key, (_, value) in entries(node, "").items():
        path = (*parent, key)
        if path in _FIELDS:
            continue
        if any(each[: len(path)] == path for each in _FIELDS):
            yield from _unread_keys(values, path)
        elif value_of(value) not in (None, "", [], {}):
            yield path
