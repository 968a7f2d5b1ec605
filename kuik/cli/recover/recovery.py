"""Recovers images one after the other, and reports on each."""

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from kuik.cli.context.concurrency import map_concurrently
from kuik.cli.context.pushing import await_record, reserve
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.verdicts import Verdicts
from kuik.cli.output import say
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
from kuik.cli.recover.readers import for_other_content, readers_of
from kuik.cli.recover.survey import PodSurvey, WantedImage, read_nodes
from kuik.cli.reports import JsonReport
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

RECORD_TIMEOUT = 60.0
HOLD = 3600.0
"""How long a mirror wants a recovered image after the command's time is up, should its pods go."""
RecoveryResult = Literal["recovered", "present", "available", "failed", "unknown"]


class RecoveryReport(JsonReport):
    """The result of recovering one image to one mirror."""

    image: str
    mirror: str
    reference: str
    result: RecoveryResult = "unknown"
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


class RecoverySetting(NamedTuple):
    """What the recoveries of one command share."""

    snapshot: ClusterSnapshot
    verdicts: Verdicts
    helpers: HelperPods
    nodes: dict[str, NodeFacts]
    options: RecoveryOptions
    progress: Progress
    copiers: dict[str, Copier]
    """By the destination's host."""


async def recover(
    snapshot: ClusterSnapshot, survey: PodSurvey, helpers: HelperPods, options: RecoveryOptions, progress: Progress
) -> list[RecoveryReport]:
    """Finds which of the wanted images have no source, and copies those from their nodes."""
    verdicts = Verdicts(snapshot, survey.images)
    nodes = await read_nodes(snapshot.cluster)
    setting = RecoverySetting(snapshot, verdicts, helpers, nodes, options, progress, defaultdict(Copier))
    jobs = [ImageRecovery(setting, origin, mirror, wanted) for (origin, mirror), wanted in survey.wanted.items()]
    jobs.sort(key=lambda job: (job.report.image, job.report.mirror))

    async def is_lost(job: ImageRecovery) -> bool:
        with _reporting_failure(job.report):
            return await job.needs_nodes()
        return False

    # A timeout is what each unfinished report says.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(options.timeout):
            for job in itertools.compress(jobs, await map_concurrently(is_lost, jobs)):
                with _reporting_failure(job.report):
                    await job.recover()
                await helpers.remove_surplus()
    return [job.report for job in jobs]


