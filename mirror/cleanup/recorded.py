"""The repositories in which one mirror may have tags. Cleanup looks only there."""

from collections.abc import Iterator

from kuik.copies.deletion import CleanupSettings
from kuik.images.naming import repository_key
from kuik.images.paths import is_below
from kuik.images.reference import Reference, reference_or_none
from kuik.resources.model import Mirror
from kuik.resources.status import PendingDeletion
from mirror.cleanup.repositories import Repositories
from mirror.cleanup.repository import SharedRepository


class RecordedRepositories:
    """One mirror's side of the shared repositories: which it records, and what its status says about them."""

    def __init__(self, mirror: Mirror, repositories: Repositories) -> None:
        self.mirror_key = mirror.key
        self.all = repositories
        self._path = mirror.path
        self._recorded: dict[str, SharedRepository] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._recorded

    @property
    def names(self) -> list[str]:
        return sorted(self._recorded)

    @property
    def settings(self) -> CleanupSettings:
        return self.all.settings[self.mirror_key]

    def use(self, stored: Reference) -> SharedRepository:
        """The repository of a reference. From now on this mirror counts as one of its users."""
        return self.all.use(self.mirror_key, stored)

    def record(self, stored: Reference) -> None:
        if stored.repository not in self._recorded:
            self._recorded[stored.repository] = self.use(stored)

    def restore(self, names: tuple[str, ...]) -> None:
        """Records the repositories of a stored status, leaving out whatever is not below this mirror's path."""
        for name in names:
            reference = reference_or_none(name)
            if reference and reference.repository == name and is_below(name, self._path):
                self.record(reference)

    def forget(self, repository: Reference) -> None:
        self._recorded.pop(repository.repository, None)
        self.all.stop_using(self.mirror_key, repository_key(repository))

    def forget_expired(self, now: float, *, is_sweeping: bool) -> None:
        """Does the bookkeeping of a sweep for the repositories that this mirror does not sweep."""
        recorded = set(self._recorded.values())
        for key in self.all.keys_of(self.mirror_key):
            repository = self.all[key]
            if is_sweeping and repository in recorded:
                continue
            repository.forget_expired(self.mirror_key, now)
            if repository not in recorded and not repository.has_tags_of(self.mirror_key):
                self.all.stop_using(self.mirror_key, key)

    def pending_deletions(self) -> Iterator[PendingDeletion]:
        for name, repository in self._recorded.items():
            for tag, origin, since in repository.pending(self.mirror_key):
                yield PendingDeletion(ref=f"{name}:{tag}", origin=origin, unused_since=since.stamp)

    def own_tags(self) -> Iterator[str]:
        for name, repository in self._recorded.items():
            for tag in repository.own_tags(self.mirror_key):
                yield f"{name}:{tag}"
