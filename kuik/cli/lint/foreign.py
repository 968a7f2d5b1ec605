"""Tells which files and documents of a folder are other programs', and so are not linted."""

import contextlib
import json
import re
from pathlib import Path

import yaml

from kuik.cli.lint.outlines import Outline, has_mostly_known_keys, has_own_key, outline_by_indentation, outline_of
from kuik.documents.manifests import is_object, objects_in
from kuik.documents.nodes import DocumentError, text_at
from kuik.resources.kinds import GROUP
from kuik.resources.written import kind_in

_OWN_API_VERSION = re.compile(
    rf"""^(?:\{{\s*+)?["']?apiVersion["']?[ \t]*+:[ \t"']*+{re.escape(GROUP)}""", re.MULTILINE
)
_OWN_NAME = re.compile("kuik|kube-image-keeper", re.IGNORECASE)
_OWN_CHART = re.compile(rb"""^name:[ \t"']*+kube-image-keeper(?![\w-])""", re.MULTILINE)
_DEPENDENCIES = re.compile(rb"^dependencies:", re.MULTILINE)


def is_kuiks_document(node: yaml.Node, path: Path) -> bool:
    """Whether a document has one of kuik's resources, or is kuik's config or values. Raises DocumentError."""
    if isinstance(node, yaml.SequenceNode):
        return any(map(_is_own_resource, node.value))
    if is_object(node):
        return any(map(_is_own_resource, objects_in(node)))
    return _are_own_settings(outline_of(node), path, text_at(node, "image", "repository"))


def is_kuiks_text(data: bytes, path: Path) -> bool:
    """The same for a file that cannot be read. A resource counts only at the top level, and not where it is quoted."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    return bool(_OWN_API_VERSION.search(text)) or _are_own_settings(outline_by_indentation(text), path)


def _is_own_resource(node: yaml.Node) -> bool:
    if not is_object(node):
        return False
    try:
        return kind_in(node) is not None
    except DocumentError:
        return True


def _are_own_settings(outline: Outline, path: Path, image: str = "") -> bool:
    if "kind" in outline:
        return False
    names = f"{path.absolute().parent.name} {path.name} {image.rpartition('/')[2]}"
    is_named_for_kuik = bool(_OWN_NAME.search(names))
    if chart := _chart_of_values(path):
        # A chart that wraps kuik's often takes its name too.
        if not _OWN_CHART.search(chart) or _DEPENDENCIES.search(chart):
            return False
        is_named_for_kuik = True
    return has_own_key(outline) or (is_named_for_kuik and has_mostly_known_keys(outline))


def _chart_of_values(path: Path) -> bytes:
    """The Chart.yaml beside a file of values, if there is one."""
    with contextlib.suppress(OSError):
        if path.name.startswith("values"):
            return path.with_name("Chart.yaml").read_bytes()
    return b""
