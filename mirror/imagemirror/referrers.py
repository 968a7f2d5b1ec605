"""Notices the signatures that are added to an image after its copy."""

import asyncio
import random

from kuik.images.reference import Reference
from kuik.inventory.routes import copy_routes
from kuik.registry.errors import RegistryError
from kuik.registry.referrers import find_lacking
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import TaskOwner
from mirror.imagemirror.actions import Action, needed_copy
from mirror.imagemirror.destination import MirrorDestination
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.outcomes import log_fields
from mirror.pacing.schedule import Lane
from mirror.pacing.series import Work
from mirror.pacing.sources import PacedReader, PacedSources
from mirror.pacing.windows import Operation, Pacer

CHECK_TIMEOUT = 600.0

log = Logger("mirror")


class ReferrerWatch:
    """Compares the referrers of one copy with its source's in each check window, and records when some are lacking."""

    def __init__(
        self,
        images: MirroredImages,
        destination: MirrorDestination,
        sources: PacedSources,
        pacer: Pacer,
        tasks: TaskOwner,
    ) -> None:
        self._images = images
        self._destination = destination
        self._sources = sources
        self._pacer = pacer
        self._tasks = tasks
        self._hosts: dict[Reference, str] = {}
        self._by_host: dict[str, set[Reference]] = {}
        self._unchecked: dict[str, list[Reference]] = {}
        """By host, the images that are still to have their turn."""

    def follow(self, origin: Reference) -> None:
        """Starts or stops checking an image, as its record and the spec now ask."""
        image = self._images.get(origin)
        if image is None or not image.last_digest or not self._images.mirror.spec.copy_referrers:
            self._remove(origin)
            return
        host = copy_routes(image.usage.uses)[0].reference.host
        if self._hosts.get(origin) != host:
            self._remove(origin)
            self._hosts[origin] = host
            self._by_host.setdefault(host, set()).add(origin)
            self._pacer.join(host, Operation.CHECK, self)

    def clear(self) -> None:
        for origin in list(self._hosts):
            self._remove(origin)

    def take(self, host: str, lane: Lane) -> Work | None:
        if lane is not Lane.FIRST or host not in self._by_host:
            return None
        origins = self._by_host[host]
        unchecked = [origin for origin in self._unchecked.get(host, ()) if origin in origins]
        # The order is new each time, so that restarts starve no image.
        self._unchecked[host] = unchecked or random.sample(list(origins), len(origins))
        image = self._images.get(self._unchecked[host].pop())
        return Work(self._tasks.spawn("check", self._check(image))) if image else None

    def _remove(self, origin: Reference) -> None:
        if host := self._hosts.pop(origin, None):
            self._by_host[host].remove(origin)
            if not self._by_host[host]:
                del self._by_host[host]
                self._unchecked.pop(host, None)
                self._pacer.leave(host, Operation.CHECK, self)

    async def _check(self, image: MirroredImage) -> None:
        if image.is_being_copied or needed_copy(image, self._images.mirror) is not Action.NOTHING:
            return
        try:
            async with asyncio.timeout(CHECK_TIMEOUT):
                with self._sources.reader() as reader:
                    if await self._lacks_referrers(image, reader):
                        self._images.set_referrers(image.origin, are_copied=False)
        except (RegistryError, TimeoutError) as error:
            fields = log_fields(image.origin, self._images.mirror.key)
            log.debug("could not look for new referrers", error=str(error), **fields)

    async def _lacks_referrers(self, image: MirroredImage, reader: PacedReader) -> bool:
        target = await self._destination.target_of(image, reader.memory)
        copy = await target.find_copy(image.origin, self._destination.cluster_id)
        if copy is None or copy.fault:
            return False
        source = await reader.open_repository(copy_routes(image.usage.uses)[0])
        lacking = await find_lacking(source, target.repository, copy.manifest)
        return lacking.total > 0
