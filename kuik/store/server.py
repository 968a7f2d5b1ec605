"""Puts the registry together, and keeps distribution running."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from kuik.images.cluster_id import ClusterIdentity
from kuik.runtime.address import Address
from kuik.runtime.backoff import doubling
from kuik.runtime.errors import StartupError
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import TaskOwner
from kuik.store import metrics
from kuik.store.backend import Backend
from kuik.store.collector import Collector
from kuik.store.connections import serving_fairly
from kuik.store.distribution import Bucket, Distribution
from kuik.store.door import Door, Write
from kuik.store.errors import Refusal, Unavailable
from kuik.store.keys import Keys
from kuik.store.other_replica import OtherReplica
from kuik.store.space import Space
from kuik.store.storage import Storage
from kuik.store.tag_names import TagNames
from kuik.store.volume import StoreVolume
from kuik.store.writes import Writes

LONGEST_RESTART_DELAY = 10.0

log = Logger("registry")


class StoreOptions(NamedTuple):
    """Where one replica listens and stores."""

    address: Address
    program: str
    storage: Path | Bucket
    limit: int | None = None
    writer: Address | None = None
    """Set for a replica that only reads."""


@contextlib.asynccontextmanager
async def running_store(options: StoreOptions, identity: ClusterIdentity, keys: Keys) -> AsyncIterator[Backend]:
    """Serves while the block runs."""
    is_writer = options.writer is None
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kuik-")))
        distribution = Distribution(options.program, folder, options.storage, is_writer=is_writer)
        volume = StoreVolume(options.storage) if isinstance(options.storage, Path) else None
        if volume:
            distribution.locks = [await _lock(volume)]
            stack.callback(os.close, *distribution.locks)
        backend = Backend(distribution.socket)
        stack.push_async_callback(backend.close)
        storage = Storage(backend, volume, Space(volume, options.limit), identity)
        collector = Collector(storage, distribution)
        tasks = TaskOwner()
        stack.push_async_callback(tasks.stop)
        tasks.keep_running("distribution", lambda: _supervise(distribution, storage))
        names = await _open(storage, is_writer)
        write: Write = Writes(storage, collector).answer
        if options.writer:
            writer = OtherReplica(options.writer, lambda: keys.trust)
            stack.push_async_callback(writer.close)
            write = writer.answer
        else:
            tasks.keep_running("collect", collector.run)
        if volume:
            tasks.keep_running("count", storage.space.keep_counting)
            metrics.STORAGE.labels("used").set_function(lambda: storage.space.state.used_bytes or 0)
            metrics.STORAGE.labels("free").set_function(lambda: storage.space.state.free_bytes or 0)
        door = Door(storage, names, lambda: keys.login_key, write)
        await stack.enter_async_context(serving_fairly(door.handle, options.address, keys.certificate.context))
        log.info("serving images", address=str(options.address), writes=is_writer)
        yield backend


async def _lock(volume: StoreVolume) -> int:
    """Waits until no other registry has the volume. A deleted pod goes on for a while beside its successor."""
    has_waited = False
    try:
        while (descriptor := volume.try_to_lock()) is None:
            if not has_waited:
                log.warning("waiting for another registry to leave the volume")
            has_waited = True
            await asyncio.sleep(0.2)
    except OSError as error:
        raise StartupError(
            f"cannot write to {volume.root} ({error.strerror}): let the pod's user or fsGroup write to the volume"
        ) from error
    return descriptor


async def _supervise(distribution: Distribution, storage: Storage) -> None:
    """Starts distribution again whenever it ends, after repairing what it may have left half written."""
    now = asyncio.get_running_loop().time
    failures = 0
    while True:
        await _recover(storage)
        started = now()
        try:
            await distribution.serve()
        except Unavailable as error:
            log.error("distribution has ended, and is started again", error=str(error))
        failures = failures + 1 if now() - started < LONGEST_RESTART_DELAY else 1
        await asyncio.sleep(doubling(0.05, failures, LONGEST_RESTART_DELAY))


async def _recover(storage: Storage) -> None:
    """It takes no lock: without the server no manifest is written, and reads must not wait for a collection."""
    if storage.volume:
        try:
            await asyncio.to_thread(storage.volume.discard_uploads)
            await storage.repair()
        except OSError as error:
            log.error("could not repair the volume, so some images may fail", error=str(error))
        await storage.space.recount()


async def _open(storage: Storage, is_writer: bool) -> TagNames:
    reported = ""
    while True:
        if await storage.backend.is_up():
            try:
                return await storage.open(is_writer=is_writer)
            except Refusal as error:
                if str(error) != reported:
                    log.warning("waiting for the storage", error=(reported := str(error)))
                await asyncio.sleep(1)
        await asyncio.sleep(0.02)
