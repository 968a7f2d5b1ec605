"""Looks images up at the destination, which is not paced, and repairs what needs no source."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from kuik.cluster.api import ApiError
from kuik.copies.image import CopyState
from kuik.copies.left_behind import digests_to_look_for, with_left_behind
from kuik.copies.pod_digests import run_from_moved_tag
from kuik.copying.earlier_mirrors import EarlierSources
from kuik.images.reference import Reference
from kuik.registry.copying import CopyTarget
from kuik.registry.errors import RegistryError
from kuik.registry.manifests import Manifest
from kuik.registry.placeholder import placeholder_for
from kuik.registry.pullable import CheckedBlobs
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from kuik.runtime.work_queue import WorkQueue
from mirror.cleanup.locks import RepositoryBusy
from mirror.imagemirror.actions import Action, next_action
from mirror.imagemirror.destination import MirrorDestination
from mirror.imagemirror.image import MirroredImage, Stage
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.outcomes import CopyOutcomes, CopyReason
from mirror.imagemirror.wakeups import Wakeups
from mirror.pacing.sources import PacedReader, PacedSources

LOOKUPS_AT_ONCE = 8
FAILED_LOOKUPS_TO_REPORT = 3
# A copy keeps its tag's lock for as long as it takes, and other look-ups must not wait for that.
LOCK_PATIENCE = 2.0

log = Logger("mirror")


@dataclass(eq=False)
class Verifier:
    """Finds out what the destination has of each image that is handed to it."""

    _images: MirroredImages
    _destination: MirrorDestination
    _earlier: EarlierSources
    _outcomes: CopyOutcomes
    _sources: PacedSources
    _wakeups: Wakeups
    _clock: Clock

    def __post_init__(self) -> None:
        self._queue: WorkQueue[Reference] = WorkQueue("lookups")
        self._unfinished: dict[Reference, asyncio.Event] = {}
        self._checked: CheckedBlobs | None = None

    @contextlib.contextmanager
    def one_scan(self) -> Iterator[None]:
        """Has the look-ups ask for each blob of a repository once, until the block ends."""
        self._checked = CheckedBlobs()
        try:
            yield
        finally:
            self._checked = None

    def add(self, origin: Reference) -> None:
        if origin not in self._unfinished:
            self._unfinished[origin] = asyncio.Event()
            self._queue.add(origin)

    async def wait_for(self, origin: Reference) -> None:
        if finished := self._unfinished.get(origin):
            await finished.wait()

    async def work(self) -> None:
        """Serves the queue, one look-up at a time. Several of these run side by side."""
        while True:
            origin = await self._queue.get()
            try:
                image = self._images.get(origin)
                if image and next_action(image, self._images.spec, self._clock.monotonic()) is Action.VERIFY:
                    with self._sources.reader(self._images.mirror.key) as reader:
                        await self._verify(image, reader)
            finally:
                self._unfinished.pop(origin).set()

    async def _verify(self, image: MirroredImage, reader: PacedReader) -> None:
        origin = image.origin
        is_done = False
        retry = False
        self._images.start_lookup(origin, self._clock.monotonic())
        try:
            await self._look_up(image, reader)
            is_answered = await self._look_for_left_behind(origin, reader)
            is_done = await self._settle_access(image) and is_answered
            retry = not is_done
        except RepositoryBusy:
            retry = True
        except (RegistryError, ApiError) as error:
            log.debug("could not look an image up", error=str(error), **self._images.log_fields(image.origin))
            current = self._images.get(origin)
            if current and isinstance(error, RegistryError) and _is_failure_of_its_copy(current):
                self._outcomes.failed(current, error, image.name.stored.host)
            elif current and isinstance(error, RegistryError) and await self._answers_for_tag(current):
                retry = True
                if current.lookups.failures + 1 >= FAILED_LOOKUPS_TO_REPORT and self._images.is_unchanged(image):
                    self._images.record_unreadable(origin, error)
        finally:
            self._images.end_lookup(origin, self._clock.monotonic(), is_done=is_done, retry=retry)

    async def _settle_access(self, image: MirroredImage) -> bool:
        """Returns whether that has worked. If not, the copy is still whole for those who could read it before."""
        try:
            await self._destination.settle_access(image.origin)
        except RegistryError as error:
            log.warning(
                "could not tell the registry who may read a copy",
                error=str(error),
                **self._images.log_fields(image.origin),
            )
            return False
        return True

    async def _answers_for_tag(self, image: MirroredImage) -> bool:
        """Whether a probe would find a copy. If so, a look-up that fails has found a part that no node could pull."""
        try:
            repository = await self._destination.open_repository(image.name.stored)
            return await repository.has_manifest(image.name.stored.tag)
        except RegistryError:
            return False

    async def _look_up(self, image: MirroredImage, reader: PacedReader) -> None:
        if not image.name.is_pullable:
            await self._destination.prepare_push(image)  # This raises, with the reason.
        target = await self._destination.target_of(image, reader.memory)
        looked_up = await self._destination.look_up(image, target, self._checked)
        why_broken = looked_up[0].why_broken if looked_up else "its tag is gone"
        if why_broken:
            # This comes first, as the copy is queued at its first source once its absence is recorded.
            await self._look_up_earlier_copies(image.origin, reader)
        if not self._images.is_unchanged(image):
            return
        if why_broken and image.is_stored and not image.problem:
            log.warning("a copy has gone missing", error=why_broken, **self._images.log_fields(image.origin))
            self._wakeups.copy_lost()
        if looked_up:
            self._images.record_found(image, *looked_up)
            await self._anchor_pins(image, target, looked_up[0].manifest)
            await self._anchor_what_pods_run(image, target)
        else:
            self._images.record_absent(image.origin)
            await self._put_tag_back(image, target)

    async def _look_up_earlier_copies(self, origin: Reference, reader: PacedReader) -> None:
        image = self._images.get(origin)
        mirror = self._images.mirror
        if image and mirror.earlier_mirrors:
            found = await self._earlier.look_up(image, mirror, reader)
            if self._images.mirror.earlier_mirrors == mirror.earlier_mirrors:
                self._images.set_earlier(origin, found)

    async def _look_for_left_behind(self, origin: Reference, reader: PacedReader) -> bool:
        """Asks the earlier mirrors for what pods run and the copy lacks. Returns whether they have answered."""
        image = self._images.get(origin)
        mirror = self._images.mirror
        if image is None or not mirror.earlier_mirrors or not (digests := digests_to_look_for(image)):
            return True
        answers = await self._earlier.find_left_behind(image, mirror, reader)
        if self._images.mirror.earlier_mirrors == mirror.earlier_mirrors:
            self._images.update(origin, partial(with_left_behind, answers=answers))
        return len(answers) == len(digests)

    async def _anchor_pins(self, image: MirroredImage, target: CopyTarget, manifest: Manifest) -> None:
        """Anchors the digests that pods have appended to a tag which has since moved."""
        repository = self._destination.shared(image)
        adrift = repository.pins_on(target.tag) - {manifest.digest, *(child.digest for child in manifest.children)}
        if adrift and self._images.spec.owns_cluster_id:
            async with repository.locks.hold(target.tag, LOCK_PATIENCE):
                await target.anchor(adrift, self._images.cluster_id)

    async def _anchor_what_pods_run(self, image: MirroredImage, target: CopyTarget) -> None:
        """Anchors what pods have pulled from the copy's tag, if that has since moved without an anchor."""
        current = self._images.get(image.origin)
        if current is None or not self._images.spec.may_write:
            return
        for digest in run_from_moved_tag(current):
            if manifest := await target.repository.find_manifest(digest):
                old = await target.examine(manifest)
                async with self._destination.shared(image).locks.hold(target.tag, LOCK_PATIENCE):
                    await self._destination.tag_writer(current, target).anchor(old)

    async def _put_tag_back(self, image: MirroredImage, target: CopyTarget) -> None:
        """Writes the tag if the destination still has the manifest that it should point at."""
        digest = image.origin.digest or image.last_digest or self._destination.digest_before_deletion(image)
        is_known = digest not in ("", placeholder_for(self._images.cluster_id).digest)
        if not is_known or not self._images.spec.may_write or not await target.repository.has_manifest(digest):
            return
        if not self._images.is_unchanged(image):
            return
        async with self._destination.shared(image).locks.hold(target.tag, LOCK_PATIENCE):
            # Another mirror of the same path may have written the tag while this one waited for the lock.
            if looked_up := await self._destination.look_up(image, target):
                self._images.record_found(image, *looked_up)
                return
            manifest = await target.repository.find_manifest(digest)
            found = manifest and await target.examine(manifest)
            if found is None or found.why_broken:
                return
            content = await self._destination.describe(image, target, found)
            await self._destination.prepare_push(image)
            if not self._images.is_unchanged(image) or not self._images.spec.may_write:
                return
            await target.repository.set_tag(target.tag, found.manifest)
        log.info(
            "wrote a tag for a manifest that the destination had",
            digest=digest,
            **self._images.log_fields(image.origin),
        )
        self._images.record_found(image, found, content)
        if not image.last_digest:
            self._images.set_referrers(image.origin, are_copied=False)
            self._outcomes.copied(image, CopyReason.INITIAL, f"{target.repository.name}@{digest}", digest)


def _is_failure_of_its_copy(image: MirroredImage) -> bool:
    """Whether a look-up that failed is worth reporting. It is not if the copy may well be there, or is queued."""
    return image.state is CopyState.UNKNOWN and (image.failure is not None or image.stage is not Stage.INHERITED)
