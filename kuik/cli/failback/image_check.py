"""Checks that a pod's successor could pull each of its images on a cold node, and would run the same content."""

from msgspec.structs import replace

from kuik.cli.context.pod_context import PodContext
from kuik.cli.context.snapshot import PULL_CHECK_TIMEOUT, ClusterSnapshot
from kuik.cli.context.whole_pod import WholePod
from kuik.cli.failback.report import Obstacle, StayReason
from kuik.cli.states import Word
from kuik.credentials.attempts import each_of
from kuik.images.naming import copy_key
from kuik.images.reference import Reference
from kuik.inventory.live_pods import ContainerUse
from kuik.registry.auth.credential import ANONYMOUS
from kuik.registry.errors import RegistryError
from kuik.registry.manifests import Manifest
from kuik.registry.trimming import source_digest_of
from kuik.resources.model import Mirror
from kuik.resources.pods import ImageSlot
from kuik.routing.candidates import Candidate, candidate_named, sole_offer
from kuik.routing.probing.probe import Probe, Verdict, run_probe


def is_same_content(running: Manifest, offered: frozenset[str]) -> bool:
    """Whether an image with the `offered` digests is the one that runs.

    That may be an index that was trimmed from it, or any other that has only its children.
    """
    children = {child.digest for child in running.children}
    return bool({running.digest, source_digest_of(running)} & offered) or (bool(children) and children <= offered)


class SourceCheck:
    """Compares what one pod runs with what its successor would pull."""

    def __init__(self, snapshot: ClusterSnapshot, pod: WholePod, context: PodContext, *, asks_again: bool) -> None:
        """`context` is the successor's. With `asks_again`, an earlier verdict counts only if a new HEAD agrees."""
        self._snapshot = snapshot
        self._pod = pod
        self._context = context
        self._asks_again = asks_again

    async def of_origin(self, key: str, origin: Reference) -> Obstacle | None:
        """Checks the origin of a container that runs on a fallback."""
        candidate = sole_offer(self._context.scope, origin).candidates[0]
        verdict = await self._verdict(candidate)
        if not verdict.is_available:
            return self._failure(candidate, verdict, StayReason.ORIGIN_UNAVAILABLE, "The origin")
        if not verdict.digests:
            return Obstacle(StayReason.UNKNOWN, f"Only nodes can read {origin}, so it cannot be checked from here")
        return await self._compare(key, candidate, verdict)

    async def of_other(self, slot: ImageSlot, use: ContainerUse) -> Obstacle | None:
        """Checks one of the successor's other images."""
        if use.image is None or slot.pull_policy == "Never":
            return Obstacle(StayReason.OTHER_IMAGE_UNAVAILABLE, f"A node that lacks {slot.image} would never pull it")
        candidate = self._candidate(use, use.image)
        verdict = await self._verdict(candidate)
        if not verdict.is_available:
            return self._failure(candidate, verdict, StayReason.OTHER_IMAGE_UNAVAILABLE, "Another image of the pod")
        before = self._pod.uses.get(slot.key)
        if verdict.digests and before and before.origin == use.origin and self._pod.running_digest(slot.key):
            return await self._compare(slot.key, candidate, verdict)
        return None

    def _candidate(self, use: ContainerUse, image: Reference) -> Candidate:
        policy = self._snapshot.catalog.policies.get(use.rewrite.by) if use.rewrite else None
        if policy is None or not self._context.scope.includes(policy):
            return sole_offer(self._context.scope, image).candidates[0]
        candidate = candidate_named(policy, image)
        if isinstance(policy, Mirror) and use.origin:
            return replace(candidate, stored_tag=copy_key(self._snapshot.stored_name(policy, use.origin)))
        return candidate

    async def _verdict(self, candidate: Candidate) -> Verdict:
        """Checks that a candidate can be pulled.

        Later calls repeat only the HEAD, to leave the quota to the new pods.
        """
        verdict = await self._snapshot.pull_verdict(candidate, self._context.secrets)
        if not self._asks_again or not verdict.digests:
            return verdict
        credentials = await self._snapshot.order.for_node(candidate, self._context.secrets)
        probe = Probe(candidate.reference, candidate.insecure, PULL_CHECK_TIMEOUT, expected_digest=verdict.digest)
        now = await run_probe(self._snapshot.user_access, probe, each_of(credentials))
        if not now.is_available:
            return now
        return verdict if now.digest == verdict.digest else now._replace(digests=frozenset((now.digest,)))

    def _failure(self, candidate: Candidate, verdict: Verdict, reason: StayReason, what: str) -> Obstacle:
        state = self._snapshot.state_of(candidate, self._context.secrets, verdict)
        if state.word is Word.UNKNOWN:
            return Obstacle(
                StayReason.UNKNOWN, f"{what} is {state}: {candidate.text} needs a login that you cannot read"
            )
        return Obstacle(reason, f"{what} is {state}: {verdict.message}")

    async def _compare(self, key: str, offered: Candidate, verdict: Verdict) -> Obstacle | None:
        use = self._pod.uses[key]
        digest = self._pod.running_digest(key)
        if digest in verdict.digests or use.image is None:
            return None
        running = self._candidate(use, use.image)
        policy = self._snapshot.catalog.policies.get(running.by)
        if not digest and isinstance(policy, Mirror) and policy.drift_policy == "Sync":
            return Obstacle(StayReason.UNKNOWN, f"The kubelet reports no digest for {use.image}, whose tag can move")
        try:
            manifest = await self._read(running, digest or use.image.identifier)
        except RegistryError as error:
            return Obstacle(StayReason.UNKNOWN, f"What the pods run cannot be compared with {offered.text}: {error}")
        if manifest and is_same_content(manifest, verdict.digests):
            return None
        if manifest is None and not digest:
            return Obstacle(StayReason.UNKNOWN, f"The kubelet reports no digest for {use.image}, which is gone")
        runs = source_digest_of(manifest) if manifest else digest
        difference = f"{offered.text} is now {verdict.digest}, and they run {runs}"
        message = f"These pods are {Word.OUTDATED}: {difference}. To take the new one, restart them"
        return Obstacle(StayReason.OUTDATED, message)

    async def _read(self, candidate: Candidate, identifier: str) -> Manifest | None:
        credentials = await self._snapshot.order.for_node(candidate, self._context.secrets)
        access = self._snapshot.user_access
        repository = access.repository(candidate.reference, candidate.insecure, [*credentials, ANONYMOUS])
        return await repository.find_manifest(identifier)
