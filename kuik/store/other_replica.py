"""Hands a write to the replica that writes, so that one Service does for all requests."""

import ssl
from collections.abc import Callable

import aiohttp
from aiohttp import web
from yarl import URL

from kuik.runtime.address import Address
from kuik.store.errors import Unavailable
from kuik.store.keys import SERVER_NAME
from kuik.store.relay import body_of, headers_of, send_back
from kuik.store.routes import RequestPath

CONNECT_TIMEOUT = 5.0


class OtherReplica:
    """The writer, as a replica that only reads sees it."""

    def __init__(self, address: Address, trust: Callable[[], ssl.SSLContext]) -> None:
        self._address = address
        self._trust = trust
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT)
        self._session = aiohttp.ClientSession(timeout=timeout, auto_decompress=False)

    async def close(self) -> None:
        await self._session.close()

    async def answer(self, request: web.BaseRequest, route: RequestPath) -> web.StreamResponse:
        try:
            async with self._session.request(
                request.method,
                URL(f"https://{self._address}{request.rel_url.raw_path_qs}", encoded=True),
                headers=headers_of(request) | {"Authorization": request.headers["Authorization"]},
                data=body_of(request) if request.body_exists else None,
                ssl=self._trust(),
                server_hostname=SERVER_NAME,
            ) as answer:
                return await send_back(request, answer)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable("the replica that writes is down, so images can only be read") from error
