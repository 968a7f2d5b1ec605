"""Keeps a mirror that is being deleted until nothing depends on it."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from kuik.copies.deletion import CleanupMode
from kuik.credentials.order import CredentialOrder
from kuik.images.naming import is_cluster_tag, repository_key
from kuik.images.reference import Reference
from kuik.resources.conditions import Problem
from kuik.resources.model import Mirror, Resource
from kuik.runtime.backoff import doubling
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import TaskOwner
from mirror.cache_health import CacheHealth
from mirror.cleanup.dependents import Dependents, RunningCopy, way_out
from mirror.cleanup.problems import CleanupProblems
from mirror.cleanup.recorded import RecordedRepositories
from mirror.cleanup.sweeper import Sweeper, SweepResult
from mirror.finalizers import POSTPONED_FOR, has_finalizer, set_finalizer
from mirror.imagemirror.wakeups import Wakeups
from mirror.lease import LeaderApi
from mirror.reporting.reporter import Reporter

_PODS_RUNNING = "PodsRunningCopies"
_OTHER_MIRROR = "OtherMirrorSharesRepository"
# No event says that one of several workloads has left a copy, so their list is made again on a timer.
_LONGEST_WAITS = {_OTHER_MIRROR: 10, _PODS_RUNNING: 30}
_OR_KEEP = "or set cleanup.onDelete: Keep to leave the tags"

log = Logger("mirror")


@dataclass(eq=False)
class Finalizer:
    """Puts the finalizer on a mirror, and takes it off once a deleted mirror's copies, pods and purge are done."""

    _resource: Resource
    _api: LeaderApi
    _recorded: RecordedRepositories
    _sweeper: Sweeper
    _dependents: Dependents
    _running_copies: Collection[asyncio.Task[Any]]
    _problems: CleanupProblems
    _health: CacheHealth
    _order: CredentialOrder
    _wakeups: Wakeups
    _tasks: TaskOwner
    _reporter: Reporter

    def __post_init__(self) -> None:
        self._announced = {condition.reason for condition in self._resource.status.conditions}
        self._purge: asyncio.Task[SweepResult] | None = None

    def update(self, resource: Resource) -> None:
        old = self._resource
        self._resource = resource
        if (old.spec_version, old.metadata.finalizers) != (resource.spec_version, resource.metadata.finalizers):
            self._wakeups.finalizer.wake()
        # Going back to `Keep` must not wait for a destination that hangs.
        if self._purge and self._recorded.settings.mode is not CleanupMode.PURGE:
            self._purge.cancel()

    def runs_changed(self) -> None:
        blocked = self._problems.deletion_blocked
        if blocked and blocked.reason == _PODS_RUNNING:
            self._wakeups.finalizer.wake()

    async def run(self) -> None:
        while not self._resource.metadata.deletion_timestamp:
            if not has_finalizer(self._resource):
                await set_finalizer(self._api, self._resource, present=True)
            await self._wakeups.finalizer.wait()
        if has_finalizer(self._resource):
            await self._wait_until_free()
            await set_finalizer(self._api, self._resource, present=False)
            log.info("let a deleted mirror go", resource=self._resource.key)

    async def _wait_until_free(self) -> None:
        if self._running_copies:
            self._report(_blocked("CopiesInFlight", "Waiting for the running copies to end. copy.timeout bounds them"))
            await asyncio.wait(self._running_copies)
        attempts = 0
        while (obstacle := await self._try_to_finish()) is not SweepResult.DONE:
            if isinstance(obstacle, Problem):
                attempts += 1
                self._report(obstacle)
                await self._wakeups.finalizer.wait(doubling(10, attempts, _LONGEST_WAITS.get(obstacle.reason, 1800)))
            else:
                await self._wakeups.finalizer.wait(POSTPONED_FOR)
        self._problems.deletion_blocked = None

    async def _try_to_finish(self) -> Problem | SweepResult:
        """Returns what stands in the way, or DONE."""
        if not await self._health.confirm():
            return SweepResult.POSTPONED
        if copies := self._copies_that_pods_run():
            return _blocked(_PODS_RUNNING, way_out(self._dependents.of(copies), copies))
        if self._recorded.settings.mode is not CleanupMode.PURGE and (purging := self._sharers(CleanupMode.PURGE)):
            message = f"Waiting for {purging} to delete its tags. It shares a repository, and would take these too"
            return _blocked(_OTHER_MIRROR, message)
        if (
            self._recorded.settings.mode is not CleanupMode.PURGE
            or self._recorded.all.identity.is_foreign
            or not self._recorded.names
        ):
            return SweepResult.DONE
        mirror = self._resource.policy
        assert isinstance(mirror, Mirror)
        if problem := await self._order.problem_with(mirror.manage_auth, mirror.host):
            return _blocked("ManageCredentialUnreadable", f"{problem.message}. Restore it, {_OR_KEEP}")
        self._purge = self._tasks.spawn("finalizer", self._sweeper.purge())
        await asyncio.wait([self._purge])
        result = SweepResult.POSTPONED if self._purge.cancelled() else self._purge.result()
        if result in (SweepResult.FAILED, SweepResult.REFUSED):
            return _blocked("DestinationRefusedDeletion", f"{self._problems.last_error}. Fix the registry, {_OR_KEEP}")
        if result is SweepResult.ASKING_SOURCES:
            message = "keepLastCopy is asking the sources, and will leave the tags that none has"
            return _blocked("CheckingLastCopies", f"{message}. Wait, {_OR_KEEP}")
        if result is SweepResult.BLOCKED:
            invalid = self._sharers(CleanupMode.UNKNOWN)
            return _blocked(_OTHER_MIRROR, f"{invalid} shares a repository and does not work. Fix it, {_OR_KEEP}")
        if result is SweepResult.DONE and (kept := self._sweeper.last_copies_kept):
            self._warn_of_last_copies(kept, mirror)
        return result

    def _warn_of_last_copies(self, kept: int, mirror: Mirror) -> None:
        note = (
            f"keepLastCopy leaves {kept} of this cluster's tags at {mirror.path}, since no source is known to have "
            "them. `kuik prune` sees only the copies of mirrors that exist, so delete them with the registry's tools"
        )
        self._reporter.emit("LastCopiesKept", note, warning=True)
        log.warning("a deleted mirror leaves last copies", resource=self._resource.key, count=kept)

    def _sharers(self, mode: CleanupMode) -> str:
        """The names of the mirrors in one mode that share a repository with this one."""
        everything = self._recorded.all
        sharers = {mirror for key in everything.keys_of(self._resource.key) for mirror in everything[key].mirrors}
        return ", ".join(sorted(mirror for mirror in sharers if everything.settings[mirror].mode is mode))

    def _copies_that_pods_run(self) -> set[RunningCopy]:
        """Returns the copies whose pods this mirror must wait for.

        If another mirror of the repository stays, only the pods that this mirror routed count.
        """
        found = set()
        staying = self._recorded.all.staying()
        for name in self._recorded.names:
            reference = Reference(*name.split("/", 1))
            repository = self._recorded.use(reference)
            is_alone = repository.mirrors.isdisjoint(staying)
            for run in repository.pod_runs:
                is_copy = not run.tag or is_cluster_tag(run.tag, self._recorded.all.identity.id)
                if is_copy and (is_alone or run.by == self._resource.key):
                    found.add((repository_key(reference), run))
        return found

    def _report(self, problem: Problem) -> None:
        self._problems.deletion_blocked = problem
        self._reporter.status_changed()
        if problem.reason not in self._announced:
            log.info("a mirror's deletion waits", resource=self._resource.key, reason=problem.reason)
            if problem.reason == _PODS_RUNNING:
                self._reporter.emit("WaitingForPods", problem.message)
        self._announced = {problem.reason}


def _blocked(reason: str, message: str) -> Problem:
    return Problem("DeletionBlocked", reason, message)
