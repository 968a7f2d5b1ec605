"""Builds the routing part of a status from the usage index."""

from typing import Any, TypeVar

from kuik.inventory.facts import CONCEDED, CONTAINERS, EXHAUSTED, FALLBACKS, PODS, STALE, Incident
from kuik.inventory.index import K, Table, UsageIndex
from kuik.inventory.live_pods import State
from kuik.resources.conditions import Problem
from kuik.resources.model import Resource
from kuik.resources.status import ContainerCounts, Exhausted, Fallback, PodCounts, Replaced, RoutingStatus
from kuik.runtime.clock import Clock
from mirror.failed_pulls import FailedPulls

E = TypeVar("E", bound=Exhausted)


ROUTING_TABLES: tuple[Table[Any, None], ...] = (PODS, CONTAINERS, FALLBACKS, EXHAUSTED, CONCEDED, STALE)


class RoutingReport:
    """Builds the routing part of a resource's status, and remembers when each incident began."""

    def __init__(self, usage: UsageIndex, failed_pulls: FailedPulls, clock: Clock, resource: Resource) -> None:
        saved = resource.status
        assert isinstance(saved, RoutingStatus)
        self._usage = usage
        self._failed_pulls = failed_pulls
        self._clock = clock
        self._owner = resource.key
        lists = {
            FALLBACKS: saved.active_fallbacks,
            EXHAUSTED: saved.no_alternatives,
            CONCEDED: saved.conceded_rewrites,
            STALE: saved.stale_rewrites,
        }
        self._since = {
            table: {_incident_of(entry): entry.since for entry in entries} for table, entries in lists.items()
        }

    def build(self) -> tuple[RoutingStatus, list[Problem]]:
        def count(table: Table[K, None], key: K) -> int:
            return self._usage.count(self._owner, table, key)

        containers = {state.name.lower(): count(CONTAINERS, state) for state in State}
        status = RoutingStatus(
            pods=PodCounts(tracked=count(PODS, "tracked"), rewritten=count(PODS, "rewritten")),
            containers=ContainerCounts(tracked=sum(containers.values()), **containers),
            active_fallbacks=self._entries(FALLBACKS, Fallback),
            no_alternatives=self._entries(EXHAUSTED, Exhausted),
            conceded_rewrites=self._entries(CONCEDED, Replaced),
            stale_rewrites=self._entries(STALE, Replaced),
            failed_pulls=self._failed_pulls.of(self._owner),
        )
        problems = []
        if rerouted := {each.image for each in status.active_fallbacks}:
            message = f"Images rerouted because their origin failed at the time: {len(rerouted)}. See activeFallbacks"
            problems.append(Problem("FallbackActive", "OriginUnavailable", message))
        if status.no_alternatives:
            message = (
                f"Images that pods wait for, and that no source had: {len(status.no_alternatives)}. See noAlternatives"
            )
            problems.append(Problem("AlternativesExhausted", "AllCandidatesFailed", message))
        if status.failed_pulls:
            message = (
                f"Candidates that cannot be pulled, and are tried last: {len(status.failed_pulls)}. See failedPulls"
            )
            problems.append(Problem("PullsFailing", "PullCheckFailed", message))
        return status, problems

    def _entries(self, table: Table[Incident, None], shape: type[E]) -> tuple[E, ...]:
        now = self._clock.now().stamp
        rows = self._usage.table(self._owner, table)
        known = self._since[table]
        since = {incident: known.get(incident) or now for incident in rows}
        self._since[table] = since
        return tuple(
            shape(pods=rows[incident].total(), since=since[incident], **_fields(incident))
            for incident in sorted(rows, key=lambda incident: (since[incident], incident))
        )


def _fields(incident: Incident) -> dict[str, Any]:
    return {name: value for name, value in incident._asdict().items() if value}


def _incident_of(entry: Exhausted) -> Incident:
    return Incident(*(getattr(entry, name, "") for name in Incident._fields))
