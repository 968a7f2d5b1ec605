"""Reads other people's manifests as kubectl does. kuik's own resources, and documents without a `kind`, stay strict."""

import struct
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import yaml

from kuik.documents.nodes import (
    MANIFESTS,
    MERGE_TAG,
    TEXT_TAG,
    DocumentError,
    check_key,
    child,
    line_of,
    merge_sources,
    text_at,
)
from kuik.documents.streams import Parsed, decode, parse_stream
from kuik.documents.values import value_of

_OWN_GROUP = "kuik.enix.io/"


class Manifests(NamedTuple):
    """What a file of Kubernetes objects contains."""

    text: str
    documents: list[Parsed]
    """As they are written."""
    roots: list[yaml.Node]
    """The same documents as kubectl reads them."""
    notes: list[str]

    def objects(self) -> list[yaml.Node]:
        """Returns the documents as kubectl reads them, with each list replaced by its items."""
        return [each for root in self.roots for each in objects_in(root)]


def read_manifests(data: bytes) -> Manifests:
    return parse_manifests(decode(data, MANIFESTS))


def parse_manifests(text: str) -> Manifests:
    documents = parse_stream(text, MANIFESTS)
    roots = []
    notes: list[str] = []
    for document in documents:
        root = document.tree.root
        is_foreign = bool(_last_text(root, "kind")) and not _is_own(root)
        for flaw in document.flaws:
            if not is_foreign:
                raise flaw.error
            notes.append(f"line {flaw.error.line}: {flaw.note}")
        roots.append(_resolved(root, notes) if _last_text(root, "kind") or _is_merged_object(root) else root)
    return Manifests(text, documents, roots, list(dict.fromkeys(notes)))


def kubectl_value(node: yaml.Node) -> Any:
    """The value of a node of a manifest as it is written."""
    return value_of(_resolved(node, []))


def _resolved(node: yaml.Node, notes: list[str]) -> yaml.Node:
    """Returns a node with its keys as kubectl names them, each of them once, and with no `<<`.

    The last to set a key wins, be it a `<<`.
    """
    if isinstance(node, yaml.SequenceNode):
        items = [_resolved(item, notes) for item in node.value]
        return yaml.SequenceNode(node.tag, items, node.start_mark, node.end_mark)
    if not isinstance(node, yaml.MappingNode) or _is_own(node):
        return node
    pairs: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    written = set()
    for key, value in node.value:
        if key.tag == MERGE_TAG:
            for source in reversed(merge_sources(key, value)):
                pairs |= {pair[0].value: pair for pair in _resolved(source, notes).value}
            continue
        name = key_name(key)
        if name in written:
            notes.append(f"line {line_of(key)}: {name!r} is written twice, and the last one counts")
        written.add(name)
        pairs[name] = key if name == key.value else _text_node(name, key), _resolved(value, notes)
    return yaml.MappingNode(node.tag, list(pairs.values()), node.start_mark, node.end_mark)


def key_name(key: yaml.Node) -> str:
    """The text that kubectl makes of a key: `on` is `true`, and `010` is `8`."""
    check_key(key)
    match value := value_of(key):
        case bool():
            return str(value).lower()
        case int() | str():
            return str(value)
        case float() if abs(value) < 3.4e38:
            return _as_float32(value)
    return str(key.value)


def _as_float32(number: float) -> str:
    """Writes a number as Go's `%g` writes a float32: with the fewest digits that tell it from its neighbours."""
    packed = struct.pack("f", number)
    (rounded,) = struct.unpack("f", packed)
    texts = (f"{rounded:.{digits}e}" for digits in range(9))
    shortest = next(text for text in texts if struct.pack("f", float(text)) == packed)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest


def _text_node(text: str, at: yaml.Node) -> yaml.Node:
    return yaml.ScalarNode(TEXT_TAG, text, at.start_mark, at.end_mark)


def _is_own(node: yaml.Node) -> bool:
    return _last_text(node, "apiVersion").startswith(_OWN_GROUP)


def _is_merged_object(node: yaml.Node) -> bool:
    """Whether a document gets its `kind` through a `<<`, and is not one of kuik's resources."""
    if not isinstance(node, yaml.MappingNode) or all(key.tag != MERGE_TAG for key, _ in node.value):
        return False
    resolved = _resolved(node, [])
    return bool(_last_text(resolved, "kind")) and not _is_own(resolved)


def _last_text(node: yaml.Node, name: str) -> str:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    values = [value.value for key, value in pairs if key.value == name and isinstance(value, yaml.ScalarNode)]
    return values[-1] if values else ""


def is_object(node: yaml.Node) -> bool:
    """Whether a document is meant as a Kubernetes object, even if it lacks one of the two keys."""
    return bool(child(node, "kind") or child(node, "apiVersion"))


def items_of(node: yaml.Node) -> list[yaml.Node] | None:
    """Returns the items of a list, or None for an empty one or any other object.

    To kubectl, an object of any kind is a list if it has `items`.
    """
    items = child(node, "items")
    kind = text_at(node, "kind")
    if not kind or not isinstance(items, yaml.SequenceNode) or not items.value:
        return None
    has_objects = not _is_own(node) and all(isinstance(item, yaml.MappingNode) for item in items.value)
    return items.value if kind.endswith("List") or has_objects else None


def implied_fields(parent: yaml.Node, item: yaml.Node) -> dict[str, str]:
    """The fields that an item takes from its list. The API server writes no `kind` in the items of a PodList."""
    if not isinstance(item, yaml.MappingNode) or is_object(item):
        return {}
    kind = text_at(parent, "kind").removesuffix("List")
    return {"apiVersion": text_at(parent, "apiVersion"), "kind": kind} if kind else {}


def objects_in(node: yaml.Node) -> Iterator[yaml.Node]:
    """Yields the object itself, or the items of a list."""
    if not isinstance(node, yaml.MappingNode):
        raise DocumentError("expected an object: write `key: value` lines", line_of(node))
    if (items := items_of(node)) is None:
        yield node
    for item in items or ():
        if (implied := implied_fields(node, item)) and items_of(item) is None:
            pairs = [(_text_node(name, item), _text_node(text, item)) for name, text in implied.items()]
            yield yaml.MappingNode(item.tag, pairs + item.value, item.start_mark, item.end_mark)
        else:
            yield from objects_in(item)
