"""Sends a blob straight from its file. Through distribution, the same bytes would take twice the CPU time."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from kuik.store.errors import Refusal
from kuik.store.relay import breaking_on_failure

CHUNK_SIZE = 256 * 1024
WINDOW_SIZE = 8 * 1024 * 1024


async def send_file(request: web.BaseRequest, path: Path, headers: dict[str, str]) -> web.StreamResponse:
    with await asyncio.to_thread(path.open, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        start, end = wanted_range(request, size)
        response = web.StreamResponse(headers=headers | {"Accept-Ranges": "bytes"})
        response.content_length = end - start
        if "Range" in request.headers:
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        await response.prepare(request)
        with breaking_on_failure(request):
            async for chunk in _chunks(file.fileno(), start, end):
                await response.write(chunk)
    return response


def wanted_range(request: web.BaseRequest, size: int) -> tuple[int, int]:
    with contextlib.suppress(ValueError):
        start, end, _ = request.http_range.indices(size)
        header = request.headers.get("Range")
        # aiohttp reads the last 0 bytes as all of them.
        if header is None or (start < end and not header.rstrip("0").endswith("=-")):
            return start, end
    raise Refusal(416, "RANGE_INVALID", f"the blob has {size} bytes, and one range of them can be asked for")


async def _chunks(descriptor: int, start: int, end: int) -> AsyncIterator[bytes]:
    """Reads a part of a file. A thread waits for the disk once in a while, since one for each chunk costs too much."""
    for window in range(start, end, WINDOW_SIZE):
        window_end = min(window + WINDOW_SIZE, end)
        await asyncio.to_thread(_load_into_cache, descriptor, window, window_end - window)
        for offset in range(window, window_end, CHUNK_SIZE):
            yield os.pread(descriptor, min(CHUNK_SIZE, window_end - offset), offset)
            # A client that keeps up would otherwise have the loop to itself.
            await asyncio.sleep(0)


def _load_into_cache(descriptor: int, offset: int, length: int) -> None:
    with Path(os.devnull).open("wb", buffering=0) as nowhere:
        os.sendfile(nowhere.fileno(), descriptor, offset, length)
