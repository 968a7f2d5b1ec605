"""Answers the requests that read images. What a caller may not read gets the same answer as what is not there."""

from aiohttp import web
from cachetools import LRUCache

from kuik.registry.manifests import Manifest
from kuik.store.blob_files import CHUNK_SIZE, send_file
from kuik.store.callers import STRANGER, Caller
from kuik.store.errors import Refusal, Unavailable
from kuik.store.lookups import SharedLookups
from kuik.store.notes import NOTE_TAG
from kuik.store.permissions import Permissions
from kuik.store.relay import breaking_on_failure, headers_of, send_back
from kuik.store.routes import RequestPath
from kuik.store.storage import Storage
from kuik.store.tag_names import TagNames

SHARED_MANIFEST_BYTES = 32 * 1024 * 1024


def absent(caller: Caller, code: str) -> Refusal:
    """A runtime sends its login only after a 401."""
    if caller == STRANGER:
        return Refusal(401, "UNAUTHORIZED", "the image is not here, or needs the login of a namespace that may read it")
    reason = "not found" if caller.is_kuik else f"not found, or the namespace {caller.namespace} may not read it"
    return Refusal(404, code, reason)


class Reads:
    """Serves manifests, blobs and lists of tags. The tag of a route is the stored one."""

    def __init__(self, storage: Storage, names: TagNames) -> None:
        self._storage = storage
        self._backend = storage.backend
        self._names = names
        self._lookups = SharedLookups()
        self._large: LRUCache[str, Manifest] = LRUCache(SHARED_MANIFEST_BYTES, getsizeof=lambda each: len(each.body))
        """By digest, so that slow readers of one manifest share its bytes."""

    async def manifest(self, request: web.BaseRequest, route: RequestPath, caller: Caller) -> web.StreamResponse:
        async with self._lookups.turn(request, caller):
            manifest = await self._readable_manifest(route, caller)
        headers = {"Content-Type": manifest.media_type, "Docker-Content-Digest": manifest.digest}
        if len(manifest.body) <= CHUNK_SIZE or request.method == "HEAD":
            return web.Response(body=manifest.body, headers=headers)
        manifest = self._large.setdefault(manifest.digest, manifest)
        return await _send_in_chunks(request, manifest.body, headers)

    async def _readable_manifest(self, route: RequestPath, caller: Caller) -> Manifest:
        # The tag is read first, since an image's entry is written before its tag.
        manifest = await self._backend.manifest(route.repository, route.identifier)
        if permissions := await self._permissions(route, caller):
            digest = manifest.digest if manifest else ""
            may_read = permissions.may_read_tag(route.tag, digest) if route.tag else permissions.may_read_digest(digest)
            manifest = manifest if await may_read else None
        if manifest is None:
            raise absent(caller, "MANIFEST_UNKNOWN")
        return manifest

    async def blob(self, request: web.BaseRequest, route: RequestPath, caller: Caller) -> web.StreamResponse:
        async with self._lookups.turn(request, caller):
            if not await self._may_read_blob(route, caller):
                raise absent(caller, "BLOB_UNKNOWN")
        path = f"{route.repository}/blobs/{route.digest}"
        volume = self._storage.volume
        async with self._backend.request("HEAD" if volume else request.method, path, headers_of(request)) as answer:
            if answer.status == 404:
                raise absent(caller, "BLOB_UNKNOWN")
            if answer.status >= 500:
                raise Unavailable(f"the storage fails with {answer.status} for {path}")
            if volume is None or request.method == "HEAD":
                return await send_back(request, answer)
        headers = {"Content-Type": "application/octet-stream", "Docker-Content-Digest": route.digest}
        return await send_file(request, volume.file_of(route.digest), headers)

    async def _may_read_blob(self, route: RequestPath, caller: Caller) -> bool:
        permissions = await self._permissions(route, caller)
        return permissions is None or await permissions.may_read_digest(route.digest)

    async def tags(self, request: web.BaseRequest, route: RequestPath, caller: Caller) -> web.StreamResponse:
        async with self._lookups.turn(request, caller):
            stored = await self._readable_tags(route, caller)
        if not stored:
            raise absent(caller, "NAME_UNKNOWN")
        last = request.query.get("last", "")
        tags = sorted(tag for tag in map(self._names.shown, stored) if tag and tag > last)
        limit = request.query.get("n", "")[:9]
        page = tags[: int(limit)] if limit.isdecimal() else tags
        response = web.json_response({"name": route.repository, "tags": page})
        if page and page != tags:
            response.headers["Link"] = f'</v2/{route.repository}/tags/list?n={len(page)}&last={page[-1]}>; rel="next"'
        return response

    async def _readable_tags(self, route: RequestPath, caller: Caller) -> list[str]:
        permissions = await self._permissions(route, caller)
        if permissions and permissions.is_empty:
            return []
        list_tags = self._backend.tags if self._storage.volume else self._backend.digests_by_tag
        stored = [tag for tag in await list_tags(route.repository) if tag != NOTE_TAG]
        if permissions is None:
            return stored
        readable = [tag for tag in stored if await permissions.may_list_tag(tag)]
        # A client that has a login would not send it, and would take a part of the list for the whole.
        return [] if caller == STRANGER and readable != stored else readable

    async def _permissions(self, route: RequestPath, caller: Caller) -> Permissions | None:
        """None for kuik, which may read all."""
        if caller.is_kuik:
            return None
        access_list = await self._storage.access_list(route.repository)
        return Permissions(self._backend, route.repository, access_list, caller.namespace)


async def _send_in_chunks(request: web.BaseRequest, body: bytes, headers: dict[str, str]) -> web.StreamResponse:
    """One write would encrypt all of it into a buffer of the connection's own."""
    response = web.StreamResponse(headers=headers)
    response.content_length = len(body)
    await response.prepare(request)
    with breaking_on_failure(request):
        for start in range(0, len(body), CHUNK_SIZE):
            await response.write(body[start : start + CHUNK_SIZE])
    return response
