"""The platforms of the cluster's nodes.

They are watched while there is a mirror, or once an image has turned out to lack a child.
"""

import asyncio
import contextlib
from collections.abc import Callable

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.cluster.nodes import NODES, read_platform
from kuik.images.platforms import Platform
from kuik.resources.known_nodes import KnownNodes, NodePlatform
from kuik.runtime.tasks import TaskOwner, notify

_POLL_WHILE_LISTING = 0.02
_PATIENCE = 2.0


class NodePlatforms:
    """Knows which platforms the nodes have, and tells when that changes."""

    def __init__(self, api: Api) -> None:
        self.listeners: list[Callable[[], None]] = []
        self.platforms: tuple[Platform, ...] | None = None
        """None until the nodes are listed, and while the API server refuses that."""
        self.is_needed = False
        """Something other than a mirror depends on them."""
        self._is_refused = False
        self._api = api
        self._informer: Informer[NodePlatform] | None = None
        self._known = KnownNodes()
        self._tasks = TaskOwner()

    @property
    def is_pending(self) -> bool:
        return self.platforms is None and not self._is_refused

    def watch(self) -> None:
        if self._informer is None:
            self._informer = Informer(self._api, NODES, read_platform)
            self._informer.listeners.append(self._node_changed)
            self._tasks.keep_running("informer", self._informer.run)
            self._tasks.keep_running("informer", self._follow_state)

    async def listed(self) -> None:
        """Watches the nodes, and waits a moment for their first list."""
        self.watch()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while self.is_pending:
                    await asyncio.sleep(_POLL_WHILE_LISTING)

    async def ask(self) -> tuple[Platform, ...]:
        """The platforms, or none if they are not known in a moment."""
        self.is_needed = True
        await self.listed()
        return self.platforms or ()

    async def known(self) -> KnownNodes:
        """The platform of each node, as far as they are known in a moment."""
        await self.ask()
        return self._known

    async def stop(self) -> None:
        await self._tasks.stop()
        self._informer = None
        self._known = KnownNodes()
        self.platforms = None
        self._is_refused = False

    def _node_changed(self, key: str, old: NodePlatform | None, new: NodePlatform | None) -> None:
        self._known.update(key, old, new)
        self._update()

    async def _follow_state(self) -> None:
        assert self._informer is not None
        while True:
            await self._informer.state_changed.wait()
            self._update()

    def _update(self) -> None:
        assert self._informer is not None
        is_refused = bool(self._informer.refusal)
        is_known = self._informer.synced.is_set() and not is_refused
        platforms = self._known.platforms if is_known else None
        if (platforms, is_refused) != (self.platforms, self._is_refused):
            self.platforms = platforms
            self._is_refused = is_refused
            notify(self.listeners)
