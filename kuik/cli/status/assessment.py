"""Checks every pull of a cluster, and sums the results up as a report."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from kuik.cli.context.backlog import Wait, wait_for
from kuik.cli.context.pulls import ImagePull
from kuik.cli.context.snapshot import PROBES_AT_ONCE, ClusterSnapshot
from kuik.cli.status.coverage import CoverageCheck
from kuik.cli.status.gaps import COVERED, Assessment, CoverageState
from kuik.cli.status.incidents import failing_images, fallback_images
from kuik.cli.status.moves import moves_of
from kuik.cli.status.report import ExposedImage, RegistryReport, StatusReport, StorageReport
from kuik.cli.status.usage import ClusterUsage
from kuik.resources.pods import PullSecrets
from kuik.resources.status import MirrorStatus
from kuik.routing.candidates import Offer
from kuik.runtime.progress import ShowProgress, counting
from kuik.runtime.tasks import for_each

CoveredPulls = set[tuple[Offer, PullSecrets]]
"""The pulls that an earlier round of `--watch` found covered."""


async def assess(snapshot: ClusterSnapshot, dead_hosts: Collection[str], report: ShowProgress) -> StatusReport:
    """Finds what fails now, what runs on a fallback, and what could not be pulled without some hosts.

    Without `dead_hosts`, each image loses its own registry.
    """
    usage = await ClusterUsage.read(snapshot)
    failing = await failing_images(snapshot, usage)
    fallbacks = await fallback_images(snapshot, usage)
    results = await _assess_pulls(CoverageCheck(snapshot, usage, asks_origins=True), usage, dead_hosts, set(), report)
    return StatusReport(
        without=sorted(dead_hosts),
        failing=failing,
        fallbacks=fallbacks,
        registries=_by_registry(snapshot, results),
        exposed=_exposed(usage, results),
        own_images=sorted(usage.own_images),
        moves=moves_of(snapshot, usage),
        storage=_storage(snapshot),
        old_verdicts=snapshot.old_verdicts.message if snapshot.old_verdicts else "",
    )


async def count_coverage(
    snapshot: ClusterSnapshot, dead_hosts: Collection[str], covered: CoveredPulls
) -> list[RegistryReport]:
    """Counts each registry's images. It skips the pulls in `covered` and adds to it, so no quota is spent twice."""
    usage = await ClusterUsage.read(snapshot)
    check = CoverageCheck(snapshot, usage, asks_origins=False)
    results = await _assess_pulls(check, usage, dead_hosts, covered, lambda *_: None)
    covered.update((pull.offer, pull.secrets) for pull, result in results.items() if result is COVERED)
    return _by_registry(snapshot, results)


async def _assess_pulls(
    check: CoverageCheck,
    usage: ClusterUsage,
    dead_hosts: Collection[str],
    covered: CoveredPulls,
    report: ShowProgress,
) -> dict[ImagePull, Assessment]:
    pulls = [
        pull
        for pull, users in usage.pulls.items()
        if not dead_hosts or {*users.hosts, *(each.reference.host for each in pull.offer.candidates)} & {*dead_hosts}
    ]
    results: dict[ImagePull, Assessment] = {}
    step = counting(report, len(pulls))

    async def assess_one(pull: ImagePull) -> None:
        is_known = (pull.offer, pull.secrets) in covered
        results[pull] = COVERED if is_known else await check.assess(pull, dead_hosts or {pull.origin.host})
        step()

    await for_each(pulls, assess_one, at_once=PROBES_AT_ONCE)
    return results


def _storage(snapshot: ClusterSnapshot) -> StorageReport | None:
    for resource in snapshot.resources:
        if isinstance(resource.status, MirrorStatus) and (use := resource.status.storage):
            return StorageReport(used_bytes=use.used_bytes, free_bytes=use.free_bytes)
    return None


def _by_registry(snapshot: ClusterSnapshot, results: Mapping[ImagePull, Assessment]) -> list[RegistryReport]:
    """Sums up the results by registry. An image counts once, as its worst-off workload has it."""
    worst: dict[str, dict[str, Assessment]] = defaultdict(dict)
    for pull, result in results.items():
        images = worst[pull.origin.host]
        images[pull.offer.origin] = max(result, images.get(pull.offer.origin, result))
    return [_registry_report(snapshot, host, images.values()) for host, images in sorted(worst.items())]


def _registry_report(snapshot: ClusterSnapshot, host: str, results: Collection[Assessment]) -> RegistryReport:
    states = [each.state for each in results]
    copies = sum(each.copies_to_make for each in results)
    wait = wait_for(snapshot, host, copies) if copies else Wait(0, "", "")
    return RegistryReport(
        registry=host,
        images=len(results),
        wait_seconds=wait.seconds,
        wait_reason=wait.reason,
        wait_cause=wait.cause,
        advice=wait.advice(host),
        covered=states.count(CoverageState.COVERED),
        waiting=states.count(CoverageState.WAITING),
        none=states.count(CoverageState.NONE),
        unknown=states.count(CoverageState.UNKNOWN),
    )


def _exposed(usage: ClusterUsage, results: Mapping[ImagePull, Assessment]) -> list[ExposedImage]:
    """Lists the images that are not covered, the worst first."""
    pulls: dict[tuple[str, Assessment], list[ImagePull]] = defaultdict(list)
    for pull in usage.pulls:
        if results.get(pull, COVERED) is not COVERED:
            pulls[pull.offer.origin, results[pull]].append(pull)
    return [
        ExposedImage(
            image=image,
            state=result.state.name.lower(),
            reason=result.reason,
            workloads=sorted({name for pull in same for name in usage.pulls[pull].workloads}),
            idle_workloads=sorted({name for pull in same for name in usage.pulls[pull].idle}),
            cause=result.cause,
            summary=result.summary,
            next=list(result.next or usage.pulls[same[0]].explain),
        )
        for (image, result), same in sorted(pulls.items(), key=lambda item: (-item[0][1].state, item[0]))
    ]
