"""Each resource's Secrets and destination, and the hosts that only nodes can read."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator

from kuik.cli.context.backlog import reported_backlogs, wait_for
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.workloads import running_pulls
from kuik.cli.doctor.checks import Check, CheckState
from kuik.cli.states import ImageState, Word, state_of_copy
from kuik.cluster.api import ApiError
from kuik.copies.privacy import DECISION, PRIVATE_IMAGES_EXPOSED
from kuik.credentials.clouds.hosts import cloud_of
from kuik.credentials.injection import injected_entries
from kuik.images.reference import Reference, reference_or_none
from kuik.registry.errors import CheckReason, RegistryError
from kuik.resources.auth import CredentialRef
from kuik.resources.conditions import DESTINATION_UNREACHABLE
from kuik.resources.copies import CopyFailure, MirrorEntry, Unprotected
from kuik.resources.model import Mirror, Resource
from kuik.resources.pods import PullSecrets
from kuik.resources.status import MirrorStatus
from kuik.routing.candidates import Candidate
from kuik.routing.probing.destination import (
    MANAGE_REFUSED,
    PULL_MISSING,
    PULL_REFUSED,
    DestinationCheck,
    problem_with_pushes,
)
from kuik.routing.probing.destination import REASONS as DESTINATION_REASONS

_ONLY_FROM_HERE = (
    "It answers this machine, so see what differs for kuik's pods: dnsPolicy and hostAliases, "
    "networkPolicy.registryPorts, and the proxy variables in env"
)


async def _secret(
    snapshot: ClusterSnapshot, name: str, path: str, auth: CredentialRef, *, injected: bool
) -> Check | None:
    """Checks a credential's Secret. A cloud login is skipped, since only kuik's processes can get one."""
    if auth.secret_ref is None:
        return None
    host = path.partition("/")[0]
    problem = (
        (await snapshot.order.for_injection(path, auth))[1]
        if injected
        else await snapshot.order.problem_with(auth, host)
    )
    if problem is None:
        return None
    if problem.transient:
        return Check(name, "unknown", problem.message, "Run it as a user who may read that Secret")
    if auth.is_bundled:
        return Check(name, "failed", problem.message, "Set bundledRegistry.enabled. The registry makes that Secret")
    if problem.reason != "SecretNotFound":
        return Check(name, "failed", problem.message, f"Check the host {host}, or put a login for it in that Secret")
    create = (
        f"kubectl create secret docker-registry {auth.secret_ref.name} -n {snapshot.namespace} --docker-server={host}"
    )
    return Check(name, "failed", problem.message, f"Make it with `{create} --docker-username=… --docker-password=…`")


async def resource_checks(snapshot: ClusterSnapshot, resource: Resource) -> AsyncIterator[Check]:
    policy = resource.policy
    name = resource.key
    if policy is None:
        yield Check(name, "failed", resource.problem, "Fix its spec. `kuik lint` checks it")
        return
    injected = injected_entries(policy)
    for path, auth in policy.credentials:
        if problem := await _secret(snapshot, name, path, auth, injected=injected.get(path) is auth):
            yield problem._replace(explains=(f"destination {name}", f"copies {name}"), has_own_cause=True)
            return
    ready = resource.ready
    if ready and ready.status != "True":
        is_of_destination = ready.reason in DESTINATION_REASONS
        explains = () if is_of_destination else (f"copies {name}",)
        fix = f"See `kubectl describe {name}`"
        yield Check(name, "failed", f"{ready.reason}: {ready.message}", fix, explains, not is_of_destination)
    elif ready is None and snapshot.api:
        yield Check(name, "warning", "it has no status yet", "If that lasts, see the reconciler's log")
    else:
        yield Check(name, "ok", "valid, and its Secrets can be used")


async def config_secrets(snapshot: ClusterSnapshot) -> AsyncIterator[Check]:
    for entry in snapshot.config.fallback_auth:
        if problem := await _secret(snapshot, f"fallbackAuth {entry.host}", entry.host, entry, injected=False):
            yield problem
    for host, tls in snapshot.config.tls.items():
        try:
            if tls.ca_secret_ref:
                await snapshot.secrets.read_bundle(tls.ca_secret_ref)
        except RegistryError as error:
            state: CheckState = "unknown" if "cannot be read" in str(error) else "failed"
            yield Check(
                f"tls {host}", state, str(error), f"Put the PEM certificates in that Secret, in {snapshot.namespace}"
            )


async def destination(snapshot: ClusterSnapshot, resource: Resource, mirror: Mirror) -> AsyncIterator[Check]:
    """Checks a destination. What the reconciler has found counts where this machine sees nothing wrong."""
    if mirror.is_bundled and not snapshot.config.is_bundled(mirror.host):
        return  # The check of its Secret says that the registry is off.
    found = await _destination_from_here(snapshot, resource, mirror)
    ready = resource.ready
    if found.state != "failed" and ready and ready.reason in DESTINATION_REASONS:
        fix, _, cause = ready.message.partition(". ")
        if ready.reason == DESTINATION_UNREACHABLE and not mirror.is_bundled:
            fix += f". {_ONLY_FROM_HERE}"
        found = Check(found.name, "failed", f"from the cluster: {cause}", fix)
    yield found._replace(explains=(mirror.key, f"copies {mirror.key}"))


async def _destination_from_here(snapshot: ClusterSnapshot, resource: Resource, mirror: Mirror) -> Check:
    """Runs the reconciler's own check of a destination, as far as this user has its credentials."""
    name = f"destination {mirror.key}"
    status = resource.status if isinstance(resource.status, MirrorStatus) else MirrorStatus()
    copy, pods = await _sample_of(snapshot, mirror, status)
    repository = copy.repository if copy else next(iter(status.repositories), "")
    examination = DestinationCheck(
        snapshot.cluster_access, snapshot.config, mirror, repository, copy.tag if copy else "", pods
    )
    can_manage = snapshot.api is not None and not (mirror.manage_auth and mirror.manage_auth.provider)
    failures = (entry.failure for _, entry in snapshot.records.of_mirror(mirror))
    refused = [each for each in failures if each and each.at_destination]
    manage = await examination.as_manager()
    if manage and manage.is_of_this_machine and resource.ready and resource.ready.status == "True" and not refused:
        return Check(name, "skipped", f"the reconciler reaches it, and this machine does not: {manage.cause}")
    if manage and (manage.reason != MANAGE_REFUSED or can_manage):
        is_unsure = manage.reason == MANAGE_REFUSED and bool(snapshot.secrets.unreadable)
        where = "" if manage.reason == MANAGE_REFUSED else ". This was tried from here, not from the cluster"
        state: CheckState = "unknown" if is_unsure else "failed"
        return Check(name, state, manage.cause, manage.fix + where, has_own_cause=manage.reason != MANAGE_REFUSED)
    pull = await examination._replace(access=snapshot.user_access).as_node()
    if refused and not (resource.ready and resource.ready.reason in DESTINATION_REASONS):
        message = f"{len(refused)} copies fail there, such as {refused[0].message}"
        return Check(name, "failed", message, _fix_for_copy(refused[0], mirror))
    if pull is None:
        return Check(name, "ok", f"{mirror.host} answers")
    if snapshot.may_lack_login(mirror.pull_auth) and pull.reason in (PULL_REFUSED, PULL_MISSING):
        return Check(name, "skipped", f"{mirror.host} answers, and its pull credential cannot be tried from here")
    return Check(name, "failed", f"pods could not pull: {pull.cause}", pull.fix)


