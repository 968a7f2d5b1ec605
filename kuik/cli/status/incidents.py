"""Asks the registries why pods are stuck or on a fallback."""

import contextlib
from collections.abc import Collection, Iterator
from functools import partial

from kuik.cli.context.concurrency import map_concurrently
from kuik.cli.context.pull_errors import (
    NAME_NOT_RESOLVED,
    UNKNOWN,
    cause_of,
    fix_on_node,
    is_about_the_source,
    summary_of,
)
from kuik.cli.context.pulls import ImagePull
from kuik.cli.context.ranking import first_available, rank_and_probe
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.reports import grouped
from kuik.cli.status import remedies
from kuik.cli.status.apart import PAUSE_FIX
from kuik.cli.status.remedies import NextPodFacts, Remedy
from kuik.cli.status.report import FailingImage, FallbackImage
from kuik.cli.status.usage import ClusterUsage, FallbackGroup, PodName, StuckGroup
from kuik.cluster.api import ApiError
from kuik.cluster.hooks import is_served
from kuik.images.reference import Reference, reference_or_none
from kuik.registry.errors import CheckReason
from kuik.resources.pods import ContainerStateWaiting
from kuik.resources.sandboxes import SANDBOX_FAILED
from kuik.routing.probing.prober import NODES_OWN
from kuik.routing.probing.race import best
from kuik.runtime.redaction import without_secrets


async def failing_images(snapshot: ClusterSnapshot, usage: ClusterUsage) -> list[FailingImage]:
    why_unrouted = await _why_new_pods_are_unrouted(snapshot, usage) if usage.stuck else ""
    stuck = await map_concurrently(partial(_failing_image, snapshot, usage, why_unrouted), usage.stuck)
    found = [*_failed_sandboxes(usage), *stuck]
    return sorted(found, key=lambda each: (each.image, each.workloads, each.pods))


def _failed_sandboxes(usage: ClusterUsage) -> Iterator[FailingImage]:
    groups = grouped(
        sorted(usage.failed_sandboxes), lambda pod: (pod.workload, usage.failed_sandboxes[pod].pause_image)
    )
    for (workload, pause), pods in groups.items():
        message = without_secrets(usage.failed_sandboxes[pods[0]].message)
        summary = "Their nodes cannot make a sandbox, for a cause other than an image."
        if pause:
            cause = summary_of(cause_of(ContainerStateWaiting(message=message)), pause.host)
            summary = f"Their nodes lack the pause image, and start no pod. {cause}. {PAUSE_FIX}"
        yield FailingImage(
            image=str(pause or ""),
            origin=str(pause or ""),
            workloads=[workload],
            pods=list(map(str, pods)),
            cause=SANDBOX_FAILED,
            summary=summary,
            message=message,
            new_pod_gets="",
            next=remedies.describe(pods[0]).command,
        )


async def _failing_image(
    snapshot: ClusterSnapshot, usage: ClusterUsage, why_unrouted: str, group: StuckGroup
) -> FailingImage:
    states = usage.stuck[group]
    pods = sorted(states)
    image = reference_or_none(group.image)
    origin = group.pull.offer.origin if group.pull else group.image
    # Pods alternate between an error that names the cause and a back-off that may not.
    waiting = min(states.values(), key=lambda each: cause_of(each) == UNKNOWN)
    cause = cause_of(waiting)
    facts = NextPodFacts()
    remedy = remedies.describe(pods[0])
    if group.pull and image and is_about_the_source(cause):
        facts, cause_here = await _ask_sources(snapshot, group.pull, image, group.other_pulls, why_unrouted)
        is_recoverable = bool(group.pull.scope.mirrors_of(group.pull.origin)) and group.pull.origin in usage.on_nodes
        facts = facts._replace(is_recoverable=is_recoverable, fix_on_node=fix_on_node(cause, image.host))
        remedy = remedies.for_stuck(pods, origin, facts, group.irreplaceable, rescues=snapshot.config.rescue.enabled)
        if cause == UNKNOWN:
            cause = cause_here
    return FailingImage(
        image=group.image,
        origin=origin,
        workloads=[group.workload],
        pods=list(map(str, pods)),
        cause=CheckReason.UNREACHABLE.value if cause == NAME_NOT_RESOLVED else cause,
        summary=_summary(summary_of(cause, image.host if image else "its registry"), remedy),
        message=without_secrets(waiting.message or ""),
        new_pod_gets="" if facts.obstacle else facts.winner,
        next=remedy.command,
    )