class ImageRecovery:
    """Recovers one image to one mirror, and keeps its report."""

    def __init__(self, setting: RecoverySetting, origin: Reference, mirror: Mirror, wanted: WantedImage) -> None:
        self._setting = setting
        self._snapshot = setting.snapshot
        self._options = setting.options
        self._origin = origin
        self._mirror = mirror
        self._wanted = wanted
        self._name = mirror.copy_name(origin, setting.snapshot.identity.id)
        self._dropped_digest = ""
        """What the newest pods run, where the origin has dropped that."""
        self.report = RecoveryReport(str(origin), mirror.key, str(self._name.in_pod))

    @property
    def _node_platforms(self) -> list[Platform]:
        return platforms_of(self._setting.nodes.values())

    async def needs_nodes(self) -> bool:
        """Whether neither the copy nor a source has the image. Otherwise its report is final."""
        _, found = await self._look_up()
        await self._note_if_dropped()
        if found and self._is_complete(found):
            self._report_present(found.manifest)
            return False
        if found and self._replaces(found):
            return True
        # The reconciler gives up neither what pods run nor what some node can pull for other content.
        digest = source_digest_of(found.manifest) if found and self._is_of_use(found) else self._dropped_digest
        doubt = ""
        for candidate, secrets in sorted(self._wanted.sources, key=lambda source: (bool(source[0].by), source[1])):
            verdict = await self._verdict_at(candidate, secrets, digest)
            if verdict.is_available and verdict.credential != NODES_OWN:
                self.report.result = "available"
                self.report.message = f"{candidate.text} is available, so the reconciler copies it from there"
                return False
            is_gone = verdict.reason in (CheckReason.NOT_FOUND, CheckReason.BROKEN)
            if not is_gone or self._snapshot.lacks_access(candidate, secrets, verdict):
                doubt = verdict.message or f"only nodes can read {candidate.text}"
        if doubt and self._options.image is None and not self._fails_in_cluster():
            self.report.message = f"a source may still have it ({doubt}): name the image to recover it anyway"
            return False
        return True

    async def _note_if_dropped(self) -> None:
        """Finds out from the image's verdict whether only nodes have what its newest pods run."""
        verdicts = self._setting.verdicts
        judged = verdicts.recorded(self._mirror, self._name.stored, self._origin)
        digest = (await verdicts.with_origins_word(judged, self._mirror, self._origin)).dropped_digest
        if digest and any(each.digest == digest for each in self._wanted.started):
            self._dropped_digest = self._options.digest or digest

    def _replaces(self, found: FoundCopy) -> bool:
        """Whether the tag has other content than the dropped digest, which is then kept under an anchor."""
        return bool(self._dropped_digest) and not _content_of(found).has(self._dropped_digest)

    async def _verdict_at(self, source: Candidate, secrets: PullSecrets, digest: str) -> Verdict:
        """Whether a source has the image's name, and the digest too if there is one."""
        verdict = await self._snapshot.pull_verdict(source, secrets)
        if not digest or not verdict.is_available:
            return verdict
        pinned = replace(source.reference, tag="", digest=digest)
        return await self._snapshot.pull_verdict(replace(source, reference=pinned, text=str(pinned)), secrets)

    def _fails_in_cluster(self) -> bool:
        """Whether the reconciler cannot copy it either. This machine may only lack a route or a login."""
        entry = self._snapshot.entry_of(self._mirror, self._origin)
        return entry is not None and entry.failure is not None and not entry.failure.at_destination

    async def _look_up(self) -> tuple[CopyTarget, FoundCopy | None]:
        if not self._name.is_pullable:
            raise NotRecoverable("the copy's name would pass 255 characters: give the mirror `layout: Flat`")
        stored = self._name.stored
        destination = await self._snapshot.user_access.open_destination(self._mirror, stored)
        target = CopyTarget(self._setting.copiers[stored.host], destination, stored.tag)
        return target, await target.find_copy(self._origin, self._snapshot.identity.id)

    def _nodes_with(self, *digests: str) -> list[NodeFacts]:
        return nodes_with(digests, self._wanted.started, self._setting.nodes)

    def _platforms_needed(self, nodes: list[NodeFacts]) -> list[Platform]:
        return list(self._options.platforms) or platforms_of(nodes)

    def _is_complete(self, found: FoundCopy) -> bool:
        """Whether a copy is not broken, and has the platform of each node that runs its image."""
        trim = None if self._origin.digest else trim_of(found.manifest)
        nodes = self._nodes_with(trim.upstream_digest) if trim else []
        needed = self._platforms_needed(nodes) if nodes else []
        serves_all_nodes = not found.why_broken or (
            self._is_of_use(found) and not missing_platforms(_content_of(found), self._node_platforms)
        )
        return serves_all_nodes and not self._replaces(found) and not platforms_lacking(found.manifest, needed)

    def _is_of_use(self, found: FoundCopy) -> bool:
        return is_of_use(_content_of(found), self._node_platforms)

    def _report_present(self, copy: Manifest) -> None:
        running = {self._options.digest} if self._options.digest else {each.digest for each in self._wanted.started}
        running.discard("")
        is_other = running and running.isdisjoint({*copy.digests, source_digest_of(copy), self._origin.digest})
        if is_other and self._options.image:
            raise NotRecoverable(
                f"its copy is {copy.digest}, and not {min(running)}. A tag that exists is never moved on a node's "
                "word: delete the copy's tag first, if no pod needs it"
            )
        self._report_copy("present", copy)

    def _report_copy(self, result: RecoveryResult, copy: Manifest, message: str = "") -> None:
        self.report.result = result
        self.report.digest = copy.digest
        self.report.message = message
        if trim_of(copy):
            platforms = {each.platform for each in copy.children} - {None, ATTESTATION}
            self.report.platforms = sorted(map(str, platforms))

    async def recover(self) -> None:
        # Another mirror of the same path may have got it since.
        target, found = await self._look_up()
        if found and self._is_complete(found):
            self._report_present(found.manifest)
            return
        store, copy = await self._read_from_nodes(found)
        if found and not found.why_broken and copy.digest == found.manifest.digest:
            self._report_present(copy)
            return
        image = self._setting.verdicts.images.of_mirror(self._mirror, self._origin)
        judged = image
        if image.copy and not image.copy.has(self.report.running_digest):
            image = for_other_content(image, self._mirror)
            judged = replace(image, copy=None)
        is_named = self._options.image is not None
        self.report.readers = await readers_of(self._snapshot, self._mirror, judged, self._wanted, is_named=is_named)
        say(f"{self._origin} will be readable by {'; '.join(self.report.readers)}", errors=True)
        api = self._snapshot.cluster
        until = time.time() + self._options.timeout + HOLD
        await reserve(api, self._mirror, [self._origin], until)
        try:
            async with asyncio.timeout(RECORD_TIMEOUT):
                await await_record(api, self._mirror, image.name.stored)
        except TimeoutError:
            self.report.message = "the reconciler did not record its copy, so nothing is pushed: see `kuik doctor`"
            return
        image = with_users(image, image.users, self._snapshot.config, self._mirror, content_of(copy, {}, ()))
        writer = TagWriter(target, image, self._mirror, self._snapshot.identity.id)
        await writer.write(SourceImage(store.repository, copy), found, progress=self._setting.progress)
        if why_broken := (await target.examine(copy)).why_broken:
            raise RegistryError(f"it took the image, and still {why_broken}").on(Side.DESTINATION)
        lacking = ", ".join(map(str, platforms_lacking(copy, self._node_platforms)))
        self._report_copy("recovered", copy, f"nodes of {lacking} cannot start it" if lacking else "")
        self.report.nodes = sorted(store.used)
        # A renewed reservation makes the reconciler look at the destination again.
        await reserve(api, self._mirror, [self._origin], until)

    async def _read_from_nodes(self, found: FoundCopy | None) -> tuple[NodeStore, Manifest]:
        """Returns the nodes' store, and the manifest for the tag.

        A tag that exists keeps its content, unless only nodes have what its newest pods run.
        """
        started = self._wanted.started
        if found and self._replaces(found):
            started = {each for each in started if not _content_of(found).has(each.digest)}
            found = None
        if found and not self._origin.digest:
            digest = source_digest_of(found.manifest)
            nodes = self._nodes_with(digest, *found.manifest.digests)
        else:
            digest = digest_to_recover(self._origin, started, self._options.digest)
            nodes = self._nodes_with(digest)
        if found and not nodes:
            raise NotRecoverable(f"its copy is broken, and no node runs that content: {found.why_broken}")
        self.report.running_digest = digest
        await self._setting.helpers.prepare()
        store = NodeStore(self._setting.helpers, nodes)
        if found and found.why_broken:
            return store, found.manifest
        platforms = self._platforms_needed(nodes)
        stored = found.manifest.digests if found else frozenset()
        return store, await gather_image(store, digest, platforms, is_pinned=bool(self._origin.digest), stored=stored)


def _content_of(found: FoundCopy) -> CopyContent:
    return content_of(found.manifest, {}, (each.platform for each in found.manifest.children), damaged=found.damaged)


@contextlib.contextmanager
def _reporting_failure(report: RecoveryReport) -> Iterator[None]:
    """Puts the failure of one image in its report, so that the others go on."""
    try:
        yield
    except (NotRecoverable, RegistryError) as error:
        is_unknown = isinstance(error, RegistryError) and error.side is Side.DESTINATION
        report.result = "unknown" if is_unknown else "failed"
        report.message = str(error)
