"""The registry's own data, kept as one small manifest in a repository. So it is stored wherever the images are."""

from typing import TypeVar

import msgspec

from kuik.registry.manifests import MAX_MANIFEST_BYTES, OCI_MANIFEST, Manifest, digest_of, parse_manifest
from kuik.registry.placeholder import EMPTY_BLOB
from kuik.store.errors import Refusal, Unavailable

T = TypeVar("T")
NOTE_TAG = "kuik-note"
OWN_REPOSITORY = "kuik-store"
FORMAT = 1
_ANNOTATION = "kuik.enix.io/note"


class StoreInfo(msgspec.Struct, frozen=True, rename="camel"):
    """The note of OWN_REPOSITORY. That of any other repository is its access list."""

    format: int
    tag_suffix: str
    """The ID of the first cluster, in which the stored tags end."""
    owner: str
    """The UID of the one cluster that may write."""


class _Note(msgspec.Struct):
    """A manifest, decoded only for its annotations."""

    annotations: dict[str, str]


def as_note(content: msgspec.Struct) -> Manifest:
    """Wraps content in a manifest. That has a blob, since distribution's collector overlooks a repository without."""
    empty = {"mediaType": "application/vnd.oci.empty.v1+json", "digest": digest_of(EMPTY_BLOB), "size": len(EMPTY_BLOB)}
    annotations = {_ANNOTATION: msgspec.json.encode(content, order="deterministic").decode()}
    document = {
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "config": empty,
        "layers": [],
        "annotations": annotations,
    }
    body = msgspec.json.encode(document)
    if len(body) > MAX_MANIFEST_BYTES:
        raise Refusal(413, "SIZE_INVALID", "the readers of this repository's images would take more than 4 MiB")
    return parse_manifest(body, OCI_MANIFEST, "", NOTE_TAG)


def content_of(note: Manifest, type: type[T]) -> T:
    try:
        return msgspec.json.decode(msgspec.json.decode(note.body, type=_Note).annotations[_ANNOTATION], type=type)
    except (msgspec.DecodeError, KeyError) as error:
        raise Unavailable(f"the manifest {NOTE_TAG} is not one that kuik has written") from error
