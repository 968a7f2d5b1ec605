"""A mirror's status."""

from dataclasses import dataclass

from msgspec.structs import asdict

from kuik.copies.choice import refused_copies
from kuik.copies.content import children_in
from kuik.copies.image import CopyState
from kuik.copies.privacy import DECISION, PRIVATE_IMAGES_EXPOSED
from kuik.credentials.order import CredentialOrder
from kuik.images.cluster_id import CONFIG_MAP
from kuik.registry.errors import CheckReason, Side
from kuik.registry.trimming import describe_unserved
from kuik.resources.conditions import Problem
from kuik.resources.copies import Cause, Unprotected
from kuik.resources.model import Mirror
from kuik.resources.status import (
    LACKS_PLATFORM,
    CopyCounts,
    FailedCopy,
    Failure,
    MirrorImages,
    MirrorStatus,
    OutdatedCopy,
    PendingDeletion,
    RoutingStatus,
)
from mirror.bundled.contents import RegistryContents
from mirror.cleanup.last_copies import LastCopies
from mirror.cleanup.problems import CleanupProblems
from mirror.cleanup.recorded import RecordedRepositories
from mirror.imagemirror.backlog import Backlog
from mirror.imagemirror.health import DestinationHealth
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.old_revisions import OldRevisions
from mirror.imagemirror.scanner import Scanner
from mirror.pacing.cycles import CheckCycles
from mirror.records.writer import RecordWriter
from mirror.reporting import metrics
from mirror.reporting.counts import Counted
from mirror.reporting.readiness import listed_image_problems, secret_problems
from mirror.reporting.routing import RoutingReport
from mirror.reporting.writer import Report
from mirror.rights import Rights


@dataclass(eq=False)
class MirrorReadiness:
    """Gathers what keeps a mirror from being ready, the most basic first."""

    _order: CredentialOrder
    _health: DestinationHealth
    _rights: Rights
    _record_writer: RecordWriter
    _cleanup: CleanupProblems

    @property
    def is_destination_up(self) -> bool:
        return not self._health.problems

    async def problems_of(self, mirror: Mirror) -> list[Problem]:
        problems = await secret_problems(self._order, mirror)
        problems += self._health.problems
        problems += await self._rights.problems_of(mirror)
        problems += self._record_writer.problems
        problems += listed_image_problems(mirror)
        return problems + self._cleanup.for_status()


