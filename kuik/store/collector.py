"""Gives back the space of what no tag leads to. It stores nothing, so a crash at any point leaves no state to undo."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator

from kuik.runtime.backoff import doubling
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import Signal
from kuik.store import metrics
from kuik.store.distribution import Distribution
from kuik.store.errors import Full, Refusal
from kuik.store.notes import NOTE_TAG, OWN_REPOSITORY
from kuik.store.storage import Storage

REGULAR_INTERVAL = 86_400.0
# Uploads take no lock, so one can make a collection fail that would work a moment later.
FIRST_RETRY = 2.0
RETRY_INTERVAL = 300.0
# A collection takes the layers of an unfinished push, so it waits for a pause.
QUIET_SECONDS = 5.0
PATIENCE = 3600.0
PATIENCE_WHEN_FULL = 30.0
REST_FACTOR = 4

log = Logger("collector")


class Collector:
    """Collects after deletions and refused pushes, at the start, and once a day."""

    def __init__(self, storage: Storage, distribution: Distribution) -> None:
        self._storage = storage
        self._distribution = distribution
        self._wanted = Signal()
        self._latest_start = math.inf
        self._writes = 0
        self._last_write = -math.inf

    def request(self, *, is_full: bool = False) -> None:
        self._latest_start = min(self._latest_start, time.monotonic() + (PATIENCE_WHEN_FULL if is_full else PATIENCE))
        self._wanted.wake()

    @contextlib.contextmanager
    def held_off(self) -> Iterator[None]:
        """Wraps each request that writes."""
        self._writes += 1
        try:
            yield
        finally:
            self._writes -= 1
            self._last_write = time.monotonic()

    async def run(self) -> None:
        for result in ("Done", "Failed"):
            metrics.COLLECTIONS.labels(result)
        self._last_write = time.monotonic()
        failures = 0
        while True:
            self.request()
            while not self._is_quiet() and time.monotonic() < self._latest_start:
                await asyncio.sleep(QUIET_SECONDS / 10)
            await self._wanted.wait(0)
            self._latest_start = math.inf
            started = time.monotonic()
            failures = 0 if await self._try_to_collect() else failures + 1
            await asyncio.sleep(min((time.monotonic() - started) * REST_FACTOR, RETRY_INTERVAL))
            await self._wanted.wait(doubling(FIRST_RETRY, failures, RETRY_INTERVAL) if failures else REGULAR_INTERVAL)

    async def collect(self) -> float:
        """Returns for how many seconds the sweep of blobs has held the lock. Any error stops it."""
        storage = self._storage
        async with storage.writing():
            # distribution gives up at a link that is being written.
            listed = await self._distribution.list_manifests()
        for repository, manifests in listed.items():
            async with storage.writing():
                await self._delete_untagged(repository, manifests)
        async with storage.writing():
            collected_at = time.time()
            started = time.monotonic()
            await self._distribution.delete_unused_blobs()
            locked = time.monotonic() - started
        if storage.volume:
            for repository in await asyncio.to_thread(storage.volume.repositories):
                async with storage.writing():
                    await asyncio.to_thread(storage.volume.tidy, repository, collected_at)
        await storage.space.recount()
        return locked

    def _is_quiet(self) -> bool:
        return not self._writes and time.monotonic() - self._last_write >= QUIET_SECONDS

    async def _try_to_collect(self) -> bool:
        try:
            locked = await self.collect()
        except (Refusal, OSError) as error:
            metrics.COLLECTIONS.labels("Failed").inc()
            log.error("a collection has stopped, and will be tried again", error=str(error))
            with contextlib.suppress(OSError):
                async with self._storage.lock:
                    await self._storage.repair()
            return False
        metrics.COLLECTIONS.labels("Done").inc()
        log.info("collected garbage", lockedSeconds=round(locked, 2))
        return True

    async def _delete_untagged(self, repository: str, manifests: set[str]) -> None:
        """Deletes those of the manifests that no tag leads to, and their entries in the access list."""
        backend = self._storage.backend
        tagged = await backend.digests_by_tag(repository)
        is_unused = tagged.keys() == {NOTE_TAG} and repository != OWN_REPOSITORY
        kept: set[str] = set()
        if not is_unused:
            for digest in tagged.values():
                kept |= await backend.parts_of(repository, digest)
        if not (untagged := manifests - kept):
            return
        for digest in untagged:
            await backend.delete_manifest(repository, digest)
        if repository != OWN_REPOSITORY and not is_unused:
            # On a volume without a byte to spare, the next collection does this.
            with contextlib.suppress(Full):
                await self._storage.update_access_list(repository, lambda old: old.without(untagged))
