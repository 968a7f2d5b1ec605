"""Keeps asking the sources for the children and platforms that a copy was made without."""

import asyncio
import contextlib
from typing import NamedTuple

from msgspec.structs import replace

from kuik.config.live import LiveConfig
from kuik.copies.changes import with_all_platforms
from kuik.copies.choice import first_route, routes_for, wanted_content
from kuik.copies.content import children_in, missing_platforms, runnable_digests
from kuik.copying.choosing import ManifestChoice
from kuik.copying.questions import LONGEST_QUESTION
from kuik.credentials.route import Route
from kuik.images.reference import Reference
from kuik.inventory.routes import copy_routes
from kuik.registry.errors import RegistryError
from kuik.registry.pullable import Depth, PullCheck
from kuik.resources.copies import CopyContent
from kuik.routing.probing.probe import Probe
from kuik.runtime.backoff import doubling
from kuik.runtime.clock import Clock
from kuik.runtime.tasks import TaskOwner
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.pacing.check_queue import CheckQueue
from mirror.pacing.sources import PacedSources
from mirror.pacing.windows import Operation, Pacer

FIRST_WAIT = 60.0
LONGEST_WAIT = 6 * 3600.0


class _Schedule(NamedTuple):
    """How often a copy has been checked, and when it is due again."""

    digests: tuple[str, ...]
    """The copy's, and those that pods run. A new one may be of the platform that it lacks."""
    number: int = 0
    due_at: float = 0.0


class PartialCopies:
    """Records when a partial copy can be completed: an alternative has the child, or the origin was only late."""

    def __init__(
        self,
        images: MirroredImages,
        sources: PacedSources,
        pacer: Pacer,
        config: LiveConfig,
        clock: Clock,
        tasks: TaskOwner,
    ) -> None:
        self.queue = CheckQueue(self._check, (Operation.CHECK,), pacer, tasks)
        self._images = images
        self._sources = sources
        self._config = config
        self._clock = clock
        self._checks: dict[Reference, _Schedule] = {}

    def follow(self, origin: Reference) -> None:
        """Queues an image's check or drops it, as its record now asks."""
        image = self._images.get(origin)
        if image is None or not self._is_partial(image):
            self.queue.remove(origin)
            self._checks.pop(origin, None)
            return
        digests = (image.last_digest, *(each.digest for each in image.pod_digests))
        if origin not in self._checks or self._checks[origin].digests != digests:
            self._checks[origin] = _Schedule(digests)
        self.queue.add(origin, copy_routes(image.usage.uses)[0].reference.host, self._checks[origin].due_at)

    async def _check(self, origin: Reference) -> None:
        image = self._images.get(origin)
        copy = image.stored_copy if image else None
        if image is None or copy is None or origin not in self._checks:
            return
        number = self._checks[origin].number + 1
        due_at = self._clock.monotonic() + doubling(FIRST_WAIT, number, LONGEST_WAIT)
        self._checks[origin] = self._checks[origin]._replace(number=number, due_at=due_at)
        self.follow(origin)
        can = await (self._has_more_platforms if copy.may_lack_platforms else self._has_a_child)(image, copy)
        if self._images.is_unchanged(image):
            self._images.set_can_be_completed(origin, can=can)

    def _is_partial(self, image: MirroredImage) -> bool:
        if (copy := image.stored_copy) is None:
            return False
        return bool(
            missing_platforms(copy, self._images.spec.nodes or ()) if copy.may_lack_platforms else copy.unserved
        )

    async def _has_more_platforms(self, image: MirroredImage, copy: CopyContent) -> bool:
        """Whether the origin has a larger image with all of the copy's platforms. If it has none, that is noted."""
        route = first_route(image)
        wanted = wanted_content(image, self._images.mirror)
        choice = ManifestChoice(route.reference.identifier, wanted, self._images.spec.nodes or ())
        with contextlib.suppress(RegistryError, TimeoutError), self._sources.reader() as reader:
            async with asyncio.timeout(LONGEST_QUESTION):
                manifest = await reader.ask(route, choice.read)
            if manifest.digest != copy.digest:
                return manifest.digests.issuperset(runnable_digests(copy))
            if not choice.may_lack_platforms and self._images.is_unchanged(image):
                self._images.update(image.origin, with_all_platforms)
        return False

    async def _has_a_child(self, image: MirroredImage, copy: CopyContent) -> bool:
        upstream = copy.source_digest
        for route in routes_for(image):
            for child in children_in(copy.unserved):
                if await self._serves(route, child.digest, PullCheck(Depth.BLOBS)) and await self._serves(
                    route, upstream
                ):
                    return True
        return False

    async def _serves(self, route: Route, digest: str, check: PullCheck | None = None) -> bool:
        reference = replace(route.reference, tag="", digest=digest)
        timeout = self._config.current.host(reference.host).check_timeout
        probe = Probe(reference, route.insecure, timeout, timeout_per_credential=True, pull_check=check)
        return (await self._sources.probe(route, probe)).is_available
