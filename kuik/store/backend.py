"""Speaks to distribution over its socket. Every method raises Unavailable when that fails."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Container, Mapping
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec
from cachetools import LRUCache
from yarl import URL

from kuik.documents.text import printable
from kuik.registry.errors import RegistryError, registry_message
from kuik.registry.manifests import MANIFEST_TYPES, Manifest, parse_manifest
from kuik.runtime.tasks import for_each
from kuik.store.errors import Refusal, Unavailable

# While distribution writes a link again, it answers reads of it with 500.
REREAD_DELAYS = (0.005, 0.02, 0.05, 0.1, 0.3, 1.0)
READS_AT_ONCE = 8
MAX_CACHED_DIGESTS = 50_000
# A client that stops reading holds twice this much of a blob from a bucket. More makes no pull faster.
READ_BUFFER = 64 * 1024
_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}

Body = bytes | AsyncIterable[bytes] | None


class _Tags(msgspec.Struct):
    """A repository's list of tags."""

    tags: list[str] | None = None


class _RepositoryList(msgspec.Struct):
    """One page of the catalog."""

    repositories: list[str] | None = None


class _References(NamedTuple):
    """The digests that one manifest names."""

    children: tuple[str, ...]
    blobs: tuple[str, ...]


class Backend:
    """A client of distribution's API."""

    def __init__(self, socket: Path) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(str(socket), limit=0),
            # A write that is given up on would go on without the lock.
            timeout=aiohttp.ClientTimeout(total=None),
            auto_decompress=False,
            read_bufsize=READ_BUFFER,
        )
        self._references: LRUCache[str, _References] = LRUCache(
            MAX_CACHED_DIGESTS, getsizeof=lambda each: 1 + len(each.children) + len(each.blobs)
        )

    async def close(self) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, body: Body = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a request for a path below `/v2/`. A read that fails is sent again."""
        url = URL(f"http://distribution/v2/{path}", encoded=True)
        delays = list(REREAD_DELAYS) if method in ("GET", "HEAD") else []
        try:
            while True:
                async with self._session.request(method, url, headers=headers, data=body) as response:
                    if response.status != 500 or not delays:
                        yield response
                        return
                await asyncio.sleep(delays.pop(0))
        except (aiohttp.ClientError, TimeoutError) as error:
            # aiohttp wraps what a body has raised.
            if isinstance(error.__cause__, Refusal):
                raise error.__cause__ from None
            raise Unavailable(f"distribution does not answer ({type(error).__name__})") from error

    async def is_up(self) -> bool:
        with contextlib.suppress(Unavailable):
            async with self.request("GET", "") as response:
                return response.status == 200
        return False

    async def manifest(self, repository: str, identifier: str) -> Manifest | None:
        async with self.request("GET", f"{repository}/manifests/{identifier}", _ACCEPT) as response:
            body = await _body_of(response, (200, 404))
        if response.status == 404:
            return None
        try:
            return parse_manifest(body, response.content_type, identifier, f"{repository}/manifests/{identifier}")
        except RegistryError as error:
            raise Unavailable(error.message) from error

    async def put_manifest(self, repository: str, identifier: str, manifest: Manifest) -> None:
        """Raises Refusal for a manifest whose parts are not all there."""
        path = f"{repository}/manifests/{identifier}"
        async with self.request("PUT", path, {"Content-Type": manifest.media_type}, manifest.body) as response:
            body = await _body_of(response, (201, 400))
        if response.status == 400:
            is_incomplete = b"BLOB_UNKNOWN" in body
            code = "MANIFEST_BLOB_UNKNOWN" if is_incomplete else "MANIFEST_INVALID"
            raise Refusal(400, code, registry_message(body, ()))

    async def delete_manifest(self, repository: str, digest: str) -> bool:
        """Deletes a manifest with its tags, and returns false if it was not there."""
        async with self.request("DELETE", f"{repository}/manifests/{digest}") as response:
            await _body_of(response, (202, 404))
        return response.status == 202

    async def put_blob(self, repository: str, digest: str, content: bytes) -> None:
        async with self.request("HEAD", f"{repository}/blobs/{digest}") as response:
            if response.status == 200:
                return
        async with self.request("POST", f"{repository}/blobs/uploads/") as response:
            await _body_of(response, (202,))
        location = response.headers["Location"].removeprefix("/v2/")
        async with self.request("PUT", f"{location}&digest={digest}", body=content) as response:
            await _body_of(response, (201,))

    async def tags(self, repository: str) -> list[str]:
        async with self.request("GET", f"{repository}/tags/list") as response:
            body = await _body_of(response, (200, 404))
        return msgspec.json.decode(body, type=_Tags).tags or []

    async def digests_by_tag(self, repository: str) -> dict[str, str]:
        """Leaves out the tags that point at nothing. Some S3 services go on listing a folder that is empty."""
        found = {}

        async def read(tag: str) -> None:
            if manifest := await self.manifest(repository, tag):
                found[tag] = manifest.digest

        await for_each(await self.tags(repository), read, at_once=READS_AT_ONCE)
        return found

    async def repositories(self) -> list[str]:
        found: list[str] = []
        while True:
            async with self.request("GET", f"_catalog?n=1000&last={found[-1] if found else ''}") as response:
                body = await _body_of(response, (200,))
            found += msgspec.json.decode(body, type=_RepositoryList).repositories or ()
            if "Link" not in response.headers:
                return found

    async def parts_of(self, repository: str, digest: str) -> set[str]:
        """The digests of an image's manifests and blobs, as far as they can be followed."""
        parts: set[str] = set()
        manifests: set[str] = set()
        waiting = [digest]
        while waiting:
            if (each := waiting.pop()) not in manifests:
                manifests.add(each)
                references = await self._references_of(repository, each)
                waiting += references.children
                parts.update(references.blobs)
        return parts | manifests

    async def _references_of(self, repository: str, digest: str) -> _References:
        if (known := self._references.get(digest)) is not None:
            return known
        if (manifest := await self.manifest(repository, digest)) is None:
            return _References((), ())
        children = tuple(each.digest for each in manifest.children)
        references = self._references[digest] = _References(children, tuple(each.digest for each in manifest.blobs))
        return references


async def _body_of(response: aiohttp.ClientResponse, expected: Container[int]) -> bytes:
    body = await response.read()
    if response.status not in expected:
        raise Unavailable(f"the storage fails with {response.status}: {printable(body.decode(errors='replace'))}")
    return body