def _fix_for_copy(failure: CopyFailure, mirror: Mirror) -> str:
    """What to do about a copy that fails at a destination which answers this machine."""
    if problem := problem_with_pushes(failure.push_problem, "", mirror):
        return problem.fix
    fixes = {
        DESTINATION_UNREACHABLE: _ONLY_FROM_HERE,
        CheckReason.UNAUTHORIZED: "Give destination.manage a credential that may push",
        CheckReason.QUOTA_EXCEEDED: f"Raise the rate limit that {mirror.host} has for kuik",
    }
    return fixes.get(failure.reason, f"See the rules of {mirror.host}, such as for new repositories and immutable tags")


async def _sample_of(
    snapshot: ClusterSnapshot, mirror: Mirror, status: MirrorStatus
) -> tuple[Reference | None, list[PullSecrets]]:
    """The tag of one running image's copy, and the pull Secrets of the pods that a mirror routes."""
    copy = None
    secrets = set()
    with contextlib.suppress(ApiError):
        async for _, pull in running_pulls(snapshot):
            if mirror.key in pull.offer.offered_by:
                secrets.add(pull.secrets)
                stored = snapshot.stored_name(mirror, pull.origin)
                record = snapshot.records.get(stored)
                if copy is None and ((record and record.content) or stored.repository in status.repositories):
                    copy = stored
    return copy, sorted(secrets)


