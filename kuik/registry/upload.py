"""Puts one blob into a repository: by a mount, or by a single PUT, in chunks or by a single PATCH, whichever works."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import NamedTuple

from yarl import URL

from kuik.registry import retries
from kuik.registry.download import Download, is_intact
from kuik.registry.errors import CheckReason, RegistryError, Side
from kuik.registry.http.messages import Response, resolve, with_parameter
from kuik.registry.http.responses import drain
from kuik.registry.manifests import Descriptor, algorithm_of
from kuik.registry.repository import Repository

SINGLE = 0
# The whole blob in one PATCH, as crane and Docker send it.
SINGLE_PATCH = -1
# S3-backed registries want parts of 5 MiB or more; nginx in front of one takes 1 MiB by default.
CHUNK_SIZES = (6 * 1024 * 1024, 1024 * 1024)
MAX_CHUNK_SIZE = 32 * 1024 * 1024
STALL_TIMEOUT = 60.0
COMMIT_TIMEOUT = 600.0
_BYTES = {"Content-Type": "application/octet-stream"}
_STORED = (200, 201, 204)
_PATCHED = (201, 202, 204)
# A stream cannot be sent twice, so a redirect or an expired token also calls for chunks, which can.
_CALLS_FOR_CHUNKS = (202, 307, 308, 400, 401, 404, 405, 411, 413, 415, 416, 422, 500, 501)
# A proxy, such as Traefik, has given up on a body that took too long.
_TOO_SLOW = (408, 499, 502, 504)
_NO_CHUNKS = (400, 404, 405, 501)


class _UploadSession(NamedTuple):
    """An upload that the registry has opened: where to send the bytes, and its smallest chunk."""

    location: URL
    min_chunk: int


class BlobTransfer:
    """Gets one blob from a source into a destination, by a mount or else by streaming it."""

    def __init__(
        self,
        source: Repository,
        destination: Repository,
        blob: Descriptor,
        on_progress: Callable[[int], None],
        chunk_buffers: asyncio.Semaphore,
    ) -> None:
        """`chunk_buffers` bounds the uploads in chunks, each of which keeps one chunk in memory."""
        self._chunk_buffers = chunk_buffers
        self._source = source
        self._destination = destination
        self._blob = blob
        self._on_progress = on_progress

    async def run(self, mount_from: str | None) -> bool:
        """Transfers the blob, and returns whether it was mounted.

        A mount goes first, since it succeeds for a blob that is there already.
        """
        with self._destination.blame():
            session = await retries.with_retries(partial(self._start, mount_from)) if mount_from else None
            if mount_from and session is None:
                return True
            if not await retries.with_retries(partial(self._destination.has_blob, self._blob.digest, self._blob.size)):
                await self._upload(session)
            elif session:
                await self._cancel(session)
            return False

    async def replace(self) -> None:
        """Uploads a blob that the destination has with other bytes. Raises RegistryError if those stay."""
        with self._destination.blame():
            await self._upload(None)
            if await is_intact(self._destination, self._blob):
                return
            # Some registries discard the upload of a blob that they have.
            await drain(await self._destination.send("DELETE", f"blobs/{self._blob.digest}", range(200, 600)))
            await self._upload(None)
            if not await is_intact(self._destination, self._blob):
                raise RegistryError(
                    f"{self._destination.name} keeps other bytes for the blob {self._blob.digest}, although it was "
                    "uploaded again: delete that blob from the registry's storage, and kuik will copy it",
                    status=409,
                )

    async def _upload(self, started: _UploadSession | None) -> None:
        chunk_size = SINGLE
        delays = list(retries.RETRY_DELAYS)
        bursts = 0
        takes_chunks = True
        takes_put = True
        while session := started or await retries.with_retries(partial(self._start, None)):
            try:
                return await self._send(session, chunk_size)
            except RegistryError as error:
                await self._cancel(session)
                started = None
                # The throttle cannot send a stream again by itself.
                bursts += error.is_burst
                if error.is_burst and error.side is not Side.SOURCE and self._destination.throttle.may_retry(bursts):
                    continue
                if error.side is Side.SOURCE:
                    raise
                if chunk_size == SINGLE:
                    takes_put = error.transient or error.status == 401
                elif error.status in _NO_CHUNKS or (error.status == 416 and not delays):
                    takes_chunks = False
                following = _next_chunk_size(chunk_size, error, takes_chunks, takes_put)
                if following is None or (following == chunk_size and not delays):
                    raise
                if following == chunk_size:
                    await asyncio.sleep(delays.pop(0))
                chunk_size = following
        return None

    async def _start(self, mount_from: str | None) -> _UploadSession | None:
        """Opens an upload, or returns None if the blob was mounted."""
        algorithm = algorithm_of(self._blob.digest)
        query = "" if algorithm == "sha256" else f"digest-algorithm={algorithm}"
        response = None
        if mount_from:
            target = f"blobs/uploads/?mount={self._blob.digest}&from={mount_from}&{query}".rstrip("&")
            try:
                response = await self._destination.send("POST", target, (201, 202), body=b"", also_read=[mount_from])
            except RegistryError as error:
                if error.reason is CheckReason.QUOTA_EXCEEDED:
                    raise
        response = response or await self._destination.send(
            "POST", f"blobs/uploads/?{query}".rstrip("?"), (202,), body=b""
        )
        await drain(response)
        if response.status == 201:
            return None
        min_chunk = response.headers.get("OCI-Chunk-Min-Length", "")[:12]
        location = resolve(response, response.headers.get("Location", ""))
        return _UploadSession(location, int(min_chunk) if min_chunk.isdecimal() else 0)

    async def _send(self, session: _UploadSession, chunk_size: int) -> None:
        with contextlib.closing(Download(self._source, self._blob, self._on_progress)) as download:
            if chunk_size == SINGLE:
                await self._put(session.location, download, self._blob.size)
            elif chunk_size == SINGLE_PATCH:
                response = await self._stream("PATCH", session.location, _PATCHED, download, self._blob.size)
                await self._put(resolve(response, response.headers.get("Location", "")), download, 0)
            else:
                size = min(max(chunk_size, session.min_chunk), MAX_CHUNK_SIZE)
                async with self._chunk_buffers:
                    location = await self._patch(session.location, download, size)
                await self._put(location, download, 0)

    async def _put(self, location: URL, download: Download, size: int) -> None:
        """Sends what is left of the download, and commits the blob."""
        target = with_parameter(location, "digest", self._blob.digest)
        response = await self._stream("PUT", target, _STORED, download, size)
        if download.offset < self._blob.size and not await self._destination.has_blob(self._blob.digest):
            raise RegistryError(f"{response.request_line}: accepted before it was sent, and not stored", transient=True)

    async def _stream(
        self, method: str, target: URL, expected: tuple[int, ...], download: Download, size: int
    ) -> Response:
        """Sends what is left of the download as the body of one request."""
        chunk = await download.read()
        source_failure: RegistryError | None = None
        loop = asyncio.get_running_loop()

        async def stream(chunk: bytes) -> AsyncIterator[bytes]:
            nonlocal source_failure
            while chunk and sending:
                watchdog.reschedule(loop.time() + STALL_TIMEOUT)
                yield chunk
                if not sending or watchdog.expired():
                    return
                watchdog.reschedule(None)  # The download watches itself.
                try:
                    chunk = await download.read()
                except RegistryError as error:
                    source_failure = error
                    raise
            if sending:
                watchdog.reschedule(loop.time() + COMMIT_TIMEOUT)

        headers = _BYTES | {"Content-Length": str(size)}
        sending = True
        try:
            async with asyncio.timeout(STALL_TIMEOUT) as watchdog:
                response = await self._destination.send(
                    method, target, expected, headers, stream(chunk) if chunk else b""
                )
        except TimeoutError:
            raise RegistryError(
                f"{method} {self._destination.name}/blobs: the upload stalled", transient=True
            ) from None
        except RegistryError as error:
            raise source_failure or error from None
        finally:
            sending = False
        await drain(response)
        return response

    async def _patch(self, location: URL, download: Download, chunk_size: int) -> URL:
        sent = 0
        waiting = b""
        while sent < self._blob.size:
            parts = [waiting]
            length = len(waiting)
            while length < chunk_size and (part := await download.read()):
                parts.append(part)
                length += len(part)
            cut = len(parts[-1]) - max(length - chunk_size, 0)
            waiting = parts[-1][cut:]
            parts[-1] = parts[-1][:cut]
            chunk = b"".join(parts)
            parts.clear()
            headers = _BYTES | {"Content-Range": f"{sent}-{sent + len(chunk) - 1}"}
            response = await self._destination.send("PATCH", location, _PATCHED, headers, chunk)
            await drain(response)
            location = resolve(response, response.headers.get("Location") or str(location))
            sent += len(chunk)
        return location

    async def _cancel(self, session: _UploadSession) -> None:
        with contextlib.suppress(RegistryError, TimeoutError):
            async with asyncio.timeout(5):
                await drain(await self._destination.send("DELETE", session.location, range(200, 600)))


def _next_chunk_size(chunk_size: int, error: RegistryError, takes_chunks: bool, takes_put: bool) -> int | None:
    """How to try again after the destination failed an upload, or None when that is of no use."""
    if not takes_chunks:
        if chunk_size in CHUNK_SIZES:
            return SINGLE if takes_put else SINGLE_PATCH
        return chunk_size if error.transient else None
    # A proxy that finds a body too large often just closes the connection.
    cut_off = (error.transient and not error.status) or error.status in _TOO_SLOW
    if chunk_size == SINGLE and (cut_off or error.status in _CALLS_FOR_CHUNKS):
        return CHUNK_SIZES[0]
    if chunk_size == CHUNK_SIZES[0] and error.status in (413, *_TOO_SLOW):
        return CHUNK_SIZES[1]
    return chunk_size if error.transient or error.status == 416 else None


async def put_small_blob(destination: Repository, content: bytes, digest: str) -> None:
    if not await destination.has_blob(digest):
        await upload_small_blob(destination, content, digest)


async def upload_small_blob(destination: Repository, content: bytes, digest: str) -> None:
    started = await destination.send("POST", "blobs/uploads/", (202,), body=b"")
    await drain(started)
    with destination.blame():
        target = with_parameter(resolve(started, started.headers.get("Location", "")), "digest", digest)
    await drain(await destination.send("PUT", target, _STORED, _BYTES, content))


async def prove_push_right(repository: Repository) -> None:
    """Opens an upload and cancels it. Raises RegistryError when the credential may not push."""
    # Some registries make a repository only for its first real push.
    response = await repository.send("POST", "blobs/uploads/", (201, 202, 404))
    await drain(response)
    with contextlib.suppress(RegistryError):
        await drain(
            await repository.send("DELETE", resolve(response, response.headers.get("Location", "")), (202, 204))
        )
