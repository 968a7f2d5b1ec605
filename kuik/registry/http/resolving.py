"""Resolves a host as a node does, and the name of a Service without the cluster's DNS."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable, Container

from aiohttp.abc import AbstractResolver, ResolveResult

from kuik.images.service_hosts import service_named_by

FindTargets = Callable[[str], Awaitable[list[str]]]
"""Gives the addresses or the alias of the Service that a host name stands for, if any. It may raise OSError."""

_NODES_HEAD_START = 1.0


class ServiceResolver(AbstractResolver):
    """Adds the names of Services to a resolver.

    Where a name could be either, the node's answer counts, since nodes pull from there. An HTTP proxy is the
    exception: its login must not go to a stranger who owns `squid.tools`.
    """

    def __init__(self, of_node: AbstractResolver, find_targets: FindTargets, proxy_hosts: Container[str]) -> None:
        self._of_node = of_node
        self._find_targets = find_targets
        self._proxy_hosts = proxy_hosts

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        name = service_named_by(host, "")
        if name is None or not (targets := await self._find_targets(host)):
            return await self._of_node.resolve(host, port, family)
        if not name.is_unambiguous and host not in self._proxy_hosts:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_NODES_HEAD_START):
                    return await self._of_node.resolve(host, port, family)
        results = [each for target in targets for each in await self._of_node.resolve(target, port, family)]
        return [each | {"hostname": host} for each in results]

    async def close(self) -> None:
        await self._of_node.close()
