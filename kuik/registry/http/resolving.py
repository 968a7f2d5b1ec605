"""Resolves a host as a node does, and the name of a Service without the cluster's DNS."""

import asyncio
import contextlib
import socket
from collections.abc import Container
from typing import Protocol

from aiohttp.abc import AbstractResolver, ResolveResult

_NODES_HEAD_START = 1.0


class ServiceDirectory(Protocol):
    """Knows the cluster's Services."""

    async def targets_of(self, host: str) -> list[str]:
        """The addresses of the Service that a host name may stand for, or an outside alias. It may raise OSError."""

    def is_meant_as_service(self, host: str) -> bool:
        """Whether a Service of that name counts even if the nodes' DNS knows the name too."""


class ServiceResolver(AbstractResolver):
    """Adds the names of Services to a resolver.

    Where a name could be either, the node's answer counts, since nodes pull from there. Hosts that may be for kuik
    alone are the exception: a proxy's login must not go to a stranger who owns `squid.tools`.
    """

    def __init__(self, of_node: AbstractResolver, services: ServiceDirectory, proxy_hosts: Container[str]) -> None:
        self._of_node = of_node
        self._services = services
        self._proxy_hosts = proxy_hosts

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if not (targets := await self._services.targets_of(host)):
            return await self._of_node.resolve(host, port, family)
        if host not in self._proxy_hosts and not self._services.is_meant_as_service(host):
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_NODES_HEAD_START):
                    return await self._of_node.resolve(host, port, family)
        results = [each for target in targets for each in await self._of_node.resolve(target, port, family)]
        return [each | {"hostname": host} for each in results]

    async def close(self) -> None:
        await self._of_node.close()
