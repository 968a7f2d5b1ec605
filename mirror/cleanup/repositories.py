"""The repositories of all mirrors of the cluster."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import TTLCache

from kuik.copies.deletion import CleanupMode, CleanupSettings, Deletion
from kuik.images.cluster_id import ClusterIdentity
from kuik.images.naming import repository_key
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.facts import CLUSTER, RUNS
from kuik.inventory.index import UsageIndex
from kuik.runtime.clock import Clock
from mirror.cleanup.repository import SharedRepository
from mirror.records.store import RecordStore


class MirrorListener(NamedTuple):
    """What a mirror wants to hear about the repositories that it shares."""

    on_change: Callable[[], None]
    on_deletion: Callable[[Reference, Deletion], None]
    """Called when a request to delete may have landed."""
    on_withdrawal: Callable[[Reference], None]
    """Called when a tag that a user has pruned is gone."""


@dataclass(eq=False)
class Repositories:
    """Gives every mirror that writes to a repository the same SharedRepository."""

    identity: ClusterIdentity
    _usage: UsageIndex
    records: RecordStore
    _clock: Clock

    def __post_init__(self) -> None:
        self.settings: dict[str, CleanupSettings] = {}
        self._by_key: dict[str, SharedRepository] = {}
        self._listeners: dict[str, MirrorListener] = {}
        self._joined_at: dict[str, float] = {}
        self._just_deleted: TTLCache[tuple[str, str], str] = TTLCache(10_000, 600, timer=self._clock.monotonic)

    def join(self, mirror: str, settings: CleanupSettings, listener: MirrorListener) -> None:
        self.leave(mirror)
        self.settings[mirror] = settings
        self._listeners[mirror] = listener
        self._joined_at[mirror] = self._clock.monotonic()

    def set_settings(self, mirror: str, settings: CleanupSettings) -> None:
        self.settings[mirror] = settings
        for key in self.keys_of(mirror):
            self._by_key[key].publish_all()
        for other in self._listeners:
            self._notify(other)

    def block(self, mirror: str, recorded: Iterable[str]) -> None:
        """Stops all deletions in a mirror's repositories, while it is not known which tags the mirror wants."""
        self.settings[mirror] = CleanupSettings(CleanupMode.UNKNOWN)
        self._joined_at[mirror] = self._clock.monotonic()
        for name in recorded:
            if reference := reference_or_none(name):
                self.use(mirror, reference)

    def leave(self, mirror: str) -> None:
        """Forgets a mirror. Its tags become orphans for the others."""
        if mirror not in self.settings:
            return
        self._listeners.pop(mirror, None)
        for key in self.keys_of(mirror):
            self.stop_using(mirror, key)
        del self.settings[mirror]
        del self._joined_at[mirror]

    def use(self, mirror: str, stored: Reference) -> SharedRepository:
        """The repository of a reference, which the mirror uses from now on."""
        key = repository_key(stored)
        if key not in self._by_key:
            runs = self._usage.details(CLUSTER, RUNS, key)
            self._by_key[key] = SharedRepository(key, self.identity.id, self.settings, self.records, runs, self._notify)
        repository = self._by_key[key]
        if mirror not in repository.mirrors:
            repository.mirrors.add(mirror)
            repository.publish_all()
            for other in repository.mirrors:
                self._notify(other)
        return repository

    def stop_using(self, mirror: str, key: str) -> None:
        repository = self._by_key[key]
        repository.remove_mirror(mirror, self._clock.now())
        if not repository.mirrors:
            del self._by_key[key]

    def staying(self) -> set[str]:
        """The mirrors that work and are not being deleted."""
        return {
            mirror
            for mirror, settings in self.settings.items()
            if settings.mode is not CleanupMode.UNKNOWN and not settings.is_deleted
        }

    def keys_of(self, mirror: str) -> list[str]:
        return [key for key, repository in self._by_key.items() if mirror in repository.mirrors]

    def __getitem__(self, key: str) -> SharedRepository:
        return self._by_key[key]

    def watched_since(self, repository: SharedRepository) -> float:
        """Returns since when kuik has known which tags each mirror of a repository wants."""
        return max(self._joined_at[mirror] for mirror in repository.mirrors)

    def runs_changed(self, key: str, came_or_went: bool) -> None:
        if came_or_went and key in self._by_key:
            self._by_key[key].set_runs(self._usage.details(CLUSTER, RUNS, key), self._clock.now())

    def remember_digest(self, stored: Reference, digest: str) -> None:
        """Notes what a tag pointed at before its deletion. A pod admitted on a cached verdict may still come for it."""
        self._just_deleted[repository_key(stored), stored.tag] = digest

    def digest_before_deletion(self, stored: Reference) -> str:
        return self._just_deleted.get((repository_key(stored), stored.tag), "")

    def announce_deletion(self, stored: Reference, deletion: Deletion) -> None:
        for listener in self._listeners.values():
            listener.on_deletion(stored, deletion)

    def announce_withdrawal(self, stored: Reference) -> None:
        """Has all mirrors forget a pruned copy, so that none repairs it."""
        self._just_deleted.pop((repository_key(stored), stored.tag), None)
        for listener in self._listeners.values():
            listener.on_withdrawal(stored)

    def _notify(self, mirror: str) -> None:
        if listener := self._listeners.get(mirror):
            listener.on_change()
