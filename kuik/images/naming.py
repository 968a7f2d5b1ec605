"""The names of copies. They are stored in users' registries, so they never change."""

import base64
import hashlib
import ipaddress
import re

import msgspec

from kuik.images.hosts import split_port
from kuik.images.reference import MAX_PATH_LENGTH, Reference, is_digest, reference_or_none

MAX_TAG_LENGTH = 128
_HASH_LENGTH = 10
_FLAT_HASH_LENGTH = 16
_MAX_READABLE_LENGTH = 100


class CopyName(msgspec.Struct, frozen=True, gc=False):
    """The two references of a copy: the one that pods get, and the tag that is written to the registry."""

    in_pod: Reference
    stored: Reference
    """The one tag that is written. For a pinned image it is the anchor, which pods do not name."""

    @property
    def is_pullable(self) -> bool:
        """Whether the name is short enough to pull. Many runtimes count the host towards the limit."""
        return len(self.stored.repository) <= MAX_PATH_LENGTH


def cluster_tag(tag: str, cluster_id: str) -> str:
    suffix = f"_{cluster_id}"
    if len(tag) + len(suffix) > MAX_TAG_LENGTH:
        hashed = _base32_hash(tag)[:_HASH_LENGTH]
        tag = f"{tag[: MAX_TAG_LENGTH - len(suffix) - _HASH_LENGTH - 1]}-{hashed}"
    return tag + suffix


def anchor_tag(digest: str, cluster_id: str) -> str:
    """The tag that keeps a pinned manifest from a registry's garbage collection."""
    return cluster_tag(digest.replace(":", "-"), cluster_id)


def is_anchor_tag(tag: str) -> bool:
    return tag.startswith(("sha256-", "sha512-"))


def repository_key(image: Reference) -> str:
    """Names a repository without the default port, since a pod that spells that out runs the same tag."""
    return f"{image.host.removesuffix(':443')}/{image.path}"


def copy_key(stored: Reference) -> str:
    """Names a copy's tag in one way, however a mirror spells its host."""
    return f"{repository_key(stored)}:{stored.tag}"


def repository_of_copy(key: str) -> str:
    """The `repository_key` in a `copy_key`."""
    return key.rpartition(":")[0]


def record_name(key: str) -> str:
    """The name of a copy's ImageCopy: the end of its `copy_key`, and a hash of all of it."""
    readable = re.sub("[^a-z0-9]+", "-", key.partition("/")[2].rpartition("_")[0].lower())
    return f"{readable[-_MAX_READABLE_LENGTH:].strip('-')}-{_base32_hash(key)[:_FLAT_HASH_LENGTH]}".lstrip("-")


def is_cluster_tag(tag: str, cluster_id: str) -> bool:
    """Whether a tag ends in this cluster's suffix.

    An ID has no `_`, so one cluster's suffix is never the end of another's.
    """
    return tag.endswith(f"_{cluster_id}")


def may_name_copy(image: Reference, cluster_id: str) -> bool:
    """Whether an image under a mirror's path has the form of this cluster's copies."""
    return not image.tag or is_cluster_tag(image.tag, cluster_id)


def copy_name(origin: Reference, destination: str, cluster_id: str, *, is_flat: bool = False) -> CopyName:
    nested = f"{_host_segment(origin.host)}/{origin.path}"
    host, _, path = f"{destination}/{_flattened(nested) if is_flat else nested}".partition("/")
    tag = cluster_tag(origin.tag, cluster_id) if origin.tag else ""
    stored_tag = anchor_tag(origin.digest, cluster_id) if origin.digest else tag
    return CopyName(Reference(host, path, tag, origin.digest), Reference(host, path, stored_tag))


def origin_of_copy(stored: Reference, destination: str, cluster_id: str) -> Reference | None:
    """Reads the origin from a tag of the nested layout. None if the name is no copy's, or has been shortened."""
    segment, _, path = stored.repository.removeprefix(f"{destination}/").partition("/")
    tag = stored.tag.removesuffix(f"_{cluster_id}")
    digest = tag.replace("-", ":", 1)
    name = f"{segment.replace('_', ':')}/{path}"
    origin = reference_or_none(f"{name}@{digest}" if is_digest(digest) else f"{name}:{tag}")
    if origin is None or len(stored.tag) == MAX_TAG_LENGTH:
        return None
    return origin if copy_name(origin, destination, cluster_id).stored == stored else None


def _flattened(nested: str) -> str:
    """One path segment: the end of the name, for people, and a hash too long for a tenant to collide with."""
    readable = re.sub("[^a-z0-9]+", "-", nested)[-_MAX_READABLE_LENGTH:].strip("-")
    return f"{readable}-{_base32_hash(nested)[:_FLAT_HASH_LENGTH]}"


def _base32_hash(text: str) -> str:
    return base64.b32encode(hashlib.sha256(text.encode()).digest()).decode().lower()


def _host_segment(host: str) -> str:
    name, port = split_port(host.lower())
    if name.startswith("["):
        # No host name has `__`, so this cannot collide with one.
        name = "ipv6__" + ipaddress.IPv6Address(name[1:-1]).packed.hex()
    return f"{name}_{port}" if port else name


def fingerprint(*parts: str) -> str:
    """A short hash, for lists that would not fit in an object if they had whole names."""
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]
