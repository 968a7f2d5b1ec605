"""Finds the workloads that run on a fallback, and decides which of them may go back."""

from collections import defaultdict
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kuik.cli.context.concurrency import map_concurrently
from kuik.cli.context.replacement import WHY_NO_FAILBACK, Irreplaceable, why_irreplaceable
from kuik.cli.context.snapshot import ClusterSnapshot, InvalidRequest
from kuik.cli.context.subjects import refuse_unknown_namespace
from kuik.cli.context.temporary_pods import admitted_or_refused
from kuik.cli.context.whole_pod import WholePod
from kuik.cli.failback.controllers import Controllers, Family
from kuik.cli.failback.image_check import SourceCheck
from kuik.cli.failback.readiness import has_one_pod, why_not_ready
from kuik.cli.failback.report import FallbackReport, Obstacle, StayReason, WorkloadReport
from kuik.cli.failback.restart import restart_advice
from kuik.cli.failback.successor import successor_of
from kuik.cluster.api import ApiError
from kuik.cluster.listing import list_all
from kuik.cluster.target import Target
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.live_pods import ContainerUse
from kuik.resources.pods import DRILL_LABEL, UNFINISHED, Pod, PodSpec, image_slots
from kuik.resources.templates import collection_of
from kuik.routing.candidates import sole_offer
from kuik.routing.catalog import Scope
from kuik.routing.records import REWRITES
from kuik.runtime.progress import ShowProgress

WORKLOADS_AT_ONCE = 8
NO_CONTROLLER = Obstacle(StayReason.NO_CONTROLLER, "The controller is gone or being deleted, so no new pod would come")


class FallbackWorkload(NamedTuple):
    """A workload's pods that run on a fallback, and its report."""

    pods: list[WholePod]
    report: WorkloadReport


class Assessor:
    """Says what speaks against evicting a pod."""

    def __init__(self, snapshot: ClusterSnapshot, target: Target) -> None:
        self._snapshot = snapshot
        self._api = snapshot.cluster
        self.controllers = Controllers(snapshot.cluster)
        self._target = target

    async def workloads(self, namespace: str | None, selector: str, report: ShowProgress) -> list[FallbackWorkload]:
        """Lists the workloads with rewritten pods, each marked as ready to go back or with why it stays."""
        by_name: dict[str, list[WholePod]] = defaultdict(list)
        for pod in await self._rewritten_pods(namespace, selector):
            by_name[f"{pod.namespace}/{await self.controllers.workload_of(pod)}"].append(pod)
        workloads = [_workload(name, pods) for name, pods in sorted(by_name.items())]

        async def assess(workload: FallbackWorkload) -> None:
            if obstacle := await self._obstacle_of_any(workload):
                workload.report.stop_at(obstacle)

        await map_concurrently(assess, workloads, report, at_once=WORKLOADS_AT_ONCE)
        return workloads

    async def _rewritten_pods(self, namespace: str | None, selector: str) -> list[WholePod]:
        pods = []
        has_match = False
        try:
            async for body in list_all(
                self._api, collection_of("Pod", namespace), UNFINISHED | {"labelSelector": selector}
            ):
                has_match = True
                if REWRITES in msgspec.json.decode(body, type=Pod).annotations:
                    pods.append(WholePod(body))
        except ApiError as error:
            if error.status == 400:
                raise InvalidRequest(f"-l is not a label selector, such as app=web,tier!=db ({error})") from error
            raise
        if namespace and not has_match:
            await refuse_unknown_namespace(self._api, namespace)
        if selector and not has_match:
            self._snapshot.notes.append(f"No pod has the labels {selector}: check -l")
        return [pod for pod in pods if pod.rewrites and not pod.is_terminating and DRILL_LABEL not in pod.pod.labels]

    async def _obstacle_of_any(self, workload: FallbackWorkload) -> Obstacle | None:
        if obstacle := next(filter(None, map(_why_left_alone, workload.pods)), None):
            return obstacle
        # Replicas that run the same content have the same answer.
        distinct = {_content_of(pod): pod for pod in workload.pods}
        families = [(pod, await self.controllers.family_of(pod)) for pod in distinct.values()]
        workload.report.has_one_pod = any(len(family.pods) == 1 for _, family in families)
        for pod, family in families:
            if obstacle := await self.obstacle(pod, family):
                return obstacle
        # This comes last, since it advises a restart, which is safe only if nothing else is wrong.
        return next(filter(None, (self.why_needed(pod, family) for pod, family in families)), None)

    def why_needed(self, pod: WholePod, family: Family) -> Obstacle | None:
        """Why a workload cannot spare a pod now."""
        if obstacle := _why_not_fully_ready(family):
            return obstacle
        if has_one_pod(family.controllers[0], family.pods):
            return restart_advice(pod, family.controllers[-1], self._target)
        return None

    async def obstacle(self, pod: WholePod, family: Family, *, asks_again: bool = False) -> Obstacle | None:
        """What speaks against replacing a pod that has a controller, by any means. Raises ApiError."""
        if not family.controllers:
            return NO_CONTROLLER
        successor = successor_of(pod, family.controllers[0])
        written = {slot.key: slot.image for slot in image_slots(msgspec.convert(successor["spec"], PodSpec))}
        for key, use in pod.fallbacks.items():
            if use.image and _is_image(reference_or_none(written.get(key, "")), reference_or_none(use.running)):
                return _left_alone(Irreplaceable.IN_TEMPLATE)
        if obstacle := _why_not_fully_ready(family):
            return obstacle
        admitted = await admitted_or_refused(self._api, successor, pod.namespace)
        if isinstance(admitted, ApiError):
            return Obstacle(StayReason.POD_REFUSED, f"A new pod would be refused now: {admitted}")
        for key, use in pod.uses.items():
            next_origin = admitted.uses[key].origin if key in admitted.uses else None
            if (key in written or key in pod.fallbacks) and not _is_image(next_origin, use.origin):
                message = f"A new pod would have {next_origin or 'nothing'} in place of {use.origin}"
                return Obstacle(StayReason.TEMPLATE_CHANGED, message)
        return await self._obstacle_in_sources(pod, admitted, asks_again)

    async def _obstacle_in_sources(self, pod: WholePod, admitted: WholePod, asks_again: bool) -> Obstacle | None:
        context = await self._snapshot.context_of(pod.namespace, admitted.pod)
        check = SourceCheck(self._snapshot, pod, context, asks_again=asks_again)
        for key in pod.fallbacks:
            if (origin := admitted.uses[key].origin) and (obstacle := await check.of_origin(key, origin)):
                return obstacle
        for key, use in admitted.rewrites.items():
            if key in pod.fallbacks or key in admitted.fallbacks:
                return Obstacle(StayReason.STILL_ROUTED, self._why_still_routed(use, context.scope))
        for slot in admitted.slots:
            if slot.key not in pod.fallbacks and (obstacle := await check.of_other(slot, admitted.uses[slot.key])):
                return obstacle
        return None

    def _why_still_routed(self, use: ContainerUse, scope: Scope) -> str:
        """Says whether waiting will do, for an origin that has just passed a check from here."""
        assert use.origin is not None
        routed = f"The webhook would give a new pod {use.running}"
        is_demoted = (
            sole_offer(scope, use.origin).candidates[0].gone or self._snapshot.config.host(use.origin.host).demote
        )
        if is_demoted or not use.is_on_fallback:
            return f"{routed}, as the resources or the config ask: see `kuik explain {use.origin}`"
        return (
            f"{routed}, since it has not yet seen that {use.origin.host} is back. Wait up to 2 minutes, and run this "
            "again. If it lasts, kuik's pods cannot reach that host: see the webhook's log"
        )


