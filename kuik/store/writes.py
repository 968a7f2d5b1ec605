"""Answers kuik's requests that change something, on the one replica that writes."""

import asyncio

import msgspec
from aiohttp import web

from kuik.registry.bundled_api import ImageAccess
from kuik.registry.errors import RegistryError
from kuik.registry.manifests import MAX_MANIFEST_BYTES, parse_manifest
from kuik.store.collector import Collector
from kuik.store.errors import Full, Refusal, Stalled, Unavailable
from kuik.store.relay import body_of, headers_of, send_back
from kuik.store.routes import PathKind, RequestPath
from kuik.store.storage import Storage


class Writes:
    """Stores and deletes, and tells the collector when there may be garbage. The tag of a route is the stored one."""

    def __init__(self, storage: Storage, collector: Collector) -> None:
        self._storage = storage
        self._collector = collector

    async def answer(self, request: web.BaseRequest, route: RequestPath) -> web.StreamResponse:
        try:
            with self._collector.held_off():
                return await self._answer(request, route)
        except Full:
            self._collector.request(is_full=True)
            raise

    async def _answer(self, request: web.BaseRequest, route: RequestPath) -> web.StreamResponse:
        match request.method, route.kind:
            case "PUT", PathKind.MANIFEST:
                return await self._put_manifest(request, route)
            case "DELETE", PathKind.MANIFEST:
                return await self._delete_manifest(route)
            case "PUT", PathKind.ACCESS:
                return await self._change_access(request, route)
            case "DELETE", PathKind.BLOB:
                return await self._delete_blob(request, route)
            case "GET" | "DELETE", PathKind.UPLOAD:
                async with self._storage.backend.request(request.method, _upload_path(request, route)) as answer:
                    return await send_back(request, answer)
            case "POST" | "PATCH" | "PUT", PathKind.UPLOAD:
                return await self._upload(request, route)
        raise Refusal(405, "UNSUPPORTED", f"this path takes no {request.method}")

    async def _put_manifest(self, request: web.BaseRequest, route: RequestPath) -> web.StreamResponse:
        try:
            manifest = parse_manifest(await _small_body(request), request.content_type, route.identifier, "it")
        except RegistryError as error:
            raise Refusal(400, "MANIFEST_INVALID", error.message) from error
        await self._storage.put_manifest(route.repository, route.identifier, manifest)
        location = f"/v2/{route.repository}/manifests/{manifest.digest}"
        return web.Response(status=201, headers={"Location": location, "Docker-Content-Digest": manifest.digest})

    async def _delete_manifest(self, route: RequestPath) -> web.StreamResponse:
        if not await self._storage.delete(route.repository, route.tag, route.digest):
            raise Refusal(404, "MANIFEST_UNKNOWN", "not found")
        self._collector.request(is_full=self._storage.space.is_short)
        return web.Response(status=202)

    async def _delete_blob(self, request: web.BaseRequest, route: RequestPath) -> web.StreamResponse:
        """Removes a blob whose bytes have another digest. distribution would keep them, and drop the next upload."""
        volume = self._storage.volume
        if volume is None or not await asyncio.to_thread(volume.discard_if_corrupt, route.digest):
            raise Refusal(405, "UNSUPPORTED", "a blob goes when the last image that has it does")
        return web.Response(status=202)

    async def _change_access(self, request: web.BaseRequest, route: RequestPath) -> web.StreamResponse:
        try:
            change = msgspec.json.decode(await _small_body(request), type=ImageAccess)
        except (msgspec.DecodeError, ValueError) as error:
            raise Refusal(400, "UNSUPPORTED", f"the body is no change of access: {error}") from error
        await self._storage.change_access(route.repository, route.tag, route.digest, change)
        return web.Response(status=204)

    async def _upload(self, request: web.BaseRequest, route: RequestPath) -> web.StreamResponse:
        storage = self._storage
        try:
            with storage.space.upload(request.content_length or 0) as take:
                body = body_of(request, take) if request.body_exists else None
                path = _upload_path(request, route)
                async with storage.backend.request(request.method, path, headers_of(request), body) as answer:
                    return await send_back(request, answer)
        except (Full, Stalled, Unavailable):
            if storage.volume and route.upload:
                await asyncio.to_thread(storage.volume.discard_upload, route.repository, route.upload)
            raise


def _upload_path(request: web.BaseRequest, route: RequestPath) -> str:
    return f"{route.repository}/blobs/uploads/{route.upload}?{request.rel_url.raw_query_string}"


async def _small_body(request: web.BaseRequest) -> bytes:
    body = bytearray()
    async for chunk in body_of(request):
        body += chunk
        if len(body) > MAX_MANIFEST_BYTES:
            raise Refusal(413, "SIZE_INVALID", "the body has more than the limit of 4 MiB")
    return bytes(body)
