"""Works out whether a cold node could still pull an image if a registry died now."""

from collections.abc import Collection

from kuik.cli.context.pod_context import STATIC_POD
from kuik.cli.context.pulls import ImagePull, why_left_out
from kuik.cli.context.records import entry_for
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.source_questions import SourceQuestions
from kuik.cli.context.verdicts import JudgedCopy, Verdicts
from kuik.cli.status import gaps
from kuik.cli.status.gaps import Assessment, CoverageState
from kuik.cli.status.usage import ClusterUsage
from kuik.copies.pod_digests import lacking_digest, with_answer
from kuik.registry.errors import CheckReason
from kuik.resources.copies import Cause, CopyContent, Unprotected
from kuik.resources.model import Mirror
from kuik.routing.candidates import Candidate
from kuik.routing.probing.probe import Verdict


class CoverageCheck:
    """Checks pulls against their other sources: a copy by its verdict, and any other by asking it."""

    def __init__(self, snapshot: ClusterSnapshot, usage: ClusterUsage, *, asks_origins: bool) -> None:
        self._snapshot = snapshot
        self._usage = usage
        self._questions = SourceQuestions(snapshot)
        self._verdicts = Verdicts(snapshot, usage.images, self._questions)
        self._asks_origins = asks_origins

    async def assess(self, pull: ImagePull, dead_hosts: Collection[str]) -> Assessment:
        known = self._snapshot.failures
        offered = (each for each in pull.offer.candidates if not known.is_withdrawn(each, pull.offer.origin))
        left = [each for each in offered if each.reference.host not in dead_hosts]
        if not left and pull.why_unrouted == STATIC_POD:
            return gaps.static_pod()
        if not left and (why := why_left_out(pull)):
            return gaps.left_out(why)
        if not left and pull.why_unrouted:
            return gaps.not_routed(pull.why_unrouted)
        if not left:
            return gaps.same_host() if pull.offer.offered_by else gaps.no_candidate()
        failures: list[Assessment] = []
        # Copies go first: they are the user's own, and cost nobody's quota.
        for candidate in sorted(left, key=lambda each: not each.stored_tag):
            assessment = await (self._of_copy if candidate.stored_tag else self._of_other)(pull, candidate)
            if assessment.state is CoverageState.COVERED:
                if not (lacking := await self._snapshot.lacking_platform(candidate, pull.offer, pull.secrets)):
                    return assessment
                assessment = gaps.other_platform(candidate, lacking)
            # What an earlier mirror lacks is no reason, while there is another.
            if not candidate.moves_to or not failures:
                failures.append(assessment)
        waiting = [each for each in failures if each.state is CoverageState.WAITING]
        urgent = [each for each in failures if each.cause == gaps.ONLY_ON_NODES]
        return next(iter((*urgent, *waiting)), min(failures))._replace(copies_to_make=len(waiting))

    async def _of_copy(self, pull: ImagePull, candidate: Candidate) -> Assessment:
        mirror = self._snapshot.catalog.policies[candidate.by]
        assert isinstance(mirror, Mirror)
        stored = self._snapshot.stored_name(mirror, pull.origin)
        judged = await self._verdicts.of(mirror, stored, pull.origin, pull.secrets)
        if not self._snapshot.failures.may_read(candidate, pull.offer, pull.secrets.namespace) and judged.content:
            return gaps.not_a_reader(candidate, pull.secrets.namespace)
        if judged.verdict.is_protected or judged.verdict.cause == Cause.ONLY_FOR_READERS:
            return gaps.COVERED
        is_on_a_node = pull.origin in self._usage.on_nodes
        if is_on_a_node and self._asks_origins:
            judged = await self._verdicts.with_origins_word(judged, mirror, pull.origin)
        if judged.verdict.cause == Cause.NO_SOURCE:
            return gaps.gone(candidate, judged.verdict, is_on_a_node=is_on_a_node)
        return self._gap_of(pull, candidate, mirror, judged)

    def _gap_of(self, pull: ImagePull, candidate: Candidate, mirror: Mirror, judged: JudgedCopy) -> Assessment:
        verdict = judged.verdict
        if verdict.cause in (Cause.CANNOT_ASK, Cause.NODES_UNKNOWN):
            return gaps.cannot_check(candidate, verdict)
        if verdict.reason == Unprotected.DESTINATION_DOWN:
            return gaps.destination_down(candidate, verdict)
        if verdict.reason == Unprotected.NEEDED_TO_START:
            return gaps.needed_to_start(candidate, verdict)
        is_damaged = judged.content is not None and bool(judged.content.damaged)
        if verdict.cause == Cause.PLATFORM_MISSING and not is_damaged:
            is_to_come = mirror.follows_nodes and judged.content is not None and bool(judged.content.trimmed_to)
            return gaps.lacks_platform(candidate, verdict, is_to_come=is_to_come)
        if verdict.cause == Cause.OLD_PODS:
            return gaps.old_pods(candidate, verdict)
        entry = entry_for(self._snapshot.records.by_copy.get(candidate.stored_tag), mirror.name, pull.offer.origin)
        if entry and entry.failure and entry.failure.reason == Unprotected.PRIVATE:
            return gaps.private(candidate, entry.failure.message)
        if entry and entry.failure:
            return gaps.copy_fails(candidate, entry.failure.reason)
        if self._snapshot.identity.is_foreign:
            return gaps.copy_fails(candidate, "ReadOnly")
        if verdict.reason == Unprotected.OUTDATED:
            return gaps.outdated(candidate, verdict.message, mirror.drift_policy)
        is_wanted = (
            (mirror.key, pull.origin) in self._usage.named_by_pods
            or mirror.tracks_workloads
            or pull.origin in mirror.listed_images.values()
        )
        if not is_wanted:
            return gaps.not_tracked(candidate)
        if verdict.reason == Unprotected.UNKNOWN:
            return gaps.unverified(candidate, verdict)
        return (
            gaps.not_repaired(candidate, verdict)
            if verdict.reason == Unprotected.BROKEN
            else gaps.not_copied(candidate)
        )

    async def _of_other(self, pull: ImagePull, candidate: Candidate) -> Assessment:
        if not self._snapshot.failures.may_read(candidate, pull.offer, pull.secrets.namespace):
            return gaps.not_a_reader(candidate, pull.secrets.namespace)
        verdict = await self._snapshot.pull_verdict(candidate, pull.secrets)
        if verdict.lacks_platform and not verdict.is_available:
            return gaps.other_platform(candidate, verdict.message)
        if verdict.has_other_content:
            return gaps.outdated(candidate, verdict.message, None)
        if verdict.is_available:
            digest = await self._lacking_digest(pull, verdict)
            return gaps.outdated(candidate, f"the newest pods run {digest}", None) if digest else gaps.COVERED
        if self._snapshot.could_not_ask(candidate, pull.secrets, verdict):
            return gaps.cannot_ask(candidate, verdict)
        return gaps.source_fails(candidate, verdict, is_broken=verdict.reason is CheckReason.INCOMPLETE)

    async def _lacking_digest(self, pull: ImagePull, verdict: Verdict) -> str:
        """What the newest pods run and another source lacks. It is there to have what the origin's tag has now."""
        if not verdict.digests:
            return ""
        image = self._usage.images.of_alternative(pull.scope, pull.origin, pull.secrets)
        content = CopyContent(digest=verdict.digest, children=tuple(verdict.digests))
        digest = lacking_digest(image, content, follows_tag=True)
        if digest and (answer := await self._questions.about_digest(image, digest)):
            return lacking_digest(with_answer(image, digest, answer), content, follows_tag=True)
        return digest
