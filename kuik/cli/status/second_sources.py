"""Gathers what decides whether a cold node could still pull an image if a registry died now."""

from collections.abc import Collection

from kuik.cli.context.pulls import ImagePull
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.verdicts import Verdicts
from kuik.cli.status import protection
from kuik.cli.status.protection import PROTECTED, CopyFacts, Protection
from kuik.cli.status.usage import ClusterUsage
from kuik.copies.pod_digests import lacking_digest, with_answer
from kuik.resources.copies import Cause, CopyContent, CopyFailure
from kuik.resources.model import Mirror
from kuik.routing.candidates import Candidate
from kuik.routing.probing.probe import Verdict


class SecondSources:
    """Checks pulls against their other sources: a copy by its verdict, and any other by asking it."""

    def __init__(self, snapshot: ClusterSnapshot, usage: ClusterUsage, *, asks_origins: bool) -> None:
        self._snapshot = snapshot
        self._usage = usage
        self._verdicts = Verdicts(snapshot, usage.images)
        self._asks_origins = asks_origins

    async def protection_of(self, pull: ImagePull, dead_hosts: Collection[str]) -> Protection:
        known = self._snapshot.failures
        offered = (each for each in pull.offer.candidates if not known.is_withdrawn(each, pull.offer.origin))
        left = [each for each in offered if each.reference.host not in dead_hosts]
        if not left:
            return protection.without_source(pull)
        failures: list[Protection] = []
        # Copies go first: they are the user's own, and cost nobody's quota.
        for candidate in sorted(left, key=lambda each: not each.stored_tag):
            found = await (self._by_copy if candidate.stored_tag else self._by_other)(pull, candidate)
            if found is PROTECTED:
                if not (lacking := await self._snapshot.lacking_platform(candidate, pull.offer, pull.secrets)):
                    return PROTECTED
                found = protection.other_platform(candidate.by, lacking)
            # What an earlier mirror lacks is no reason, while there is another.
            if not candidate.moves_to or not failures:
                failures.append(found)
        return protection.best_of(failures)

    async def _by_copy(self, pull: ImagePull, candidate: Candidate) -> Protection:
        snapshot = self._snapshot
        mirror = snapshot.catalog.policies[candidate.by]
        assert isinstance(mirror, Mirror)
        judged = await self._verdicts.of(mirror, snapshot.stored_name(mirror, pull.origin), pull.origin, pull.secrets)
        if not snapshot.failures.may_read(candidate, pull.offer, pull.secrets.namespace) and judged.content:
            return protection.not_a_reader(mirror.key, pull.secrets.namespace)
        if judged.verdict.is_protected or judged.verdict.cause == Cause.ONLY_FOR_READERS:
            return PROTECTED
        is_on_a_node = pull.origin in self._usage.on_nodes
        if is_on_a_node and self._asks_origins:
            judged = await self._verdicts.with_origins_word(judged, mirror, pull.origin)
        entry = snapshot.entry_of(mirror, pull.origin)
        failure = entry.failure if entry else None
        if failure is None and snapshot.identity.is_foreign:
            failure = CopyFailure(reason=protection.READ_ONLY)
        is_wanted = (
            (mirror.key, pull.origin) in self._usage.named_by_pods
            or mirror.tracks_workloads
            or pull.origin in mirror.listed_images.values()
        )
        return protection.by_copy(CopyFacts(candidate.text, mirror, judged, failure, is_on_a_node, is_wanted))

    async def _by_other(self, pull: ImagePull, candidate: Candidate) -> Protection:
        if not self._snapshot.failures.may_read(candidate, pull.offer, pull.secrets.namespace):
            return protection.not_a_reader(candidate.by, pull.secrets.namespace)
        verdict = await self._snapshot.pull_verdict(candidate, pull.secrets)
        if verdict.lacks_platform and not verdict.is_available:
            return protection.other_platform(candidate.by, verdict.message)
        if verdict.has_other_content:
            return protection.outdated(candidate.text, candidate.by, verdict.message)
        if not verdict.is_available:
            could_not_ask = self._snapshot.could_not_ask(candidate, pull.secrets, verdict)
            return protection.by_failing_source(candidate, verdict, could_not_ask=could_not_ask)
        if digest := await self._lacking_digest(pull, verdict):
            return protection.outdated(candidate.text, candidate.by, f"the newest pods run {digest}")
        return PROTECTED

    async def _lacking_digest(self, pull: ImagePull, verdict: Verdict) -> str:
        """What the newest pods run and another source lacks. It is there to have what the origin's tag has now."""
        if not verdict.digests:
            return ""
        image = self._usage.images.of_alternative(pull.scope, pull.origin, pull.secrets)
        content = CopyContent(digest=verdict.digest, children=tuple(verdict.digests))
        digest = lacking_digest(image, content, follows_tag=True)
        if digest and (answer := await self._verdicts.questions.about_digest(image, digest)):
            return lacking_digest(with_answer(image, digest, answer), content, follows_tag=True)
        return digest
