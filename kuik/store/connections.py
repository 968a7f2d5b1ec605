"""Bounds what the door's connections can cost, and shares them among addresses. Any pod can open as many as it likes.

A connection waits before its TLS handshake, where it costs only a file descriptor.
"""

import asyncio
import collections
import contextlib
import logging
import math
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from aiohttp import web, web_protocol
from aiohttp.http import HttpProcessingError

from kuik.runtime.address import Address
from kuik.runtime.errors import StartupError
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import TaskOwner

MAX_SERVED = 1024
MAX_WAITING = 4096
# An address with no more connections than this loses none that is in use.
FAIR_SHARE = 32
HANDSHAKE_TIMEOUT = 10.0
# Longer than a client keeps an idle connection, so that the server never closes one that is about to be used.
IDLE_TIMEOUT = 120.0
IDLE_TIMEOUT_WHEN_FULL = 5.0
UNREAD_TIMEOUT = 120.0
MAX_LINE_BYTES = 4096
MAX_HEADERS = 32
MAX_HEADER_BYTES = 2048
MAX_QUEUED_REQUESTS = 2
MAX_UNSENT_BYTES = 512 * 1024
WRITE_BUFFER_BYTES = 64 * 1024
WARNING_INTERVAL = 60.0
# Linux has had it since 3.12, and a Python that was built for an older kernel has no name for it.
_TCP_NOTSENT_LOWAT = 25

log = Logger("registry")
Handle = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


@dataclass(eq=False)
class _Client:
    """A connection that is served."""

    socket: socket.socket
    address: str
    is_busy: bool = False
    since: float = field(default_factory=time.monotonic)
    """When its last request began or ended."""
    read: asyncio.Task[object] | None = None
    """Its request, if that can be given up at any point. A write cannot, and only kuik makes those."""


def _is_own_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with its bytes, so anyone could fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


