"""Checks every pull of a cluster, and sums the results up as a report."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from kuik.cli.context.backlog import Wait, wait_for
from kuik.cli.context.concurrency import map_concurrently
from kuik.cli.context.pulls import ImagePull
from kuik.cli.context.sandboxes import pause_images
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.reports import grouped
from kuik.cli.states import Word, count_words
from kuik.cli.status import apart
from kuik.cli.status.incidents import failing_images, fallback_images
from kuik.cli.status.moves.check import moves_of
from kuik.cli.status.protection import LEFT_OUT, PROTECTED, UNPROTECTABLE, Protection, without_origin
from kuik.cli.status.report import NotableImage, RegistryReport, StatusReport, StorageReport, UnprotectedImage
from kuik.cli.status.second_sources import SecondSources
from kuik.cli.status.usage import ClusterUsage
from kuik.images.reference import Reference, reference_or_none
from kuik.registry.errors import CheckReason
from kuik.resources.pods import PullSecrets
from kuik.resources.status import MirrorStatus
from kuik.routing.candidates import Offer
from kuik.runtime.progress import ShowProgress

ProtectedPulls = set[tuple[Offer, PullSecrets]]
"""The pulls that an earlier round of `--watch` found protected."""
SOURCE_DOWN = "SourceDown"
_Results = Mapping[ImagePull, Protection]


async def assess(
    snapshot: ClusterSnapshot, dead_hosts: Collection[str], show: ShowProgress, namespace: str | None = None
) -> StatusReport:
    """Finds what fails now, what runs on a fallback, and what could not be pulled without some hosts.

    Without `dead_hosts`, each image loses its own registry.
    """
    usage = await ClusterUsage.read(snapshot, namespace)
    failing = await failing_images(snapshot, usage)
    fallbacks = await fallback_images(snapshot, usage)
    sources = SecondSources(snapshot, usage, asks_origins=True)
    results = await _check_pulls(sources, usage, dead_hosts, set(), show)
    counted = _with_outages(_counted(results, dead_hosts), [*failing, *fallbacks], usage.on_nodes)
    set_apart = {pull: result for pull, result in results.items() if pull not in counted}
    unprotectable = [
        *apart.of_new_nodes(usage, await pause_images(snapshot)),
        *apart.of_pulls(usage, set_apart, UNPROTECTABLE),
    ]
    left_out = apart.of_pulls(usage, set_apart, LEFT_OUT)
    statuses = (each.status for each in snapshot.resources if isinstance(each.status, MirrorStatus))
    storage = next((each.storage for each in statuses if each.storage), None)
    return StatusReport(
        without=sorted(dead_hosts),
        failing=failing,
        fallbacks=fallbacks,
        registries=_by_registry(snapshot, counted),
        unprotected=_unprotected(usage, counted),
        own_images=sorted(usage.own_images),
        unprotectable=[*unprotectable, *apart.of_network(usage, [*unprotectable, *left_out])],
        left_out=left_out,
        # One namespace cannot tell whether an earlier mirror is still in use.
        moves=[] if namespace else await moves_of(snapshot, usage),
        storage=StorageReport(storage.used_bytes, storage.free_bytes) if storage else None,
        old_verdicts=snapshot.old_verdicts.message if snapshot.old_verdicts else "",
    )


async def count_by_registry(
    snapshot: ClusterSnapshot, dead_hosts: Collection[str], protected: ProtectedPulls, namespace: str | None = None
) -> list[RegistryReport]:
    """Counts each registry's images. It skips the pulls in `protected` and adds to it, so no quota is spent twice."""
    usage = await ClusterUsage.read(snapshot, namespace)
    results = await _check_pulls(SecondSources(snapshot, usage, asks_origins=False), usage, dead_hosts, protected)
    protected.update((pull.offer, pull.secrets) for pull, result in results.items() if result is PROTECTED)
    return _by_registry(snapshot, _counted(results, dead_hosts))


