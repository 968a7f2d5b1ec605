"""Streams one blob from a source. Its last bytes are held back until the digest has been checked."""

import asyncio
import contextlib
import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from kuik.registry import retries
from kuik.registry.errors import CheckReason, RegistryError
from kuik.registry.http.encodings import codings_of, decoded
from kuik.registry.http.messages import Response
from kuik.registry.http.responses import drain, is_web_page, length_of
from kuik.registry.manifests import Descriptor, algorithm_of
from kuik.registry.repository import Repository

# A transfer that brings less than this in this time has stalled.
MIN_PROGRESS = 16 * 1024
STALL_TIMEOUT = 60.0
# And one more for each MIN_PROGRESS bytes that have come.
MAX_RESUMES = 20
_RANGE_START = re.compile(r"bytes (\d{1,20})-")
_RANGE_TOTAL = re.compile(r".*/(\d{1,20})")


class CorruptBlob(RegistryError):
    """A blob's bytes do not have its digest or its size."""


class PeekedBlob(NamedTuple):
    """A blob whose download has started well."""

    size: int | None


async def peek_blob(repository: Repository, blob: Descriptor) -> PeekedBlob | None:
    """Starts to download a blob, as a node would, and stops at its first byte. None when it is missing."""
    try:
        response = await repository.open_blob(blob, "0-0")
    except RegistryError as error:
        if error.status != 404:
            raise
        return None
    if response.status == 206 or "Content-Range" in response.headers:
        await drain(response)
        total = _RANGE_TOTAL.fullmatch(response.headers.get("Content-Range", ""))
        return PeekedBlob(int(total[1]) if total and not codings_of(response) else None)
    with repository.blame(), contextlib.closing(response):
        size = length_of(response)
        start = await decoded(response, blob.media_type).read_some()
        if size is None and is_web_page(response) and not _may_start(blob, start):
            raise RegistryError(f"{response.request_line}: the answer is a web page, not a blob")
    return PeekedBlob(size)


def _may_start(blob: Descriptor, start: bytes) -> bool:
    """Whether a layer or a config could begin with these bytes, whatever the server calls them."""
    is_archive = start.startswith((b"\x1f\x8b", b"\x28\xb5")) or start[257:262] == b"ustar"
    return is_archive or (start.startswith(b"{") and blob.media_type.endswith("json"))


class Download:
    """Reads one blob piece by piece, resumes after a broken connection, and verifies the digest."""

    def __init__(self, source: Repository, blob: Descriptor, on_progress: Callable[[int], None]) -> None:
        self.offset = 0
        self._source = source
        self._blob = blob
        self._on_progress = on_progress
        self._hash = hashlib.new(algorithm_of(blob.digest))
        self._response: Response | None = None
        self._to_skip = 0
        self._resumes = self._failures = 0
        self._opened_at = 0
        self._has_stalled = False
        self._may_ask_for_range = True
        self._waited = 0.0
        self._since_progress = 0

    async def read(self) -> bytes:
        """The next bytes, and none at the end. A broken connection is resumed where it broke."""
        with self._source.waiting():
            if not self.offset and self._blob.data and (content := self._blob.embedded):
                return self._accept(content)
            while self.offset < self._blob.size:
                try:
                    if chunk := await self._read_some():
                        return self._accept(chunk)
                except RegistryError as error:
                    self.close()
                    if not error.transient or self._resumes >= MAX_RESUMES + self.offset // MIN_PROGRESS:
                        raise
                    self._resumes += 1
                    if self.offset > self._opened_at and not self._has_stalled:
                        continue
                    if self._failures == len(retries.RETRY_DELAYS):
                        raise
                    await asyncio.sleep(retries.RETRY_DELAYS[self._failures])
                    self._failures += 1
            return self._accept(b"")

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._response = None
        self._waited = 0.0

    async def _read_some(self) -> bytes:
        response = self._response = self._response or await self._open()
        loop = asyncio.get_running_loop()
        started = loop.time()
        chunk = await response.read_some()
        self._waited += loop.time() - started
        self._since_progress += len(chunk)
        if self._since_progress >= MIN_PROGRESS:
            self._waited = 0.0
            self._since_progress = 0
        self._has_stalled = self._waited > STALL_TIMEOUT
        if not chunk or self._has_stalled:
            problem = "stalled" if chunk else "ended"
            message = f"{response.request_line}: the blob {problem} after {self.offset} of {self._blob.size} bytes"
            raise RegistryError(message, transient=True)
        skipped = min(self._to_skip, len(chunk))
        self._to_skip -= skipped
        return chunk[skipped:] if skipped else chunk

    async def _open(self) -> Response:
        self._opened_at = self.offset
        byte_range = f"{self.offset}-" if self.offset and self._may_ask_for_range else ""
        try:
            response = await self._source.open_blob(self._blob, byte_range)
        except RegistryError as error:
            if error.reason is CheckReason.NOT_FOUND:
                # The image exists and is broken, which must not read as "no such image".
                error.reason = CheckReason.UNREACHABLE
            raise
        # A registry may ignore Range, and then what is known is read again.
        named = _RANGE_START.match(response.headers.get("Content-Range", ""))
        start = int(named[1]) if named else self.offset if byte_range and response.status == 206 else 0
        self._to_skip = max(self.offset - start, 0)
        # The first bytes of the usual types show whether they are encoded. Of the others, only the length can.
        is_usual = self._blob.media_type.endswith(("json", "gzip", "zstd"))
        has_own_length = response.headers.get("Content-Length") == str(self._blob.size - start)
        if not codings_of(response) or (has_own_length and not is_usual):
            return response
        # A range would count the encoded bytes.
        self._may_ask_for_range = False
        return decoded(response, self._blob.media_type)

    def _accept(self, chunk: bytes) -> bytes:
        self._hash.update(chunk)
        self.offset += len(chunk)
        if len(chunk) and self._since_progress == 0:
            self._failures = 0
        if self.offset >= self._blob.size:
            self.close()
            if self.offset > self._blob.size or not self._blob.digest.endswith(":" + self._hash.hexdigest()):
                raise CorruptBlob(
                    f"GET {self._source.name}/blobs/{self._blob.digest}: the blob is corrupt, "
                    "as its content does not have that digest and size"
                )
        self._on_progress(self.offset)
        return chunk


async def is_intact(repository: Repository, blob: Descriptor) -> bool:
    """Downloads a blob, and returns whether its bytes have its digest. Raises RegistryError if it cannot be read."""
    with contextlib.closing(Download(repository, msgspec.structs.replace(blob, data=None), lambda _: None)) as download:
        try:
            while await download.read():
                pass
        except CorruptBlob:
            return False
    return True
