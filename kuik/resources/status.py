"""The status of the three kinds. Releases read each other's, so fields are added and never changed."""

from enum import StrEnum
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

LACKS_PLATFORM = "PlatformMissing"
_TIME = {"format": "date-time"}
Since = Annotated[str, Meta(description="When this began.", extra_json_schema=_TIME)]
UnusedSince = Annotated[str, Meta(description="When its last pod ended.", extra_json_schema=_TIME)]
OriginText = Annotated[str, Meta(description="The image as pods declare it, normalised.")]
RewrittenTo = Annotated[str, Meta(description="The image that kuik chose.")]
Pods = Annotated[int, Meta(description="The number of live pods that are affected.")]
Reason = Annotated[str, Meta(description="The cause, as one stable word.")]
Message = Annotated[str, Meta(description="The cause, for people.")]


class Counts(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The base of the status objects that contain counts. Zeros are written out."""


class Sparse(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The base of the status objects whose empty fields are left out."""


class PodCounts(Counts, frozen=True, kw_only=True):
    """How many live pods a resource applies to, and how many of them it rewrote."""

    tracked: Annotated[int, Meta(description="Live pods with a container that this resource covers.")] = 0
    rewritten: Annotated[int, Meta(description="The pods that run an image which this resource chose.")] = 0


class ContainerCounts(Counts, frozen=True, kw_only=True):
    """How many containers a resource covers, by what routing did with them."""

    tracked: Annotated[int, Meta(description="All containers that it covers. The other counts add up to this.")] = 0
    untouched: Annotated[int, Meta(description="Containers that this resource did not change.")] = 0
    rewritten: Annotated[int, Meta(description="Containers that got an image from this resource.")] = 0
    conceded: Annotated[int, Meta(description="Containers in which another webhook replaced kuik's image.")] = 0
    stale: Annotated[int, Meta(description="Containers whose image was changed after admission.")] = 0
    no_alternatives: Annotated[
        int, Meta(description="Containers that had no available source when their pod was created.")
    ] = 0


class ImageTotals(Counts, frozen=True, kw_only=True):
    """How many images a resource tracks, by use and by availability."""

    tracked: Annotated[int, Meta(description="The sum of running, standby and retained.")] = 0
    in_use: Annotated[int, Meta(description="Images that live pods use, from any source.")] = 0
    running: Annotated[
        int, Meta(description="Images that pods run from this very place. For a mirror, from the copy.")
    ] = 0
    standby: Annotated[
        int,
        Meta(description="Images that are needed, but that pods run from elsewhere or that have no pod."),
    ] = 0
    retained: Annotated[int, Meta(description="Images that are no longer used, and whose retention has not ended.")] = 0
    available: Annotated[int, Meta(description="Images that a new node could pull, as of the last check.")] = 0
    unavailable: Annotated[
        int, Meta(description="Images that failed the last check, or whose copy is missing, broken or outdated.")
    ] = 0


class CopyCounts(ImageTotals, frozen=True, kw_only=True):
    """A mirror's image totals, with the counts that only apply to copies."""

    drifted: Annotated[int, Meta(description="Copies whose tag has moved upstream.")] = 0
    outdated: Annotated[int, Meta(description="Copies that lack the digest which the newest pods run.")] = 0
    last_copies: Annotated[int, Meta(description="Unused copies that keepLastCopy keeps, as no source has them.")] = 0
    missing_source: Annotated[int, Meta(description="Images that no source has.")] = 0
    orphan_tags: Annotated[
        int, Meta(description="This cluster's tags that belong to no known image, and wait for deletion.")
    ] = 0


class Condition(Sparse, frozen=True, kw_only=True):
    """A standard Kubernetes status condition."""

    type: Annotated[str, Meta(description="The name of the condition.")]
    status: Annotated[str, Meta(description="True or False.")]
    reason: Reason = ""
    message: Message = ""
    last_transition_time: Since = ""
    observed_generation: Annotated[int, Meta(description="The generation of the spec that it describes.")] = 0


class Exhausted(Sparse, frozen=True, kw_only=True):
    """An image that had no available candidate at admission. The other routing entries extend it."""

    image: OriginText
    pods: Pods = -1
    since: Since = ""


class Fallback(Exhausted, frozen=True, kw_only=True):
    """An image whose pods were given another one because the origin failed."""

    rewritten_to: RewrittenTo = ""


class Replaced(Fallback, frozen=True, kw_only=True):
    """A rewrite that another webhook replaced, or that was changed after admission."""

    replaced_by: Annotated[str, Meta(description="The image that the container has now.")] = ""


class Failure(Sparse, frozen=True, kw_only=True):
    """An image that fails, with the cause and when it began."""

    ref: Annotated[str, Meta(description="The image that failed, normalised.")]
    reason: Reason = ""
    message: Message = ""
    since: Since = ""


class FailingPull(Failure, frozen=True, kw_only=True):
    """A candidate that a pod could not pull, and that failed a check too."""

    pull_secret: Annotated[
        str, Meta(description="Set if it fails only for the login of this pull Secret, as NAMESPACE/NAME.")
    ] = ""


class FailedCopy(Failure, frozen=True, kw_only=True):
    """An image that a mirror could not copy."""

    side: Annotated[str, Meta(description="The end that failed: source or destination.")] = ""
    last_attempt: Annotated[str, Meta(description="When it was last tried.", extra_json_schema=_TIME)] = ""


NeedsLogin = Annotated[bool | None, Meta(description="Earlier checks were refused without a login. Absent if unknown.")]


class UnavailableImage(Failure, frozen=True, kw_only=True):
    """An origin that fails a monitor's check."""

    pods: Pods = -1
    needs_login: NeedsLogin = None


class UnavailableAlternative(Failure, frozen=True, kw_only=True):
    """An alternative that fails a monitor's check."""

    derived_from: OriginText = ""
    via: Annotated[str, Meta(description="The resource that offers it.")] = ""
    needs_login: NeedsLogin = None


class Drift(Sparse, frozen=True, kw_only=True):
    """A copy whose tag now points to another digest upstream."""

    ref: OriginText
    upstream_digest: Annotated[str, Meta(description="Where the tag points upstream.")] = ""
    copied_digest: Annotated[str, Meta(description="Where the copy's tag points.")] = ""
    since: Since = ""


class OutdatedCopy(Sparse, frozen=True, kw_only=True):
    """A copy that lacks what the newest pods of its origin run."""

    ref: OriginText
    running_digest: Annotated[str, Meta(description="What the newest pods run.")] = ""
    copied_digest: Annotated[str, Meta(description="Where the copy's tag points.")] = ""
    since: Since = ""


class RefusedCopy(Sparse, frozen=True, kw_only=True):
    """An earlier mirror's image that is not taken for that of the origin whose name it has there."""

    ref: Annotated[str, Meta(description="The image at the earlier mirror.")]
    origin: OriginText = ""
    digest: Annotated[str, Meta(description="Its digest. Absent while it is not known whose image it is.")] = ""
    message: Message = ""


class PendingDeletion(Sparse, frozen=True, kw_only=True):
    """An unused tag at the destination, which is deleted once its retention ends."""

    ref: Annotated[str, Meta(description="The tag at the destination.")]
    origin: Annotated[str, Meta(description="The image that it is a copy of. Absent for an orphan.")] = ""
    unused_since: UnusedSince = ""


class RetainedImage(Sparse, frozen=True, kw_only=True):
    """An image that a monitor still checks after its last pod has gone."""

    ref: OriginText
    unused_since: UnusedSince = ""
    digest: Annotated[str, Meta(description="Its digest at the last check.")] = ""


class CycleStatus(Sparse, frozen=True, kw_only=True):
    """How far a resource has got with checking its images on one registry."""

    registry: Annotated[str, Meta(description="The host.")]
    images: Annotated[int, Meta(description="The number of images that are checked in turn.")] = -1
    cursor: Annotated[str, Meta(description="The last reference checked.")] = ""
    cycle_started: Annotated[
        str, Meta(description="When the current pass through the images began.", extra_json_schema=_TIME)
    ] = ""
    cycle_duration: Annotated[str, Meta(description="How long it last took to check all the images.")] = ""


class Checks(Sparse, frozen=True, kw_only=True):
    """The progress of a resource's background checks, by registry."""

    registries: Annotated[tuple[CycleStatus, ...], Meta(description="One entry for each registry.")] = ()


class BacklogReason(StrEnum):
    """What copies wait for."""

    INTERVAL = "Interval"
    CONCURRENCY = "Concurrency"
    BACKOFF = "Backoff"
    QUOTA_RESERVE = "QuotaReserve"
    RETRY_AFTER = "RetryAfter"


class CopyBacklog(Sparse, frozen=True, kw_only=True):
    """The copies that wait for one registry, and what they wait for."""

    registry: Annotated[str, Meta(description="The source's host.")]
    images: Annotated[int, Meta(description="The images that wait, or are being copied.")] = -1
    reason: Reason = ""
    message: Message = ""
    estimated_wait: Annotated[str, Meta(description="About how long the waiting copies will take.")] = ""


class MirrorImages(Sparse, frozen=True, kw_only=True):
    """The `status.images` of an ImageMirror."""

    copy: Annotated[CopyCounts | None, Meta(description="The images that the mirror should have a copy of.")] = None
    to_move: Annotated[
        int | None,
        Meta(description="With copyFrom: the images that may still have to be copied from an earlier mirror."),
    ] = None


class MonitorImages(Sparse, frozen=True, kw_only=True):
    """The `status.images` of an ImageMonitor."""

    origin: Annotated[ImageTotals | None, Meta(description="The images that pods declare.")] = None
    alternatives: Annotated[ImageTotals | None, Meta(description="What ImageAlternatives offer for them.")] = None


class Status(Sparse, frozen=True, kw_only=True):
    """The status fields that all three kinds have."""

    conditions: Annotated[
        tuple[Condition, ...], Meta(description="Ready, and one condition for each current problem.")
    ] = ()
    truncated: Annotated[dict[str, int], Meta(description="The number of entries left out of each list.")] = {}


class RoutingStatus(Status, frozen=True, kw_only=True):
    """The status of an ImageAlternative, and the routing part of an ImageMirror's."""

    rewrite_policy: Annotated[str, Meta(description="The rewritePolicy in force, which may be the default.")] = ""
    pods: Annotated[PodCounts | None, Meta(description="The live pods that it applies to.")] = None
    containers: Annotated[
        ContainerCounts | None, Meta(description="The containers of those pods, counted by what routing did.")
    ] = None
    active_fallbacks: Annotated[tuple[Fallback, ...], Meta(description="Rewrites made because an origin failed.")] = ()
    no_alternatives: Annotated[
        tuple[Exhausted, ...],
        Meta(description="Images that had no available candidate, while pods still wait for them."),
    ] = ()
    conceded_rewrites: Annotated[tuple[Replaced, ...], Meta(description="Rewrites that another webhook replaced.")] = ()
    stale_rewrites: Annotated[
        tuple[Replaced, ...], Meta(description="Rewrites that were changed after admission.")
    ] = ()
    failed_pulls: Annotated[
        tuple[FailingPull, ...], Meta(description="Candidates that a pod could not pull, and that failed a check too.")
    ] = ()


class StorageUse(Sparse, frozen=True, kw_only=True):
    """How full the bundled registry's volume is."""

    used_bytes: Annotated[int, Meta(description="What the volume holds.")]
    free_bytes: Annotated[int, Meta(description="What copies can still take.")]


class MirrorStatus(RoutingStatus, frozen=True, kw_only=True):
    """The status of an ImageMirror."""

    images: Annotated[MirrorImages | None, Meta(description="Counts of images.")] = None
    failed_image_copies: Annotated[tuple[FailedCopy, ...], Meta(description="Images that could not be copied.")] = ()
    drifted_images: Annotated[tuple[Drift, ...], Meta(description="Copies whose tag has moved upstream.")] = ()
    outdated_images: Annotated[
        tuple[OutdatedCopy, ...], Meta(description="Copies that lack the digest which the newest pods run.")
    ] = ()
    broken_images: Annotated[
        tuple[Failure, ...],
        Meta(description="Images whose copy is gone, has lost a part or lacks a node's platform."),
    ] = ()
    partial_images: Annotated[
        tuple[Failure, ...], Meta(description="Images copied without a platform or attestation that no source serves.")
    ] = ()
    refused_earlier_copies: Annotated[
        tuple[RefusedCopy, ...], Meta(description="Images of Enix's v2 that are another origin's, or may be.")
    ] = ()
    pending_deletion: Annotated[
        tuple[PendingDeletion, ...], Meta(description="Unused tags, which are deleted when their retention ends.")
    ] = ()
    repositories: Annotated[tuple[str, ...], Meta(description="The destination repositories in use.")] = ()
    own_tags: Annotated[
        tuple[str, ...],
        Meta(description="The tags that only this mirror uses, where it shares a path with another mirror."),
    ] = ()
    copy_fingerprints: Annotated[
        tuple[str, ...],
        Meta(description="Only an earlier release's status has it. The records replace it."),
    ] = ()
    storage: Annotated[StorageUse | None, Meta(description="For the bundled registry: how full its volume is.")] = None
    self_checked: Annotated[
        str, Meta(description="When the last complete scan of the destination ended.", extra_json_schema=_TIME)
    ] = ""
    checks: Annotated[Checks | None, Meta(description="Progress of the drift checks.")] = None
    copy_backlog: Annotated[
        tuple[CopyBacklog, ...], Meta(description="The copies that wait, for the 50 registries with the most.")
    ] = ()
    node_platforms: Annotated[
        tuple[str, ...], Meta(description="With platforms.mode Auto: the platforms of the cluster's nodes.")
    ] = ()


class MonitorStatus(Status, frozen=True, kw_only=True):
    """The status of an ImageMonitor."""

    images: Annotated[MonitorImages | None, Meta(description="Counts of images.")] = None
    retained_images: Annotated[
        tuple[RetainedImage, ...], Meta(description="Images that are still checked although their pods have gone.")
    ] = ()
    unavailable_images: Annotated[tuple[UnavailableImage, ...], Meta(description="Origins that fail.")] = ()
    unavailable_alternatives: Annotated[
        tuple[UnavailableAlternative, ...], Meta(description="Alternatives that fail.")
    ] = ()
    checks: Annotated[Checks | None, Meta(description="Progress of the checks.")] = None


def images_to_move(status: Status) -> int | None:
    """A mirror's `images.toMove`. None without `copyFrom`, and until the reconciler has counted."""
    return status.images.to_move if isinstance(status, MirrorStatus) and status.images else None


S = TypeVar("S", bound=Status)


def read_status(stored: object, shape: type[S]) -> S:
    """Decodes a stored status, leaving out only the fields and list entries that are malformed."""

    def fits(fields: Any) -> bool:
        try:
            msgspec.convert(fields, shape)
        except msgspec.ValidationError:
            return False
        return True

    try:
        return msgspec.convert(stored, shape)
    except msgspec.ValidationError:
        fields = stored if isinstance(stored, dict) else {}
    usable = {
        name: [entry for entry in value if fits({name: [entry]})] if isinstance(value, list) else value
        for name, value in fields.items()
    }
    return msgspec.convert({name: value for name, value in usable.items() if fits({name: value})}, shape)
