"""Refuses a write before the volume is full, since distribution damages what it fails to write."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator

from kuik.documents.text import format_size
from kuik.registry.bundled_api import StoreState
from kuik.store.errors import Full
from kuik.store.volume import StoreVolume

MIB = 1024 * 1024
RESERVED_SHARE = 0.02
SMALLEST_RESERVE = 4 * MIB
LARGEST_RESERVE = 512 * MIB
# Less than this is not enough for the folders and links of one manifest.
ROOM_FOR_A_NOTE = MIB // 4
RESERVED_INODES = 200
MEASUREMENT_LIFETIME = 0.05
RECOUNT_INTERVAL = 300.0


def reserve_of(size: int) -> int:
    """The bytes that no copy may take. They let kuik change who may read an image."""
    return min(max(int(size * RESERVED_SHARE), SMALLEST_RESERVE), LARGEST_RESERVE)


class Space:
    """Knows how much room a volume has, and how much of that is promised to uploads. Object storage always has room."""

    def __init__(self, volume: StoreVolume | None, limit: int | None = None) -> None:
        """`limit` is for a folder on a disk that others use too."""
        self._volume = volume
        self._limit = limit
        self._counted = 0
        """With a limit: what the folder held at the last count, and all that was written since."""
        self._promised = 0
        self._measured_at = -math.inf
        self._size = 0
        self._used = 0
        self._available = 0

    @property
    def state(self) -> StoreState:
        if self._volume is None:
            return StoreState()
        self._measure(self._volume)
        return StoreState(self._used, max(self._available - reserve_of(self._size), 0))

    @property
    def is_short(self) -> bool:
        """Whether less than a tenth of the volume is free."""
        free = self.state.free_bytes
        return free is not None and free < self._size / 10

    def require(self, size: int) -> None:
        """Raises Full unless so many more bytes fit."""
        state = self.state
        if state.free_bytes is not None and state.free_bytes <= self._promised + size:
            raise Full(
                f"insufficient storage: the bundled registry's volume has {format_size(state.used_bytes or 0)} used "
                f"and {format_size(state.free_bytes)} free"
            )

    def require_for_note(self, size: int) -> None:
        """Like `require`, for a write that may use the reserve."""
        if self.state.free_bytes == 0 and self._available < ROOM_FOR_A_NOTE + size:
            self.require(size)

    @contextlib.contextmanager
    def upload(self, size: int) -> Iterator[Callable[[int], None]]:
        """Holds room for an upload of an announced size. Gives the function to call before each chunk is written."""
        self.require(size)
        self._promised += size
        left = size

        def take(chunk: int) -> None:
            nonlocal left
            covered = min(chunk, left)
            left -= covered
            self._promised -= covered
            self.require(chunk)
            self._available -= chunk
            self._counted += chunk

        try:
            yield take
        finally:
            self._promised -= left

    async def recount(self) -> None:
        if self._volume and self._limit is not None:
            before = self._counted
            size = await asyncio.to_thread(self._volume.size_on_disk)
            self._counted += size - before
        self._measured_at = -math.inf

    async def keep_counting(self) -> None:
        while True:
            await asyncio.sleep(RECOUNT_INTERVAL)
            await self.recount()

    def _measure(self, volume: StoreVolume) -> None:
        if time.monotonic() - self._measured_at < MEASUREMENT_LIFETIME:
            return
        self._measured_at = time.monotonic()
        disk = os.statvfs(volume.root)
        self._size = disk.f_blocks * disk.f_frsize
        self._used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        self._available = disk.f_bavail * disk.f_frsize
        if disk.f_files and disk.f_favail < RESERVED_INODES:
            self._available = 0
        if self._limit is not None:
            self._size = self._limit
            self._used = self._counted
            self._available = min(self._available, self._limit - self._counted)
