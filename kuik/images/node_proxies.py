"""The names by which a pod pulls through a proxy on its node: `localhost:PORT`, then the image as written."""

from kuik.images.hosts import is_qualified, split_port
from kuik.images.reference import Reference, reference_or_none


def may_be_node_proxy(host: str) -> bool:
    name, port = split_port(host)
    return name == "localhost" and bool(port)


def is_name_at_node_proxy(image: Reference, written: str) -> bool:
    """Whether `image` is what a pod gets in place of one that was written like this. A port's colon becomes a dash."""
    if not may_be_node_proxy(image.host):
        return False
    first, slash, rest = written.partition("/")
    if slash and is_qualified(first):
        written = f"{first.replace(':', '-')}/{rest}"
    return image == reference_or_none(f"{image.host}/{written}")
