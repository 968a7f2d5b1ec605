"""Reads the global config file."""

from pathlib import Path

from kuik.config.schema import Config
from kuik.documents.loader import load_document
from kuik.documents.nodes import SETTINGS, DocumentError

DEFAULT_PATH = Path("/etc/kuik/config.yaml")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(SETTINGS.bytes + 1)
    except OSError as error:
        raise DocumentError(f"cannot read the file ({error.strerror}): check --config", source=str(path)) from error


def parse_config(data: bytes, source: str) -> Config:
    try:
        return load_document(data, Config)
    except DocumentError as error:
        raise error.in_source(source) from error


def load_config(path: Path) -> Config:
    return parse_config(read_bytes(path), str(path))
