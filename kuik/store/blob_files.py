"""Sends a blob straight from its file. Through distribution, the same bytes would take twice the CPU time."""

import asyncio
import contextlib
import os
from pathlib import Path

from aiohttp import web

from kuik.store.errors import Refusal
from kuik.store.relay import breaking_on_failure

CHUNK_SIZE = 256 * 1024


async def send_file(request: web.BaseRequest, path: Path, headers: dict[str, str]) -> web.StreamResponse:
    with await asyncio.to_thread(path.open, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        start, end = _wanted_range(request, size)
        response = web.StreamResponse(headers=headers | {"Accept-Ranges": "bytes"})
        response.content_length = end - start
        if "Range" in request.headers:
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        await response.prepare(request)
        with breaking_on_failure(request):
            while start < end and (chunk := await _read(file.fileno(), start, min(CHUNK_SIZE, end - start))):
                await response.write(chunk)
                start += len(chunk)
                # A client that keeps up would otherwise have the loop to itself.
                await asyncio.sleep(0)
    return response


def _wanted_range(request: web.BaseRequest, size: int) -> tuple[int, int]:
    with contextlib.suppress(ValueError):
        start, end, _ = request.http_range.indices(size)
        if start < end or "Range" not in request.headers:
            return start, end
    raise Refusal(416, "RANGE_INVALID", f"the blob has {size} bytes, and one range of them can be asked for")


async def _read(descriptor: int, offset: int, length: int) -> bytes | memoryview:
    """Takes what the kernel has cached at once. Only for the rest is a thread worth its cost."""
    buffer = bytearray(length)
    with contextlib.suppress(OSError):
        if count := os.preadv(descriptor, [buffer], offset, os.RWF_NOWAIT):
            return memoryview(buffer)[:count]
    return await asyncio.to_thread(os.pread, descriptor, length, offset)
