"""Publishes one resource's status, metrics and readiness events. A status is written only when it changed."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client import Gauge

from kuik.cluster.api import JSON_PATCH, ApiError
from kuik.cluster.informer import is_older
from kuik.resources.capacity import capacity_problems, fit_status, problem_lists
from kuik.resources.conditions import READY, Problem, derive_conditions
from kuik.resources.model import Alternative, Mirror, Resource, read_resource
from kuik.resources.status import Condition, RoutingStatus, Status
from kuik.runtime.backoff import doubling
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import LOOP_ERRORS
from mirror.lease import LeaderApi
from mirror.reporting import metrics
from mirror.reporting.privacy import ImageLabels
from mirror.reporting.reporter import Reporter

GATHER_SECONDS = 1.0

log = Logger("status")


class Report(NamedTuple):
    """The status, problems and metric values that a controller reports for its resource."""

    status: Status
    """The status before any list is truncated, and without conditions."""
    problems: list[Problem]
    generation: int
    failed_hosts: Mapping[str, str] = {}
    figures: Mapping[Gauge, int] = {}
    """The values of the gauges that have no field in the status."""
    series: metrics.Gauges = {}
    """The same, for the gauges that have labels of their own."""


@dataclass(eq=False)
class StatusWriter:
    """Builds a resource's status after each change, and stores it if it differs from the stored one."""

    _api: LeaderApi
    _clock: Clock
    _reporter: Reporter
    _labels: ImageLabels
    stored: Resource
    """The newest version seen, from the watch or from a write."""
    _report: Callable[[], Awaitable[Report]]

    def __post_init__(self) -> None:
        self._published = self.stored.status

    def observe(self, resource: Resource) -> None:
        if is_older(self.stored.metadata.resource_version, resource.metadata.resource_version):
            self.stored = resource
            self._reporter.status_changed()

    async def run(self) -> None:
        failures = 0
        while True:
            await asyncio.sleep(doubling(GATHER_SECONDS, failures + 1, 30))
            await self._reporter.changes.wait(0)
            try:
                await self._write()
            except ApiError as error:
                failures += 1
                if error.status != 404:
                    LOOP_ERRORS.labels("status").inc()
                    log.warning("could not write a status", resource=self.stored.key, error=str(error))
            else:
                failures = 0
                await self._reporter.changes.wait()

    async def _write(self) -> None:
        report = await self._report()
        status = fit_status(report.status)
        if isinstance(policy := self.stored.policy, Alternative | Mirror) and isinstance(status, RoutingStatus):
            status = replace(status, rewrite_policy=policy.spec.rewrite_policy)
        before = self._published
        problems = report.problems + capacity_problems(status)
        now = self._clock.now().stamp
        status = replace(status, conditions=derive_conditions(problems, before.conditions, report.generation, now))
        self._published = status
        self._export(report, status, before)
        self._announce(_ready(before), _ready(status))
        if status != self.stored.status:
            await self._store(status)

    async def _store(self, status: Status) -> None:
        resource = self.stored
        # The `test` operation stops this status from being written to a new resource of the same name.
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": resource.metadata.uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        body = await self._api.patch(f"{resource.api_path}/status", patch, JSON_PATCH)
        written = read_resource(resource.kind, body)
        if self.stored is resource or not is_older(
            written.metadata.resource_version, self.stored.metadata.resource_version
        ):
            self.stored = written

    def _export(self, report: Report, status: Status, before: Status) -> None:
        figures: metrics.Gauges = {gauge: {(): value} for gauge, value in report.figures.items()}
        self._reporter.series.publish(
            metrics.gauges_of(report.status, status, report.failed_hosts, self._labels) | figures | report.series
        )
        for name in {*problem_lists(status), *status.truncated}:
            dropped = status.truncated.get(name, 0) - before.truncated.get(name, 0)
            self._reporter.series.count(metrics.LIST_DROPPED, name, amount=max(dropped, 0))

    def _announce(self, before: Condition | None, after: Condition | None) -> None:
        if after is None or (before.reason if before else "IsReady") == after.reason:
            return
        if after.status == "True":
            log.info("a resource is ready again", resource=self.stored.key)
            self._reporter.emit("ResourceReady", "The resource is ready again")
        else:
            log.error("a resource is not ready", resource=self.stored.key, reason=after.reason, error=after.message)
            self._reporter.emit("ResourceNotReady", f"{after.reason}: {after.message}", warning=True)


def _ready(status: Status) -> Condition | None:
    return next((condition for condition in status.conditions if condition.type == READY), None)
