"""The requests and responses that pass between the client and its transport."""

import string
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import NamedTuple, Protocol
from urllib.parse import quote

import msgspec
from yarl import URL

from kuik.images.hosts import DOCKER_HUB, DOCKER_HUB_INDEX
from kuik.registry.errors import RegistryError

# yarl raises the second for a bracket in front of an `@`.
NOT_A_URL = (ValueError, IndexError)

Body = bytes | AsyncIterator[bytes] | None


class Endpoint(NamedTuple):
    """A registry's host, and whether it is reached over plain HTTP."""

    host: str
    insecure: bool = False

    @property
    def api_host(self) -> str:
        return DOCKER_HUB_INDEX if self.host == DOCKER_HUB else self.host


class MustWait(Exception):
    """There is no memory for a manifest until `wait` has returned."""

    def __init__(self, wait: Callable[[], Awaitable[None]]) -> None:
        self.wait = wait


class RequestHook:
    """Callbacks around a request, which can delay it, stop it or see its answer. This base class does nothing."""

    async def before_send(self) -> None:
        """Awaited after the login, before each request to the registry's own host."""

    def last_check(self) -> None:
        """Called once the connection is open, as the last step before the request leaves. NotSent stops it."""

    def on_response(self, response: "Response") -> None:
        """Sees the status and the headers of each answer, a token server's too."""

    def on_manifest_bytes(self, count: int) -> None:
        """Called for each piece of a manifest that is read into memory. MustWait has the manifest read again later."""


Hooks = tuple[RequestHook, ...]


class Request(msgspec.Struct, frozen=True):
    """One HTTP request to a registry or to its token server."""

    method: str
    target: str | URL
    """A path on the registry, or a URL that the registry gave."""
    headers: Mapping[str, str] = {}
    body: Body = None
    authorization: str = ""
    """Sent to the origin of the target, and to no other."""
    is_realm: bool = False
    hooks: Hooks = ()

    def __repr__(self) -> str:
        """Leaves out the target and the headers, which may hold a credential."""
        return f"<{self.method} request>"

    @property
    def is_replayable(self) -> bool:
        return self.body is None or isinstance(self.body, bytes)


class Response(Protocol):
    """An HTTP response whose body has not been read yet."""

    status: int
    headers: Mapping[str, str]
    url: URL
    request_line: str
    """Safe to show: the method, the host and, on the registry itself, the path."""
    from_registry: bool

    async def read_some(self) -> bytes:
        """Returns the next bytes of the body, and none at its end."""

    def close(self) -> None: ...


class Transport(Protocol):
    """Whatever carries requests to registries: the network, or a stand-in for it."""

    async def send(self, endpoint: Endpoint, request: Request) -> Response:
        """Sends a request, following redirects. Raises RegistryError when no answer comes, and never for a status."""


async def read_body(response: Response, limit: int, *, cut: bool = False, manifest_hooks: Hooks = ()) -> bytes:
    """The whole body. Past the limit it is an error, or with `cut` the start of it."""
    body = bytearray()
    try:
        while chunk := await response.read_some():
            for hook in manifest_hooks:
                hook.on_manifest_bytes(len(chunk))
            body += chunk
            if len(body) > limit and cut:
                break
            if len(body) > limit:
                raise RegistryError(f"{response.request_line}: the answer is larger than the limit of {limit} bytes")
    finally:
        response.close()
    return bytes(body[:limit])


def resolve(response: Response, location: str) -> URL:
    """A URL that a registry gave, byte for byte: re-encoding would break its signature."""
    try:
        if not location or not location.isprintable():
            raise ValueError
        url = response.url.join(URL(quote(location, safe=string.punctuation), encoded=True))
        if url.scheme not in ("http", "https") or not url.raw_host or url.port is None:
            raise ValueError
    except NOT_A_URL:
        raise RegistryError(f"{response.request_line}: the answer has no usable HTTP location") from None
    return url.with_user(None) if url.raw_user is not None or url.raw_password is not None else url


def with_parameter(url: URL, name: str, value: str) -> URL:
    """Appends to the query and leaves the rest as it came. The value must need no escaping."""
    return URL(f"{url.with_fragment(None)}{'&' if url.raw_query_string else '?'}{name}={value}", encoded=True)


def same_origin(url: URL, other: URL) -> bool:
    return (url.scheme, (url.raw_host or "").lower(), url.port) == (
        other.scheme,
        (other.raw_host or "").lower(),
        other.port,
    )
