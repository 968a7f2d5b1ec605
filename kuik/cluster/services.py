"""Reaches a Service of kuik's namespace: by its cluster IP from a pod, and through a port-forward from anywhere."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from kuik.cluster.api import Api, ApiError
from kuik.cluster.listing import list_all
from kuik.resources.bundled_pods import is_ready
from kuik.runtime.address import Address
from kuik.runtime.tasks import SingleFlight, TaskOwner, run_together

if TYPE_CHECKING:
    import aiohttp

ADDRESS_LIFETIME = 30.0
_PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\x00"
_PORT_BYTES = 2
_CHUNK = 64 * 1024


class ServiceAccess:
    """Gives a Service's cluster IP. That needs no DNS, whose image may be the one at stake."""

    def __init__(self, api: Callable[[], Awaitable[Api]], namespace: str) -> None:
        self._api = api
        self._path = f"/api/v1/namespaces/{namespace}"
        self._addresses: dict[str, Address] = {}
        self._asked_at = -math.inf
        self._reads: SingleFlight[str, Address] = SingleFlight("read-service")

    async def address_of(self, service: str) -> Address:
        """Raises ApiError, but only until it has an address: the last one serves while the API server is away."""
        if service not in self._addresses:
            return await self._reads.share(service, partial(self._read, service))
        if asyncio.get_running_loop().time() - self._asked_at > ADDRESS_LIFETIME:
            self._reads.start(service, partial(self._read, service))
        return self._addresses[service]

    async def close(self) -> None:
        pass

    async def _read(self, service: str) -> Address:
        self._asked_at = asyncio.get_running_loop().time()
        self._addresses[service] = await self._find(service)
        return self._addresses[service]

    async def _find(self, service: str) -> Address:
        spec = await self._spec_of(service)
        return Address(spec["clusterIP"], spec["ports"][0]["port"])

    async def _spec_of(self, service: str) -> dict[str, Any]:
        body = await (await self._api()).request("GET", f"{self._path}/services/{service}")
        spec: dict[str, Any] = msgspec.json.decode(body)["spec"]
        return spec


class PortForwards(ServiceAccess):
    """Gives a local address whose connections go through the API server to a ready pod of the Service."""

    def __init__(self, api: Callable[[], Awaitable[Api]], namespace: str) -> None:
        super().__init__(api, namespace)
        self._servers: list[asyncio.Server] = []
        self._tasks = TaskOwner()

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        await self._tasks.stop()

    async def _find(self, service: str) -> Address:
        if service in self._addresses:
            return self._addresses[service]
        # A connection that fails later cannot say why.
        await (await self._open(service)).close()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._tasks.spawn("port-forward", self._forward(service, reader, writer))

        self._servers.append(await asyncio.start_server(accept, "127.0.0.1", 0))
        return Address(*self._servers[-1].sockets[0].getsockname())

    async def _open(self, service: str) -> "aiohttp.ClientWebSocketResponse[bool]":
        api = await self._api()
        spec = await self._spec_of(service)
        selector = ",".join(f"{key}={value}" for key, value in spec["selector"].items())
        async for body in list_all(api, f"{self._path}/pods", {"labelSelector": selector}):
            pod = msgspec.json.decode(body)
            if is_ready(pod):
                query = [("ports", str(spec["ports"][0]["targetPort"]))]
                return await api.websocket(f"{self._path}/pods/{pod['metadata']['name']}/portforward", query, _PROTOCOL)
        raise ApiError(0, f"the Service {service} has no ready pod")

    async def _forward(self, service: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ApiError, OSError, EOFError):
            async with await self._open(service) as socket:
                await run_together([_send(reader, socket), _receive(socket, writer)])


async def _send(reader: asyncio.StreamReader, socket: "aiohttp.ClientWebSocketResponse[bool]") -> None:
    while chunk := await reader.read(_CHUNK):
        await socket.send_bytes(_DATA + chunk)
    raise EOFError


async def _receive(socket: "aiohttp.ClientWebSocketResponse[bool]", writer: asyncio.StreamWriter) -> None:
    """Passes on the data channel, whose first message is only the port's number."""
    skipped = _PORT_BYTES
    async for message in socket:
        if isinstance(message.data, bytes) and message.data.startswith(_DATA) and not writer.is_closing():
            writer.write(message.data[1 + skipped :])
            skipped = 0
            await writer.drain()
    raise EOFError
