"""One HTTP exchange with aiohttp. Its exceptions end here, since their text can hold URLs and headers."""

import asyncio
import os
import socket
import ssl
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakSet

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection
from aiohttp.http_exceptions import LineTooLong
from cachetools import LRUCache
from yarl import URL

from kuik import __version__
from kuik.registry.errors import CheckReason, Disconnected, RegistryError, Unresolved, Untrusted
from kuik.registry.http.addresses import is_forbidden, is_local
from kuik.registry.http.messages import Body, Hooks

CONNECTIONS_PER_HOST = 256
CONNECT_TIMEOUT = 30.0
STALL_TIMEOUT = 60.0
SLOWEST_UPLOAD = 16_384  # Bytes a second.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "UNKNOWN_PROTOCOL", "PACKET_LENGTH_TOO_LONG")


class _HeaderLimits(NamedTuple):
    """How many headers an answer may have, and how many bytes each."""

    number: int
    size: int


# aiohttp has no limit on their sum. These allow 12 MiB each, where Go allows 10; the larger of both would allow 48.
_MANY_HEADERS = _HeaderLimits(384, 32 * 1024)
_LONG_HEADERS = _HeaderLimits(96, 128 * 1024)


class Hop(NamedTuple):
    """Where a request is really sent, and how its server is verified."""

    url: URL
    tls: ssl.SSLContext
    proxy: URL | None = None
    server_name: str | None = None


class NotTls(RegistryError):
    """The server answered a TLS handshake with something else."""


class ConnectionRefused(RegistryError):
    """Nothing listens on the port."""


class GuardedResolver(AbstractResolver):
    """Drops the addresses that kuik never connects to, and notes which names are local."""

    def __init__(self, resolver: AbstractResolver) -> None:
        self._resolver = resolver
        self._local: LRUCache[str, bool] = LRUCache(4096)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = [each for each in await self._resolver.resolve(host, port, family) if not is_forbidden(each["host"])]
        if not results:
            raise OSError(None, "it has only link-local, unspecified or multicast addresses")
        self._local[host] = all(is_local(each["host"]) for each in results)
        return results

    def is_local(self, name: str) -> bool:
        return is_local(name) or self._local.get(name, False)

    async def close(self) -> None:
        await self._resolver.close()


class WireResponse:
    """The Response that wraps aiohttp's, and turns its errors into RegistryError."""

    def __init__(self, response: aiohttp.ClientResponse, url: URL, request_line: str) -> None:
        # A proxy that changes headers may say so with 203.
        self.status = 200 if response.status == 203 else response.status
        self.headers: Mapping[str, str] = response.headers
        self.url = url
        self.request_line = request_line
        self.from_registry = True
        self._response = response

    async def read_some(self) -> bytes:
        try:
            async with asyncio.timeout(STALL_TIMEOUT):
                return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if rest := self._received_before_failure():
                return rest
            raise _translate(error, self.request_line) from None

    def _received_before_failure(self) -> bytes:
        """The bytes that aiohttp holds back once a connection has broken. Without them, a resume may get no further."""
        content = self._response.content
        if (failure := content.exception()) is None:
            return b""
        content.set_exception(None)  # type: ignore[arg-type]
        try:
            return content.read_nowait()
        finally:
            content.set_exception(failure)

    def close(self) -> None:
        """Releases the connection, which is kept for reuse if the body has ended."""
        self._response.release()


class _ClosedByPeer(aiohttp.ClientError):
    """Hides a disconnection from aiohttp, which would send the request again even on a new connection."""


async def _without_retry(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError, aiohttp.ClientConnectionResetError) as error:
        raise _ClosedByPeer from error


@dataclass(slots=True)
class _Attempt:
    """One try to send a request."""

    hooks: Hooks
    used_connections: WeakSet[asyncio.Protocol]
    is_on_reused_connection: bool = False


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class _CheckedRequest(aiohttp.ClientRequest):
    """Runs each hook's last check once the connection is open. aiohttp's tracing could too, at a third more CPU."""

    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        attempt = _attempt.get()
        assert conn.protocol is not None
        attempt.is_on_reused_connection = conn.protocol in attempt.used_connections
        if not attempt.is_on_reused_connection:
            attempt.used_connections.add(conn.protocol)
        for hook in attempt.hooks:
            hook.last_check()
        return await super().send(conn)


