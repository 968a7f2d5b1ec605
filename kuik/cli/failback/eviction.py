"""Evicts the pods of the workloads that may go back.

A workload is never short of more than one pod, and never loses its last. Each eviction follows a new check, and none
follows a replacement that failed. Only a node can prove that nodes reach an origin, so the first pod to return to each
host goes alone.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from kuik.cli.context.rights import is_about_the_user, missing_right
from kuik.cli.context.whole_pod import WholePod
from kuik.cli.failback.assessor import NO_CONTROLLER, Assessor, FallbackWorkload
from kuik.cli.failback.controllers import Family
from kuik.cli.failback.readiness import why_not_ready
from kuik.cli.failback.report import Obstacle, StayReason, WorkloadReport
from kuik.cluster.api import Api, ApiError
from kuik.documents.durations import format_duration
from kuik.resources.evictions import eviction_of
from kuik.resources.templates import template_path
from kuik.runtime.tasks import for_each

WORKLOADS_AT_ONCE = 4
POLL_INTERVAL = 1.0


def state_of_replacement(evicted: WholePod, before: Family, now: Family) -> Obstacle | None:
    """What is still wrong after an eviction, or None once the workload is fully ready again and on its origins."""
    if not now.controllers:
        return NO_CONTROLLER
    known = {pod.uid for pod in before.pods}
    for pod in now.pods:
        if pod.uid not in known and pod.fallbacks:
            image = next(iter(pod.fallbacks.values())).running
            return Obstacle(
                StayReason.REPLACEMENT_ON_FALLBACK, f"The new pod {pod.name} is on a fallback again: {image}"
            )
    if any(pod.uid == evicted.uid for pod in now.pods):
        lack = f"{evicted.name} has not ended"
    elif not template_path(now.controllers[0]) and _staying(now) < _staying(before):
        lack = "no new pod has come"
    else:
        lack = why_not_ready(now.controllers, now.pods)
    return Obstacle(StayReason.REPLACEMENT_NOT_READY, lack) if lack else None


def _staying(family: Family) -> int:
    return sum(not pod.is_terminating for pod in family.pods)


class Evictor:
    """Brings workloads back, and notes in their reports how far each got."""

    def __init__(self, api: Api, assessor: Assessor, timeout: float, tell: Callable[[str], None]) -> None:
        """`timeout` is for each wait: for a disruption budget, and for a replacement. `tell` gets each step."""
        self._api = api
        self._controllers = assessor.controllers
        self._assessor = assessor
        self._timeout = timeout
        self._tell = tell
        self._halt: Obstacle | None = None
        self._proven_hosts: set[str] = set()
        self._first_pod = asyncio.Lock()

    async def run(self, workloads: Sequence[FallbackWorkload]) -> None:
        """Brings the workloads back to their origins. Raises ApiError for a missing right, before any eviction."""
        for pod in {each.pods[0].namespace: each.pods[0] for each in workloads}.values():
            await self._request_eviction(pod, is_dry_run=True)
        await for_each(workloads, self._bring_back, at_once=WORKLOADS_AT_ONCE)

    async def _bring_back(self, workload: FallbackWorkload) -> None:
        report = workload.report
        for pod in workload.pods:
            try:
                obstacle = await self._replace(pod, report)
            except ApiError as error:
                obstacle = Obstacle(StayReason.UNKNOWN, f"The API server failed: {missing_right(error) or error}")
                self._halt_after(report)
            if obstacle:
                report.stop_at(obstacle)
                return
        report.state = "done"

    def _halt_after(self, report: WorkloadReport) -> None:
        message = f"Nothing more was evicted after the trouble with {report.workload}"
        self._halt = self._halt or Obstacle(StayReason.HALTED, message)

    async def _replace(self, pod: WholePod, report: WorkloadReport) -> Obstacle | None:
        """Tries to evict a pod until that is allowed, or the time is up."""
        now = asyncio.get_running_loop().time
        waited = 0.0
        while not self._halt:
            started = now()
            # The dry run keeps a long wait for a budget from sending any request to a registry.
            obstacle = await self._request_eviction(pod, is_dry_run=True)
            if obstacle is None:
                async with self._turn_of(pod):
                    started = now()
                    obstacle = self._halt or await self._check_and_evict(pod, report)
            may_pass = obstacle is not None and obstacle.reason in (StayReason.DISRUPTION_BUDGET, StayReason.NOT_READY)
            if obstacle is None or not may_pass:
                return obstacle
            limit = format_duration(self._timeout)
            if waited >= self._timeout:
                return obstacle._replace(message=f"{obstacle.message}. That did not change in {limit}")
            if not waited:
                self._tell(f"{report.workload} waits for up to {limit}. {obstacle.message}")
            await asyncio.sleep(min(POLL_INTERVAL, self._timeout))
            waited += now() - started
        return self._halt

    @contextlib.asynccontextmanager
    async def _turn_of(self, pod: WholePod) -> AsyncIterator[None]:
        if not _origin_hosts(pod) <= self._proven_hosts:
            async with self._first_pod:
                if not _origin_hosts(pod) <= self._proven_hosts:
                    yield
                    return
        yield

    async def _check_and_evict(self, listed: WholePod, report: WorkloadReport) -> Obstacle | None:
        family = await self._controllers.family_of(listed)
        pod = next((each for each in family.pods if each.uid == listed.uid), None)
        if family.controllers and (pod is None or pod.is_terminating or not pod.fallbacks):
            return None
        pod = pod or listed
        if obstacle := await self._assessor.obstacle(pod, family, asks_again=True):
            return obstacle
        # The other pods may have failed or gone while the registries were asked.
        obstacle = self._assessor.why_needed(pod, await self._controllers.family_of(pod))
        if obstacle := obstacle or self._halt or await self._request_eviction(pod, is_dry_run=False):
            return obstacle
        report.evicted.append(pod.name)
        self._tell(f"{report.workload}: evicted {pod.name} ({len(report.evicted)} of {len(report.pods)})")
        if obstacle := await self._await_replacement(pod, family):
            self._halt_after(report)
            return obstacle
        self._proven_hosts |= _origin_hosts(pod)
        return None

    async def _request_eviction(self, pod: WholePod, *, is_dry_run: bool) -> Obstacle | None:
        """Asks the Eviction API, and returns its refusal. The UID spares a newer pod of the same name."""
        eviction = eviction_of(pod.namespace, pod.name, uid=pod.uid)
        query = {"dryRun": "All"} if is_dry_run else {}
        try:
            await self._api.request("POST", f"{pod.path}/eviction", eviction, query=query)
        except ApiError as error:
            if is_about_the_user(error):
                raise
            if error.status == 429:
                look = f"kubectl get pdb -n {pod.namespace}"
                message = f"A PodDisruptionBudget does not allow the eviction of {pod.name}: see `{look}`"
                return Obstacle(StayReason.DISRUPTION_BUDGET, message)
            if error.status not in (404, 409):
                return Obstacle(StayReason.EVICTION_REFUSED, f"The eviction was refused: {error}")
            # Someone else has deleted or changed the pod, which the next look at its workload will show.
            return None if is_dry_run else Obstacle(StayReason.NOT_READY, f"The pod {pod.name} has just changed")
        return None

    async def _await_replacement(self, evicted: WholePod, before: Family) -> Obstacle | None:
        now = asyncio.get_running_loop().time
        deadline = now() + self._timeout
        while True:
            await asyncio.sleep(min(POLL_INTERVAL, self._timeout))
            obstacle = state_of_replacement(evicted, before, await self._controllers.family_of(evicted))
            if obstacle is None or obstacle.reason is not StayReason.REPLACEMENT_NOT_READY:
                return obstacle
            if now() >= deadline:
                waited = format_duration(self._timeout)
                return obstacle._replace(message=f"No replacement was ready after {waited}: {obstacle.message}")


def _origin_hosts(pod: WholePod) -> set[str]:
    return {use.origin.host for use in pod.fallbacks.values() if use.origin}
