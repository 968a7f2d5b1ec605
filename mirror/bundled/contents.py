"""Asks the bundled registry what it holds: how full it is, and once, which repositories it has."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from kuik.copying.bundled import list_repositories, read_state
from kuik.images.paths import is_below
from kuik.images.reference import Reference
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
        self._most_free = 0
        """Since copies have been refused. The space that a refused copy itself gives back is no reason to retry it."""

    async def run(self) -> None:
        while True:
            if self._images.mirror.is_bundled:
                with contextlib.suppress(RegistryError):
                    registry = await self._destination.open_repository(Reference(self._images.mirror.host, "kuik"))
                    await self._read_space(registry)
                    await self._adopt_repositories(registry)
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


def _rounded(size: int) -> int:
    """A status that changed with every byte would be written all the time."""
    return round(size, _SIGNIFICANT_DIGITS - len(str(size)))