def _why_left_alone(pod: WholePod) -> Obstacle | None:
    """Why a rewritten pod is never evicted, whatever the registries say."""
    if not pod.fallbacks:
        return Obstacle(StayReason.ALWAYS, "rewritePolicy: Always chose the image, and no outage")
    irreplaceable = why_irreplaceable(pod.pod, {key: use.running for key, use in pod.fallbacks.items()})
    return _left_alone(irreplaceable) if irreplaceable else None


def _left_alone(cause: Irreplaceable) -> Obstacle:
    return Obstacle(StayReason(cause), WHY_NO_FAILBACK[cause])


def _why_not_fully_ready(family: Family) -> Obstacle | None:
    if not family.controllers:
        return NO_CONTROLLER
    lack = why_not_ready(family.controllers, family.pods)
    return Obstacle(StayReason.NOT_READY, f"The workload is not fully ready: {lack}") if lack else None


def _is_image(image: Reference | None, other: Reference | None) -> bool:
    """Whether two references are the same, but for a digest that a signature verifier has appended to one."""
    if image and other and image.tag and not (image.digest and other.digest):
        return replace(image, digest="") == replace(other, digest="")
    return image == other


def _content_of(pod: WholePod) -> tuple[object, ...]:
    images = ((key, use, pod.running_digest(key)) for key, use in pod.uses.items())
    return (pod.controller and pod.controller["uid"], *images)


def _workload(name: str, rewritten: list[WholePod]) -> FallbackWorkload:
    pods = [pod for pod in rewritten if pod.fallbacks] or rewritten
    pairs = {(str(use.origin), use.running) for pod in pods for use in (pod.fallbacks or pod.rewrites).values()}
    images = [FallbackReport(origin=origin, running=running) for origin, running in sorted(pairs)]
    # A StatefulSet's own updates go from the highest ordinal down.
    pods.sort(key=lambda pod: (len(pod.name), pod.name), reverse=True)
    return FallbackWorkload(pods, WorkloadReport(workload=name, images=images, pods=[pod.name for pod in pods]))
