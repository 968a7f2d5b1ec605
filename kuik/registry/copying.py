"""The copy procedure of the reconciler, `kuik preflight --copy`, `kuik recover` and `kuik copy`."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from kuik.images.naming import anchor_tag
from kuik.images.platforms import ATTESTATION, Platform
from kuik.images.reference import Reference
from kuik.registry.copier import Copier, Progress, SourceLacksPart
from kuik.registry.download import is_intact
from kuik.registry.errors import CheckReason, RegistryError
from kuik.registry.manifests import Descriptor, Manifest, algorithm_of, digest_of
from kuik.registry.placeholder import placeholder_for
from kuik.registry.pullable import CheckedBlobs, Depth, PullCheck
from kuik.registry.referrers import copy_lacking, find_lacking
from kuik.registry.repository import Repository
from kuik.registry.tree import ManifestTree, read_tree
from kuik.registry.trimming import trimmed
from kuik.registry.unserved import children_with, find_damaged, find_unserved, platform_at_risk

# A registry that collects garbage while it serves may take the layers of a push that has no manifest yet.
PASSES = 3


class SourceImage(NamedTuple):
    """An image at its source: the open repository, and the top manifest."""

    repository: Repository
    manifest: Manifest


class FoundCopy(NamedTuple):
    """What a copy's tag points at."""

    manifest: Manifest
    why_broken: str = ""
    """What the image lacks. Empty when it is whole."""
    manifests: Mapping[str, Manifest] = MappingProxyType({})
    """By digest, those of its manifests that could be read."""
    damaged: tuple[Descriptor, ...] = ()
    """The children of an index that have lost a part, if the index itself is there."""
    corrupt: frozenset[str] = frozenset()
    """The blobs whose bytes have another digest."""


class CopyTarget(NamedTuple):
    """The place of one copy. Without a tag, the image is stored by digest only."""

    copier: Copier
    repository: Repository
    tag: str
    depth: Depth = Depth.BLOBS
    """How far a look-up follows an image."""
    is_public: bool = False
    """Any other image may have the blobs that a look-up finds here mounted."""

    async def find_copy(
        self,
        origin: Reference | None,
        cluster_id: str,
        checked: CheckedBlobs | None = None,
        suspect: Collection[str] = (),
    ) -> FoundCopy | None:
        """Checks what the tag points at. None unless that is an image, and for a pinned origin the right one.

        The blobs in `suspect` are downloaded and hashed.
        """
        manifest = await self.repository.find_manifest(self.tag)
        if manifest is None or manifest.digest == placeholder_for(cluster_id).digest:
            return None
        if origin and origin.digest and digest_of(manifest.body, algorithm_of(origin.digest)) != origin.digest:
            return None
        return await self.examine(manifest, checked, suspect)

    async def examine(
        self, manifest: Manifest, checked: CheckedBlobs | None = None, suspect: Collection[str] = ()
    ) -> FoundCopy:
        """Finds out what the repository lacks of an image, and which of its children that affects."""
        check = PullCheck(self.depth, with_attestations=True, blobs=checked)
        try:
            tree = await check.verify(self.repository, manifest)
        except RegistryError as error:
            if error.reason is not CheckReason.BROKEN:
                raise
            damaged = await find_damaged(self.repository, manifest, check)
            return FoundCopy(manifest, error.message, (await read_tree(self.repository, manifest)).manifests, damaged)
        blobs = [blob for blob in tree.blobs(self.repository) if blob.digest in suspect] if suspect else []
        if corrupt := frozenset([blob.digest for blob in blobs if not await is_intact(self.repository, blob)]):
            why_broken = f"{self.repository.name} has other bytes for the blob {min(corrupt)}"
            return FoundCopy(manifest, why_broken, tree.manifests, children_with(manifest, tree, corrupt), corrupt)
        if self.is_public:
            self.copier.remember(self.repository, tree)
        return FoundCopy(manifest, manifests=tree.manifests)

    async def copy_image(
        self,
        source: SourceImage,
        platforms: Sequence[Platform] = (),
        *,
        replacing: FoundCopy | None = None,
        progress: Progress | None = None,
        may_be_partial: bool = False,
        before_tag: Callable[[ManifestTree], Awaitable[None]] | None = None,
    ) -> Manifest:
        """Stores an image with the given platforms, or with all, and returns what the tag then points at.

        `replacing` is what the tag points at now, whole or not. With `may_be_partial`, the children that the source
        does not serve are left out, which changes the digest.
        """
        copy = trimmed(source.manifest, platforms)
        present = replacing.manifest.digest if replacing and not replacing.why_broken else ""
        known: dict[str, Manifest] = {}
        unserved: set[str] = set()
        passes_left = PASSES
        while copy.digest != present:
            try:
                await self.copier.copy(
                    source.repository,
                    copy,
                    self.repository,
                    self.tag,
                    progress,
                    known,
                    corrupt=replacing.corrupt if replacing else (),
                    before_tag=before_tag,
                )
                break
            except SourceLacksPart as error:
                if not may_be_partial or not copy.children:
                    raise
                known |= error.tree.manifests
                more = await find_unserved(source.repository, self.repository, source.manifest, error.tree)
                if not more:
                    raise
                unserved |= {child.digest for child in more}
                copy = trimmed(source.manifest, platforms, unserved)
                if copy.digest == present or all(child.platform == ATTESTATION for child in copy.children):
                    raise
                await self._refuse_to_lose(more, error)
            except RegistryError as error:
                passes_left -= 1
                if not error.has_lost_a_part or not passes_left:
                    raise
        return copy

    async def _refuse_to_lose(self, unserved: list[Descriptor], error: RegistryError) -> None:
        if platform := await platform_at_risk(self.repository, self.tag, unserved):
            error.message += f". The present copy has {platform}, so it stays"
            raise error

    async def copy_referrers(self, source: Repository, copy: Manifest) -> int:
        """Adds the signatures, attestations and SBOMs that a copy lacks, and returns their number."""
        try:
            lacking = await find_lacking(source, self.repository, copy)
            await copy_lacking(self.copier, source, self.repository, lacking)
        except RegistryError as error:
            error.message = f"the image is copied, and its signatures are not: {error.message}"
            raise
        return lacking.total

    async def anchor(self, digests: Iterable[str], cluster_id: str) -> None:
        """Tags manifests that pods are pinned to, so that the registry's garbage collection leaves them."""
        for digest in digests:
            tag = anchor_tag(digest, cluster_id)
            anchored = await self.repository.find_manifest(tag)
            if anchored and anchored.digest != placeholder_for(cluster_id).digest:
                continue
            if manifest := await self.repository.find_manifest(digest):
                await self.repository.set_tag(tag, manifest)
