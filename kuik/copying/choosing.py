"""Picks the manifest that a copy is made of, which need not be the one that the source's tag points at now."""

from collections.abc import Sequence

from kuik.copies.choice import WantedContent
from kuik.images.platforms import Platform, pulled_on
from kuik.registry.errors import CheckReason, RegistryError, Side
from kuik.registry.manifests import INDEX_TYPES, Manifest
from kuik.registry.pullable import platform_of
from kuik.registry.repository import ManifestHead, Repository
from kuik.registry.trimming import assembled

MAX_RUNNING_DIGESTS = 8


class ManifestChoice:
    """Reads the wanted content of one image from one source."""

    def __init__(self, identifier: str, wanted: WantedContent, nodes: Sequence[Platform]) -> None:
        self.may_lack_platforms = False
        """What was read may be only some platforms of an index that the source no longer names."""
        self.suits_all_nodes = True
        """False if it may, and the platform of a node is not known to be among them."""
        self._identifier = identifier
        self._wanted = wanted
        self._nodes = nodes

    async def read(self, source: Repository) -> Manifest:
        wanted = self._wanted
        if wanted.kept and (kept := await source.find_manifest(wanted.kept)):
            return kept
        if wanted.running and (running := await self._read_running(source)):
            return running
        if wanted.is_exact:
            raise _not_found(
                f"{source.name} no longer has {wanted.kept or wanted.newest}, so the copy stays as it is, and cannot "
                "be repaired or given more platforms: set driftPolicy: Sync, or delete the copy"
            )
        return await source.get_manifest(self._identifier)

    async def read_proven(self, source: Repository, current: str) -> Manifest:
        """Reads an image from an alternative, only by a digest that the origin had or, with `current`, has now."""
        known = self._wanted
        if known.kept or known.running:
            try:
                manifest = await self.read(source)
            except RegistryError as error:
                if error.reason is not CheckReason.NOT_FOUND or not current:
                    raise
            else:
                if manifest.digest in (known.kept, *known.running):
                    return manifest
        if current:
            return await source.get_manifest(current)
        raise _not_found(
            f"{source.name} is not used: its ImageAlternative does not select all that the mirror does, "
            "and it has no digest that is known to be the origin's"
        )

    async def _read_running(self, source: Repository) -> Manifest | None:
        running = self._wanted.running
        newest = running[0]
        if len(running) > 1 and not self._wanted.is_exact:
            # Start times can mislead, and the tag cannot.
            tag = await source.find_head(self._identifier)
            newest = tag.digest if tag and tag.digest in running else newest
        manifest = await source.find_manifest(newest)
        if manifest is None or manifest.children:
            return manifest
        tag = await source.find_head(self._identifier)
        return manifest if tag and tag.media_type not in INDEX_TYPES else await self._widened(source, manifest, tag)

    async def _widened(self, source: Repository, image: Manifest, tag: ManifestHead | None) -> Manifest:
        """Finds an index for an image that may be one platform of it, since CRI-O may report such a digest."""
        tagged = await source.get_manifest(self._identifier) if tag else None
        if tagged and image.digest in tagged.digests:
            return tagged
        images = [image]
        for digest in self._wanted.running[:MAX_RUNNING_DIGESTS]:
            other = None if digest == image.digest else await source.find_manifest(digest)
            if other and image.digest in other.digests:
                return other
            if other and not other.children:
                images.append(other)
        by_platform: dict[Platform, Manifest] = {}
        for each in images:
            if platform := await platform_of(source, each):
                by_platform.setdefault(platform, each)
        suits_all_nodes = bool(self._nodes) and all(pulled_on(node, by_platform) for node in self._nodes)
        if tagged and not suits_all_nodes and not self._wanted.is_exact:
            return tagged
        self.may_lack_platforms = True
        self.suits_all_nodes = suits_all_nodes
        return assembled(by_platform) if len(by_platform) > 1 else image


def _not_found(message: str) -> RegistryError:
    return RegistryError(message, reason=CheckReason.NOT_FOUND).on(Side.SOURCE)
