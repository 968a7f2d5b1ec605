"""Whether the reconciler knows every pod and every mirror, as it must to delete anything."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kuik.cluster.informer import Informer
from kuik.inventory.inventory import Inventory
from kuik.inventory.live_pods import LivePod
from kuik.runtime.tasks import SingleFlight, run_together
from mirror.rights import Rights
from mirror.templates import Templates

CONFIRMATION_LIFETIME = 3.0


@dataclass(eq=False)
class CacheHealth:
    """Tells whether the caches have every change so far, and since when they have missed no pod."""

    _pods: Informer[LivePod]
    _others: Sequence[Informer[Any]]
    _inventory: Inventory
    _templates: Templates
    _rights: Rights

    def __post_init__(self) -> None:
        self.are_resources_applied = False
        """The leader sets this while the controllers have taken in every resource as it is now."""
        self._now = asyncio.get_running_loop().time
        self._confirmed_at = float("-inf")
        self._confirmations: SingleFlight[None, None] = SingleFlight("confirm-caches")

    @property
    def is_current(self) -> bool:
        is_counted = self.are_resources_applied and self._inventory.is_settled and self._templates.is_settled
        return is_counted and all(informer.is_current for informer in self._informers())

    @property
    def allows_deletion(self) -> bool:
        return self.is_current and self._rights.are_complete

    @property
    def gapless_since(self) -> float:
        """When pods or templates were last listed. A watch that resumes replays what it missed, and a list does not."""
        return max(informer.listed_at for informer in (self._pods, *self._templates.needed_for_cleanup))

    async def confirm(self) -> bool:
        """Like `is_current`, and also proves against the API server that no watch has gone silent."""
        if not self._is_confirmed():
            await self._confirmations.share(None, self._ask)
        return self._is_confirmed() and self.is_current

    def _is_confirmed(self) -> bool:
        return self._now() - self._confirmed_at <= CONFIRMATION_LIFETIME

    def _informers(self) -> list[Informer[Any]]:
        return [self._pods, *self._others, *self._templates.needed_for_cleanup]

    async def _ask(self) -> None:
        if all(await run_together(informer.confirm() for informer in self._informers())):
            self._confirmed_at = self._now()
