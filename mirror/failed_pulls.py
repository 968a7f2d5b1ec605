"""Checks an image as a cold node would pull it, once a pod has reported that it could not.

A pod's report changes nothing by itself. It may be one node's problem, or a tenant's wrong Secret.
"""

import contextlib
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from kuik.cluster.informer import Informer
from kuik.config.live import LiveConfig
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.live_pods import LivePod
from kuik.inventory.running import candidate_of
from kuik.registry.errors import CheckReason
from kuik.registry.pullable import AskNodes, Depth, ManifestCache, PullCheck
from kuik.resources.model import Resource
from kuik.resources.pods import NO_PULL_SECRETS, PullSecrets
from kuik.resources.status import FailingPull, RoutingStatus
from kuik.routing.attaching import has_own_secret, without_idle_secrets
from kuik.routing.candidates import Candidate, candidate_named, offer_for
from kuik.routing.catalog import Scope
from kuik.routing.probing.probe import Probe, Verdict
from kuik.runtime.backoff import doubling
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import Signal, TaskOwner
from mirror.pacing.allowance import Allowance
from mirror.pacing.sources import PacedSources

MAX_SUSPECTS = 2000
MAX_SUSPECTS_PER_NAMESPACE = 50
FORGET_FAILURE_AFTER = 86_400.0
FORGET_PASS_AFTER = 600.0
RETRY_POSTPONED_AFTER = 30.0
# Any probe sees these for itself, with the credential of its own pod.
_SEEN_BY_PROBES = (CheckReason.NOT_FOUND, CheckReason.UNAUTHORIZED)

log = Logger("reconciler")


class PullListener(Protocol):
    """Hears about the candidates of one resource that pods could not pull."""

    def pull_failed(self, image: Reference, mismatched_digests: Collection[str]) -> None: ...

    def pull_checked(self, image: Reference, fails: bool) -> None:
        """Gets an image whose check has a new result, and whether it fails for every login."""


@dataclass(slots=True)
class _Suspect:
    """A candidate that pods of one namespace could not pull."""

    candidate: Candidate
    secrets: PullSecrets
    reported_at: float
    owners: set[str] = field(default_factory=set)
    """The resources whose status tells of a failure."""
    is_due: bool = True
    is_reported: bool = False
    """A pod has failed since the last check."""
    mismatched_digests: tuple[str, ...] = ()
    is_being_checked: bool = False
    not_before: float = 0.0
    checks: int = 0
    """In a row, with the same result."""
    failure: FailingPull | None = None

    @property
    def key(self) -> tuple[str, tuple[str, ...]]:
        return self.candidate.text, self.secrets.names


