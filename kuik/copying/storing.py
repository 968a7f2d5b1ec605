"""Writes an image under a mirror's tag. Content is added before anything is taken away."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kuik.copies.bundled_access import access_change
from kuik.copies.content import content_of, platform_names
from kuik.copies.image import KnownImage
from kuik.copying.bundled import write_access
from kuik.copying.opening import ChosenImage
from kuik.images.naming import anchor_tag
from kuik.images.platforms import Platform
from kuik.images.reference import Reference
from kuik.registry.copier import Progress
from kuik.registry.copying import CopyTarget, FoundCopy, SourceImage
from kuik.registry.errors import RegistryError, Side
from kuik.registry.manifests import Manifest
from kuik.registry.placeholder import is_placeholder
from kuik.registry.pullable import platform_of
from kuik.registry.repository import Repository
from kuik.registry.retries import with_retries
from kuik.registry.tree import ManifestTree
from kuik.registry.trimming import trim_of, trimmed
from kuik.resources.copies import CopyContent
from kuik.resources.model import Mirror

OnAnchor = Callable[[Reference, CopyContent, str], None]
"""Gets an anchor that has been written, its content, and what that lacks."""


async def describe(
    repository: Repository, found: FoundCopy, known: CopyContent | None, *, is_pinned: bool = False
) -> CopyContent:
    """Describes what a look-up has found. What cannot be read off the destination is taken from `known`."""
    manifest = found.manifest
    if known is None or known.digest != manifest.digest or not known.size:
        listed = await _platforms_of(repository, manifest, found.manifests)
        return content_of(manifest, found.manifests, listed, damaged=found.damaged, is_whole_at_source=is_pinned)
    fresh = content_of(manifest, found.manifests, (), damaged=found.damaged)
    sized = known if found.why_broken else fresh
    platforms = known.platforms or platform_names(await _platforms_of(repository, manifest, found.manifests))
    content = replace(known, platforms=platforms, damaged=fresh.damaged, size=sized.size, parts=sized.parts)
    return known if content == known else content


async def _platforms_of(
    repository: Repository, top: Manifest, manifests: Mapping[str, Manifest]
) -> list[Platform | None]:
    if top.children:
        return [child.platform for each in (top, *manifests.values()) for child in each.children]
    try:
        return [await platform_of(repository, top)]
    except RegistryError:
        return []  # The next look-up asks again.


class StoredImage(NamedTuple):
    """What a tag points at after a copy."""

    manifest: Manifest
    content: CopyContent


class TagWriter(NamedTuple):
    """Writes the tag of one image, after it has given the tag's old content an anchor."""

    target: CopyTarget
    image: KnownImage
    mirror: Mirror
    cluster_id: str
    on_anchor: OnAnchor = lambda *_: None

    async def copy(self, chosen: ChosenImage, found: FoundCopy | None) -> StoredImage:
        """Copies an image with the platforms that the mirror wants. `found` is what the tag points at now."""
        mirror = self.mirror
        origin = self.image.origin
        upstream = chosen.source.manifest
        platforms = self._platforms_to_copy(chosen, found)
        stored = await self.write(chosen.source, found, platforms, mirror.may_copy_partly(origin))
        manifest = stored.manifest
        # An earlier mirror's trimmed index stands for the origin's, which can still complete it.
        is_whole = bool(origin.digest) or (manifest.digest == upstream.digest and not chosen.is_earlier_copy)
        listed = await _platforms_of(self.target.repository, manifest, stored.manifests)
        content = content_of(manifest, stored.manifests, listed, is_whole_at_source=is_whole)
        known = self.image.copy
        may_lack = chosen.may_lack_platforms or bool(
            known and known.digest == manifest.digest and known.may_lack_platforms
        )
        is_trimmed_here = content.upstream_digest == upstream.digest and not may_lack
        at_origin = platform_names(child.platform for child in upstream.children) if is_trimmed_here else ()
        return StoredImage(manifest, replace(content, may_lack_platforms=may_lack, origin_platforms=at_origin))

    def _platforms_to_copy(self, chosen: ChosenImage, found: FoundCopy | None) -> Sequence[Platform]:
        """The mirror's platforms and those that the copy has had. Empty stands for all.

        A copy never loses one: pods may run it, and another mirror of this path may want it.
        """
        wanted = self.mirror.platforms_for(self.image.origin)
        # An index that kuik has put together has no digest at a source to which a trimmed one could refer.
        is_assembled = chosen.may_lack_platforms and not chosen.is_earlier_copy
        was_whole = chosen.source.manifest.digest in (self.image.last_digest, found and found.manifest.digest)
        if not wanted or is_assembled or was_whole:
            return ()
        if found and (trim := trim_of(found.manifest)):
            return (*wanted, *trim.platforms) if trim.platforms else ()
        return wanted

    async def write(
        self,
        source: SourceImage,
        found: FoundCopy | None,
        platforms: Sequence[Platform] = (),
        may_be_partial: bool = False,
        progress: Progress | None = None,
    ) -> FoundCopy:
        """Stores an image under the tag, and returns what that then points at. A repair is checked afterwards."""
        manifests = dict(found.manifests) if found else {}

        async def before_tag(tree: ManifestTree) -> None:
            manifests.clear()
            manifests.update(tree.manifests)
            digest = next(iter(tree.manifests))
            if not self.image.origin.digest:
                await self._keep_old_content(found, digest)
                if found is None and self.image.copy:
                    await self._keep_what_pods_run(tree)
            if self.mirror.is_bundled:
                await write_access(
                    self.target.repository, self.target.tag, digest, access_change(self.image, self.mirror)
                )

        manifest = await self.target.copy_image(
            source, platforms, replacing=found, progress=progress, may_be_partial=may_be_partial, before_tag=before_tag
        )
        if found and found.why_broken and (why_broken := (await self.target.examine(manifest)).why_broken):
            raise RegistryError(f"it took the image again, and still {why_broken}").on(Side.DESTINATION)
        return FoundCopy(manifest, manifests=manifests)

    async def _keep_old_content(self, found: FoundCopy | None, new: str) -> None:
        """Anchors what the tag is about to leave.

        The tag is read once more, since one wrong 404 must not have a copy overwritten.
        """
        repository = self.target.repository
        present = await repository.find_manifest(self.target.tag)
        expected = (new, found.manifest.digest if found else "")
        if present and not is_placeholder(present) and present.digest not in expected:
            message = f"{repository.name}:{self.target.tag} has turned out to be {present.digest}, so it is not written"
            raise RegistryError(message, transient=True).on(Side.DESTINATION)
        old = found
        if old is None and self.image.last_digest not in ("", new):
            untagged = await repository.find_manifest(self.image.last_digest)
            old = untagged and await self.target.examine(untagged)
        if old and old.manifest.digest != new:
            await self.anchor(old)

    async def _keep_what_pods_run(self, new: ManifestTree) -> None:
        """Anchors other content that pods run. An attempt that failed late may have put it under the lost tag."""
        for each in self.image.pod_digests:
            if not each.is_running or each.digest in new.manifests or self.image.keeps(each.digest):
                continue
            if manifest := await self.target.repository.find_manifest(each.digest):
                await self.anchor(await self.target.examine(manifest))

    async def anchor(self, old: FoundCopy) -> None:
        """Tags content, so that the registry's garbage collection leaves it. Of a damaged index, that is the rest."""
        repository = self.target.repository
        tag = anchor_tag(old.manifest.digest, self.cluster_id)
        try:
            await with_retries(lambda: repository.set_tag(tag, old.manifest))
        except RegistryError as error:
            # A registry refuses a manifest that points at what it lacks.
            if not old.why_broken or error.status not in (400, 404):
                raise
            if 0 < len(old.damaged) < len(old.manifest.children):
                intact = trimmed(old.manifest, (), {child.digest for child in old.damaged})
                await self.anchor(FoundCopy(intact, manifests=old.manifests))
            return
        content = await describe(repository, old, self.image.copy)
        self.on_anchor(replace(self.image.name.stored, tag=tag), content, old.why_broken)