class _FairServer(web.Server):
    """Serves MAX_SERVED connections, and gives the next free place to the address that has the fewest."""

    def __init__(self, handle: Handle, tls: ssl.SSLContext, tasks: TaskOwner) -> None:
        logger = logging.getLogger("aiohttp.server")
        logger.addFilter(_is_own_fault)
        # aiohttp has no argument for this, and its own limit lets one connection hold 4 MiB of parsed headers.
        web_protocol.MAX_MSG_QUEUE_SIZE = MAX_QUEUED_REQUESTS
        super().__init__(
            self._answer,
            logger=logger,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=IDLE_TIMEOUT,
            max_line_size=MAX_LINE_BYTES,
            max_headers=MAX_HEADERS,
            max_field_size=MAX_HEADER_BYTES,
        )
        self._handle = handle
        self._tls = tls
        self._tasks = tasks
        self._served: dict[web.RequestHandler, _Client] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._waiting: dict[str, collections.deque[socket.socket]] = {}
        self._warned_at = -math.inf

    async def accept(self, listener: socket.socket) -> None:
        while True:
            try:
                accepted, peer = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.1)
                continue
            self._waiting.setdefault(peer[0], collections.deque()).append(accepted)
            self._serve_waiting()
            if sum(map(len, self._waiting.values())) > MAX_WAITING:
                self._take_waiting(max(self._waiting, key=lambda each: len(self._waiting[each]))).close()

    async def replace_idle(self) -> None:
        while True:
            await asyncio.sleep(IDLE_TIMEOUT_WHEN_FULL / 10)
            self._serve_waiting()

    def close_waiting(self) -> None:
        while self._waiting:
            self._take_waiting(next(iter(self._waiting))).close()

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        # A request goes on without its client, and keeps its place until it ends.
        if handler in self._served and not self._served[handler].is_busy:
            self._release(handler)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if (connection := self._served.get(request.protocol)) is None:
            return web.Response(status=503)
        connection.is_busy = True
        connection.read = asyncio.current_task() if request.method in ("GET", "HEAD") else None
        connection.since = time.monotonic()
        try:
            return await self._handle(request)
        finally:
            connection.is_busy = False
            connection.read = None
            connection.since = time.monotonic()
            if request.transport is None:
                self._release(request.protocol)

    def _serve_waiting(self) -> None:
        while self._waiting:
            address = min(self._waiting, key=lambda each: self._counts[each])
            if len(self._served) >= MAX_SERVED and not self._make_room_for(address):
                return
            handler = self()
            self._served[handler] = _Client(self._take_waiting(address), address)
            self._counts[address] += 1
            self._tasks.spawn("handshake", self._shake_hands(handler, self._served[handler].socket))

    def _take_waiting(self, address: str) -> socket.socket:
        oldest = self._waiting[address].popleft()
        if not self._waiting[address]:
            del self._waiting[address]
        return oldest

    async def _shake_hands(self, handler: web.RequestHandler, accepted: socket.socket) -> None:
        try:
            # The kernel then drops a client that has stopped reading.
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(UNREAD_TIMEOUT * 1000))
            accepted.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: handler, accepted, ssl=self._tls, ssl_handshake_timeout=HANDSHAKE_TIMEOUT
            )
        except OSError:
            self._release(handler)

    def _make_room_for(self, address: str) -> bool:
        """Closes a connection of an address that has too many, or else one that is idle. False if there is none."""
        ((greediest, most),) = self._counts.most_common(1)
        self._warn(greediest, most)
        candidates = []
        if most > max(FAIR_SHARE, self._counts[address] + 1):
            candidates = [handler for handler, each in self._served.items() if each.address == greediest]
        elif self._counts[address] < FAIR_SHARE:
            latest = time.monotonic() - IDLE_TIMEOUT_WHEN_FULL
            candidates = [handler for handler, each in self._served.items() if each.since < latest and not each.is_busy]
        if not candidates:
            return False
        handler = min(candidates, key=lambda each: (self._served[each].is_busy, self._served[each].since))
        with contextlib.suppress(OSError):
            self._served[handler].socket.shutdown(socket.SHUT_RDWR)
        if handler.transport:
            handler.transport.abort()
        if read := self._served[handler].read:
            read.cancel()
        self._forget(handler)
        return True

    def _release(self, handler: web.RequestHandler) -> None:
        self._forget(handler)
        self._serve_waiting()

    def _forget(self, handler: web.RequestHandler) -> None:
        if connection := self._served.pop(handler, None):
            self._counts[connection.address] -= 1
            if not self._counts[connection.address]:
                del self._counts[connection.address]

    def _warn(self, greediest: str, most: int) -> None:
        if time.monotonic() - self._warned_at > WARNING_INTERVAL:
            self._warned_at = time.monotonic()
            log.warning("every connection is taken, so new ones wait", limit=MAX_SERVED, address=greediest, has=most)


def _listen(address: Address) -> socket.socket:
    is_dual = address.host is None and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in (address.host or "") else socket.AF_INET
    try:
        listener = socket.create_server(
            (address.host or "", address.port), family=family, backlog=1024, dualstack_ipv6=is_dual
        )
    except OSError as error:
        raise StartupError(f"cannot listen on {address} ({error.strerror}): change --bind-address") from error
    listener.setblocking(False)
    return listener


@contextlib.asynccontextmanager
async def serving_fairly(handle: Handle, address: Address, tls: ssl.SSLContext) -> AsyncIterator[None]:
    """Serves while the block runs, and then gives the requests under way a moment to end."""
    tasks = TaskOwner()
    server = _FairServer(handle, tls, tasks)
    runner = web.ServerRunner(server, shutdown_timeout=10)
    await runner.setup()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        listener = stack.enter_context(_listen(address))
        stack.callback(server.close_waiting)
        stack.push_async_callback(tasks.stop)
        tasks.keep_running("accept", lambda: server.accept(listener))
        tasks.keep_running("connections", server.replace_idle)
        yield
