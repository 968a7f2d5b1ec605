"""Reads a fleet's folder: its clusters, and which layer each piece of content belongs to."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

from kuik.cli.fleet.documents import TYPES, Cluster, Fleet, Header, Layer, Values
from kuik.documents.files import SUFFIXES, Document, blaming, files_in, read_objects
from kuik.documents.loader import load_node
from kuik.documents.manifests import is_object
from kuik.documents.nodes import DocumentError, child, line_at, line_of, text_at
from kuik.images.globs import Wildcards
from kuik.resources.written import kind_in

H = TypeVar("H", bound=Header)


class FleetFolder(NamedTuple):
    """Everything read from a fleet's folder: its root document, its clusters and the layers' content."""

    fleet: Fleet
    clusters: dict[str, tuple[Cluster, Document]]
    contents: list[tuple[Layer, Document]]
    """Each resource and each Values document, with its layer."""


def is_excluded(relative: Path, patterns: Iterable[str]) -> bool:
    """Whether an `exclude` pattern matches a file, or a folder that the file is in."""
    names = [each.as_posix() for each in (relative, *relative.parents[:-1])]
    cleaned = [pattern.removeprefix("./").strip("/") for pattern in patterns]
    globs = [Wildcards(each) for pattern in cleaned for each in {pattern, pattern.replace("**/", "")}]
    return any(glob.matches(name) for glob in globs for name in names)


def read_fleet(root: Path) -> FleetFolder:
    fleet, marker = _find_root(root)
    files = [name for name in files_in([str(root)]) if not is_excluded(Path(name).relative_to(root), fleet.exclude)]
    typed = [(_typed(document), document) for document in read_objects(files)]
    for header, document in typed:
        if isinstance(header, Fleet) and _place(document) != _place(marker):
            raise _error_at(document, f"a second Fleet, after {_place(marker)}: keep one, or exclude this")
    clusters = _by_name(Cluster, typed)
    layers = _by_folder(_by_name(Layer, typed).values())
    if not clusters:
        raise DocumentError("the fleet has no Cluster: add one, or check `exclude`", source=marker.source)
    contents = [document for header, document in typed if header is None or isinstance(header, Values)]
    return FleetFolder(fleet, dict(sorted(clusters.items())), [(_layer_of(each, layers), each) for each in contents])


def _place(document: Document) -> str:
    return f"{document.source}:{line_of(document.node)}"


def _error_at(document: Document, problem: str) -> DocumentError:
    return DocumentError(problem, line_of(document.node), source=document.source)


def _find_root(root: Path) -> tuple[Fleet, Document]:
    """Finds the Fleet document.

    An unreadable file is an error only if there is none, since the Fleet may exclude that file.
    """
    unreadable = []
    for path in sorted(root.iterdir()):
        if path.suffix.lower() not in SUFFIXES or not path.is_file():
            continue
        try:
            markers = [each for each in read_objects([str(path)]) if text_at(each.node, "type") == "Fleet"]
        except DocumentError as error:
            unreadable.append(error)
            continue
        for document in markers:
            with blaming(document.source):
                return load_node(document.node, Fleet), document
    problem = "no document of `type: Fleet` is in this folder: name the fleet's root, or add one"
    raise unreadable[0] if unreadable else DocumentError(problem, source=str(root))


def _typed(document: Document) -> Header | None:
    """Loads a fleet document as its type. Returns None for one of kuik's resources."""
    node = document.node
    with blaming(document.source):
        if child(node, "kuik") is None and is_object(node):
            if kind_in(node) is None:
                problem = "is no kuik resource, and Secrets stay references here: move it out, or exclude its file"
                raise DocumentError(f"this {text_at(node, 'kind')} {problem}", line_of(node))
            return None
        if (name := text_at(node, "type")) not in TYPES:
            fix = f"write one of {', '.join(TYPES)} with `kuik: v1alpha1`, or exclude the file"
            raise DocumentError(f"{name!r} is no type: {fix}", line_at(node, "type"), "type")
        return load_node(node, TYPES[name])


def _by_name(wanted: type[H], typed: Iterable[tuple[Header | None, Document]]) -> dict[str, tuple[H, Document]]:
    found: dict[str, tuple[H, Document]] = {}
    for header, document in typed:
        if isinstance(header, wanted):
            _, first = found.setdefault(header.name, (header, document))
            if first is not document:
                raise _error_at(document, f"the {header.type} {header.name!r} is also at {_place(first)}: rename one")
    return found


def _by_folder(layers: Iterable[tuple[Layer, Document]]) -> dict[Path, Layer]:
    found: dict[Path, Layer] = {}
    for layer, document in layers:
        if (first := found.setdefault(Path(document.source).parent, layer)) is not layer:
            raise _error_at(document, f"this folder has the Layer {first.name!r} too: give each a folder of its own")
    return found


def _layer_of(document: Document, layers: dict[Path, Layer]) -> Layer:
    for folder in Path(document.source).parents:
        if folder in layers:
            return layers[folder]
    raise _error_at(document, "no Layer is in this folder or above it: add one, or move this below one")
