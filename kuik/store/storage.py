"""All that changes a manifest or a tag, under the one lock that a collection takes too.

distribution checks that a manifest's parts are there as it stores it. So with the lock, a push either comes before a
collection, which then keeps its parts, or after it, and is refused if it has lost one. Reads and uploads take no lock.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

import msgspec

from kuik.images.cluster_id import ClusterIdentity
from kuik.registry.bundled_api import ImageAccess, KnownAccess
from kuik.registry.manifests import Manifest, digest_of
from kuik.registry.placeholder import EMPTY_BLOB
from kuik.runtime.errors import StartupError
from kuik.runtime.logs import Logger
from kuik.store.access_list import AccessList
from kuik.store.backend import Backend
from kuik.store.errors import Refusal, Unavailable
from kuik.store.notes import FORMAT, NOTE_TAG, OWN_REPOSITORY, StoreInfo, as_note, content_of
from kuik.store.space import Space
from kuik.store.tag_names import TagNames
from kuik.store.volume import StoreVolume

log = Logger("registry")


class Storage:
    """The manifests, tags and access lists of the registry. Its methods raise Refusal."""

    def __init__(self, backend: Backend, volume: StoreVolume | None, space: Space, identity: ClusterIdentity) -> None:
        self.backend = backend
        self.volume = volume
        self.space = space
        self.lock = asyncio.Lock()
        self._identity = identity

    async def open(self, *, is_writer: bool) -> TagNames:
        """Finds out which cluster has filled the storage. A writer makes it this cluster's."""
        info = await self._info()
        if info and info.format > FORMAT:
            raise StartupError(f"a later kuik has stored these images, in format {info.format}: upgrade again")
        # With a copied ID, the cluster that it was copied from may still be running.
        if is_writer and (info is None or (self._is_another_clusters(info) and not self._identity.is_foreign)):
            info = StoreInfo(FORMAT, info.tag_suffix if info else self._identity.id, self._identity.cluster_uid)
            async with self.lock:
                await self.write_note(OWN_REPOSITORY, info)
        if info is None:
            raise Unavailable("the storage is empty, and the first replica has yet to start")
        return TagNames(self._identity.id, info.tag_suffix)

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Holds the lock. That only orders this process's writes, so a second cluster on one bucket stops the first."""
        async with self.lock:
            if self.volume is None and (info := await self._info()) and self._is_another_clusters(info):
                raise Unavailable("another cluster has taken this bucket over: give each cluster a bucket of its own")
            yield

    async def put_manifest(self, repository: str, identifier: str, manifest: Manifest) -> None:
        async with self.writing():
            self.space.require(len(manifest.body))
            await self._put(repository, identifier, manifest)

    async def delete(self, repository: str, tag: str, digest: str) -> bool:
        """Deletes a tag, or a manifest with its tags. Returns false if it was not there."""
        async with self.writing():
            if digest:
                return await self.backend.delete_manifest(repository, digest)
            if self.volume is None:
                # kuik then points the tag at its placeholder, and deletes that.
                raise Refusal(405, "UNSUPPORTED", "on object storage, only a digest can be deleted")
            return await asyncio.to_thread(self.volume.delete_tag, repository, tag)

    async def access_list(self, repository: str) -> AccessList:
        note = await self.backend.manifest(repository, NOTE_TAG)
        return content_of(note, AccessList) if note else AccessList()

    async def known_access(self, repository: str, tag: str, digest: str) -> KnownAccess:
        access_list = await self.access_list(repository)
        others = () if access_list.access_to(tag, digest) else {each.digest for each in access_list.entries}
        with_it = [each for each in others if digest in await self.backend.parts_of(repository, each)]
        return access_list.known_access(tag, digest, with_it)

    async def change_access(self, repository: str, tag: str, digest: str, change: ImageAccess) -> None:
        async with self.writing():
            await self.update_access_list(repository, lambda old: old.changed(tag, digest, change))

    async def update_access_list(self, repository: str, update: Callable[[AccessList], AccessList]) -> None:
        """The caller holds the lock."""
        old = await self.access_list(repository)
        if (new := update(old)) != old:
            await self.write_note(repository, new)

    async def write_note(self, repository: str, content: msgspec.Struct) -> None:
        """The caller holds the lock."""
        note = as_note(content)
        self.space.require_for_note(len(note.body))
        await self.backend.put_blob(repository, digest_of(EMPTY_BLOB), EMPTY_BLOB)
        await self._put(repository, NOTE_TAG, note)

    async def repair(self, repository: str = "") -> None:
        """The caller holds the lock."""
        if self.volume and (repairs := await asyncio.to_thread(self.volume.repair, repository)):
            log.warning("repaired writes that were cut short", count=repairs)

    async def _put(self, repository: str, identifier: str, manifest: Manifest) -> None:
        if self.volume:
            # distribution would take what a failed write has left of this manifest for the whole.
            await asyncio.to_thread(self.volume.discard_if_corrupt, manifest.digest)
        try:
            await self.backend.put_manifest(repository, identifier, manifest)
        except Unavailable:
            with contextlib.suppress(OSError):
                await self.repair(repository)
            raise

    def _is_another_clusters(self, info: StoreInfo) -> bool:
        """Only a bucket has an owner. A volume has a lock, and must open even when it is too full for a note."""
        return self.volume is None and info.owner != self._identity.cluster_uid

    async def _info(self) -> StoreInfo | None:
        note = await self.backend.manifest(OWN_REPOSITORY, NOTE_TAG)
        return content_of(note, StoreInfo) if note else None