def copies(snapshot: ClusterSnapshot, mirror: Mirror) -> Iterator[Check]:
    """Sums up the verdicts on the copies that are in use. Those that only wait for their turn are no problem.

    Like `status`, it leaves out the images of the mirror's own registry.
    """
    in_use = (entry for record, entry in snapshot.records.of_mirror(mirror) if not record.unused_since)
    verdicts = [each.verdict for each in in_use if not _comes_from_its_host(each, mirror)]
    states = Counter(map(state_of_copy, verdicts))
    summary = f"{states.pop(ImageState(Word.PROTECTED), 0)} of {len(verdicts)} {Word.PROTECTED}"
    summary += "".join(f", {states[state]} {state}" for state in sorted(states, key=str))
    if {each.reason for each in verdicts} - {"", Unprotected.WAITING, Unprotected.UNKNOWN, Unprotected.NEEDED_TO_START}:
        yield Check(f"copies {mirror.key}", "warning", summary, "Run `kuik status`, which says what to do")
    elif verdicts and snapshot.api:
        yield Check(f"copies {mirror.key}", "ok", summary)


def _comes_from_its_host(entry: MirrorEntry, mirror: Mirror) -> bool:
    origin = reference_or_none(entry.origin)
    return origin is not None and mirror.is_on_host_of(origin)


def private_images(resource: Resource) -> Iterator[Check]:
    """Asks for a decision about the copies that a mirror has, and would not make."""
    for condition in resource.status.conditions:
        if condition.type == PRIVATE_IMAGES_EXPOSED:
            yield Check(
                f"private images {resource.key}", "failed", condition.message.removesuffix(f". {DECISION}"), DECISION
            )


def backlogs(snapshot: ClusterSnapshot) -> Iterator[Check]:
    """Warns of the registries whose copies will take over an hour, where a setting would help."""
    for host, entries in sorted(reported_backlogs(snapshot).items()):
        images = sum(each.images for each in entries)
        wait = wait_for(snapshot, host, images)
        if advice := wait.advice(host):
            yield Check(f"backlog {host}", "warning", f"{images} images wait for a copy: {wait}", advice)


async def cloud_hosts(snapshot: ClusterSnapshot) -> AsyncIterator[Check]:
    """Suggests `nodeCredentials` for each cloud registry that pods use and that refuses kuik."""
    samples: dict[str, tuple[Candidate, PullSecrets]] = {}
    async for _, pull in running_pulls(snapshot):
        for candidate in pull.offer.candidates:
            if pull.offer.offered_by and cloud_of(candidate.reference.host) and not candidate.auth:
                samples.setdefault(candidate.reference.host, (candidate, pull.secrets))
    for host, (candidate, secrets) in sorted(samples.items()):
        verdict = await snapshot.probe(candidate, secrets)
        if verdict.reason is CheckReason.UNAUTHORIZED and not snapshot.lacks_access(candidate, secrets, verdict):
            message = f"it refuses {candidate.text}, so the webhook takes it for unavailable"
            fix = f'If nodes can pull from it, set registries."{host}".nodeCredentials: true in the config'
            yield Check(f"host {host}", "warning", message, fix)
