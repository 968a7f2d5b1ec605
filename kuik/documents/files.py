"""The files, folders and standard input that a command is given, as documents."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import yaml

from kuik.documents.manifests import read_manifests
from kuik.documents.nodes import MANIFESTS, DocumentError

T = TypeVar("T")
STDIN = "-"
SUFFIXES = (".yaml", ".yml", ".json")


class Document(NamedTuple):
    """One parsed YAML object, with the name of the file that it came from."""

    source: str
    node: yaml.Node


@contextlib.contextmanager
def blaming(source: str) -> Iterator[None]:
    """Adds the file's name to the errors raised inside."""
    try:
        yield
    except DocumentError as error:
        raise error.in_source("standard input" if source == STDIN else source) from error


def files_in(names: Iterable[str]) -> list[str]:
    """Expands each folder into the YAML and JSON files below it, apart from hidden ones."""
    files = []
    for name in names:
        if name == STDIN or not Path(name).is_dir():
            files.append(name)
            continue
        found = list(_below(Path(name), ()))
        if not found:
            raise DocumentError(f"the folder holds no {', '.join(SUFFIXES)} file: check the path", source=name)
        files += found
    return list(dict.fromkeys(files))


def _below(folder: Path, above: tuple[Path, ...]) -> Iterator[str]:
    """Yields the YAML and JSON files below a folder. Links are followed, unless they lead back up."""
    try:
        paths = [] if folder.resolve() in above else sorted(folder.iterdir())
    except OSError as error:
        raise DocumentError(f"cannot read the folder ({error.strerror}): check the path", source=str(folder)) from error
    for path in (each for each in paths if not each.name.startswith(".")):
        if path.is_dir():
            yield from _below(path, (*above, folder.resolve()))
        elif path.suffix.lower() in SUFFIXES:
            yield str(path)


def read_file(name: str) -> bytes:
    """Reads a file or standard input. It stops one byte past the limit, which is enough to refuse it."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if name == STDIN else Path(name).open("rb") as file:
            data = file.read(MANIFESTS.bytes + 1)
    except OSError as error:
        raise DocumentError(f"cannot read the file ({error.strerror}): check the path", source=name) from error
    if name == STDIN and not data.strip():
        # A command that failed gives an empty pipe, which must not pass for a clean result.
        raise DocumentError("standard input is empty: check the command before the pipe")
    return data


def parse_file(name: str, parse: Callable[[bytes], T]) -> T:
    """Reads and parses a file or standard input. Its name is added to the errors."""
    data = read_file(name)
    with blaming(name):
        return parse(data)


def read_objects(names: Iterable[str], on_note: Callable[[str], None] = lambda _: None) -> Iterator[Document]:
    for name in files_in(names):
        data = read_file(name)
        with blaming(name):
            manifests = read_manifests(data)
            objects = manifests.objects()
        for note in manifests.notes:
            on_note(f"{name}: {note}")
        yield from (Document(name, each) for each in objects)
