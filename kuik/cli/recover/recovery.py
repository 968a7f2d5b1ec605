"""Recovers images one after the other, and reports on each."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from kuik.cli.context.concurrency import PROBES_AT_ONCE
from kuik.cli.context.known_images import KnownImages
from kuik.cli.context.pushing import MirrorReservation
from kuik.cli.context.records import entry_for
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.verdicts import Verdicts
from kuik.cli.recover.decisions import (
    NodeFacts,
    NotRecoverable,
    digest_to_recover,
    nodes_with,
    platforms_lacking,
    platforms_of,
)
from kuik.cli.recover.gathering import gather_image
from kuik.cli.recover.helper_pods import HelperPods
from kuik.cli.recover.node_store import NodeStore
from kuik.cli.recover.readers import readers_of_copy
from kuik.cli.recover.survey import WantedImage, read_nodes
from kuik.cli.reports import JsonReport
from kuik.cluster.api import Api
from kuik.copies.content import content_of, is_of_use, missing_platforms
from kuik.copies.privacy import with_users
from kuik.copying.storing import TagWriter
from kuik.images.platforms import ATTESTATION, Platform
from kuik.images.reference import Reference
from kuik.registry.copier import Copier, Progress
from kuik.registry.copying import CopyTarget, FoundCopy, SourceImage
from kuik.registry.errors import CheckReason, RegistryError, Side
from kuik.registry.manifests import Manifest
from kuik.registry.trimming import source_digest_of, trim_of
from kuik.resources.copies import CopyContent
from kuik.resources.model import Mirror
from kuik.resources.pods import PullSecrets
from kuik.routing.candidates import Candidate
from kuik.routing.probing.probe import Verdict
from kuik.routing.probing.prober import NODES_OWN
from kuik.runtime.tasks import for_each

RECORD_TIMEOUT = 60.0
HOLD = 3600.0
"""How long a mirror wants a recovered image after the command's time is up, should its pods go."""


class RecoveryReport(JsonReport):
    """The result of recovering one image to one mirror."""

    image: str
    mirror: str
    reference: str
    result: Literal["recovered", "present", "available", "failed", "unknown"] = "unknown"
    digest: str = ""
    """What the copy's tag points at."""
    running_digest: str = ""
    platforms: list[str] = []
    """Those of a trimmed index. Empty when the copy has all that the image had."""
    nodes: list[str] = []
    readers: list[str] = []
    """Who can read the copy, besides kuik."""
    message: str = "it was not recovered within --timeout"


class RecoveryOptions(NamedTuple):
    """The flags that say what to recover."""

    image: Reference | None
    """None stands for --all."""
    digest: str
    platforms: tuple[Platform, ...]
    timeout: float


class _ImageJob(NamedTuple):
    """One image of one mirror, with its report."""

    origin: Reference
    mirror: Mirror
    wanted: WantedImage
    report: RecoveryReport


