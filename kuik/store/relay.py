"""Passes a request on to distribution or to another replica, and its answer back, without holding either in memory."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

import aiohttp
from aiohttp import web

from kuik.store.errors import Stalled

STALL_TIMEOUT = 120.0
_OF_REQUESTS = ("Content-Type", "Content-Length", "Content-Range", "Range")
_OF_ANSWERS = (
    "Accept-Ranges",
    "Content-Length",
    "Content-Range",
    "Content-Type",
    "Docker-Content-Digest",
    "Docker-Upload-UUID",
    "Link",
    "Location",
    "Range",
    "WWW-Authenticate",
)


def headers_of(request: web.BaseRequest) -> dict[str, str]:
    names = _OF_REQUESTS if request.body_exists else ("Range",)
    return {name: request.headers[name] for name in names if name in request.headers}


async def body_of(
    request: web.BaseRequest, before_chunk: Callable[[int], None] = lambda _: None
) -> AsyncIterator[bytes]:
    """Yields a request's body. A sender that has gone silent must not hold its room on the volume for ever."""
    while True:
        try:
            async with asyncio.timeout(STALL_TIMEOUT):
                chunk = await request.content.readany()
        except TimeoutError:
            raise Stalled(f"no byte of the body has come for {STALL_TIMEOUT:g} s") from None
        if not chunk:
            return
        before_chunk(len(chunk))
        yield chunk


async def send_back(request: web.BaseRequest, answer: aiohttp.ClientResponse) -> web.StreamResponse:
    headers = {name: answer.headers[name] for name in _OF_ANSWERS if name in answer.headers}
    response = web.StreamResponse(status=answer.status, headers=headers)
    with breaking_on_failure(request):
        await response.prepare(request)
        async for chunk in answer.content.iter_any():
            await response.write(chunk)
    return response


@contextlib.contextmanager
def breaking_on_failure(request: web.BaseRequest) -> Iterator[None]:
    """Wraps the sending of a body. Once the status has been sent, only a broken connection can tell the client."""
    try:
        yield
    except (aiohttp.ClientError, OSError):
        if request.transport:
            request.transport.abort()
