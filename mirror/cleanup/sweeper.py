"""The sweep: lists each recorded repository, notes the orphans, and deletes what the rule allows."""

import dataclasses
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from msgspec.structs import replace

from kuik.copies.deletion import Observation, RepositorySnapshot, deletion_of, needing_a_source
from kuik.images.naming import copy_key, is_cluster_tag, repository_key
from kuik.images.reference import Reference, reference_or_none
from kuik.registry.errors import NotSent, RegistryError
from kuik.registry.placeholder import is_placeholder
from kuik.registry.repository import Repository
from kuik.registry.tree import read_tree
from kuik.registry.trimming import source_digest_of
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from mirror.cache_health import CacheHealth
from mirror.cleanup.deleter import TagDeleter
from mirror.cleanup.inquiry import DueCopy
from mirror.cleanup.last_copies import LastCopies
from mirror.cleanup.problems import CleanupProblems
from mirror.cleanup.recorded import RecordedRepositories
from mirror.cleanup.repository import TagListing
from mirror.cleanup.requests import PruneRequests
from mirror.records.survey import TagSurvey
from mirror.records.writer import RecordWriter
from mirror.reporting.reporter import Reporter

log = Logger("cleanup")


class SweepResult(Enum):
    """How the sweep of one repository ended."""

    DONE = auto()
    POSTPONED = auto()
    """The caches are not current, or the repository is busy."""
    REFUSED = auto()
    """The registry refuses deletions, and the next try must wait."""
    FAILED = auto()
    BLOCKED = auto()
    """A mirror whose wants are unknown records the repository."""
    OBSERVING = auto()
    """Tags are past their retention, and have not been seen unused for long enough."""
    ASKING_SOURCES = auto()
    """Tags are due, and `keepLastCopy` has yet to hear from their sources."""


