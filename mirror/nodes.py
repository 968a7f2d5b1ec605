"""The platforms of the cluster's nodes.

They are watched once there is a mirror, or an image has turned out to lack a child.
"""

from collections.abc import Callable
from typing import NamedTuple

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.cluster.nodes import NODES, read_platform
from kuik.images.platforms import Platform
from kuik.resources.bundled_pods import NodeRuntime, read_node_runtime
from kuik.resources.known_nodes import KnownNodes, NodePlatform
from kuik.runtime.tasks import TaskOwner, notify

_PATIENCE = 2.0


class WatchedNode(NamedTuple):
    """What the reconciler keeps of a node."""

    platform: NodePlatform | None
    runtime: NodeRuntime


class NodePlatforms:
    """Knows which platforms the nodes have, and tells when that changes."""

    def __init__(self, api: Api) -> None:
        self.listeners: list[Callable[[], None]] = []
        self.platforms: tuple[Platform, ...] | None = None
        """None until the nodes are listed, and while the API server refuses that."""
        self.informer = Informer(api, NODES, lambda body: WatchedNode(read_platform(body), read_node_runtime(body)))
        self.informer.listeners.append(self._node_changed)
        self.informer.state_listeners.append(self._update)
        self.tasks = TaskOwner()
        self._is_watched = False
        self._is_refused = False
        self._known = KnownNodes()

    @property
    def is_pending(self) -> bool:
        return self.platforms is None and not self._is_refused

    async def ask(self) -> tuple[Platform, ...]:
        """Starts to watch the nodes. Returns their platforms, or none if they are not known in a moment."""
        if not self._is_watched:
            self._is_watched = True
            self.tasks.keep_running("informer", self.informer.run)
        await self.informer.listed_or_refused(_PATIENCE)
        return self.platforms or ()

    async def known(self) -> KnownNodes:
        """The platform of each node, as far as they are known in a moment."""
        await self.ask()
        return self._known

    def _node_changed(self, key: str, old: WatchedNode | None, new: WatchedNode | None) -> None:
        self._known.update(key, old.platform if old else None, new.platform if new else None)
        self._update()

    def _update(self) -> None:
        is_refused = bool(self.informer.refusal)
        platforms = self._known.platforms if self.informer.is_readable else None
        if (platforms, is_refused) != (self.platforms, self._is_refused):
            self.platforms = platforms
            self._is_refused = is_refused
            notify(self.listeners)