@dataclass(eq=False)
class FailedPulls:
    """Keeps the candidates that failed such a check, and checks them again until they pass."""

    _sources: PacedSources
    _manifests: ManifestCache
    _nodes: AskNodes
    _pods: Informer[LivePod]
    _config: LiveConfig
    _clock: Clock

    def __post_init__(self) -> None:
        self._suspects: dict[str, dict[tuple[str, tuple[str, ...]], _Suspect]] = {}
        """By namespace, and by candidate and pull Secrets. Those that a stored status gave have no namespace."""
        self._listeners: dict[str, PullListener] = {}
        self._per_host = Allowance(burst=10, interval=3.0)
        self._per_namespace = Allowance(burst=5, interval=10.0)
        self._changed = Signal()

    def of(self, owner: str) -> tuple[FailingPull, ...]:
        found = (each.failure for _, each in self._all() if each.failure and owner in each.owners)
        failures = {(each.ref, each.pull_secret): each for each in found}
        return tuple(sorted(failures.values(), key=lambda failure: (failure.since, failure.ref)))

    @contextlib.contextmanager
    def subscription(self, resource: Resource, listener: PullListener) -> Iterator[None]:
        """Takes over a resource's stored failures, and tells the listener of new results."""
        if resource.policy and isinstance(resource.status, RoutingStatus):
            secrets = self._secrets_by_image() if resource.status.failed_pulls else {}
            listed = {(failure.ref, failure.pull_secret) for failure in self.of(resource.key)}
            for failure in resource.status.failed_pulls:
                image = None if (failure.ref, failure.pull_secret) in listed else reference_or_none(failure.ref)
                namespace, _, name = failure.pull_secret.partition("/")
                login = PullSecrets(namespace, (name,)) if name else secrets.get(image, NO_PULL_SECRETS)
                if image and (suspect := self._suspect(namespace, candidate_named(resource.policy, image), login)):
                    suspect.owners.add(resource.key)
                    suspect.failure = failure
        self._listeners[resource.key] = listener
        try:
            yield
        finally:
            del self._listeners[resource.key]

    def note(self, scope: Scope, pod: LivePod) -> None:
        """Takes in the failed pulls of a pod. Only a true candidate counts, so a pod can have nothing else asked."""
        if not pod.failed_pulls:
            return
        for container in pod.workload.containers:
            offer = (
                offer_for(scope, container.origin, False) if container.has_failed_pull and container.origin else None
            )
            candidate = candidate_of(scope, container) if offer else None
            secrets = without_idle_secrets(pod.workload.pull_secrets, scope, [container.running])
            if offer and candidate and (suspect := self._suspect(pod.namespace, candidate, secrets)):
                suspect.owners.update(offer.offered_by)
                suspect.is_reported = True
                suspect.mismatched_digests = container.mismatched_digests or suspect.mismatched_digests

    def check_again(self, owner: str) -> None:
        """Ends the backoff of a resource's failures."""
        for _, suspect in self._all():
            if owner in suspect.owners:
                suspect.not_before = 0.0
        self._changed.wake()

    async def run(self) -> None:
        tasks = TaskOwner()
        try:
            while True:
                await self._changed.wait(self._start_due_checks(tasks))
        finally:
            await tasks.stop()

    def _secrets_by_image(self) -> dict[Reference | None, PullSecrets]:
        """The pull Secrets of one pod of each image, since a stored failure does not say whose pull it was."""
        workloads = {pod.workload for pod in self._pods.items.values() if has_own_secret(pod.workload.pull_secrets)}
        return {
            image: workload.pull_secrets
            for workload in workloads
            for container in workload.containers
            for image in (container.origin, container.image)
        }

    def _all(self) -> list[tuple[str, _Suspect]]:
        return [(namespace, each) for namespace, suspects in self._suspects.items() for each in suspects.values()]

    def _suspect(self, namespace: str, candidate: Candidate, secrets: PullSecrets) -> _Suspect | None:
        """Marks a candidate as due for a check. None when there is no room for it."""
        now = self._clock.monotonic()
        suspects = self._suspects.get(namespace, {})
        key = candidate.text, secrets.names
        if key not in suspects:
            is_namespace_full = bool(namespace) and len(suspects) >= MAX_SUSPECTS_PER_NAMESPACE
            if is_namespace_full or sum(map(len, self._suspects.values())) >= MAX_SUSPECTS:
                return None
            suspects[key] = _Suspect(candidate, secrets, now)
            self._suspects[namespace] = suspects
        suspect = suspects[key]
        suspect.candidate = candidate
        suspect.secrets = secrets
        suspect.reported_at = now
        suspect.is_due = True
        self._changed.wake()
        return suspect

    def _start_due_checks(self, tasks: TaskOwner) -> float | None:
        """Starts the checks that the limits allow, new reports first. Returns the seconds until it must look again."""
        now = self._clock.monotonic()
        soonest = math.inf
        for namespace, suspect in sorted(self._all(), key=lambda each: (each[1].checks, each[1].not_before)):
            if suspect.is_being_checked:
                continue
            host = suspect.candidate.reference.host
            expires_at = suspect.reported_at + (FORGET_FAILURE_AFTER if suspect.failure else FORGET_PASS_AFTER)
            due_at = max(suspect.not_before, self._per_host.next_at(host), self._per_namespace.next_at(namespace))
            if expires_at <= now:
                self._forget(namespace, suspect)
            elif suspect.is_due and due_at <= now:
                self._per_host.take(host, now)
                self._per_namespace.take(namespace, now)
                suspect.is_being_checked = True
                tasks.spawn("check", self._check(suspect))
            else:
                soonest = min(soonest, expires_at, due_at if suspect.is_due else math.inf)
        return None if soonest == math.inf else soonest - now + 0.01

    def _forget(self, namespace: str, suspect: _Suspect) -> None:
        del self._suspects[namespace][suspect.key]
        if not self._suspects[namespace]:
            del self._suspects[namespace]
        self._set_failure(suspect, None)

    async def _check(self, suspect: _Suspect) -> None:
        suspect.is_due = False
        try:
            self._tell_of_report(suspect)
            verdict = await self._pull(suspect, suspect.secrets)
            pull_secret = ""
            if _is_fault_of_source(verdict) and suspect.secrets.names:
                pull_secret = _secret_at_fault(verdict, await self._pull(suspect, NO_PULL_SECRETS), suspect.secrets)
            self._record(suspect, verdict, pull_secret)
        finally:
            suspect.is_being_checked = False
            self._changed.wake()

    def _tell_of_report(self, suspect: _Suspect) -> None:
        if suspect.is_reported:
            for owner in suspect.owners & self._listeners.keys():
                self._listeners[owner].pull_failed(suspect.candidate.reference, suspect.mismatched_digests)
        suspect.is_reported = False
        suspect.mismatched_digests = ()

    async def _pull(self, suspect: _Suspect, secrets: PullSecrets) -> Verdict:
        """Checks the image. While it fails, the GET that counts as a pull is only sent once all else works."""
        candidate = suspect.candidate
        timeout = self._config.current.host(candidate.reference.host).check_timeout

        async def pull(*, rereads_top: bool) -> Verdict:
            check = PullCheck(Depth.FIRST_BYTES, manifests=self._manifests, rereads_top=rereads_top, nodes=self._nodes)
            probe = Probe(candidate.reference, candidate.insecure, timeout, pull_check=check)
            return await self._sources.probe_as_node(candidate, secrets, probe)

        if suspect.failure and not (verdict := await pull(rereads_top=False)).is_available:
            return verdict
        verdict = await pull(rereads_top=True)
        if verdict.is_postponed and not suspect.failure:
            without_get = await pull(rereads_top=False)
            return verdict if without_get.is_available else without_get
        return verdict

    def _record(self, suspect: _Suspect, verdict: Verdict, pull_secret: str) -> None:
        now = self._clock.monotonic()
        if verdict.is_postponed:
            # The quota allowed no GET, which may be the very request that fails. So nothing is known yet.
            suspect.is_due = True
            suspect.not_before = now + max(RETRY_POSTPONED_AFTER, verdict.retry_after)
            return
        fails = _is_fault_of_source(verdict)
        suspect.checks = suspect.checks + 1 if fails == bool(suspect.failure) else 1
        suspect.is_due = suspect.is_due or fails
        wait = doubling(10, suspect.checks, 120) if fails else doubling(5, suspect.checks, 300)
        suspect.not_before = now + max(wait, verdict.retry_after)
        text = suspect.candidate.text
        if fails:
            known = suspect.failure
            if known is None or known.reason != verdict.reason or known.pull_secret != pull_secret:
                since = suspect.failure.since if suspect.failure else self._clock.now().stamp
                log.warning("an image cannot be pulled, and is tried last", image=text, error=verdict.message)
                self._set_failure(
                    suspect,
                    FailingPull(
                        ref=text,
                        reason=str(verdict.reason),
                        message=verdict.message,
                        since=since,
                        pull_secret=pull_secret,
                    ),
                )
            return
        # A pull that works clears what other namespaces have reported too, unless that was about their own login.
        for _, each in self._all():
            is_about_all = each.failure and not each.failure.pull_secret and each.candidate.text == text
            if each is suspect or (verdict.is_available and is_about_all):
                self._set_failure(each, None)

    def _set_failure(self, suspect: _Suspect, failure: FailingPull | None) -> None:
        if failure == suspect.failure:
            return
        suspect.failure = failure
        for owner in suspect.owners & self._listeners.keys():
            fails = any(each.ref == suspect.candidate.text and not each.pull_secret for each in self.of(owner))
            self._listeners[owner].pull_checked(suspect.candidate.reference, fails)


def _is_fault_of_source(verdict: Verdict) -> bool:
    return not verdict.is_available and not verdict.is_postponed and verdict.reason not in _SEEN_BY_PROBES


def _secret_at_fault(verdict: Verdict, without_secrets: Verdict, secrets: PullSecrets) -> str:
    """The pod's pull Secret for which alone a pull fails, as `namespace/name`. Empty if it fails for all.

    One tenant's account may be out of quota, or barred from some blobs. A private source refuses the try without
    Secrets whatever its state, so there only a 429 is known to be about the account.
    """
    is_quota = verdict.reason is CheckReason.QUOTA_EXCEEDED and without_secrets.reason is not verdict.reason
    if not (is_quota or without_secrets.is_available):
        return ""
    names = [f"{secrets.namespace}/{name}" for name in secrets.names]
    return next((name for name in names if verdict.refused.endswith(f" {name}")), "")
