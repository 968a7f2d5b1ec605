"""Bounds the manifests and access lists that are in memory at once. Each can have 4 MiB, and anyone can ask for one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from aiohttp import web

from kuik.store.callers import Caller

AT_ONCE = 16
AT_ONCE_FOR_AN_ADDRESS = 4


class SharedLookups:
    """Gives requests their turns at finding out what is stored and who may read it. Sending it needs no turn."""

    def __init__(self) -> None:
        self._of_all = asyncio.Semaphore(AT_ONCE)
        self._by_address: WeakValueDictionary[str | None, asyncio.Semaphore] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def turn(self, request: web.BaseRequest, caller: Caller) -> AsyncIterator[None]:
        """kuik limits its own requests, and waits for nobody."""
        if caller.is_kuik:
            yield
            return
        async with self._by_address.setdefault(request.remote, asyncio.Semaphore(AT_ONCE_FOR_AN_ADDRESS)), self._of_all:
            if request.transport is None:
                raise ConnectionResetError("the client has gone")
            yield
