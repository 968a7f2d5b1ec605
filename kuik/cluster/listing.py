"""One paged list of a collection."""

import asyncio
from collections.abc import AsyncIterator, Mapping

import msgspec

from kuik.cluster.api import JSON, Api

PAGE_SIZE = 500
# The rounds of the loop after which a request is on the wire. The caller may then hold the loop.
_ROUNDS_TO_SEND = 3


class _ListMetadata(msgspec.Struct, rename="camel"):
    """The version of a list, and the token for its next page."""

    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    """One page of a list from the API server, with its items not yet decoded."""

    metadata: _ListMetadata
    items: list[msgspec.Raw] | None


async def pages(api: Api, path: str, query: Mapping[str, str] = {}, accept: str = JSON) -> AsyncIterator[Page]:
    """Asks for each page before it yields the one before, so that the API server and the caller work at once."""

    async def read(asked: Mapping[str, str]) -> Page:
        body = await api.request("GET", path, query={"limit": str(PAGE_SIZE), **asked}, accept=accept, timeout=60)
        return msgspec.json.decode(body, type=Page)

    # A token has the version, and the API server refuses to get both.
    unversioned = {name: value for name, value in query.items() if name != "resourceVersion"}
    page = await read(query)
    while token := page.metadata.continue_token:
        following = asyncio.create_task(read(unversioned | {"continue": token}))
        try:
            for _ in range(_ROUNDS_TO_SEND):
                await asyncio.sleep(0)
            yield page
            page = await following
        finally:
            following.cancel()
    yield page


async def list_all(api: Api, path: str, query: Mapping[str, str] = {}) -> AsyncIterator[msgspec.Raw]:
    async for page in pages(api, path, query):
        for item in page.items or ():
            yield item
