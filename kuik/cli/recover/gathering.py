"""Works out what the nodes have of an image, and proves every blob of it, before anything is written."""

from collections.abc import Collection, Sequence
from functools import partial

from kuik.cli.recover.decisions import NotRecoverable, children_for, why_pinned_fails
from kuik.cli.recover.node_store import BlobUnavailable, NodeStore
from kuik.images.platforms import Platform
from kuik.registry.manifests import Descriptor, Manifest
from kuik.registry.tree import read_tree
from kuik.registry.trimming import trimmed


async def gather_image(
    store: NodeStore, digest: str, platforms: Sequence[Platform], *, is_pinned: bool, stored: Collection[str] = ()
) -> Manifest:
    """Returns the manifest to store: the image's own, or its index trimmed to what the nodes have.

    Each of `platforms` must be there. `stored` has the children that the destination has already.
    """
    top = await store.repository.get_manifest(digest)
    await store.on_any_node(partial(_prove_blobs, store, top.blobs, None))
    if not top.children:
        return top
    for platform in platforms:
        children = children_for(platform, top)
        if not children:
            raise NotRecoverable(f"its index has no image for {platform}: choose the others with --platform")
        if not any(child.digest in stored for child in children):
            try:
                await store.on_any_node(partial(_prove_one_of, store, children, platform), platform)
            except BlobUnavailable as error:
                if len(platforms) == 1 and str(error):
                    raise
                cause = str(error) or "no node of that platform runs it"
                raise NotRecoverable(f"{platform} cannot be read, unless --platform leaves it out: {cause}") from error
    kept = {child.digest for child in top.children if child.digest in stored or await _is_intact(store, child)}
    lacking = [child for child in top.children if child.digest not in kept]
    if not lacking:
        return top
    if not kept:
        raise NotRecoverable("no node has the whole of any of its platforms: push it again")
    if is_pinned:
        raise NotRecoverable(why_pinned_fails(lacking))
    return trimmed(top, (), {child.digest for child in lacking})


async def _prove_one_of(store: NodeStore, children: Sequence[Descriptor], platform: Platform) -> None:
    """Proves one of the variants of a platform. The failure is that of one whose manifest a node has."""
    failures = []
    for child in children:
        try:
            await store.locate(child.digest, None, platform)
        except BlobUnavailable as error:
            failures.append(error)
            continue
        try:
            return await _prove(store, child, platform)
        except BlobUnavailable as error:
            failures.insert(0, error)
    raise failures[0]


async def _is_intact(store: NodeStore, child: Descriptor) -> bool:
    try:
        await _prove(store, child, None)
    except BlobUnavailable:
        return False
    return True


async def _prove(store: NodeStore, child: Descriptor, platform: Platform | None) -> None:
    """Raises BlobUnavailable unless the nodes that are being asked have all of a child intact."""

    async def read(descriptor: Descriptor) -> Manifest:
        await store.locate(descriptor.digest, None, platform)
        return await store.repository.get_manifest(descriptor.digest)

    tree = await read_tree(store.repository, await read(child), read)
    await _prove_blobs(store, tree.blobs(store.repository), platform)


async def _prove_blobs(store: NodeStore, blobs: Sequence[Descriptor], platform: Platform | None) -> None:
    for blob in blobs:
        await store.locate(blob.digest, blob.size, platform)
