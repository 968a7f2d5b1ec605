"""One paged list of a collection."""

from collections.abc import AsyncIterator, Mapping

import msgspec

from kuik.cluster.api import JSON, Api

PAGE_SIZE = 500


class _ListMetadata(msgspec.Struct, rename="camel"):
    """The version of a list, and the token for its next page."""

    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    """One page of a list from the API server, with its items not yet decoded."""

    metadata: _ListMetadata
    items: list[msgspec.Raw] | None


async def pages(api: Api, path: str, query: Mapping[str, str] = {}, accept: str = JSON) -> AsyncIterator[Page]:
    asked = {"limit": str(PAGE_SIZE), **query}
    while True:
        page = msgspec.json.decode(await api.request("GET", path, query=asked, accept=accept, timeout=60), type=Page)
        yield page
        if not page.metadata.continue_token:
            return
        # The token has the version, and the API server refuses to get both.
        asked.pop("resourceVersion", None)
        asked["continue"] = page.metadata.continue_token


async def list_all(api: Api, path: str, query: Mapping[str, str] = {}) -> AsyncIterator[msgspec.Raw]:
    async for page in pages(api, path, query):
        for item in page.items or ():
            yield item
