"""The images that a resource wants although no pod declares them: `spec.images`, and preflight's reservations."""

from collections.abc import Iterable

from kuik.images.reference import Reference
from kuik.inventory.facts import IMAGES, use_without_pod
from kuik.inventory.index import Fact
from kuik.inventory.inventory import Inventory
from kuik.resources.model import Mirror, Policy, Resource
from kuik.resources.reservations import read_reservations
from kuik.runtime.clock import Clock
from kuik.runtime.tasks import Signal


class ExtraImages:
    """Counts a resource's extra images in the usage index, as if a pod declared them."""

    def __init__(self, inventory: Inventory, clock: Clock, resource: Resource) -> None:
        self._inventory = inventory
        self._clock = clock
        self._resource = resource
        self._reservations: dict[Reference, float] = {}
        self._facts: list[Fact] = []
        self._changed = Signal()

    def update(self, resource: Resource) -> list[Reference]:
        """Counts what the resource asks for now. Returns the origins whose reservation is new or renewed."""
        before = self._reservations
        self._resource = resource
        self._reservations = self._read_reservations()
        self._count(self._facts_of(resource.policy) if resource.policy else [])
        self._changed.wake()
        return [origin for origin, end in self._reservations.items() if before.get(origin) != end]

    def _facts_of(self, policy: Policy) -> list[Fact]:
        catalog = self._inventory.catalog
        named = {*policy.listed_images.values(), *self._reservations}
        origins = [origin for origin in named if origin and not catalog.is_copy(origin)]
        return [IMAGES.fact(policy.key, origin, use_without_pod(catalog, policy, origin)) for origin in origins]

    @property
    def reserved(self) -> Iterable[Reference]:
        return self._reservations.keys()

    def withdraw(self) -> None:
        self._count([])

    async def expire_reservations(self) -> None:
        while True:
            soonest = min(self._reservations.values(), default=None)
            if not await self._changed.wait(None if soonest is None else soonest - self._clock.wall() + 0.01):
                self.update(self._resource)

    def _read_reservations(self) -> dict[Reference, float]:
        mirror = self._resource.policy
        if not isinstance(mirror, Mirror):
            return {}
        reservations = read_reservations(self._resource.metadata.annotations.preflight, self._clock.wall())
        return {origin: end for origin, end in reservations.items() if mirror.covers(origin)}

    def _count(self, facts: list[Fact]) -> None:
        before = self._facts
        self._facts = facts
        self._inventory.usage.exchange(before, facts)