@dataclass(eq=False)
class Sweeper:
    """Deletes the tags of one mirror that nothing needs any more."""

    _recorded: RecordedRepositories
    _open_repository: Callable[[Reference], Awaitable[Repository]]
    _survey: TagSurvey
    _record_writer: RecordWriter
    _last_copies: LastCopies
    _requests: PruneRequests
    _problems: CleanupProblems
    _health: CacheHealth
    _has_lease: Callable[[], bool]
    _clock: Clock
    _reporter: Reporter

    def __post_init__(self) -> None:
        self._deleter = TagDeleter(self._recorded, self._health, self._reporter)
        self._results: dict[str, SweepResult] = {}
        self._surveyed: set[str] = set()
        """The repositories whose tags have been checked in this scan."""

    @property
    def last_copies_kept(self) -> int:
        return self._last_copies.kept

    async def survey(self) -> None:
        """Only brings the records in line with each repository's tags, for a mirror that deletes none."""
        self._surveyed.clear()
        for repository in self._in_order(self._recorded.names):
            shared = self._recorded.use(repository)
            if shared.locks.users:
                continue
            try:
                async with shared.locks.hold():
                    destination = await self._open_repository(repository)
                    await self._survey_tags(
                        repository, destination, TagListing(frozenset(await destination.list_tags()))
                    )
            except RegistryError as error:
                log.debug("could not list tags", image=str(repository), resource=self._reporter.key, error=str(error))

    async def sweep(self) -> None:
        self._results = {}
        self._surveyed.clear()
        await self._sweep_each(self._recorded.names)

    async def sweep_unfinished(self) -> None:
        """Sweeps again the repositories whose sweep did not end, and those that a source has answered for."""
        unfinished = {SweepResult.POSTPONED, SweepResult.REFUSED}
        if self._clock.monotonic() >= self._problems.next_sweep_at:
            unfinished.add(SweepResult.FAILED)
        names = {
            name for name, result in self._results.items() if result in unfinished
        } | self._last_copies.newly_served
        self._last_copies.newly_served.clear()
        await self._sweep_each(list(names))

    async def sweep_requested(self, *, is_new: bool) -> None:
        """Sweeps the repositories in which a user has asked for a deletion."""
        if is_new:
            self._problems.retry_at = 0.0  # The user may just have fixed the registry.
        requested = self._requests.repositories()
        for repository in self._in_order(self._recorded.names):
            if repository_key(repository) in requested:
                await self._try_sweep(repository, purge=False)
                self._reporter.status_changed()

    async def purge(self) -> SweepResult:
        """Deletes the tags of a deleted mirror whatever their age, and stops at the first obstacle."""
        self._problems.retry_at = 0.0  # The finalizer does its own waiting.
        overall = SweepResult.DONE
        for repository in self._in_order(self._recorded.names):
            result = await self._try_sweep(repository, purge=True)
            if result is SweepResult.ASKING_SOURCES:
                overall = result
            elif result is not SweepResult.DONE:
                return result
        return overall

    def seconds_until_retry(self, postponed_for: float) -> float | None:
        """When `sweep_unfinished` should run, if there is anything for it to do."""
        results = set(self._results.values())
        now = self._clock.monotonic()
        if SweepResult.REFUSED in results:
            return max(self._problems.retry_at - now, 0) + 0.01
        if self._last_copies.newly_served:
            return 0.01
        if SweepResult.POSTPONED in results:
            return postponed_for
        return max(self._problems.next_sweep_at - now, 0) + 0.01 if SweepResult.FAILED in results else None

    async def _sweep_each(self, names: list[str]) -> None:
        for repository in self._in_order(names):
            self._results[repository.repository] = await self._try_sweep(repository, purge=False)
        if any(self._results[name] is SweepResult.FAILED for name in names):
            self._problems.record_failed_sweep(self._clock.monotonic())
        elif all(result in (SweepResult.DONE, SweepResult.ASKING_SOURCES) for result in self._results.values()):
            self._problems.clear_failures()
        self._reporter.status_changed()

    def _in_order(self, names: list[str]) -> list[Reference]:
        return sorted((Reference(*name.split("/", 1)) for name in names), key=self._problems.turn_of)

    async def _try_sweep(self, repository: Reference, *, purge: bool) -> SweepResult:
        if repository.repository not in self._recorded:
            return SweepResult.DONE
        shared = self._recorded.use(repository)
        # A copy keeps the lock for as long as it takes, and the other repositories must not wait for that.
        if shared.locks.users:
            return SweepResult.POSTPONED
        async with shared.locks.hold():
            try:
                return await self._sweep(repository, purge)
            except RegistryError as error:
                self._problems.last_error = str(error)
                log.warning(
                    "skipped a repository", image=str(repository), resource=self._reporter.key, error=str(error)
                )
                return SweepResult.FAILED

    async def _sweep(self, repository: Reference, purge: bool) -> SweepResult:
        shared = self._recorded.use(repository)
        await self._record_writer.flush_new()
        if obstacle := _obstacle_in(self._snapshot(repository, TagListing(frozenset()), purge)):
            return obstacle
        destination = await self._open_repository(repository)
        listing = await self._list(repository, destination, purge)
        await self._survey_tags(repository, destination, listing)
        await self._record_writer.flush_new()
        snapshot = self._snapshot(repository, listing, purge)
        if obstacle := _obstacle_in(snapshot):
            return obstacle
        if not purge:
            for tag in shared.update_pending(snapshot, self._clock.now()):
                self._announce_orphan(replace(repository, tag=tag))
        await self._ask_sources(repository, destination, self._snapshot(repository, listing, purge))
        snapshot = self._snapshot(repository, listing, purge)
        if obstacle := _obstacle_in(snapshot):
            return obstacle
        result = SweepResult.DONE
        if _waits_for_observation(snapshot):
            result = SweepResult.OBSERVING
        elif self._last_copies.is_waiting(repository.repository):
            result = SweepResult.ASKING_SOURCES
        for stored in self._due(repository, snapshot):
            if self._clock.monotonic() < self._problems.retry_at:
                return SweepResult.REFUSED
            try:
                await self._deleter.delete(destination, stored, partial(self._snapshot, stored, listing, purge))
                self._problems.record_success(stored)
                listing = listing._replace(tags=listing.tags - {stored.tag})
            except NotSent:
                return SweepResult.POSTPONED
            except RegistryError as error:
                self._announce_failure(stored, error)
                is_refused = self._clock.monotonic() < self._problems.retry_at
                result = SweepResult.REFUSED if is_refused else SweepResult.FAILED
        for tag in snapshot.requested.keys() - snapshot.listed:
            stored = replace(repository, tag=tag)
            await self._deleter.forget_if_gone(destination, stored, partial(self._snapshot, stored, listing, purge))
        if listing.tags != snapshot.listed and not self._own_tags(listing):
            # Nothing visits a forgotten repository again, so the registry must say that the last tag is gone.
            listing = TagListing(frozenset(await destination.list_tags()))
        is_in_use = shared.has_tags_of(self._recorded.mirror_key) or self._survey.has_records_in(repository)
        if not self._own_tags(listing) and not is_in_use:
            self._last_copies.set_due(repository.repository, {})
            self._recorded.forget(repository)
        return result

    async def _survey_tags(self, repository: Reference, destination: Repository, listing: TagListing) -> None:
        tags = self._own_tags(listing) - self._snapshot(repository, listing, False).earlier
        await self._survey.run(repository, destination, tags, is_new_scan=repository.repository not in self._surveyed)
        self._surveyed.add(repository.repository)

    async def _ask_sources(self, repository: Reference, destination: Repository, snapshot: RepositorySnapshot) -> None:
        due = {}
        for tag in needing_a_source(snapshot):
            stored = replace(repository, tag=tag)
            record = self._recorded.all.records.get(copy_key(stored))
            origin = reference_or_none(record.origin) if record else None
            if manifest := await destination.find_manifest(tag):
                due[stored] = DueCopy(origin, source_digest_of(manifest), is_placeholder(manifest))
            else:
                # The tag is listed, so this 404 proves nothing.
                due[stored] = DueCopy(origin, record.content.source_digest if record and record.content else "")
        self._last_copies.set_due(repository.repository, due)

    async def _list(self, repository: Reference, destination: Repository, purge: bool) -> TagListing:
        """Lists the tags, and reads what they point at if the rule will need that."""
        listing = TagListing(frozenset(await destination.list_tags()))
        snapshot = self._snapshot(repository, listing, purge)
        ours = self._own_tags(listing)
        if not snapshot.needs_contents or ours <= snapshot.wanted:
            return listing
        relevant = listing.tags if snapshot.requested else ours | (listing.tags & snapshot.running)
        # A tag that cannot be read is left out, and the rule then takes it to hold anything.
        contents = {tag: found for tag in relevant if (found := await _contents_of(destination, tag))}
        return TagListing(listing.tags, contents)

    def _own_tags(self, listing: TagListing) -> set[str]:
        return {tag for tag in listing.tags if is_cluster_tag(tag, self._recorded.all.identity.id)}

    def _due(self, repository: Reference, snapshot: RepositorySnapshot) -> list[Reference]:
        due = (replace(repository, tag=tag) for tag in snapshot.listed if deletion_of(snapshot, tag))
        return sorted(due, key=self._problems.turn_of)

    def _snapshot(self, repository: Reference, listing: TagListing, purge: bool) -> RepositorySnapshot:
        shared = self._recorded.use(repository)
        now = self._clock.monotonic()
        observation = Observation(
            caches_are_current=self._health.allows_deletion,
            has_lease=self._has_lease(),
            owns_cluster_id=not self._recorded.all.identity.is_foreign,
            has_all_records=self._record_writer.has_all_records,
            observed_for=now - max(self._health.gapless_since, self._recorded.all.watched_since(shared)),
        )
        served = self._last_copies.served_tags(repository.repository)
        requested = self._requests.digests_in(repository)
        return shared.snapshot(
            self._recorded.mirror_key, listing, observation, now, purge=purge, served=served, requested=requested
        )

    def _announce_orphan(self, stored: Reference) -> None:
        log.info("found an orphan tag", image=str(stored), resource=self._reporter.key)
        note = f"No mirror uses {stored}: it will be deleted after the retention, unless it is kept as a last copy"
        self._reporter.emit("OrphanTagFound", note, warning=True)

    def _announce_failure(self, stored: Reference, error: RegistryError) -> None:
        log.warning("could not delete a tag", image=str(stored), resource=self._reporter.key, error=str(error))
        if self._problems.record_failure(stored, error, self._clock.monotonic()):
            self._reporter.emit("ImageDeletionFailed", f"{stored}: {error}", warning=True)


def _obstacle_in(snapshot: RepositorySnapshot) -> SweepResult | None:
    if not snapshot.observation.is_reliable:
        return SweepResult.POSTPONED
    return SweepResult.BLOCKED if snapshot.is_blocked else None


def _waits_for_observation(snapshot: RepositorySnapshot) -> bool:
    observed = dataclasses.replace(snapshot, observation=snapshot.observation._replace(observed_for=math.inf))
    return any(deletion_of(observed, tag) and not deletion_of(snapshot, tag) for tag in snapshot.unused_for)


async def _contents_of(destination: Repository, tag: str) -> tuple[str, ...]:
    """A tag's digest, then those of its children."""
    top = await destination.find_manifest(tag)
    if top is None:
        return ()
    tree = await read_tree(destination, top)
    return (*tree.manifests, *tree.missing)
