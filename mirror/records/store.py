"""The records as this leader knows them to be. Changing one is immediate, and the writer follows."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from kuik.copies.privacy import is_private_and_on_offer
from kuik.copies.records import summarised, without_entries
from kuik.images.naming import is_anchor_tag, repository_of_copy
from kuik.resources.copies import CopyRecord, MirrorEntry
from kuik.resources.model import Mirror

OnChange = Callable[[CopyRecord | None, CopyRecord | None], None]


class RecordStore:
    """Holds the record of each copy, by its `copy_key`.

    A record lasts while some mirror has an entry in it, or while it is all that says that an image on offer is private.
    """

    def __init__(self) -> None:
        self.listeners: list[OnChange] = []
        """Each gets a record as it was and as it is."""
        self.private: set[str] = set()
        """The keys of the records of private images."""
        self._records: dict[str, CopyRecord] = {}
        self._by_repository: dict[str, list[str]] = {}

    def __iter__(self) -> Iterator[CopyRecord]:
        return iter(list(self._records.values()))

    def get(self, key: str) -> CopyRecord | None:
        return self._records.get(key)

    def in_repository(self, repository: str) -> list[CopyRecord]:
        return [self._records[key] for key in self._by_repository.get(repository, ())]

    def anchors_in(self, repository: str) -> list[CopyRecord]:
        keys = self._by_repository.get(repository, ())
        return [self._records[key] for key in keys if is_anchor_tag(key[len(repository) + 1 :])]

    def of_mirror(self, mirror: str) -> list[CopyRecord]:
        return [each for each in self._records.values() if each.entries_of(mirror)]

    def load(self, records: Iterable[CopyRecord]) -> None:
        """Takes stored records in place of those that it has of the same copies."""
        for record in records:
            self._set(record.copy, record)

    def change(self, key: str, **fields: Any) -> None:
        """Changes a record, if there is one."""
        record = self._records.get(key)
        if record and (changed := replace(record, **fields)) != record:
            self._set(key, summarised(changed))

    def set_entry(self, key: str, entry: MirrorEntry, **fields: Any) -> None:
        """Puts a mirror's entry in a record, which is made if there is none. One with an origin ends an orphan."""
        record = self._records.get(key) or CopyRecord(copy=key)
        others = (
            each for each in record.mirrors if each.mirror != entry.mirror or each.origin not in ("", entry.origin)
        )
        entries = tuple(sorted((*others, entry), key=lambda each: (each.mirror, each.origin)))
        self._set(key, summarised(replace(record, mirrors=entries, **fields)))

    def remove_entries(self, key: str, is_removed: Callable[[MirrorEntry], bool]) -> None:
        if record := self._records.get(key):
            rest = without_entries(record, is_removed)
            self._set(key, rest if rest.mirrors else None)

    def leave(self, key: str, is_removed: Callable[[MirrorEntry], bool]) -> None:
        """Removes entries from the record of a private image that is still on offer, which must stay known."""
        self._set(key, without_entries(self._records[key], is_removed))

    def keep_only(self, names: Collection[str], mirrors: Collection[Mirror]) -> None:
        """Removes the entries of all mirrors but those named. `mirrors` are the valid ones among them."""
        for record in self:
            if not record.mirrors or any(each.mirror not in names for each in record.mirrors):
                remove = self.leave if is_private_and_on_offer(record, mirrors) else self.remove_entries
                remove(record.copy, lambda entry: entry.mirror not in names)

    def remove(self, key: str) -> None:
        self._set(key, None)

    def _set(self, key: str, new: CopyRecord | None) -> None:
        old = self._records.get(key)
        if new == old:
            return
        repository = repository_of_copy(key)
        if new is None:
            del self._records[key]
            self._by_repository[repository].remove(key)
            if not self._by_repository[repository]:
                del self._by_repository[repository]
        else:
            self._records[key] = new
            if old is None:
                self._by_repository.setdefault(repository, []).append(key)
        if new and new.needs_login:
            self.private.add(key)
        else:
            self.private.discard(key)
        for listener in tuple(self.listeners):
            listener(old, new)
