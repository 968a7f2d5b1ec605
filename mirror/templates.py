"""The pod templates of workloads. They are watched only while a resource asks for them, as that takes more rights."""

from collections.abc import Callable, Iterator
from functools import partial

import msgspec
from msgspec.structs import replace

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.inventory.facts import facts_of_revision, facts_of_template
from kuik.inventory.index import Fact
from kuik.inventory.inventory import Inventory
from kuik.inventory.live_pods import LivePod, Workload, live_pod
from kuik.inventory.owners import ImageOwners
from kuik.resources.namespaces import Namespace
from kuik.resources.templates import (
    REPLICATION_CONTROLLER,
    REVISION_GROUPS,
    WORKLOAD_GROUPS,
    collection_of,
    dig,
    may_be_edited,
    template_of,
)
from kuik.routing.catalog import Catalog, Scope
from kuik.runtime.tasks import TaskOwner, run_together
from mirror.runtime_classes import RuntimeClasses

FIRST_LIST_MAX_WAIT = 5.0


def _read(kind: str, classes: RuntimeClasses, body: msgspec.Raw) -> LivePod | None:
    item = msgspec.json.decode(body)
    pod = template_of(kind, item)
    live = live_pod(pod) if pod else None
    if live is None:
        return None
    name = dig(item, "metadata", "name")
    return classes.applied_to(replace(live, controller=f"{kind}/{name}", may_be_edited=may_be_edited(kind, item)))


class Templates:
    """Watches workloads, and counts the images of their pod templates in the pods' usage index."""

    def __init__(self, api: Api, pods: Inventory, namespaces: Informer[Namespace], owners: ImageOwners) -> None:
        """Watches nothing until `recount` finds a need."""
        self._api = api
        self._pods = pods
        self._namespaces = namespaces
        self._owners = owners
        self._watched: dict[Informer[LivePod], Inventory] = {}
        self._of_revisions: list[Informer[LivePod]] = []
        self._classes = RuntimeClasses(api, self._class_changed)
        self._tasks = TaskOwner()

    @property
    def needed_for_cleanup(self) -> list[Informer[LivePod]]:
        """The informers that cleanup relies on, which is none unless a mirror tracks workloads.

        A template that only a monitor tracks keeps no tag in a registry.
        """
        if not any(each.tracks_workloads for each in self._pods.catalog.mirrors):
            return []
        return list(self._watched)

    @property
    def is_settled(self) -> bool:
        return all(inventory.is_settled for inventory in self._watched.values())

    def current(self) -> Iterator[tuple[str, LivePod]]:
        """The template of each workload under its key, without those of old revisions."""
        for informer in self.needed_for_cleanup:
            if informer not in self._of_revisions:
                yield from informer.items.items()

    async def recount(self, catalog: Catalog) -> None:
        for inventory in self._watched.values():
            await inventory.recount(catalog)
        if not any(policy.tracks_workloads for policy in catalog.policies.values()):
            await self.stop()
            return
        lacks_origins = any(each.has_own_webhook for mirror in catalog.mirrors for each in mirror.earlier_mirrors)
        # These only give pods their origins, so nothing waits for the right to list them.
        if lacks_origins and not self._pods.owner_templates.follows(REPLICATION_CONTROLLER):
            self._follow(REPLICATION_CONTROLLER)
        if not self._watched:
            await self._start(catalog)

    async def stop(self) -> None:
        for inventory in self._watched.values():
            inventory.close()
        self._watched = {}
        self._of_revisions = []
        self._pods.owner_templates.forget()
        await self._tasks.stop()
        await self._classes.stop()

    def _class_changed(self) -> None:
        for informer in self._watched:
            informer.revise(self._classes.applied_to)

    def _watch(
        self, kind: str, catalog: Catalog, facts_of: Callable[[Scope, Workload], tuple[Fact, ...]]
    ) -> Informer[LivePod]:
        informer = self._follow(kind)
        self._watched[informer] = Inventory(
            informer,
            self._namespaces,
            catalog,
            lambda scope, pod: facts_of(scope, pod.workload),
            self._pods.usage,
            self._pods.needs_recount,
            on_pod=self._owners.note,
        )
        return informer

    def _follow(self, kind: str) -> Informer[LivePod]:
        informer = Informer(self._api, collection_of(kind), partial(_read, kind, self._classes))
        self._pods.owner_templates.follow(kind, informer)
        self._tasks.keep_running("informer", informer.run)
        return informer

    async def _start(self, catalog: Catalog) -> None:
        for kind in WORKLOAD_GROUPS:
            self._watch(kind, catalog, facts_of_template)
        self._of_revisions = [self._watch(kind, catalog, facts_of_revision) for kind in REVISION_GROUPS]
        # Wait for the first lists, or a controller would briefly report these images as gone.
        await run_together(each.listed_or_refused(FIRST_LIST_MAX_WAIT) for each in self._watched)