class Recovery:
    """Finds which of the wanted images have no source, and copies those from their nodes."""

    def __init__(
        self,
        snapshot: ClusterSnapshot,
        api: Api,
        images: KnownImages,
        helpers: HelperPods,
        options: RecoveryOptions,
        progress: Progress,
        announce: Callable[[str], None],
    ) -> None:
        self._announce = announce
        self._snapshot = snapshot
        self._api = api
        self._images = images
        self._verdicts = Verdicts(snapshot, images)
        self._dropped: dict[tuple[Reference, str], str] = {}
        """By origin and mirror: what the newest pods run, where the origin has dropped that."""
        self._helpers = helpers
        self._options = options
        self._progress = progress
        self._nodes: dict[str, NodeFacts] = {}
        self._copiers: dict[str, Copier] = {}

    async def run(self, wanted: dict[tuple[Reference, Mirror], WantedImage]) -> list[RecoveryReport]:
        jobs = [self._job(origin, mirror, image) for (origin, mirror), image in wanted.items()]
        jobs.sort(key=lambda job: (job.report.image, job.report.mirror))
        self._nodes = await read_nodes(self._api)
        lost: list[_ImageJob] = []

        async def sort_out(job: _ImageJob) -> None:
            with _reporting_failure(job.report):
                if await self._needs_nodes(job):
                    lost.append(job)

        try:
            async with asyncio.timeout(self._options.timeout):
                await for_each(jobs, sort_out, at_once=PROBES_AT_ONCE)
                for job in sorted(lost, key=lambda job: job.report.image):
                    with _reporting_failure(job.report):
                        await self._recover(job)
                    await self._helpers.remove_surplus()
        except TimeoutError:
            pass  # That is what each unfinished report says.
        return [job.report for job in jobs]

    def _job(self, origin: Reference, mirror: Mirror, wanted: WantedImage) -> _ImageJob:
        copy = mirror.copy_name(origin, self._snapshot.identity.id).in_pod
        return _ImageJob(
            origin, mirror, wanted, RecoveryReport(image=str(origin), mirror=mirror.key, reference=str(copy))
        )

    async def _needs_nodes(self, job: _ImageJob) -> bool:
        """Whether neither the copy nor a source has the image. Otherwise its report is final."""
        _, found = await self._look_up(job)
        await self._note_if_dropped(job)
        if found and self._is_complete(job, found):
            self._report_present(job, found.manifest)
            return False
        if found and self._replaces(job, found):
            return True
        # The reconciler gives up neither what pods run nor what some node can pull for other content.
        digest = source_digest_of(found.manifest) if found and self._is_of_use(found) else self._dropped_digest(job)
        doubt = ""
        for candidate, secrets in sorted(job.wanted.sources, key=lambda source: (bool(source[0].by), source[1])):
            verdict = await self._verdict_at(candidate, secrets, digest)
            if verdict.is_available and verdict.credential != NODES_OWN:
                job.report.result = "available"
                job.report.message = f"{candidate.text} is available, so the reconciler copies it from there"
                return False
            is_gone = verdict.reason in (CheckReason.NOT_FOUND, CheckReason.INCOMPLETE)
            if not is_gone or self._snapshot.lacks_access(candidate, secrets, verdict):
                doubt = verdict.message or f"only nodes can read {candidate.text}"
        if doubt and self._options.image is None and not self._fails_in_cluster(job):
            job.report.message = f"a source may still have it ({doubt}): name the image to recover it anyway"
            return False
        return True

    async def _note_if_dropped(self, job: _ImageJob) -> None:
        """Finds out from the image's verdict whether only nodes have what its newest pods run."""
        stored = self._snapshot.stored_name(job.mirror, job.origin)
        judged = self._verdicts.recorded(job.mirror, stored, job.origin)
        digest = (await self._verdicts.with_origins_word(judged, job.mirror, job.origin)).dropped_digest
        if digest and any(each.digest == digest for each in job.wanted.sightings):
            self._dropped[job.origin, job.mirror.key] = digest

    def _dropped_digest(self, job: _ImageJob) -> str:
        dropped = self._dropped.get((job.origin, job.mirror.key), "")
        return dropped and (self._options.digest or dropped)

    def _replaces(self, job: _ImageJob, found: FoundCopy) -> bool:
        """Whether the tag has other content than that, which is then kept under an anchor."""
        digest = self._dropped_digest(job)
        return bool(digest) and not _content_of(found).has(digest)

    async def _verdict_at(self, source: Candidate, secrets: PullSecrets, digest: str) -> Verdict:
        """Whether a source has the image's name, and the digest too if there is one."""
        verdict = await self._snapshot.pull_verdict(source, secrets)
        if not digest or not verdict.is_available:
            return verdict
        pinned = replace(source.reference, tag="", digest=digest)
        return await self._snapshot.pull_verdict(replace(source, reference=pinned, text=str(pinned)), secrets)

    def _fails_in_cluster(self, job: _ImageJob) -> bool:
        """Whether the reconciler cannot copy it either. This machine may only lack a route or a login."""
        record = self._snapshot.records.get(self._snapshot.stored_name(job.mirror, job.origin))
        entry = entry_for(record, job.mirror.name, job.report.image)
        return entry is not None and entry.failure is not None and not entry.failure.at_destination

    async def _look_up(self, job: _ImageJob) -> tuple[CopyTarget, FoundCopy | None]:
        name = job.mirror.copy_name(job.origin, self._snapshot.identity.id)
        if not name.is_pullable:
            raise NotRecoverable("the copy's name would pass 255 characters: give the mirror `layout: Flat`")
        destination = await self._snapshot.user_access.open_destination(job.mirror, name.stored)
        target = CopyTarget(self._copiers.setdefault(name.stored.host, Copier()), destination, name.stored.tag)
        return target, await target.find_copy(job.origin, self._snapshot.identity.id)

    def _nodes_with(self, job: _ImageJob, *digests: str) -> list[NodeFacts]:
        return nodes_with(digests, job.wanted.sightings, self._nodes)

    def _platforms_needed(self, nodes: list[NodeFacts]) -> list[Platform]:
        return list(self._options.platforms) or platforms_of(nodes)

    def _is_complete(self, job: _ImageJob, found: FoundCopy) -> bool:
        """Whether a copy is whole, and has the platform of each node that runs its image."""
        trim = None if job.origin.digest else trim_of(found.manifest)
        nodes = self._nodes_with(job, trim.upstream_digest) if trim else []
        needed = self._platforms_needed(nodes) if nodes else []
        return (
            not self._replaces(job, found)
            and self._serves_all_nodes(found)
            and not platforms_lacking(found.manifest, needed)
        )

    def _serves_all_nodes(self, found: FoundCopy) -> bool:
        nodes = platforms_of(self._nodes.values())
        return not found.fault or (self._is_of_use(found) and not missing_platforms(_content_of(found), nodes))

    def _is_of_use(self, found: FoundCopy) -> bool:
        return is_of_use(_content_of(found), platforms_of(self._nodes.values()))

    def _report_present(self, job: _ImageJob, copy: Manifest) -> None:
        running = {self._options.digest} if self._options.digest else {each.digest for each in job.wanted.sightings}
        running.discard("")
        is_other = running and running.isdisjoint({*copy.digests, source_digest_of(copy), job.origin.digest})
        if is_other and self._options.image:
            raise NotRecoverable(
                f"its copy is {copy.digest}, and not {min(running)}. A tag that exists is never moved on a node's "
                "word: delete the copy's tag first, if no pod needs it"
            )
        _describe(job.report, copy)
        job.report.result = "present"
        job.report.message = ""

    async def _recover(self, job: _ImageJob) -> None:
        # Another mirror of the same path may have got it since.
        target, found = await self._look_up(job)
        if found and self._is_complete(job, found):
            self._report_present(job, found.manifest)
            return
        image = self._images.of_mirror(job.mirror, job.origin)
        job.report.readers = await readers_of_copy(self._snapshot, job.mirror, image)
        store, copy = await self._read_from_nodes(job, found)
        if found and not found.fault and copy.digest == found.manifest.digest:
            self._report_present(job, copy)
            return
        self._announce(f"{job.origin} will be readable by {'; '.join(job.report.readers)}")
        reservation = MirrorReservation(self._api, job.mirror, [job.origin])
        until = time.time() + self._options.timeout + HOLD
        await reservation.reserve(until)
        try:
            async with asyncio.timeout(RECORD_TIMEOUT):
                await reservation.await_record(image.name.stored)
        except TimeoutError:
            job.report.message = "the reconciler did not record its copy, so nothing is pushed: see `kuik doctor`"
            return
        image = with_users(image, image.users, self._snapshot.config, job.mirror, content_of(copy, {}, ()))
        writer = TagWriter(target, image, job.mirror, self._snapshot.identity.id)
        await writer.write(SourceImage(store.repository, copy), found, progress=self._progress)
        if fault := (await target.examine(copy)).fault:
            raise RegistryError(f"it took the image, and still {fault}").on(Side.DESTINATION)
        _describe(job.report, copy)
        job.report.result = "recovered"
        job.report.nodes = sorted(store.used)
        job.report.message = self._left_out(copy)
        # A renewed reservation makes the reconciler look at the destination again.
        await reservation.reserve(until)

    async def _read_from_nodes(self, job: _ImageJob, found: FoundCopy | None) -> tuple[NodeStore, Manifest]:
        """Returns the nodes' store, and the manifest for the tag.

        A tag that exists keeps its content, unless only nodes have what its newest pods run.
        """
        sightings = job.wanted.sightings
        if found and self._replaces(job, found):
            sightings = {each for each in sightings if not _content_of(found).has(each.digest)}
            found = None
        if found and not job.origin.digest:
            digest = source_digest_of(found.manifest)
            nodes = self._nodes_with(job, digest, *found.manifest.digests)
        else:
            digest = digest_to_recover(job.origin, sightings, self._options.digest)
            nodes = self._nodes_with(job, digest)
        if found and not nodes:
            raise NotRecoverable(f"its copy is broken, and no node runs that content: {found.fault}")
        job.report.running_digest = digest
        await self._helpers.prepare()
        store = NodeStore(self._helpers, nodes)
        if found and found.fault:
            return store, found.manifest
        platforms = self._platforms_needed(nodes)
        stored = found.manifest.digests if found else frozenset()
        return store, await gather_image(store, digest, platforms, is_pinned=bool(job.origin.digest), stored=stored)

    def _left_out(self, copy: Manifest) -> str:
        lacking = [str(each) for each in platforms_lacking(copy, platforms_of(self._nodes.values()))]
        return f"nodes of {', '.join(lacking)} cannot start it" if lacking else ""


def _content_of(found: FoundCopy) -> CopyContent:
    return content_of(found.manifest, {}, (each.platform for each in found.manifest.children), damaged=found.damaged)


def _describe(report: RecoveryReport, copy: Manifest) -> None:
    report.digest = copy.digest
    if trim_of(copy):
        report.platforms = sorted(
            {str(each.platform) for each in copy.children if each.platform not in (None, ATTESTATION)}
        )


@contextlib.contextmanager
def _reporting_failure(report: RecoveryReport) -> Iterator[None]:
    """Puts the failure of one image in its report, so that the others go on."""
    try:
        yield
    except (NotRecoverable, RegistryError) as error:
        is_unknown = isinstance(error, RegistryError) and error.side is Side.DESTINATION
        report.result = "unknown" if is_unknown else "failed"
        report.message = str(error)