@dataclass(eq=False)
class MirrorReport:
    """Reads a mirror's status, problems and figures off its images and its loops. The lists are views, for people."""

    _images: MirroredImages
    _recorded: RecordedRepositories
    _readiness: MirrorReadiness
    _routing: RoutingReport
    _scanner: Scanner
    _backlog: Backlog
    _drift_checks: CheckCycles
    _last_copies: LastCopies
    _revisions: OldRevisions
    _contents: RegistryContents

    async def build(self) -> Report:
        mirror = self._images.mirror
        problems = await self._readiness.problems_of(mirror)
        routing = RoutingStatus()
        if mirror.spec.rewrite_policy != "None":
            routing, routing_problems = self._routing.build()
            problems += routing_problems
        problems += self._destination_problems()
        counts = self._images.counts
        figures = {
            metrics.TRIMMED: counts[Counted.TRIMMED],
            metrics.WITHOUT_POD: counts[Counted.WITHOUT_POD],
            metrics.DESTINATION_UP: int(self._readiness.is_destination_up),
        }
        failed_hosts = {str(origin): failure.host for origin, failure in self._images.failures().items()}
        return Report(
            self._status(routing),
            problems,
            mirror.generation,
            failed_hosts,
            figures,
            {metrics.UNPROTECTED: {(metrics.label_of(reason),): counts[reason] for reason in Unprotected}},
        )

    def _outdated(self) -> list[OutdatedCopy]:
        return [
            OutdatedCopy(
                ref=str(image.origin),
                running_digest=image.outdated.digest,
                copied_digest=image.last_digest,
                since=image.outdated.since.stamp,
            )
            for image in self._images.to_report.values()
            if image.outdated and self._images.verdict_of(image).reason == Unprotected.OUTDATED
        ]

    def _status(self, routing: RoutingStatus) -> MirrorStatus:
        spec = self._images.mirror.spec
        reported = self._images.to_report.values()
        failures = [
            FailedCopy(
                ref=str(image.origin),
                reason=image.failure.reason,
                message=image.failure.message,
                since=image.failure.since,
                side=Side.DESTINATION.value if image.failure.at_destination else Side.SOURCE.value,
                last_attempt=image.last_failed_at,
            )
            for image in reported
            if image.failure
        ]
        drifts = [image.drift for image in reported if image.drift]
        pending = self._pending_deletions() if spec.cleanup.enabled else []
        losses = list(filter(None, map(self._broken, reported)))
        partial = list(filter(None, map(self._partial, reported)))
        refused = [each for image in reported for each in refused_copies(image)]
        outdated = self._outdated()
        counts = CopyCounts(
            outdated=len(outdated),
            last_copies=self._last_copies.kept,
            drifted=len(drifts),
            missing_source=sum(failure.reason == "SourceNotFound" for failure in failures),
            orphan_tags=sum(not entry.origin for entry in pending),
            **asdict(self._images.counts.totals()),
        )
        to_move = self._images.counts[Counted.TO_MOVE] + len(self._revisions.unasked)
        return MirrorStatus(
            images=MirrorImages(copy=counts, to_move=to_move if spec.copy_from else None),
            failed_image_copies=tuple(sorted(failures, key=lambda each: (each.since, each.ref))),
            drifted_images=tuple(sorted(drifts, key=lambda each: (each.since, each.ref))),
            outdated_images=tuple(sorted(outdated, key=lambda each: (each.since, each.ref))),
            broken_images=tuple(sorted(losses, key=lambda each: (each.since, each.ref))),
            partial_images=tuple(sorted(partial, key=lambda each: each.ref)),
            refused_earlier_copies=tuple(sorted(refused, key=lambda each: (each.origin, each.ref))),
            pending_deletion=tuple(sorted(pending, key=lambda each: (each.unused_since, each.ref))),
            repositories=tuple(self._recorded.names),
            own_tags=tuple(sorted(self._recorded.own_tags())),
            storage=self._contents.storage,
            self_checked=self._scanner.last_scan,
            checks=self._drift_checks.status() if self._images.mirror.watches_drift else None,
            copy_backlog=self._backlog.entries(),
            node_platforms=tuple(map(str, self._images.mirror.node_platforms or ())),
            **asdict(routing),
        )

    def _broken(self, image: MirroredImage) -> Failure | None:
        verdict = self._images.verdict_of(image)
        if image.problem:
            return image.problem if verdict.reason == Unprotected.BROKEN else None
        is_short = verdict.cause == Cause.PLATFORM_MISSING
        return Failure(ref=str(image.origin), reason=LACKS_PLATFORM, message=verdict.message) if is_short else None

    def _partial(self, image: MirroredImage) -> Failure | None:
        """An image whose copy lacks a child that no source serves, or has lost one that no node needs."""
        if (copy := image.stored_copy) is None:
            return None
        if copy.damaged and image.problem and not self._broken(image):
            return image.problem
        message = describe_unserved(children_in(copy.unserved))
        return (
            Failure(ref=str(image.origin), reason=CheckReason.BROKEN.value, message=message) if copy.unserved else None
        )

    def _pending_deletions(self) -> list[PendingDeletion]:
        """Returns the entries of `pendingDeletion`.

        They include the images that lost their last pod before they were copied.
        """
        entries = {entry.ref: entry for entry in self._recorded.pending_deletions()}
        for image in self._images:
            is_uncopied = image.state is CopyState.NOT_COPIED or image.name.stored.repository not in self._recorded
            if image.usage.unused_since and is_uncopied:
                ref = str(image.name.stored)
                entry = PendingDeletion(ref=ref, origin=str(image.origin), unused_since=image.usage.unused_since.stamp)
                entries.setdefault(ref, entry)
        return list(entries.values())

    def _destination_problems(self) -> list[Problem]:
        problems = []
        if missing := self._images.counts[Counted.MISSING]:
            message = f"Images not at the destination: {missing}. See copyBacklog and failedImageCopies"
            problems.append(Problem("DestinationOutOfSync", "MissingImages", message))
        elif outdated := len(self._outdated()):
            message = f"Copies that lack what their newest pods run: {outdated}. driftPolicy: FollowPods moves them"
            problems.append(Problem("DestinationOutOfSync", "OutdatedImages", message))
        if exposed := self._images.records.exposed():
            message = f"Copies of private images with more readers than their origins: {len(exposed)}, such as "
            message += f"{exposed[0][0]}, as {exposed[0][1]}. {DECISION}"
            problems.append(Problem(PRIVATE_IMAGES_EXPOSED, "DecisionNeeded", message))
        if (identity := self._recorded.all.identity).is_foreign:
            message = (
                f"The ConfigMap {CONFIG_MAP} was made in another cluster, so no tag is written or deleted. If that "
                f"cluster is gone for good, adopt its ID: set the key clusterUID to {identity.cluster_uid}. "
                "Otherwise delete the ConfigMap to get a new ID. Then restart the reconciler and the webhook"
            )
            problems.append(Problem("ReadOnly", "ClusterIDFromAnotherCluster", message))
        return problems
