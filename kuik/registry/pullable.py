"""Decides whether a cold node could pull an image. Whatever says "available" or "copied" has asked here.

A HEAD of the tag, which is all that an admission has time for, proves little: registries lose layers and children,
and their blob storage fails while their manifests answer.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from kuik.images.platforms import ATTESTATION, Platform, pulled_on
from kuik.images.reference import is_digest
from kuik.registry.download import peek_blob
from kuik.registry.errors import CheckReason, Disconnected, Postponed, RegistryError, Side
from kuik.registry.manifests import INDEX_TYPES, MANIFEST_TYPES, MAX_MANIFEST_BYTES, Descriptor, Manifest
from kuik.registry.placeholder import is_placeholder
from kuik.registry.repository import ManifestHead, Repository, read_in_time
from kuik.registry.tree import MANIFESTS_AT_ONCE, ManifestTree, read_tree
from kuik.registry.trimming import trim_of
from kuik.runtime.tasks import for_each

MAX_CACHED_DESCRIPTORS = 100_000
# A node sends a HEAD only for the name in the pod, so a registry that is bad at the others still serves it.
_HEAD_REFUSED = (400, 403, 406, 500, 501)

AskNodes = Callable[[], Awaitable[Sequence[Platform]]]
"""Gives the platforms of the cluster's nodes, or none when they cannot be known."""


class Depth(Enum):
    """How far a check follows an image."""

    MANIFESTS = auto()
    """To its digest and its children. Only an index is read, so this takes little of a quota."""
    BLOBS = auto()
    """To a HEAD of each blob."""
    FIRST_BYTES = auto()
    """To the first byte of each blob, which is a pull short of the download."""