async def _ask_sources(
    snapshot: ClusterSnapshot, pull: ImagePull, failing: Reference, others: Collection[ImagePull], why_unrouted: str
) -> tuple[NextPodFacts, str]:
    """Returns what a new pod would find, and the cause for which the failing image fails from here."""
    ranking = await rank_and_probe(snapshot, pull.offer, pull.secrets, probe=True)
    cause = UNKNOWN
    unasked_host = ""
    for candidate, _, verdict in ranking.candidates:
        if verdict is None or verdict.reason is None:
            continue
        if candidate.reference != failing and snapshot.could_not_ask(candidate, pull.secrets, verdict):
            unasked_host = unasked_host or candidate.reference.host
        if candidate.reference == failing and not snapshot.lacks_access(candidate, pull.secrets, verdict):
            cause = verdict.reason.value
    # A pod that fails has the reconciler demote its source, so the next one gets the first that is available.
    first = best([each.verdict for each in ranking.candidates])
    if first is None:
        return NextPodFacts(unasked_host=unasked_host), cause
    winner = ranking.candidates[first].candidate
    other_winners = [(await first_available(snapshot, each.offer, each.secrets, probe=True))[1] for each in others]
    resources = {each.by for each in (winner, *other_winners) if each and each.by}
    facts = NextPodFacts(
        winner=winner.text,
        is_unchanged=winner.reference == failing,
        lacks_other_image=not all(other_winners),
        obstacle=(snapshot.why_not_ready(resources) or why_unrouted) if resources else "",
    )
    return facts, cause


async def _why_new_pods_are_unrouted(snapshot: ClusterSnapshot, usage: ClusterUsage) -> str:
    """Says why no webhook would route a pod now. Empty if one would, or if that is not known."""
    if snapshot.lacks_webhook:
        return "no kuik webhook is registered"
    with contextlib.suppress(ApiError):
        if snapshot.registration and not await is_served(snapshot.cluster, snapshot.registration.webhook):
            return "kuik's webhook is not ready"
    return "pods that replace evicted ones have missed kuik's webhook too" if usage.evictions_failed else ""


async def fallback_images(snapshot: ClusterSnapshot, usage: ClusterUsage) -> list[FallbackImage]:
    found = await map_concurrently(lambda each: _fallback_image(snapshot, *each), usage.fallbacks.items())
    return sorted(found, key=lambda each: (each.image, each.workloads, each.pods))


async def _fallback_image(snapshot: ClusterSnapshot, group: FallbackGroup, pods: Collection[PodName]) -> FallbackImage:
    pull = group.pull
    original = next(each for each in pull.offer.candidates if not each.by)
    # A pull check would spend the quota that new pods need, so that is left to `kuik failback`.
    verdict = await snapshot.probe(original, pull.secrets)
    host = pull.origin.host
    cause = verdict.reason.value if verdict.reason else "OriginAnswers"
    remedy = Remedy("", ["kuik", "status", "--without", host, "--without", group.runs_from.partition("/")[0]])
    if verdict.credential == NODES_OWN:
        cause = CheckReason.UNAUTHORIZED.value
        state = f"Only nodes can read {host}, so it could not be asked from here"
    elif verdict.is_available:
        state = f"{host} answers again"
        remedy = remedies.for_returned_origin(min(pods), group.irreplaceable)
    elif snapshot.lacks_access(original, pull.secrets, verdict):
        state = f"{host} could not be asked from here"
    else:
        state = summary_of(cause, host)
    return FallbackImage(
        image=pull.offer.origin,
        runs_from=group.runs_from,
        workloads=sorted({each.workload for each in pods}),
        pods=sorted(map(str, pods)),
        cause=cause,
        summary=_summary(state, remedy),
        next=remedy.command,
    )


def _summary(state: str, remedy: Remedy) -> str:
    return f"{state}. {remedy.sentence}".rstrip()
