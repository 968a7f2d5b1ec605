"""Follows which nodes can pull from the bundled registry, and which images that needs in order to start."""

import asyncio
import contextlib
from collections.abc import Callable

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.config.live import LiveConfig
from kuik.copies.bundled_needs import StartupNeeds, startup_needs, storage_namespaces
from kuik.copies.bundled_nodes import NodeProblem, node_problem
from kuik.inventory.live_pods import LivePod
from kuik.resources.bundled_pods import STORE_PODS, read_store_pod
from kuik.runtime.tasks import Signal, TaskOwner, listening, notify
from mirror.nodes import WatchedNode

PATIENCE = 5.0
GATHER_SECONDS = 0.5
NOT_KNOWN = NodeProblem("The nodes and their forwarders have not been listed", "See the reconciler's log")


class RegistryReach:
    """Watches once a mirror uses the bundled registry, and tells when its findings change."""

    def __init__(
        self, api: Api, namespace: str, pods: Informer[LivePod], nodes: Informer[WatchedNode], config: LiveConfig
    ) -> None:
        self.listeners: list[Callable[[], None]] = []
        self.problem: NodeProblem | None = NOT_KNOWN
        self.needs = StartupNeeds()
        self.tasks = TaskOwner()
        self._namespace = namespace
        self._pods = pods
        self._config = config
        self._nodes = nodes
        self._own_pods = Informer(api, f"/api/v1/namespaces/{namespace}/pods", read_store_pod, query=STORE_PODS)
        self._storage_namespaces: set[str] = set()
        self._changed = Signal()
        self._is_known: asyncio.Event | None = None

    async def listed(self) -> None:
        """Starts to watch, and waits a moment for the first findings, so that a new leader changes no verdict."""
        if self._is_known is None:
            self._is_known = asyncio.Event()
            self.tasks.keep_running("informer", self._own_pods.run)
            self.tasks.keep_running("resources", self._follow)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    await self._is_known.wait()

    async def _follow(self) -> None:
        assert self._is_known is not None
        await self._nodes.synced.wait()
        await self._own_pods.synced.wait()
        with listening(
            (self._nodes.listeners, self._changed_object),
            (self._own_pods.listeners, self._changed_object),
            (self._pods.listeners, self._pod_changed),
            (self._config.listeners, self._changed.wake),
        ):
            while True:
                self._update()
                self._is_known.set()
                await self._changed.wait()
                await asyncio.sleep(GATHER_SECONDS)

    def _changed_object(self, *_: object) -> None:
        self._changed.wake()

    def _pod_changed(self, _: str, old: LivePod | None, new: LivePod | None) -> None:
        if any(pod and (pod.duty or pod.namespace in self._storage_namespaces) for pod in (old, new)):
            self._changed.wake()

    def _update(self) -> None:
        own_pods = self._own_pods.items.values()
        problem = node_problem([each.runtime for each in self._nodes.items.values()], own_pods)
        needs = StartupNeeds()
        if settings := self._config.current.bundled_registry:
            pods = self._pods.items.values()
            self._storage_namespaces = storage_namespaces(pods, settings, self._namespace)
            needs = startup_needs(pods, own_pods, settings, self._storage_namespaces)
        if (problem, needs) != (self.problem, self.needs):
            self.problem = problem
            self.needs = needs
            notify(self.listeners)
