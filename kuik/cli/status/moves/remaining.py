"""Finds out where an image would still be once an earlier mirror has gone: in a new copy, or at a source."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.verdicts import JudgedCopy, Verdicts
from kuik.cli.status.moves.completeness import EarlierImage
from kuik.copies.image import KnownImage
from kuik.copies.moving import kept_digests, serves_pods
from kuik.copies.records import recorded_uses
from kuik.images.naming import repository_key, repository_of_copy
from kuik.images.reference import Reference
from kuik.inventory.facts import use_without_pod
from kuik.inventory.retention import Usage
from kuik.resources.copies import SourceAnswer
from kuik.resources.earlier_mirror import EarlierMirror
from kuik.resources.model import Mirror
from kuik.routing.candidates import Candidate, sources_for


class RemainingSources:
    """The mirrors and the other sources that stay. A mirror's verdicts answer for it, and the others are asked."""

    def __init__(self, snapshot: ClusterSnapshot, verdicts: Verdicts, mirror: Mirror, earlier: EarlierMirror) -> None:
        """`mirror` is the one that moves from `earlier`."""
        self._mirror = mirror
        self._snapshot = snapshot
        self._verdicts = verdicts
        self._cluster_id = snapshot.identity.id
        self.mirrors = [
            each for each in snapshot.catalog.mirrors if not each.deleting and not each.is_at(earlier, self._cluster_id)
        ]
        self.moving = [each for each in self.mirrors if any(map(earlier.is_same_as, each.earlier_mirrors))]
        """Those that copy from the earlier mirror."""
        self._judged: dict[tuple[str, Reference], JudgedCopy] = {}
        self._kept_by_repository: dict[str, set[str]] = defaultdict(set)
        for each in self.mirrors:
            for record, entry in snapshot.records.of_mirror(each):
                self._kept_by_repository[repository_of_copy(record.copy)] |= kept_digests(entry.verdict, record.content)

    def is_their_copy(self, image: Reference, origin: Reference) -> bool:
        return any(each.copy_name(origin, self._cluster_id).in_pod == image for each in self.mirrors)

    async def copies_of(self, mirrors: Iterable[Mirror], origin: Reference) -> list[JudgedCopy]:
        """The copy of an image at each of some mirrors that stays."""
        return [await self._copy_at(each, origin) for each in mirrors if each in self.mirrors]

    async def serve_pods(self, mirrors: Iterable[Mirror], origin: Reference) -> bool:
        """Whether one of some mirrors has a copy of an image that its pods can get."""
        return any(serves_pods(each.verdict, each.content) for each in await self.copies_of(mirrors, origin))

    async def _digests_kept_for(self, origins: Iterable[Reference]) -> set[str]:
        """All that the mirrors keep of the repositories of some origins, under any tag or as an anchor."""
        kept: set[str] = set()
        for origin in origins:
            for mirror in self.mirrors:
                copy = await self._copy_at(mirror, origin)
                repository = repository_key(self._snapshot.stored_name(mirror, origin))
                kept |= kept_digests(copy.verdict, copy.content) | self._kept_by_repository[repository]
        return kept

    async def _copy_at(self, mirror: Mirror, origin: Reference) -> JudgedCopy:
        if (mirror.key, origin) not in self._judged:
            stored = self._snapshot.stored_name(mirror, origin)
            self._judged[mirror.key, origin] = await self._verdicts.of(mirror, stored, origin, None)
        return self._judged[mirror.key, origin]

    async def is_elsewhere(self, name: Reference, image: EarlierImage) -> bool:
        """Whether each platform of an image is in a new mirror or at a source."""
        origins = sorted(image.origins, key=str)
        if image.digests is None:
            return any([await self._has_its_name(name, origin) for origin in origins])
        # A mirror may also have copied it under the name that it has there.
        parts = image.digests.parts_outside(await self._digests_kept_for((*origins, name)))
        if not parts:
            return True
        for origin in origins:
            known = self._image_of(name, origin)
            for digest in dict.fromkeys(image.digests.whole):
                if await self._is_at_a_source(known, digest):
                    return True
            if image.digests.platforms and all([await self._is_at_a_source(known, each) for each in parts]):
                return True
        return False

    async def name_to_list(self, name: Reference, origin: Reference, image: EarlierImage) -> Reference:
        """Names a last copy as `spec.images` must, which is by its digest if the tag would not give that content."""
        if image.digests is None:
            return origin
        is_copied = await self.serve_pods(self.mirrors, origin)
        if is_copied or await self._is_tagged_at_origin(name, origin):
            return replace(origin, tag="", digest=image.digests.whole[0])
        return origin

    def alternatives_that_go(self, origin: Reference) -> list[str]:
        """The ImageAlternatives that give an earlier mirror as a source of an image."""
        return [
            each.by for each in sources_for(self._snapshot.catalog.unlabelled, origin) if each.by and self._goes(each)
        ]

    async def _has_its_name(self, name: Reference, origin: Reference) -> bool:
        """Whether the origin has the tag, or a new mirror has it with all platforms, whatever its content."""
        for copy in await self.copies_of(self.mirrors, origin):
            if copy.content and copy.content.source_digest in kept_digests(copy.verdict, copy.content):
                return True
        return await self._is_tagged_at_origin(name, origin)

    async def _is_tagged_at_origin(self, name: Reference, origin: Reference) -> bool:
        known = self._image_of(name, origin)
        answer = await self._verdicts.questions.about_digest(known, "") if known.usage.uses else None
        return answer is not None and bool(answer.tag_digest)

    async def _is_at_a_source(self, image: KnownImage, digest: str) -> bool:
        return await self._verdicts.questions.for_copy(image, digest) is SourceAnswer.AVAILABLE

    def _goes(self, source: Candidate) -> bool:
        return any(each.has_in_path(source.reference) for each in self._mirror.earlier_mirrors)

    def _image_of(self, name: Reference, origin: Reference) -> KnownImage:
        """An image with only the sources that stay, and with the logins that its pods had if a record tells of them."""
        use = use_without_pod(self._snapshot.catalog, self._mirror, origin)
        use = replace(use, sources=tuple(each for each in use.sources if not self._goes(each)))
        record = self._snapshot.records.get(name)
        uses = recorded_uses(use, record) if record else (use,)
        usage = Usage(uses if use.sources else ())
        return KnownImage(origin, self._mirror.copy_name(origin, self._cluster_id), usage)
