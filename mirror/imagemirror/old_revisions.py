"""Moves the images that only a rollback needs. A mirror otherwise keeps their copies, and makes none."""

from collections.abc import Callable
from dataclasses import dataclass

from kuik.copying.earlier_mirrors import EarlierSources
from kuik.images.reference import Reference
from kuik.inventory.facts import IMAGES, OF_REVISIONS, ImageUse
from kuik.inventory.index import Fact, UsageIndex
from kuik.runtime.tasks import Signal, for_each
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.verifier import LOOKUPS_AT_ONCE
from mirror.pacing.sources import PacedSources

RETRY_INTERVAL = 60.0


@dataclass(eq=False)
class OldRevisions:
    """Has a mirror want each image of an old revision that it lacks, and that one of its earlier mirrors has."""

    _images: MirroredImages
    _usage: UsageIndex
    _earlier: EarlierSources
    _sources: PacedSources
    _on_answers: Callable[[], None]

    def __post_init__(self) -> None:
        self.unasked: set[Reference] = set()
        """The origins about which the earlier mirrors have yet to answer."""
        self._wanted: dict[Reference, list[Fact]] = {}
        self._changed = Signal()

    def uses_changed(self, origin: Reference, came_or_went: bool) -> None:
        if not came_or_went:
            return
        if origin in self._wanted:
            self._want(origin, self._uses_of(origin))
        elif self._is_lacking(origin):
            self.unasked.add(origin)
            self._changed.wake()

    def ask_again(self) -> None:
        """Goes through all revisions, as at the start and when `copyFrom` may have changed."""
        for origin in list(self._usage.table(self._images.mirror.key, OF_REVISIONS)):
            self.uses_changed(origin, True)

    def withdraw(self) -> None:
        for origin in list(self._wanted):
            self._want(origin, ())

    async def run(self) -> None:
        while True:
            if self.unasked:
                await for_each(list(self.unasked), self._ask, at_once=LOOKUPS_AT_ONCE)
                self._on_answers()
            await self._changed.wait(RETRY_INTERVAL if self.unasked else None)

    async def _ask(self, origin: Reference) -> None:
        mirror = self._images.mirror
        has_it: bool | None = False
        if self._is_lacking(origin):
            with self._sources.reader(mirror.key) as reader:
                has_it = await self._earlier.has_image(origin, self._uses_of(origin), mirror, reader)
        if has_it is not None and mirror.earlier_mirrors == self._images.mirror.earlier_mirrors:
            self.unasked.discard(origin)
            self._want(origin, self._uses_of(origin) if has_it else ())

    def _uses_of(self, origin: Reference) -> tuple[ImageUse, ...]:
        return self._usage.details(self._images.mirror.key, OF_REVISIONS, origin)

    def _is_lacking(self, origin: Reference) -> bool:
        """Whether a revision needs an image that the mirror neither has nor wants for a workload."""
        image = self._images.get(origin)
        if not self._uses_of(origin) or (image and image.usage.is_live):
            return False
        return (
            self._images.records.content_at(self._images.mirror.copy_name(origin, self._images.cluster_id).stored)
            is None
        )

    def _want(self, origin: Reference, uses: tuple[ImageUse, ...]) -> None:
        before = self._wanted.pop(origin, [])
        facts = [IMAGES.fact(self._images.mirror.key, origin, use) for use in uses]
        if facts:
            self._wanted[origin] = facts
        self._usage.exchange(before, facts)
