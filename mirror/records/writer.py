"""Keeps the cluster's ImageCopy objects equal to the leader's records.

It is level-triggered: an object that someone edits or deletes is written again, and one that is right is left alone.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from cachetools import TTLCache

from kuik.cluster.api import ApiError
from kuik.cluster.informer import Informer, is_older, resource_version_of
from kuik.images.naming import record_name
from kuik.resources.conditions import READY, Problem
from kuik.resources.copies import RECORD_KIND, RECORDS_OUT_OF_DATE, RECORDS_PATH, CopyRecord, read_record
from kuik.resources.kinds import API_VERSION
from kuik.routing.hints import hints_of
from kuik.routing.resource_cache import ResourceCache
from kuik.runtime.backoff import doubling
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import LOOP_ERRORS, KeyedLocks, Signal, for_each, listening, notify
from mirror.lease import LeaderApi
from mirror.records.store import RecordStore

GATHER_SECONDS = 0.25
WRITES_AT_ONCE = 4
# More than this take longer to write than a status does to show that they are due.
MANY_WRITES = 200
# Any tenant can name images that do not exist, and each would be one more object in etcd.
MAX_UNCOPIED = 20_000

log = Logger("records")


class StoredRecord(NamedTuple):
    """A record as the API server has it."""

    version: str
    record: CopyRecord


class _Name(msgspec.Struct):
    """The metadata that says which copy an object is about."""

    name: str


class _Named(msgspec.Struct):
    """An ImageCopy, decoded only for its name."""

    metadata: _Name


def _read_stored(body: msgspec.Raw) -> StoredRecord | None:
    record = read_record(body)
    is_kuiks = msgspec.json.decode(body, type=_Named).metadata.name == record_name(record.copy)
    return StoredRecord(resource_version_of(body), record) if is_kuiks else None


def watch_stored_records(resources: ResourceCache) -> Informer[StoredRecord]:
    return resources.watch_records(_read_stored, lambda stored: hints_of(stored.record))


class RecordWriter:
    """Writes each record that differs from its object."""

    def __init__(self, store: RecordStore, informer: Informer[StoredRecord], api: LeaderApi) -> None:
        self.listeners: list[Callable[[], None]] = []
        """Called when its `problems` have changed."""
        self._store = store
        self._informer = informer
        self._api = api
        self._stored: dict[str, StoredRecord] = {}
        """The newest version seen of each object, from the watch or from a write."""
        self._due: dict[str, None] = {}
        self._unstored: set[str] = set()
        """The copies that exist, and whose record has no object."""
        self._uncopied: set[str] = set()
        self._deleted: TTLCache[str, bool] = TTLCache(100_000, 600, timer=asyncio.get_running_loop().time)
        """The watch may still bring older versions of these."""
        self._locks: KeyedLocks[str] = KeyedLocks()
        self._changed = Signal()
        self._refusal = ""
        self._is_behind = False
        self._is_loaded = False
        if informer.synced.is_set():
            self._load()
        store.listeners.append(self._record_changed)

    @property
    def has_all_records(self) -> bool:
        return self._is_loaded and self._informer.is_current and not self._unstored and not self._refusal

    @property
    def problems(self) -> list[Problem]:
        """Why the stored verdicts may be old. Where a right is missing, `Ready` gives that reason first."""
        if refusal := self._refusal or self._informer.refusal:
            fix = "Apply the CRDs of this version, and see that nothing refuses imagecopies"
            message = f"{fix}. Until then, nothing is deleted. {refusal}"
            return [Problem(each, "RecordsUnwritable", message) for each in (READY, RECORDS_OUT_OF_DATE)]
        if self._is_behind:
            return [Problem(RECORDS_OUT_OF_DATE, "WritesPending", "Many ImageCopy records are still to be written")]
        return []

    async def load_late(self) -> bool:
        """Waits for the objects if they could not be read at the start. Returns whether it had to."""
        if self._is_loaded:
            return False
        await self._informer.synced.wait()
        self._load()
        return True

    async def run(self) -> None:
        failures = 0
        with listening((self._informer.listeners, self._object_changed)):
            self._catch_up()
            while True:
                await asyncio.sleep(doubling(GATHER_SECONDS, failures + 1, 10))
                try:
                    await self._write_due()
                except ApiError as error:
                    failures += 1
                    LOOP_ERRORS.labels("records").inc()
                    log.warning("could not write a record", error=str(error))
                    self._set_state(str(error) if error.status in (403, 404) else self._refusal, is_behind=True)
                else:
                    failures = 0
                    self._set_state("", is_behind=False)
                    await self._changed.wait(None if not self._due else 0)

    async def flush(self, key: str) -> None:
        """Writes one record now. Raises ApiError, unless records cannot be kept at all, which must not stop copies."""
        try:
            if self._is_loaded:
                await self._write(key)
        except ApiError as error:
            if error.status not in (403, 404):
                raise

    async def flush_new(self) -> None:
        """Tries to write the records of copies that have no object yet."""
        with contextlib.suppress(ApiError):
            await for_each([] if self._refusal else list(self._unstored), self.flush, at_once=WRITES_AT_ONCE)

    def _load(self) -> None:
        self._stored = {each.record.copy: each for each in self._informer.items.values()}
        self._store.load(each.record for each in self._stored.values())
        self._is_loaded = True

    def _catch_up(self) -> None:
        """Takes in what the watch has brought while nothing listened."""
        watched = {each.record.copy: each for each in self._informer.items.values()}
        for key in self._stored.keys() - watched.keys():
            self._object_changed("", self._stored[key], None)
        for stored in watched.values():
            self._object_changed("", None, stored)

    def _record_changed(self, old: CopyRecord | None, new: CopyRecord | None) -> None:
        if record := new or old:
            self._mark(record.copy)

    def _object_changed(self, name: str, old: StoredRecord | None, new: StoredRecord | None) -> None:
        if new is None:
            if old and self._stored.pop(old.record.copy, None):
                self._mark(old.record.copy)
            return
        key = new.record.copy
        known = self._stored.get(key)
        if known and not is_older(known.version, new.version):
            if name and known.version == new.version:
                self._informer.items[name] = known  # Equal, and shared with the store.
            return
        if self._store.get(key) is None and key not in self._deleted and key not in self._due:
            self._store.load([new.record])  # The last leader's last writes, or a restored backup.
        self._stored[key] = new
        self._mark(key)

    def _mark(self, key: str) -> None:
        record = self._store.get(key)
        stored = self._stored.get(key)
        _set_member(self._unstored, key, is_in=bool(record and record.content and not stored))
        _set_member(self._uncopied, key, is_in=bool(stored and record and not record.content))
        if record != (stored.record if stored else None):
            self._due[key] = None
            self._changed.wake()

    async def _write_due(self) -> None:
        if len(self._due) > MANY_WRITES:
            self._set_state(self._refusal, is_behind=True)
        await for_each(list(self._due), self._write_unless_useless, at_once=WRITES_AT_ONCE)

    async def _write_unless_useless(self, key: str) -> None:
        record = self._store.get(key)
        is_new_and_uncopied = record and not (record.content or record.push_started) and key not in self._stored
        if is_new_and_uncopied and len(self._uncopied) >= MAX_UNCOPIED:
            self._due.pop(key, None)
            return
        try:
            await self._write(key)
        except ApiError as error:
            if error.status not in (400, 413, 422):
                raise
            # One record that is refused must not hold up the others.
            log.warning("the API server refuses a record", copy=key, error=str(error))
            self._due.pop(key, None)

    async def _write(self, key: str) -> None:
        async with self._locks.lock(key):
            record = self._store.get(key)
            stored = self._stored.get(key)
            if record is None and stored:
                await self._delete(key)
            elif record and (stored is None or stored.record != record):
                self._stored[key] = StoredRecord(await self._put(record, stored.version if stored else ""), record)
            self._due.pop(key, None)
            self._mark(key)

    async def _delete(self, key: str) -> None:
        self._deleted[key] = True
        try:
            await self._api.write("DELETE", f"{RECORDS_PATH}/{record_name(key)}")
        except ApiError as error:
            if error.status != 404:
                raise
        self._stored.pop(key, None)

    async def _put(self, record: CopyRecord, version: str) -> str:
        """Creates or replaces an object, and returns its new version."""
        name = record_name(record.copy)
        try:
            return await self._send(record, name, version)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        present = await self._api.find(f"{RECORDS_PATH}/{name}")
        return await self._send(record, name, resource_version_of(present) if present else "")

    async def _send(self, record: CopyRecord, name: str, version: str) -> str:
        # With one writer, managed fields would only double the size.
        metadata = {"name": name, "resourceVersion": version, "managedFields": [{}]} if version else {"name": name}
        body = {"apiVersion": API_VERSION, "kind": RECORD_KIND, "metadata": metadata} | msgspec.to_builtins(record)
        method, path = ("PUT", f"{RECORDS_PATH}/{name}") if version else ("POST", RECORDS_PATH)
        return resource_version_of(await self._api.write(method, path, body))

    def _set_state(self, refusal: str, *, is_behind: bool) -> None:
        if (bool(refusal), is_behind) != (bool(self._refusal), self._is_behind):
            self._refusal = refusal
            self._is_behind = is_behind
            notify(self.listeners)


def _set_member(members: set[str], key: str, *, is_in: bool) -> None:
    if is_in:
        members.add(key)
    else:
        members.discard(key)
