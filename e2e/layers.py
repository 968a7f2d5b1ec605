"""Images that really run."""

import io
import platform
import tarfile

from tests.support import images
from tests.support.programs import program

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


def with_program(name):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        tar.add(program(name), name)
    return archive.getvalue()


def busybox():
    return with_program("busybox")


def sleeper(*more_layers, architecture=ARCHITECTURE):
    """An image that runs, and that no node has seen."""
    return images.image(
        busybox(), images.layer(), *more_layers, architecture=architecture, entrypoint=["/busybox", "sleep", "86400"]
    )
