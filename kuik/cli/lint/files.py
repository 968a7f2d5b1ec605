"""Tells what each document of a file is, and hands it to its rules."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from kuik.cli.lint.config import lint_config
from kuik.cli.lint.findings import Finding, refusal
from kuik.cli.lint.foreign import is_kuiks_document, is_kuiks_text
from kuik.cli.lint.resources import lint_resource
from kuik.cli.lint.shared_paths import SharedPaths
from kuik.cli.lint.values import OLD_CHART_KEYS, chart, lint_values
from kuik.documents.manifests import is_object, objects_in, read_manifests
from kuik.documents.nodes import DocumentError, child, line_at, line_of
from kuik.documents.streams import compose
from kuik.documents.values import value_of

Shape = Literal["config", "values"]
_V2_CONFIG_KEYS = ("skipLabels", "skipAnnotations", "routing", "mirroring")


class NotKuiks(Exception):
    """A file in a folder holds nothing that is known to be kuik's."""


def lint_file(
    data: bytes, shape: Shape | None, shared_paths: SharedPaths, found_at: Path | None = None
) -> Iterator[Finding]:
    """The findings in one file. `shared_paths` knows the mirrors of the files before it.

    `found_at` is for a file that may be another program's. Raises NotKuiks if it is.
    """
    try:
        roots = read_manifests(data).roots
        if found_at:
            roots = [root for root in roots if is_kuiks_document(root, found_at)]
            if not roots:
                raise NotKuiks
        nodes = [each for root in roots for each in objects_in(root)]
        has_config = False
        for node in nodes:
            if is_object(node):
                yield from lint_resource(node, shared_paths)
            elif has_config:
                continue  # The file is refused already, since a config must be its only document.
            elif old_key := next((key for key in _V2_CONFIG_KEYS if child(node, key)), ""):
                problem = f"{old_key}: this is the config of Enix's v2: convert it with `kuik migrate --config`"
                yield Finding(line_at(node, old_key), "invalid-config", problem)
            elif (shape or shape_of(value_of(node))) == "values":
                yield from lint_values(node)
            else:
                has_config = True
                if len(nodes) == 1:
                    compose(data)  # A config has lower limits.
                else:
                    yield Finding(line_of(node), "invalid-config", "a config must be the only document of its file")
                yield from lint_config(node)
    except DocumentError as error:
        if found_at and not is_kuiks_text(data, found_at):
            raise NotKuiks from error
        yield refusal("invalid-yaml", error)


def shape_of(document: dict[str, Any]) -> Shape:
    """Tells a config from Helm values.

    A top-level key that only values have decides at once. Otherwise the schema that knows more of the file's keys wins.
    Values win a tie if only they know one of the keys, since forgetting `config:` is the likelier mistake.
    """
    schema = chart().schema
    config = schema["properties"]["config"]
    if document.keys() & ({*schema["properties"], *OLD_CHART_KEYS} - config["properties"].keys()):
        return "values"
    in_values = _known_paths(document, schema)
    in_config = _known_paths(document, config)
    only_config = {path for path in in_config - in_values if len(path) == 1 or path[:1] in in_values}
    return "values" if len(in_values - in_config) >= max(len(only_config), 1) else "config"


def _known_paths(document: dict[str, Any], schema: dict[str, Any]) -> set[tuple[str, ...]]:
    """The keys of a document's first two levels that a schema has."""
    paths: set[tuple[str, ...]] = set()
    for key in document.keys() & schema["properties"].keys():
        inner = document[key] if isinstance(document[key], dict) else {}
        paths |= {(key,), *((key, each) for each in inner if each in schema["properties"][key].get("properties", {}))}
    return paths
