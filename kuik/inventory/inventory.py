"""Keeps the facts of all live pods in a usage index. A pod's event touches that pod's facts and no others.

A pod with many containers is counted in the background and in steps, since it would hold up the loop.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping

import msgspec
from msgspec.structs import replace

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.inventory.index import Fact, UsageIndex
from kuik.inventory.live_pods import LivePod, read_live_pod, with_origins
from kuik.inventory.owner_templates import OwnerTemplates
from kuik.inventory.users import with_user_facts
from kuik.resources.namespaces import Namespace
from kuik.resources.pods import UNFINISHED
from kuik.routing.catalog import Catalog, Scope
from kuik.routing.earlier_rewrites import may_be_rewritten
from kuik.runtime.tasks import Signal, TaskOwner
from kuik.runtime.turnstile import Slices

_SLICE_SECONDS = 0.02
LARGE_POD = 8
_FACTS_PER_STEP = 10
_PODS_PER_STEP = 500

FactsOf = Callable[[Scope, LivePod], tuple[Fact, ...]]
OnNewFacts = Callable[[str, LivePod, Iterable[Fact], bool], None]
"""Gets a pod, the facts that it gained, and whether the pod itself has just changed."""


def watch_live_pods(api: Api, read: Callable[[msgspec.Raw], LivePod | None] = read_live_pod) -> Informer[LivePod]:
    return Informer(api, "/api/v1/pods", read, query=UNFINISHED)


class Inventory:
    """Counts the pods of one informer in a usage index, and keeps the counts current."""

    def __init__(
        self,
        pods: Informer[LivePod],
        namespaces: Informer[Namespace],
        catalog: Catalog,
        facts_of: FactsOf,
        usage: UsageIndex,
        needs_recount: Signal,
        on_new_facts: OnNewFacts = lambda *_: None,
        on_pod: Callable[[Scope, LivePod], None] = lambda *_: None,
    ) -> None:
        """Starts to follow the informers. It wakes `needs_recount` when the owner should call `recount`.

        `on_pod` sees each pod that is new or has changed, before its facts are counted. Of replicas that are counted
        together, it sees those that started a container first and last.
        """
        self.catalog = catalog
        self.usage = usage
        self.needs_recount = needs_recount
        self.owner_templates = OwnerTemplates()
        self._on_new_facts = on_new_facts
        self._on_pod = on_pod
        self._pods = pods
        self._namespaces = namespaces
        self._facts_of_workload = facts_of
        self._counted: dict[str, dict[str, Scope]] = {}
        """The scope in which each pod was counted, by namespace and pod, so that the same facts can be removed."""
        self._templates: dict[str, dict[str, Mapping[str, str]]] = {}
        """Likewise the images of its template, for a pod that an earlier mirror's webhook may have rewritten."""
        self._stale: set[str] = set(pods.items)
        self._deferred: dict[str, list[LivePod | None]] = {}
        """For each large pod that has changed: the state that is counted, and then those that are still to be."""
        self._tasks = TaskOwner()
        self._counting: asyncio.Task[None] | None = None
        pods.listeners.append(self._pod_changed)
        namespaces.listeners.append(self._namespace_changed)
        self.owner_templates.listeners.append(self._template_changed)

    def close(self) -> None:
        self._tasks.cancel()
        self._pods.listeners.remove(self._pod_changed)
        self._namespaces.listeners.remove(self._namespace_changed)

    @property
    def is_settled(self) -> bool:
        return not self._stale and not self._deferred

    async def recount(self, catalog: Catalog) -> None:
        """Recounts the pods that a change of resources or namespaces affects, pausing to let other tasks run."""
        previous = self.catalog
        if catalog is not previous:
            self.catalog = catalog
            self._stale = set(self._pods.items)
        slices = Slices()
        while self._stale:
            for keys in await self._stale_by_workload(slices):
                for start in range(0, len(keys), _PODS_PER_STEP):
                    self._count_again([key for key in keys[start : start + _PODS_PER_STEP] if key in self._stale])
                    await slices.pause_if_due()
        # A large pod that changes from now on is not waited for.
        for key in list(self._deferred):
            while key in self._deferred and self._counting and not self._counting.done():
                await asyncio.sleep(_SLICE_SECONDS)
        if catalog is not previous:
            previous.clear_caches()  # Removing the old facts has filled its caches again.

    async def _stale_by_workload(self, slices: Slices) -> Iterable[list[str]]:
        by_workload = defaultdict(list)
        stale = list(self._stale)
        for start in range(0, len(stale), _PODS_PER_STEP):
            for key in stale[start : start + _PODS_PER_STEP]:
                pod = self._pods.items.get(key)
                by_workload[pod and pod.workload].append(key)
            await slices.pause_if_due()
        return by_workload.values()

    def _count_again(self, keys: list[str]) -> None:
        """Counts some pods that have not changed. The facts of replicas are worked out once, and multiplied."""
        self._stale.difference_update(keys)
        replicas: dict[Hashable, dict[str, LivePod]] = defaultdict(dict)
        for key in keys:
            pod = self._pods.items.get(key)
            if pod is None or key in self._deferred or _is_large(pod) or pod.namespace in self._templates:
                self._replace(key, pod, pod)
                continue
            old_scope = self._counted.get(pod.namespace, {}).get(key)
            alike = old_scope, self.scope_of(pod), pod.namespace, pod.workload, pod.controller, pod.template_holder
            replicas[alike][key] = pod
        for pods in replicas.values():
            self._count_replicas(pods)

    def _count_replicas(self, pods: dict[str, LivePod]) -> None:
        first_key, first = next(iter(pods.items()))
        before, after = self._switch(first_key, first, first)
        scope = self._counted[first.namespace][first_key]
        self._counted[first.namespace].update(dict.fromkeys(pods, scope))
        template: Mapping[str, str] = {}
        if first_key in (templates := self._templates.get(first.namespace, {})):
            template = templates[first_key]
            templates.update(dict.fromkeys(pods, template))
        for pod in _first_and_last_started(list(pods.values())):
            self._on_pod(scope, with_origins(scope, pod, template))
        if before != after:
            gained = self.usage.exchange(before, after, times=len(pods))
            for key, pod in pods.items():
                self._on_new_facts(key, pod, gained, False)

    def _pod_changed(self, key: str, old: LivePod | None, new: LivePod | None) -> None:
        self._stale.discard(key)
        self._replace(key, old, new)

    def _namespace_changed(self, name: str, _: object, namespace: Namespace | None) -> None:
        if namespace is not None and self.catalog.reads_namespace_labels and name in self._counted:
            self._stale.update(self._counted[name])
            self.needs_recount.wake()

    def _template_changed(self, namespace: str, holder: str) -> None:
        for key, counted in list(self._templates.get(namespace, {}).items()):
            pod = self._pods.items.get(key)
            if pod and holder == pod.template_holder and self.owner_templates.images_for(pod) != counted:
                self._replace(key, pod, pod)

    def _facts_of(self, scope: Scope, pod: LivePod, template: Mapping[str, str]) -> tuple[Fact, ...]:
        return with_user_facts(self._facts_of_workload(scope, with_origins(scope, pod, template)), scope, pod)

    def _replace(self, key: str, old: LivePod | None, new: LivePod | None) -> None:
        if key in self._deferred or _is_large(old) or _is_large(new):
            self._defer(key, old, new)
            return
        before, after = self._switch(key, old, new)
        if before != after:
            gained = self.usage.exchange(before, after)
            if new:
                self._on_new_facts(key, new, gained, old is not new)

    def _switch(self, key: str, old: LivePod | None, new: LivePod | None) -> tuple[tuple[Fact, ...], tuple[Fact, ...]]:
        """Notes the scope of a pod's new state, and returns its facts before and after."""
        namespace = key.partition("/")[0]
        counted = self._counted.setdefault(namespace, {})
        old_scope = counted.pop(key, None)
        before = self._facts_of(old_scope, old, self._take_template(namespace, key)) if old and old_scope else ()
        if new is None:
            if not counted:
                del self._counted[namespace]
            return before, ()
        scope = counted[key] = self.scope_of(new)
        template = self._note_template(key, scope, new)
        self._on_pod(scope, with_origins(scope, new, template))
        return before, self._facts_of(scope, new, template)

    def _note_template(self, key: str, scope: Scope, pod: LivePod) -> Mapping[str, str]:
        images = (each.image for each in pod.workload.containers)
        if not pod.template_holder or not may_be_rewritten(scope, images):
            return {}
        template = self._templates.setdefault(key.partition("/")[0], {})[key] = self.owner_templates.images_for(pod)
        return template

    def _take_template(self, namespace: str, key: str) -> Mapping[str, str]:
        templates = self._templates.get(namespace)
        if templates is None:
            return {}
        template = templates.pop(key, {})
        if not templates:
            del self._templates[namespace]
        return template

    def _defer(self, key: str, old: LivePod | None, new: LivePod | None) -> None:
        states = self._deferred.setdefault(key, [old])
        # The next state may be in work. Of the later ones, the last stands for all, unless the pod has gone since.
        states[2:] = [new] if new else [*filter(None, states[2:]), None]
        if self._counting is None or self._counting.done():
            self._counting = self._tasks.spawn("informer", self._count_deferred())

    async def _count_deferred(self) -> None:
        slices = Slices()
        while self._deferred:
            key, states = next(iter(self._deferred.items()))
            try:
                await self._replace_in_steps(key, states[0], states[1], slices)
            finally:
                del states[0]
                del self._deferred[key]
                if len(states) > 1:
                    self._deferred[key] = states

    async def _replace_in_steps(self, key: str, old: LivePod | None, new: LivePod | None, slices: Slices) -> None:
        old_scope = self._counted.get(key.partition("/")[0], {}).get(key)
        for scope, pod in ((old_scope, old), (new and self.scope_of(new), new)):
            if scope and pod:
                await self._fill_caches(scope, pod, slices)
        before, after = self._switch(key, old, new)
        change = Counter(after)
        change.subtract(before)
        gained = list((+change).elements())
        lost = list((-change).elements())
        # The new facts go first, so an image whose pod only changed never looks unused.
        for start in range(0, len(gained), _FACTS_PER_STEP):
            await slices.pause_if_due()
            self.usage.exchange((), gained[start : start + _FACTS_PER_STEP])
        for start in range(0, len(lost), _FACTS_PER_STEP):
            await slices.pause_if_due()
            self.usage.exchange(lost[start : start + _FACTS_PER_STEP], ())
        if new and gained:
            self._on_new_facts(key, new, dict.fromkeys(gained), old is not new)

    async def _fill_caches(self, scope: Scope, pod: LivePod, slices: Slices) -> None:
        """Works out the facts of one container at a time, after which those of the whole pod cost little."""
        for key, container in zip(pod.slot_keys, pod.workload.containers, strict=True):
            alone = replace(pod, workload=replace(pod.workload, containers=(container,)), slot_keys=(key,))
            self._facts_of(scope, alone, {})
            await slices.pause_if_due()

    def scope_of(self, pod: LivePod) -> Scope:
        namespace = self._namespaces.items.get(pod.namespace)
        if namespace is None and self.catalog.reads_namespace_labels:
            # The watch has not delivered its namespace yet. Empty labels would wrongly match a NotIn selector.
            return self.catalog.unlabelled
        return self.catalog.scope(
            namespace.labels if namespace else {}, pod.label_map() if self.catalog.reads_pod_labels else {}
        )


def _is_large(pod: LivePod | None) -> bool:
    return pod is not None and len(pod.workload.containers) > LARGE_POD


def _first_and_last_started(replicas: list[LivePod]) -> Iterable[LivePod]:
    found: dict[int, LivePod] = {}
    for container in range(len(replicas[0].start_delays)):
        starts = [pod.started_at(container) for pod in replicas]
        for index in (starts.index(min(starts)), starts.index(max(starts))):
            found[index] = replicas[index]
    return found.values()
