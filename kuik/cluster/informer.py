"""Keeps a slim copy of one collection: a paged list, then a watch.

Invariants: `items` loses an object only when the server said that it is gone or left it out of a complete list, and
`is_current` is false from the moment a watch is known to be broken until a new one is open.
"""

import asyncio
import contextlib
import random
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import msgspec

from kuik.cluster.api import JSON, METADATA_ONLY, METADATA_ONLY_LIST, Api, ApiError, ApiStatus
from kuik.cluster.listing import pages
from kuik.runtime.backoff import doubling
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import LOOP_ERRORS, notify

T = TypeVar("T")

# The server ends each watch after about this long. One that outlasts it has gone silent.
WATCH_SECONDS = 60
SILENCE_MARGIN = 15.0
CONFIRM_TIMEOUT = 10.0

log = Logger("informer")


class _WatchedMetadata(msgspec.Struct, rename="camel"):
    """The metadata that identifies a watched object and its version."""

    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _WatchedObject(msgspec.Struct):
    """A watched object, of which only the metadata is decoded."""

    metadata: _WatchedMetadata


class _Event(msgspec.Struct):
    """One event of a watch stream, with its object not yet decoded."""

    type: str
    object: msgspec.Raw


_decode_object = msgspec.json.Decoder(_WatchedObject).decode
_decode_event = msgspec.json.Decoder(_Event).decode


def resource_version_of(body: bytes | msgspec.Raw) -> str:
    return _decode_object(body).metadata.resource_version


def is_older(version: str, other: str) -> bool:
    """Whether `version` precedes `other`. Resource versions of one collection are decimal numbers."""
    return (len(version), version) < (len(other), other)


class Informer(Generic[T]):
    """Keeps a local cache of one Kubernetes collection, and calls its listeners on each change."""

    def __init__(
        self,
        api: Api,
        path: str,
        read: Callable[[msgspec.Raw], T | None],
        *,
        query: Mapping[str, str] | None = None,
        metadata_only: bool = False,
    ) -> None:
        """Sets up an empty cache. `read` reduces an object to what is kept, or returns None to leave it out."""
        self.name = path.rpartition("/")[2]
        self.items: dict[str, T] = {}
        self.listeners: list[Callable[[str, T | None, T | None], None]] = []
        self.synced = asyncio.Event()
        self.is_current = False
        self.listed_at = 0.0
        """When the last list ended. An object created and deleted before then may never have been seen."""
        self.refusal = ""
        """The error message while the API server forbids the list or the watch, or lacks the kind. Else empty."""
        self.state_listeners: list[Callable[[], None]] = []
        """Called when `synced` or `refusal` may have changed."""
        self._is_answered = asyncio.Event()
        self._api = api
        self._path = path
        self._read = read
        self._query = dict(query or {})
        self._accept_list = METADATA_ONLY_LIST if metadata_only else JSON
        self._accept_watch = METADATA_ONLY if metadata_only else JSON
        self._version = ""

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        failures = 0
        LOOP_ERRORS.labels("informer")
        while True:
            started = loop.time()
            try:
                if not self._version:
                    await self._list()
                await self._watch(self._version, WATCH_SECONDS + random.randrange(WATCH_SECONDS // 4 + 1), self._handle)
            except (ApiError, msgspec.DecodeError) as error:
                if not isinstance(error, ApiError) or error.status == 410 or "Too large resource version" in str(error):
                    self._version = ""
                if isinstance(error, ApiError) and error.status in (403, 404):
                    self.refusal = str(error)
                    self._state_changed()
                LOOP_ERRORS.labels("informer").inc()
                log.warning("a watch broke and will be opened again", collection=self.name, error=str(error))
            finally:
                self.is_current = False
            failures = 0 if loop.time() - started > WATCH_SECONDS / 2 else failures + 1
            if failures:
                await asyncio.sleep(doubling(0.25, failures, 15) * random.uniform(0.8, 1.2))

    async def listed_or_refused(self, patience: float | None = None) -> None:
        """Waits for the first list, until the API server says that there will be none or `patience` seconds pass."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._is_answered.wait()

    @property
    def is_readable(self) -> bool:
        return self.synced.is_set() and not self.refusal

    def _state_changed(self) -> None:
        self._is_answered.set()
        notify(self.state_listeners)

    async def confirm(self) -> bool:
        """Checks that `items` has every change made before this call.

        A watch that has gone silent still looks open, so this opens a second one to compare with.
        """
        if not self._version:
            return False
        newest = self._version

        def note(line: bytes) -> None:
            nonlocal newest
            if line and (event := _checked_event(line)).type != "BOOKMARK":
                newest = resource_version_of(event.object)

        try:
            async with asyncio.timeout(CONFIRM_TIMEOUT):
                await self._watch(newest, 1, note)
                while is_older(self._version, newest) or not self.is_current:
                    await asyncio.sleep(0.05)
        except (ApiError, msgspec.DecodeError, TimeoutError):
            return False
        return True

    async def _list(self) -> None:
        unlisted = set(self.items)
        async for page in pages(self._api, self._path, self._query, self._accept_list):
            for item in page.items or ():
                unlisted.discard(self._store(_decode_object(item).metadata, item))
        for key in unlisted:
            self._set(key, None)
        self._version = page.metadata.resource_version
        self.listed_at = asyncio.get_running_loop().time()
        self.synced.set()
        self._state_changed()

    async def _watch(self, version: str, seconds: int, on_line: Callable[[bytes], None]) -> None:
        query = {
            "watch": "1",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        await self._api.watch(
            self._path,
            self._query | query,
            accept=self._accept_watch,
            timeout=seconds + SILENCE_MARGIN,
            on_line=on_line,
        )

    def _handle(self, line: bytes) -> None:
        if not line:
            self.is_current = True
            if self.refusal:
                self.refusal = ""
                self._state_changed()
            return
        event = _checked_event(line)
        metadata = _decode_object(event.object).metadata
        if event.type != "BOOKMARK":
            self._store(metadata, None if event.type == "DELETED" else event.object)
        self._version = metadata.resource_version

    def _store(self, metadata: _WatchedMetadata, body: msgspec.Raw | None) -> str:
        key = f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name
        try:
            self._set(key, None if body is None else self._read(body))
        except (msgspec.DecodeError, ValueError) as error:
            log.warning("skipped an object that does not decode", collection=self.name, object=key, error=str(error))
        return key

    def _set(self, key: str, new: T | None) -> None:
        old = self.items.get(key)
        if new == old:
            return
        if new is None:
            del self.items[key]
        else:
            self.items[key] = new
        self._announce(key, old, new)

    def revise(self, revised: Callable[[T], T]) -> None:
        """Brings the items up to date with something other than their objects, which `read` has also looked at."""
        for key, item in list(self.items.items()):
            self._set(key, revised(item))

    def announce_again(self, key: str) -> None:
        self._announce(key, self.items.get(key), self.items.get(key))

    def _announce(self, key: str, old: T | None, new: T | None) -> None:
        for listener in tuple(self.listeners):
            try:
                listener(key, old, new)
            except Exception as error:
                LOOP_ERRORS.labels("informer").inc()
                log.exception("could not handle a change", error, collection=self.name, object=key)


def _checked_event(line: bytes) -> _Event:
    event = _decode_event(line)
    if event.type == "ERROR":
        status = msgspec.json.decode(event.object, type=ApiStatus)
        raise ApiError(status.code, f"{status.code} {status.message}")
    return event