def _weight(manifest: Manifest) -> int:
    """A manifest's size in descriptors, each of which takes a few hundred bytes and the content that it embeds."""
    return 1 + sum(1 + len(each.data or "") // 256 for each in (*manifest.children, *manifest.blobs))


class ManifestCache:
    """Remembers what manifests point to, so that a HEAD can take the place of a GET that counts as a pull."""

    def __init__(self) -> None:
        self._manifests: LRUCache[str, Manifest] = LRUCache(MAX_CACHED_DESCRIPTORS, getsizeof=_weight)

    def get(self, digest: str) -> Manifest | None:
        return self._manifests.get(digest)

    def add(self, manifest: Manifest) -> None:
        self._manifests[manifest.digest] = manifest._replace(body=b"")


class CheckedBlobs:
    """Remembers the blobs of one scan, so that images which share one in a repository ask for it once."""

    def __init__(self) -> None:
        self._problems: dict[tuple[str, str], str] = {}
        self._being_asked: dict[tuple[str, str], asyncio.Event] = {}

    async def problem_of(self, repository: Repository, blob: Descriptor, depth: Depth) -> str:
        """Waits for a check that is under way, and asks for itself if that fails."""
        key = repository.name, blob.digest
        if key in self._being_asked:
            await self._being_asked[key].wait()
        if key not in self._problems:
            ended = self._being_asked[key] = asyncio.Event()
            try:
                self._problems[key] = await _problem_of(repository, blob, depth)
            finally:
                ended.set()
                self._being_asked.pop(key, None)
        return self._problems[key]


class PullCheck(NamedTuple):
    """What to check of an image, and what may be reused."""

    depth: Depth
    platforms: Sequence[Platform] = ()
    """Only these, and each must be there. None stands for all."""
    with_attestations: bool = False
    """No node pulls them, but a copy must have them."""
    is_sample: bool = False
    """Only one child and one blob, to see whether the registry works."""
    manifests: ManifestCache | None = None
    """With a cache, no further manifest is read while the host's quota is low."""
    rereads_top: bool = False
    """The top manifest is read even if it is cached, since a GET can fail where a HEAD does not."""
    blobs: CheckedBlobs | None = None
    nodes: AskNodes | None = None
    """Without `platforms`, a child that none of these would pull may be missing. They are asked only if one is."""

    async def follow(self, repository: Repository, identifier: str, head: ManifestHead) -> Manifest:
        """Checks the image that a HEAD has found, and returns its top manifest. Raises RegistryError."""
        digest = identifier if is_digest(identifier) else head.digest
        if digest:
            top = await self._read_top(repository, Descriptor(digest, head.size or 0, head.media_type), head)
            await self._check_below(repository, top, head.quota_is_low)
        else:
            top = await repository.get_manifest(identifier)
            await self.verify(repository, top)
        if is_placeholder(top):
            raise RegistryError(f"{repository.name}:{identifier} is being deleted", reason=CheckReason.NOT_FOUND)
        return top

    async def verify(self, repository: Repository, top: Manifest) -> ManifestTree:
        """Checks an image whose top manifest has been read by its tag. Raises RegistryError."""
        if not await repository.has_manifest(top.digest):
            raise _lacks(repository, f"the manifest {top.digest}, to which the tag points")
        return await self.verify_parts(repository, top)

    async def verify_parts(self, repository: Repository, top: Manifest) -> ManifestTree:
        """Checks what a manifest points to, whether or not the repository has that manifest. Raises RegistryError."""
        return await self._check_below(repository, top, quota_is_low=False)

    async def _read_top(self, repository: Repository, top: Descriptor, head: ManifestHead) -> Manifest:
        """Reads the top manifest by its digest, as runtimes do once they have resolved the tag."""
        if self.rereads_top:
            found = await self._get(repository, top, may_only_ask=False)
        else:
            found = await self._read(repository, top, head.quota_is_low)
        if found is None:
            raise _lacks(repository, f"the manifest {top.digest}, to which the tag points")
        return found

    async def _check_below(self, repository: Repository, top: Manifest, quota_is_low: bool) -> ManifestTree:
        if self.nodes is None or self.platforms or not top.children:
            return await self._check_parts(repository, top, quota_is_low)
        trim = trim_of(top)
        if trim and trim.unserved_on(()) and (needed := trim.unserved_on(await self.nodes())):
            raise _lacks(repository, f"{needed[0]}, which its source did not serve")
        try:
            return await self._check_parts(repository, top, quota_is_low)
        except RegistryError as error:
            if error.reason is not CheckReason.BROKEN:
                raise
            offered = [child.platform for child in top.children]
            pulled = [platform for node in await self.nodes() for platform in pulled_on(node, offered)]
            children = tuple(child for child in top.children if child.platform in pulled)
            if len(children) in (0, len(offered) - offered.count(ATTESTATION)):
                raise
        return await self._check_parts(repository, top._replace(children=children), quota_is_low)

    async def _check_parts(self, repository: Repository, top: Manifest, quota_is_low: bool) -> ManifestTree:
        try:
            top = await self._pulled_part(repository, top)
            tree = await read_tree(repository, top, lambda child: self._read(repository, child, quota_is_low))
            if tree.missing:
                raise _lacks(repository, f"the manifest {min(tree.missing)}")
            if self.depth is not Depth.MANIFESTS:
                blobs = tree.blobs(repository)[: 1 if self.is_sample else None]
                await for_each(blobs, lambda blob: self._check_blob(repository, blob), at_once=MANIFESTS_AT_ONCE)
        except RegistryError as error:
            if error.reason is CheckReason.NOT_FOUND or (
                error.reason is CheckReason.UNAUTHORIZED and not repository.side
            ):
                # The credential has read the tag, so it is this part that is at fault.
                error.reason = CheckReason.BROKEN
            raise
        return tree

    async def _pulled_part(self, repository: Repository, top: Manifest) -> Manifest:
        """The top manifest with only the children that count."""
        children = [child for child in top.children if self.with_attestations or child.platform != ATTESTATION]
        if self.platforms:
            offered = [child.platform for child in top.children] or [await platform_of(repository, top)]
            # An index of indexes, or an artifact, names no platform.
            if any(offered):
                for platform in self.platforms:
                    if not any(map(platform.admits, offered)):
                        raise _lacks(repository, f"the platform {platform}")
                children = [child for child in children if any(each.admits(child.platform) for each in self.platforms)]
        return top._replace(children=tuple(children[: 1 if self.is_sample else None]))

    async def _read(self, repository: Repository, wanted: Descriptor, quota_is_low: bool) -> Manifest | None:
        """Reads a manifest, or only asks whether it is there when its content is known or not needed."""
        known = self.manifests.get(wanted.digest) if self.manifests else None
        is_image = wanted.media_type in MANIFEST_TYPES and wanted.media_type not in INDEX_TYPES
        is_spared = (self.depth is Depth.MANIFESTS and is_image) or (quota_is_low and self.manifests is not None)
        if known is None and not is_spared:
            return await self._get(repository, wanted)
        return await self._ask(repository, wanted)

    async def _ask(self, repository: Repository, wanted: Descriptor) -> Manifest | None:
        if not await _is_found(repository.has_manifest(wanted.digest)):
            with contextlib.suppress(Postponed):
                return await self._get(repository, wanted, may_only_ask=False)
            # With no quota for the GET, a HEAD has the last word, and its refusal is an error.
            if not await repository.has_manifest(wanted.digest):
                return None
        known = self.manifests.get(wanted.digest) if self.manifests else None
        return known or Manifest(b"", wanted.media_type, wanted.digest, (), ())

    async def _get(self, repository: Repository, wanted: Descriptor, *, may_only_ask: bool = True) -> Manifest | None:
        try:
            manifest = await repository.find_manifest(wanted.digest)
        except Postponed:
            if self.manifests is None or not may_only_ask:
                raise
            return await self._ask(repository, wanted)
        if manifest and wanted.size not in (0, len(manifest.body)):
            raise _lacks(repository, _wrong_size("manifest", wanted, len(manifest.body)))
        if manifest and self.manifests:
            self.manifests.add(manifest)
        return manifest

    async def _check_blob(self, repository: Repository, blob: Descriptor) -> None:
        problem_of = self.blobs.problem_of if self.blobs else _problem_of
        if problem := await problem_of(repository, blob, self.depth):
            raise _lacks(repository, problem)


async def _is_found(head: Awaitable[bool]) -> bool:
    """Whether a HEAD finds a part. If it does not, only a GET can say that the part is missing."""
    try:
        return await head
    except Disconnected:
        return False
    except RegistryError as error:
        if error.status not in _HEAD_REFUSED:
            raise
        return False


async def _problem_of(repository: Repository, blob: Descriptor, depth: Depth) -> str:
    """What a repository lacks of a blob. Empty when it has it."""
    if depth is Depth.BLOBS and await _is_found(repository.has_blob(blob.digest, blob.size)):
        return ""
    peeked = await peek_blob(repository, blob)
    if peeked is None:
        is_in_manifest = repository.side is not Side.DESTINATION and blob.embedded is not None
        return "" if is_in_manifest else f"the blob {blob.digest}"
    return "" if peeked.size is None or peeked.size == blob.size else _wrong_size("blob", blob, peeked.size)


def _wrong_size(kind: str, wanted: Descriptor, size: int) -> str:
    return f"the {kind} {wanted.digest} with a size of {wanted.size} bytes: it has {size}"


def _lacks(repository: Repository, what: str) -> RegistryError:
    return RegistryError(f"{repository.name} lacks {what}", reason=CheckReason.BROKEN).on(repository.side)


async def platform_of(repository: Repository, image: Manifest) -> Platform | None:
    """Reads the platform of an image without an index from its config, which is its first blob."""
    if not image.blobs:
        return None
    config = image.blobs[0]
    content = config.embedded or await read_in_time(await repository.open_blob(config), MAX_MANIFEST_BYTES)
    try:
        platform = msgspec.json.decode(content, type=Platform)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return platform if platform.architecture else None
