"""Finds the files that are partial or have placeholders, and so can be linted only once a tool has rendered them."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kuik.cli.fleet.documents import Fleet
from kuik.cli.fleet.folder import is_excluded
from kuik.documents.files import read_file, read_objects
from kuik.documents.loader import load_node
from kuik.documents.nodes import DocumentError, child, items_at, text_at

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_PATCH_WORD = re.compile(r"(?<![a-z])patch(?:es)?(?![a-z])", re.IGNORECASE)


def is_helm_template(name: str) -> bool:
    """Whether a file is among a chart's templates, and is not YAML until Helm has rendered it."""
    folders = (each for each in Path(name).absolute().parents if each.name == "templates")
    return any((each.parent / "Chart.yaml").is_file() for each in folders) and b"{{" in read_file(name)


def fleet_files(files: Sequence[str]) -> dict[str, Path]:
    """The files that belong to a fleet, each with the outermost folder that a Fleet or a Layer among them marks."""
    excludes: dict[Path, tuple[str, ...]] = {}
    for name in files:
        for patterns in _excludes_in(name):
            excludes[Path(name).parent] = excludes.get(Path(name).parent, ()) + patterns
    return {
        name: folder
        for name in files
        for folder in Path(name).parents
        if folder in excludes and not is_excluded(Path(name).relative_to(folder), excludes[folder])
    }


def _excludes_in(name: str) -> Iterator[tuple[str, ...]]:
    """Yields what each Fleet and each Layer of a file excludes. A file with a mistake is left to be linted."""
    if not re.search(b"Fleet|Layer", read_file(name)):
        return
    with contextlib.suppress(DocumentError):
        for _, node in read_objects([name]):
            if child(node, "kuik") and text_at(node, "type") == "Fleet":
                yield load_node(node, Fleet).exclude
            elif child(node, "kuik") and text_at(node, "type") == "Layer":
                yield ()


def kustomize_files(files: Sequence[str]) -> set[str]:
    """The kustomizations among some files, the patches that one lists, and the files that are named as patches."""
    paths = {name: Path(name).resolve() for name in files}
    kustomizations = {folder / name for path in paths.values() for folder in path.parents for name in _KUSTOMIZATIONS}
    known = kustomizations.union(*map(_patches_of, kustomizations))
    return {name for name, path in paths.items() if path in known or _PATCH_WORD.search(path.name)}


def _patches_of(kustomization: Path) -> Iterator[Path]:
    """Yields the files that a kustomization lists as patches. One that is absent or broken lists none."""
    with contextlib.suppress(OSError, ValueError):
        if not kustomization.is_file():
            return
        for _, node in read_objects([str(kustomization)]):
            for entry in (*items_at(node, "patches"), *items_at(node, "patchesStrategicMerge")):
                yield (kustomization.parent / (text_at(entry, "path") or text_at(entry))).resolve()
