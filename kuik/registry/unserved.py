"""Finds the children of an index that its registry does not serve, and says when a copy may do without them."""

from collections.abc import Collection

from kuik.images.platforms import ATTESTATION, Platform
from kuik.registry.download import peek_blob
from kuik.registry.errors import CheckReason, RegistryError
from kuik.registry.manifests import Descriptor, Manifest
from kuik.registry.placeholder import is_placeholder
from kuik.registry.pullable import Depth, PullCheck
from kuik.registry.repository import Repository
from kuik.registry.retries import with_retries
from kuik.registry.tree import MANIFESTS_AT_ONCE, ManifestTree
from kuik.runtime.tasks import for_each


async def find_unserved(
    source: Repository, destination: Repository, index: Manifest, tree: ManifestTree
) -> list[Descriptor]:
    """The children of which a part is neither at the source nor at the destination.

    Only a second 404 counts, and only from a registry that still has the index: an ingress that has lost its registry
    answers 404 to everything. Any other failure raises RegistryError.
    """
    absent: set[str] = set()

    async def ask_for_manifest(digest: str) -> None:
        if not await with_retries(lambda: source.has_manifest(digest)):
            absent.add(digest)

    async def ask_for_blob(blob: Descriptor) -> None:
        if blob.embedded is not None or await destination.has_blob(blob.digest, blob.size):
            return
        if await with_retries(lambda: peek_blob(source, blob)) is None:
            absent.add(blob.digest)

    if tree.missing:
        await for_each(tree.missing, ask_for_manifest, at_once=MANIFESTS_AT_ONCE)
    else:
        await for_each(tree.blobs(source), ask_for_blob, at_once=MANIFESTS_AT_ONCE)
    if not absent or not await source.has_manifest(index.digest):
        return []
    return list(children_with(index, tree, absent))


def children_with(index: Manifest, tree: ManifestTree, parts: Collection[str]) -> tuple[Descriptor, ...]:
    """The children of an index that are, or lead to, one of some manifests and blobs."""
    affected = set(parts)
    # Each pass goes one level up.
    while above := {each.digest for each in tree.manifests.values() if _lists_any(each, affected)} - affected:
        affected |= above
    return tuple(child for child in index.children if child.digest in affected)


async def find_damaged(repository: Repository, index: Manifest, check: PullCheck) -> tuple[Descriptor, ...]:
    """The children of an index that fail a check. It is none if the index cannot be read by its digest."""
    if not index.children or not await repository.has_manifest(index.digest):
        return ()
    damaged = []
    for child in index.children:
        try:
            await check.verify_parts(repository, index._replace(children=(child,), blobs=()))
        except RegistryError as error:
            if error.reason is not CheckReason.BROKEN:
                raise
            damaged.append(child)
    return tuple(damaged)


def _lists_any(manifest: Manifest, digests: set[str]) -> bool:
    return any(each.digest in digests for each in (*manifest.children, *manifest.blobs))


async def platform_at_risk(destination: Repository, tag: str, unserved: list[Descriptor]) -> Platform | None:
    """A platform that nodes can pull from a tag now, and could not once it points at a copy without these children."""
    present = await destination.find_manifest(tag)
    if present is None or is_placeholder(present):
        return None
    for child in unserved:
        if child.platform is None or child.platform == ATTESTATION:
            continue
        try:
            await PullCheck(Depth.BLOBS, [child.platform]).verify(destination, present)
        except RegistryError as error:
            if error.reason is not CheckReason.BROKEN:
                raise
        else:
            return child.platform
    return None
