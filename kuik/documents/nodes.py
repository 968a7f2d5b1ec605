"""A YAML node tree: its limits, its errors and how to walk it. Nodes keep their line and their text as written."""

from typing import Any, NamedTuple

import yaml

from kuik.documents.text import printable
from kuik.images.hosts import without_login


class Limits(NamedTuple):
    """How large and how deeply nested a YAML file may be."""

    bytes: int
    depth: int
    values: int
    """The most values, with every alias expanded. A long text counts as one value for each 256 characters."""
    documents: int
    """The most documents, empty ones included."""

    def too_deep(self, line: int) -> "DocumentError":
        return DocumentError(f"values are nested deeper than the limit of {self.depth}: flatten them", line)

    def too_many_values(self, line: int) -> "DocumentError":
        return DocumentError(f"the file has more than {self.values} values: split it", line)

    def too_many_values_with_aliases(self, line: int) -> "DocumentError":
        return DocumentError(f"with its aliases expanded, the file has more than {self.values} values: split it", line)

    def too_many_documents(self, line: int) -> "DocumentError":
        return DocumentError(f"the file has more than {self.documents} documents: split it", line)


SETTINGS = Limits(1024 * 1024, 64, 200_000, 10_000)
MANIFESTS = Limits(32 * 1024 * 1024, 128, 1_000_000, 100_000)
TAG_PREFIX = "tag:yaml.org,2002:"
MERGE_TAG = f"{TAG_PREFIX}merge"
NULL_TAG = f"{TAG_PREFIX}null"
TEXT_TAG = f"{TAG_PREFIX}str"
UNTAGGED = "?"
"""The tag of a scalar without quotes, whose spelling decides its type."""


class DocumentError(ValueError):
    """An input is not valid. The message names the file, the line and the key, where they are known."""

    def __init__(self, problem: str, line: int | None = None, path: str = "", source: str = "") -> None:
        self.problem = problem
        self.line = line
        self.path = path
        place = ":".join(str(part) for part in (source, line) if part)
        super().__init__(printable(": ".join(part for part in (place, path, problem) if part), 1000))

    def in_source(self, source: str) -> "DocumentError":
        return DocumentError(self.problem, self.line, self.path, source)


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def is_null(node: yaml.Node) -> bool:
    return bool(node.tag == NULL_TAG)


def entries(node: yaml.MappingNode, path: str) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """Key and value nodes by key, with merge keys applied and duplicates refused."""
    own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    has_merged = False
    for key, value in node.value:
        check_key(key, path)
        if key.tag == MERGE_TAG:
            if has_merged:
                raise DocumentError("`<<` is written twice: write it once, as `<<: [*a, *b]`", line_of(key), path)
            has_merged = True
            for source in merge_sources(key, value, path):
                for name, entry in entries(source, path).items():
                    merged.setdefault(name, entry)
        elif key.value in own:
            first = line_of(own[key.value][0])
            problem = f"{without_login(key.value)!r} is written twice, first on line {first}: keep one"
            raise DocumentError(problem, line_of(key), path)
        else:
            own[key.value] = (key, value)
    return merged | own


def check_key(key: yaml.Node, path: str = "") -> None:
    if not isinstance(key, yaml.ScalarNode):
        problem = "a key must be plain text: if this is a value that starts with {{, put it in quotes"
        raise DocumentError(problem, line_of(key), path)


def merge_sources(key: yaml.Node, value: yaml.Node, path: str = "") -> list[yaml.MappingNode]:
    """The mappings that a `<<` takes in. The first to have a key gives its value."""
    sources: list[Any] = value.value if isinstance(value, yaml.SequenceNode) else [value]
    if not all(isinstance(source, yaml.MappingNode) for source in sources):
        raise DocumentError("`<<` takes a mapping or a list of mappings", line_of(key), path)
    return sources


def child(node: yaml.Node | None, *steps: str | int) -> yaml.Node | None:
    """The node at a path of keys and indexes, if there is one."""
    for step in steps:
        if isinstance(node, yaml.MappingNode) and isinstance(step, str):
            node = entries(node, "").get(step, (None, None))[1]
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
        else:
            return None
    return node


def text_at(node: yaml.Node | None, *steps: str | int) -> str:
    found = child(node, *steps)
    return found.value if isinstance(found, yaml.ScalarNode) and not is_null(found) else ""


def items_at(node: yaml.Node, *steps: str | int) -> list[yaml.Node]:
    """The entries of the list at a path. There are none if it has no list."""
    found = child(node, *steps)
    return found.value if isinstance(found, yaml.SequenceNode) else []


def section_at(node: yaml.Node, key: str) -> yaml.Node:
    """The node under a key, or an empty mapping if that is absent or null."""
    found = child(node, key)
    if found is None or is_null(found):
        place = found or node
        return yaml.MappingNode("", [], place.start_mark, place.end_mark)
    return found


def line_at(node: yaml.Node, *steps: str | int) -> int:
    """The line of as much of the path as exists."""
    line = line_of(node)
    for step in steps:
        if (found := child(node, step)) is None:
            break
        line = line_of(entries(node, "")[str(step)][0] if isinstance(node, yaml.MappingNode) else found)
        node = found
    return line
