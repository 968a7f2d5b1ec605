"""Checks every pull of a cluster, and sums the results up as a report."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from kuik.cli.context.backlog import Wait, wait_for
from kuik.cli.context.concurrency import PROBES_AT_ONCE
from kuik.cli.context.pulls import ImagePull
from kuik.cli.context.sandboxes import pause_images
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.status import apart, gaps
from kuik.cli.status.coverage import CoverageCheck
from kuik.cli.status.gaps import COVERED, Assessment, CoverageState
from kuik.cli.status.incidents import failing_images, fallback_images
from kuik.cli.status.moves.assessment import moves_of
from kuik.cli.status.report import ExposedImage, NotableImage, RegistryReport, StatusReport, StorageReport
from kuik.cli.status.usage import ClusterUsage
from kuik.images.reference import Reference, reference_or_none
from kuik.registry.errors import CheckReason
from kuik.resources.copies import Unprotected
from kuik.resources.pods import PullSecrets
from kuik.resources.status import MirrorStatus
from kuik.routing.candidates import Offer
from kuik.runtime.progress import ShowProgress, counting
from kuik.runtime.tasks import for_each

CoveredPulls = set[tuple[Offer, PullSecrets]]
"""The pulls that an earlier round of `--watch` found covered."""
SOURCE_DOWN = "SourceDown"
_Results = Mapping[ImagePull, Assessment]


async def assess(
    snapshot: ClusterSnapshot, dead_hosts: Collection[str], report: ShowProgress, namespace: str | None = None
) -> StatusReport:
    """Finds what fails now, what runs on a fallback, and what could not be pulled without some hosts.

    Without `dead_hosts`, each image loses its own registry.
    """
    usage = await ClusterUsage.read(snapshot, namespace)
    failing = await failing_images(snapshot, usage)
    fallbacks = await fallback_images(snapshot, usage)
    results = await _assess_pulls(CoverageCheck(snapshot, usage, asks_origins=True), usage, dead_hosts, set(), report)
    counted = _with_outages(_counted(results, dead_hosts), [*failing, *fallbacks])
    set_apart = {pull: result for pull, result in results.items() if pull not in counted}
    unprotectable = [
        *apart.of_new_nodes(usage, await pause_images(snapshot)),
        *apart.of_pulls(usage, set_apart, gaps.UNPROTECTABLE),
    ]
    left_out = apart.of_pulls(usage, set_apart, gaps.LEFT_OUT)
    return StatusReport(
        without=sorted(dead_hosts),
        failing=failing,
        fallbacks=fallbacks,
        registries=_by_registry(snapshot, counted),
        exposed=_exposed(usage, counted),
        own_images=sorted(usage.own_images),
        unprotectable=[*unprotectable, *apart.of_network(usage, [*unprotectable, *left_out])],
        left_out=left_out,
        # One namespace cannot tell whether an earlier mirror is still in use.
        moves=[] if namespace else await moves_of(snapshot, usage),
        storage=_storage(snapshot),
        old_verdicts=snapshot.old_verdicts.message if snapshot.old_verdicts else "",
    )


async def count_coverage(
    snapshot: ClusterSnapshot, dead_hosts: Collection[str], covered: CoveredPulls, namespace: str | None = None
) -> list[RegistryReport]:
    """Counts each registry's images. It skips the pulls in `covered` and adds to it, so no quota is spent twice."""
    usage = await ClusterUsage.read(snapshot, namespace)
    check = CoverageCheck(snapshot, usage, asks_origins=False)
    results = await _assess_pulls(check, usage, dead_hosts, covered, lambda *_: None)
    covered.update((pull.offer, pull.secrets) for pull, result in results.items() if result is COVERED)
    return _by_registry(snapshot, _counted(results, dead_hosts))


def _counted(results: _Results, dead_hosts: Collection[str]) -> _Results:
    """Leaves out what is shown apart. With `dead_hosts` nothing is, since those images would fail too."""
    uncounted = () if dead_hosts else (*gaps.UNPROTECTABLE, *gaps.LEFT_OUT)
    return {pull: result for pull, result in results.items() if result.cause not in uncounted}


def _with_outages(results: _Results, incidents: Collection[NotableImage]) -> _Results:
    """Takes back the promise of a copy whose origin the same report calls down, or without the image."""
    down = (reference_or_none(each.image) for each in incidents if each.cause == CheckReason.UNREACHABLE)
    down_hosts = {image.host for image in down if image}
    missing = {reference_or_none(each.image) for each in incidents if each.cause == CheckReason.NOT_FOUND}

    def corrected(origin: Reference, result: Assessment) -> Assessment:
        if result.state is not CoverageState.WAITING or result.cause == Unprotected.UNKNOWN:
            return result
        if origin.host in down_hosts:
            return gaps.source_down(result, origin.host)
        return gaps.source_lacks(result, origin.host) if origin in missing else result

    return {pull: corrected(pull.origin, result) for pull, result in results.items()}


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


def _by_registry(snapshot: ClusterSnapshot, results: _Results) -> list[RegistryReport]:
    """Sums up the results by registry. An image counts once, as its worst-off workload has it."""
    worst: dict[str, dict[str, Assessment]] = defaultdict(dict)
    for pull, result in results.items():
        images = worst[pull.origin.host]
        images[pull.offer.origin] = max(result, images.get(pull.offer.origin, result))
    failures = (entry.failure for record in snapshot.records.by_copy.values() for entry in record.mirrors)
    down = {each.host for each in failures if each and each.reason == "SourceUnreachable"}
    return [
        _registry_report(snapshot, host, images.values(), is_down=host in down)
        for host, images in sorted(worst.items())
    ]


def _registry_report(
    snapshot: ClusterSnapshot, host: str, results: Collection[Assessment], *, is_down: bool
) -> RegistryReport:
    states = [each.state for each in results]
    copies = sum(each.copies_to_make for each in results)
    wait = Wait(0, "", "")
    if copies:
        wait = Wait(0, SOURCE_DOWN, "") if is_down else wait_for(snapshot, host, copies)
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


def _exposed(usage: ClusterUsage, results: _Results) -> list[ExposedImage]:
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