async def _check_pulls(
    sources: SecondSources,
    usage: ClusterUsage,
    dead_hosts: Collection[str],
    protected: ProtectedPulls,
    show: ShowProgress | None = None,
) -> _Results:
    pulls = [
        pull
        for pull, users in usage.pulls.items()
        if not dead_hosts or {*users.hosts, *(each.reference.host for each in pull.offer.candidates)} & {*dead_hosts}
    ]

    async def check(pull: ImagePull) -> Protection:
        is_known = (pull.offer, pull.secrets) in protected
        return PROTECTED if is_known else await sources.protection_of(pull, dead_hosts or {pull.origin.host})

    return dict(zip(pulls, await map_concurrently(check, pulls, show), strict=True))


def _counted(results: _Results, dead_hosts: Collection[str]) -> _Results:
    """Leaves out what is shown apart. With `dead_hosts` nothing is, since those images would fail too."""
    uncounted = () if dead_hosts else (*UNPROTECTABLE, *LEFT_OUT)
    return {pull: result for pull, result in results.items() if result.cause not in uncounted}


def _with_outages(results: _Results, incidents: Collection[NotableImage], on_nodes: Collection[Reference]) -> _Results:
    """Takes back the promise of a copy whose origin the same report calls down, or without the image."""
    down = (reference_or_none(each.image) for each in incidents if each.cause == CheckReason.UNREACHABLE)
    down_hosts = {image.host for image in down if image}
    missing = {reference_or_none(each.image) for each in incidents if each.cause == CheckReason.NOT_FOUND}

    def corrected(origin: Reference, result: Protection) -> Protection:
        is_down = origin.host in down_hosts
        needs_origin = result.will_mend and result.word is not Word.UNKNOWN
        if needs_origin and (is_down or origin in missing):
            return without_origin(result, origin.host, is_down=is_down, is_on_a_node=origin in on_nodes)
        return result

    return {pull: corrected(pull.origin, result) for pull, result in results.items()}


def _by_registry(snapshot: ClusterSnapshot, results: _Results) -> list[RegistryReport]:
    """Sums up the results by registry. An image counts once, as its worst-off workload has it."""
    worst: dict[str, dict[str, Protection]] = defaultdict(dict)
    for pull, result in sorted(results.items(), key=lambda item: (item[1].severity, item[1].copies_to_make)):
        worst[pull.origin.host][pull.offer.origin] = result
    failures = (entry.failure for record in snapshot.records.by_copy.values() for entry in record.mirrors)
    down = {each.host for each in failures if each and each.reason == "SourceUnreachable"}
    return [
        _registry_report(snapshot, host, images.values(), is_down=host in down)
        for host, images in sorted(worst.items())
    ]


def _registry_report(
    snapshot: ClusterSnapshot, host: str, results: Collection[Protection], *, is_down: bool
) -> RegistryReport:
    outlooks = Counter(each.outlook for each in results)
    wait = Wait(0, "", "")
    if copies := sum(each.copies_to_make for each in results):
        wait = Wait(0, SOURCE_DOWN, "") if is_down else wait_for(snapshot, host, copies)
    return RegistryReport(
        registry=host,
        images=len(results),
        image_states=count_words(each.state for each in results),
        protected=outlooks[Word.PROTECTED],
        waiting=outlooks[Word.WAITING],
        not_protected=outlooks[Word.NOT_PROTECTED],
        unknown=outlooks[Word.UNKNOWN],
        wait_seconds=wait.seconds,
        wait_reason=wait.reason,
        wait_cause=wait.cause,
        advice=wait.advice(host),
    )


def _unprotected(usage: ClusterUsage, results: _Results) -> list[UnprotectedImage]:
    """Lists the images that are not protected, the worst first."""
    failing = (pull for pull, result in results.items() if result is not PROTECTED)
    pulls = grouped(failing, lambda pull: (pull.offer.origin, results[pull]))
    return [
        UnprotectedImage(
            image=image,
            image_state=result.state,
            outlook="none" if result.outlook is Word.NOT_PROTECTED else result.outlook,
            reason=result.message,
            workloads=sorted({name for pull in same for name in usage.pulls[pull].workloads}),
            idle_workloads=sorted({name for pull in same for name in usage.pulls[pull].idle}),
            cause=result.cause,
            summary=result.summary,
            next=list(result.next or usage.pulls[same[0]].explain),
        )
        for (image, result), same in sorted(pulls.items(), key=lambda item: (-item[0][1].severity, item[0]))
    ]
