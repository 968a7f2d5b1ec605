"""A live pod as the reconciler reads it. Equal parts are shared between pods, so that replicas cost little."""

import itertools
import re
import sys
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from kuik.documents.timestamps import parse_time
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.duties import Duty, duty_of
from kuik.inventory.pull_refusals import is_refusal
from kuik.resources.affinity import ANY_PLATFORM, AllowedPlatforms
from kuik.resources.pods import (
    DRILL_LABEL,
    NO_PULL_SECRETS,
    ContainerStatus,
    ImageSlot,
    Pod,
    PodStatus,
    PullSecrets,
    image_slots,
    pull_secrets_of,
)
from kuik.resources.replicas import Replica, replica_of
from kuik.resources.templates import template_holder
from kuik.routing.catalog import Scope
from kuik.routing.earlier_rewrites import believed_rewrite
from kuik.routing.records import Records, Rewrite, read_records

T = TypeVar("T")


class State(StrEnum):
    """What routing did with a container."""

    UNTOUCHED = "untouched"
    REWRITTEN = "rewritten"
    CONCEDED = "conceded"
    STALE = "stale"
    NO_ALTERNATIVES = "noAlternatives"


class ContainerUse(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """One container's image, and what kuik recorded about it."""

    image: Reference | None
    origin: Reference | None
    """The recorded origin while the container still has kuik's rewrite, and otherwise the image."""
    state: State = State.UNTOUCHED
    rewrite: Rewrite | None = None
    offered_by: tuple[str, ...] = ()
    digest: str = ""
    """What the kubelet says that it runs, or ran last."""
    is_digest_doubtful: bool = False
    """That digest may be of another image than `image`."""
    has_failed_pull: bool = False
    is_pull_refused: bool | None = None
    """Whether that failure is a refusal, if the kubelet gives a cause."""
    mismatched_digests: tuple[str, ...] = ()
    has_bad_signature: bool = False
    has_recovered: bool = False
    """Whether it got its image although no candidate was available at admission."""
    claims: tuple[str, ...] = ()
    """The origins that another webhook's annotations give it. `with_origin` decides whether one is believed."""
    is_from_earlier_mirror: bool = False
    """Whether `origin` is one of those, or the image of the pod's template."""

    @property
    def is_on_fallback(self) -> bool:
        """Whether it has another image because its origin failed."""
        return self.state is State.REWRITTEN and self.rewrite is not None and self.rewrite.policy == "OnFailure"

    @property
    def running(self) -> str:
        """The reference that it runs, without a digest that a signature verifier appended."""
        return self.rewrite.rewritten_to if self.rewrite and self.state is State.REWRITTEN else str(self.image)


class Workload(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """The images of a pod and its pull Secrets, which is all that its replicas share."""

    containers: tuple[ContainerUse, ...]
    ephemeral_images: tuple[Reference, ...]
    pull_secrets: PullSecrets
    is_kuik: bool = False
    platforms: AllowedPlatforms = ANY_PLATFORM
    is_drill: bool = False

    @property
    def images(self) -> list[Reference]:
        """Every image that the pod names now."""
        return [*(each.image for each in self.containers if each.image), *self.ephemeral_images]


class LivePod(msgspec.Struct, frozen=True, gc=False):
    """The few fields that kuik keeps of a pod that is Pending or Running."""

    namespace: str
    uid: str
    created: float
    labels: tuple[str, ...]
    """Alternating keys and values, which takes a third of the memory of a dict."""
    workload: Workload
    failed_pulls: int = 0
    """A hash of the kubelet's pull errors for this pod, or 0 if there are none."""
    start_delays: tuple[int, ...] = ()
    """The seconds from its creation to each container's start, which many pods share. Empty without a digest."""
    controller: str = ""
    """Its workload as `Kind/name`. Empty for a bare pod."""
    duty: Duty | None = None
    is_terminating: bool = False
    awaits_sandbox: bool = False
    slot_keys: tuple[str, ...] = ()
    """The names of its containers, in the order of `workload`."""
    template_holder: str = ""
    may_be_edited: bool = False
    """For a template: its pods may have been made from an earlier version of it."""

    def started_at(self, container: int) -> int:
        return int(self.created) + self.start_delays[container]

    def label_map(self) -> dict[str, str]:
        return dict(zip(self.labels[::2], self.labels[1::2], strict=True))


_PENDING = PodStatus()
_KUIK = re.compile(b"kuik")
_decode_pod = msgspec.json.Decoder(Pod).decode


@lru_cache(maxsize=32_768)
def _shared(value: T) -> T:
    return value


def read_live_pod(body: bytes | msgspec.Raw) -> LivePod | None:
    """Reads a pod, unless it is a drill's: that one says nothing of what runs or fails."""
    pod = _decode_pod(body)
    return None if DRILL_LABEL in pod.labels else live_pod(pod)


def read_pod_that_names_kuik(body: bytes | msgspec.Raw) -> LivePod | None:
    """Reads a pod, a drill's too, unless it can have neither a rewrite's record nor an injected pull Secret."""
    return live_pod(_decode_pod(body)) if _KUIK.search(body) else None


def live_pod(pod: Pod) -> LivePod | None:
    metadata = pod.metadata
    if not pod.is_live or pod.spec is None or metadata is None:
        return None
    namespace = sys.intern(metadata.namespace or "")
    workload, slot_keys, failed_pulls, has_digests = _read_replica(
        replica_of(metadata, pod.spec, pod.status or _PENDING)
    )
    created = _time_of(metadata.creation_timestamp or "")
    delays: tuple[int, ...] = ()
    if has_digests:
        statuses = pod.container_statuses
        starts = [statuses[key].started_at if key in statuses else "" for key in slot_keys]
        delays = tuple([int(_time_of(start)) - int(created) for start in starts])
    controller = pod.controller
    return LivePod(
        namespace,
        metadata.uid or "",
        created,
        _shared(tuple(map(sys.intern, itertools.chain.from_iterable(pod.labels.items())))),
        workload,
        failed_pulls,
        _shared(delays),
        sys.intern(controller),
        duty_of(pod, namespace),
        pod.is_terminating,
        pod.awaits_sandbox,
        slot_keys,
        sys.intern(template_holder(pod)) if controller else "",
    )


class _ReadReplica(NamedTuple):
    """The parts of a LivePod that its replicas share."""

    workload: Workload
    slot_keys: tuple[str, ...]
    failed_pulls: int
    has_digests: bool


@lru_cache(maxsize=8192)
def _read_replica(replica: Replica) -> _ReadReplica:
    pod = replica.as_pod()
    assert pod.spec is not None
    records = read_records(pod.annotations)
    claims = pod.claimed_origins()
    statuses = pod.container_statuses
    slots = image_slots(pod.spec)
    uses = [
        _with_status(use_of(slot, records, claims.get(slot.key, ())), statuses.get(slot.key), pod) for slot in slots
    ]
    ephemeral = (reference_or_none(container.image or "") for container in replica.ephemeral_containers)
    secrets = pull_secrets_of(pod, sys.intern(replica.namespace), records.origins_as_written)
    workload = Workload(
        tuple(map(_shared, uses)),
        tuple(filter(None, ephemeral)),
        secrets if secrets.names else NO_PULL_SECRETS,
        replica.is_kuik,
        replica.platforms,
        replica.is_drill,
    )
    failed = hash(tuple(failures.values())) if (failures := pod.failed_pulls) else 0
    slot_keys = tuple(slot.key for slot in slots)
    return _ReadReplica(_shared(workload), _shared(slot_keys), failed, any(use.digest for use in uses))


@lru_cache(maxsize=1024)
def _time_of(text: str) -> float:
    return parse_time(text) or 0.0


def _with_status(use: ContainerUse, status: ContainerStatus | None, pod: Pod) -> ContainerUse:
    if use.state is State.NO_ALTERNATIVES:
        # An image volume has no status of its own, and a pod runs only once it is mounted.
        is_running = pod.status is not None and pod.status.phase == "Running"
        use = replace(use, has_recovered=is_running or (status is not None and status.was_pulled))
    if status is None:
        return use
    return replace(
        use,
        digest=status.reported_digest,
        is_digest_doubtful=_may_be_about_another_image(use, status, pod),
        has_failed_pull=status.has_failed_pull,
        is_pull_refused=is_refusal(status.pull_error),
        mismatched_digests=status.mismatched_digests,
        has_bad_signature=status.has_bad_signature,
    )


def _may_be_about_another_image(use: ContainerUse, status: ContainerStatus, pod: Pod) -> bool:
    """Whether the digest in a container's `imageID` may not be that of the image in its spec.

    A node that holds an image under several names reports any of them, and another repository's has a digest of its
    own. After the spec changes, the status describes the old container until the new one starts.
    """
    if (reported := status.reported_image) is None:
        return False
    if use.image is None or use.origin is None:
        return True
    if reported.repository not in (use.image.repository, use.origin.repository):
        return True
    # Kubernetes 1.33 and later count the changes of a pod's spec.
    if pod.metadata and pod.metadata.generation == 1:
        return False
    return status.waiting_reason not in (None, "CrashLoopBackOff") or reference_or_none(status.image or "") != use.image


def with_origin(scope: Scope, use: ContainerUse, in_template: str | None) -> ContainerUse:
    """Returns a container with the origin that it had before another webhook rewrote it, if that is to be believed.

    Such a webhook may record only some containers, or none. So the image in the pod's template is a claim too.
    """
    claims = use.claims
    if in_template and use.state is not State.REWRITTEN and reference_or_none(in_template) != use.image:
        claims += (in_template,)
    old = believed_rewrite(scope, use.image, claims) if claims and use.image else None
    if old is None:
        return use
    if use.rewrite and use.rewrite.stands_for(str(old.origin)):
        # The old webhook ran after kuik's, and took kuik's image for the origin.
        return replace(use, origin=reference_or_none(use.rewrite.origin))
    return replace(use, origin=old.origin, is_from_earlier_mirror=True)


def with_origins(scope: Scope, pod: LivePod, template: Mapping[str, str]) -> LivePod:
    """Applies `with_origin` to each container of a pod. `template` has the images of its template, by container."""
    if not template and not any(container.claims for container in pod.workload.containers):
        return pod
    slots = zip(pod.slot_keys, pod.workload.containers, strict=True)
    containers = tuple(with_origin(scope, container, template.get(key)) for key, container in slots)
    return replace(pod, workload=replace(pod.workload, containers=containers))


def use_of(slot: ImageSlot, records: Records, claims: tuple[str, ...] = ()) -> ContainerUse:
    use = _recorded_use(slot, records)
    return replace(use, claims=claims) if claims and use.state is not State.REWRITTEN else use


def _recorded_use(slot: ImageSlot, records: Records) -> ContainerUse:
    image = reference_or_none(slot.image)
    if conceded := _well_formed(records.conceded.get(slot.key)):
        state = State.STALE if conceded.is_undone_by(slot.image) else State.CONCEDED
        return ContainerUse(image, image, state, conceded)
    if rewrite := _well_formed(records.rewrites.get(slot.key)):
        if rewrite.stands_for(slot.image):
            return ContainerUse(image, reference_or_none(rewrite.origin), State.REWRITTEN, rewrite)
        return ContainerUse(image, image, State.STALE, rewrite)
    if offered_by := records.no_alternatives.get(slot.key):
        return ContainerUse(
            image, image, State.NO_ALTERNATIVES, offered_by=tuple(name[:300] for name in offered_by[:100])
        )
    return ContainerUse(image, image)


def _well_formed(rewrite: Rewrite | None) -> Rewrite | None:
    """Returns a rewrite record if its references parse and its resource name is not too long.

    Records end up in statuses, events and metrics, so any other is ignored.
    """
    if (
        rewrite
        and len(rewrite.by) <= 300
        and reference_or_none(rewrite.origin)
        and reference_or_none(rewrite.rewritten_to)
    ):
        return rewrite
    return None