class Wire:
    """Owns aiohttp's connection pool, and makes single HTTP exchanges without following redirects."""

    def __init__(self, resolver: AbstractResolver) -> None:
        self.resolver = GuardedResolver(resolver)
        self._used_connections: WeakSet[asyncio.Protocol] = WeakSet()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                resolver=self.resolver, limit=0, limit_per_host=CONNECTIONS_PER_HOST, keepalive_timeout=90
            ),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
            headers={"User-Agent": f"kuik/{__version__}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=256 * 1024,
            middlewares=(_without_retry,),
            request_class=_CheckedRequest,
        )

    async def close(self) -> None:
        await self._session.close()
        await self.resolver.close()

    async def exchange(
        self,
        method: str,
        hop: Hop,
        headers: Mapping[str, str],
        body: Body,
        *,
        request_line: str,
        hooks: Hooks,
    ) -> WireResponse:
        """Sends one request, and again if a reused connection was closed or the answer to a read has a long header.

        A streamed body is sent only once, and its sender bounds the time that it takes.
        """
        replayable = body is None or isinstance(body, bytes)
        may_reconnect = replayable
        limits = _MANY_HEADERS
        timeout = STALL_TIMEOUT + (len(body) / SLOWEST_UPLOAD if isinstance(body, bytes) else 0)
        while True:
            attempt = _Attempt(hooks, self._used_connections)
            _attempt.set(attempt)
            try:
                async with asyncio.timeout(timeout if replayable else None):
                    response = await self._session.request(
                        method,
                        hop.url,
                        headers=headers,
                        data=body,
                        ssl=hop.tls,
                        server_hostname=hop.server_name,
                        proxy=hop.proxy,
                        allow_redirects=False,
                        max_headers=limits.number,
                        max_field_size=limits.size,
                    )
                return WireResponse(response, hop.url, request_line)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                if may_reconnect and isinstance(error, _ClosedByPeer) and attempt.is_on_reused_connection:
                    may_reconnect = False
                elif limits is _MANY_HEADERS and method in ("GET", "HEAD") and _has_long_line(error):
                    limits = _LONG_HEADERS
                else:
                    raise _translate(error, request_line) from None


def _has_long_line(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, LineTooLong) or _has_long_line(error.__cause__))


def _translate(error: Exception, request_line: str) -> RegistryError:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            cause = getattr(error.certificate_error, "verify_message", "invalid certificate")
            return Untrusted(f"{request_line}: the certificate of {error.host} is not trusted ({cause}): see `tls`")
        case aiohttp.ClientSSLError():
            reason = getattr(error.os_error, "reason", None) or "handshake failed"
            if reason in _NOT_TLS:
                return NotTls(f"{request_line}: {error.host} does not speak TLS: for plain HTTP, set `insecure`")
            return RegistryError(f"{request_line}: TLS with {error.host} failed ({reason})")
        case aiohttp.ClientConnectorDNSError():
            return Unresolved(f"{request_line}: cannot resolve {error.host} ({error.strerror})", transient=True)
        case aiohttp.ClientConnectorError():
            kind = ConnectionRefused if isinstance(error.os_error, ConnectionRefusedError) else RegistryError
            cause = os.strerror(error.errno) if error.errno else "the connection was closed"
            return kind(f"{request_line}: cannot connect to {error.host}:{error.port} ({cause})", transient=True)
        case aiohttp.ClientHttpProxyError():
            message = f"{request_line}: the proxy answered {error.status}"
            return RegistryError(message, reason=CheckReason.UNREACHABLE, transient=error.status >= 500)
        case TimeoutError():
            return RegistryError(f"{request_line}: timed out", transient=True)
        case aiohttp.ClientResponseError() if _has_long_line(error):
            return RegistryError(f"{request_line}: a header of the answer is too long")
        case aiohttp.ClientResponseError():
            return RegistryError(f"{request_line}: the answer is not valid HTTP")
        case ValueError():
            return RegistryError(f"{request_line}: not a valid URL or header")
        case _ClosedByPeer():
            return Disconnected(f"{request_line}: the connection broke", transient=True)
    return RegistryError(f"{request_line}: the connection broke", transient=True)
