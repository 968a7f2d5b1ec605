"""Asks the bundled registry how full it is, which repositories it has, and whom it lets read the unused copies."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from kuik.copies.privacy import shares_all
from kuik.copying.bundled import list_repositories, read_access, read_state, write_access
from kuik.images.paths import is_below
from kuik.images.reference import Reference, parse_reference
from kuik.registry.bundled_api import EVERY_NAMESPACE
from kuik.registry.errors import RegistryError
from kuik.registry.repository import Repository
from kuik.resources.status import StorageUse
from kuik.routing.probing.destination import FULL
from mirror.cleanup.recorded import RecordedRepositories
from mirror.imagemirror.destination import MirrorDestination
from mirror.imagemirror.images import MirroredImages

INTERVAL = 10.0
NOTABLE_GROWTH = 1024 * 1024
_SIGNIFICANT_DIGITS = 3


@dataclass(eq=False)
class RegistryContents:
    """Keeps the figures of one mirror's status, and has refused copies tried again once there is more room."""

    _images: MirroredImages
    _destination: MirrorDestination
    _recorded: RecordedRepositories
    storage: StorageUse | None
    _on_change: Callable[[], None]

    def __post_init__(self) -> None:
        self._has_listed = False
        self._unshared: set[str] = set()
        """The copies without an image that are known not to be open to every namespace."""
        self._most_free = 0
        """Since copies have been refused. The space that a refused copy itself gives back is no reason to retry it."""

    async def run(self) -> None:
        while True:
            if self._images.mirror.is_bundled:
                with contextlib.suppress(RegistryError):
                    registry = await self._destination.open_repository(Reference(self._images.mirror.host, "kuik"))
                    await self._read_space(registry)
                    await self._adopt_repositories(registry)
                    await self._end_sharing()
            await asyncio.sleep(INTERVAL)

    async def _read_space(self, registry: Repository) -> None:
        state = await read_state(registry)
        storage = None
        if state.used_bytes is not None and state.free_bytes is not None:
            storage = StorageUse(used_bytes=_rounded(state.used_bytes), free_bytes=_rounded(state.free_bytes))
            self._retry_if_roomier(state.free_bytes)
        if storage != self.storage:
            self.storage = storage
            self._on_change()

    def _retry_if_roomier(self, free: int) -> None:
        if not any(each.push_problem == FULL for each in self._images.failures().values()):
            self._most_free = free
        elif free > self._most_free + NOTABLE_GROWTH:
            self._most_free = free
            self._images.forget_destination_failures()

    async def _adopt_repositories(self, registry: Repository) -> None:
        """Has cleanup look at every repository. A rebuilt cluster has no record of those that it does not use."""
        if not self._has_listed:
            for path in await list_repositories(registry):
                repository = Reference(registry.host, path)
                if is_below(repository.repository, self._images.mirror.path):
                    self._recorded.record(repository)
            self._has_listed = True

    async def _end_sharing(self) -> None:
        """Closes what `privateImages: Share` has left open. A look-up does that only for an image that is tracked."""
        images = self._images
        if shares_all(images.mirror) or not images.spec.owns_cluster_id:
            self._unshared.clear()
            return
        records = images.records.store.of_mirror(images.mirror.name)
        unused = {each.copy: each.content for each in records if each.content and not images.records.is_tracked(each)}
        self._unshared &= unused.keys()
        for key in unused.keys() - self._unshared:
            stored = parse_reference(key)
            with contextlib.suppress(RegistryError):
                repository = await self._destination.open_repository(stored)
                access = (await read_access(repository, stored.tag, unused[key].digest)).access
                if EVERY_NAMESPACE in access.readers and not shares_all(images.mirror):
                    narrowed = replace(access, readers=access.readers - {EVERY_NAMESPACE})
                    await write_access(repository, stored.tag, unused[key].digest, narrowed)
                self._unshared.add(key)


def _rounded(size: int) -> int:
    """A status that changed with every byte would be written all the time."""
    return round(size, _SIGNIFICANT_DIGITS - len(str(size)))
