"""The cluster's RuntimeClasses. Most clusters use none, so they are watched only once a template names one."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.inventory.live_pods import LivePod
from kuik.resources.runtime_classes import RUNTIME_CLASSES, node_selector_of
from kuik.runtime.tasks import TaskOwner


class RuntimeClasses:
    """Gives a template the platforms that its RuntimeClass would give its pods, and tells when a class changes."""

    def __init__(self, api: Api, on_change: Callable[[], None]) -> None:
        self._api = api
        self._on_change = on_change
        self._selectors: Informer[dict[str, str | None]] | None = None
        self._tasks = TaskOwner()

    def applied_to(self, template: LivePod) -> LivePod:
        """Returns the template with what is known of its class. The first one that names a class starts the watch."""
        platforms = template.workload.platforms
        if not platforms.runtime_class:
            return template
        selectors = self._watched()
        selector = selectors.items.get(platforms.runtime_class, {}) if selectors.is_readable else None
        return replace(template, workload=replace(template.workload, platforms=platforms.with_class_selector(selector)))

    async def stop(self) -> None:
        await self._tasks.stop()
        self._selectors = None

    def _watched(self) -> Informer[dict[str, str | None]]:
        if self._selectors is None:
            self._selectors = Informer(
                self._api, RUNTIME_CLASSES, lambda body: node_selector_of(msgspec.json.decode(body))
            )
            self._selectors.listeners.append(lambda *_: self._on_change())
            self._selectors.state_listeners.append(self._on_change)
            self._tasks.keep_running("informer", self._selectors.run)
        return self._selectors
