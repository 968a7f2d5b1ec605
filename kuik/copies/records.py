"""Turns what is known of an image into its record, and back."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from kuik.copies.choice import earlier_copies_of_use
from kuik.copies.image import CopyState, ImageT, KnownImage, Outdated, PodDigest
from kuik.copies.left_behind import left_behind, with_left_behind
from kuik.copies.pod_digests import newer_than_copy
from kuik.copies.privacy import privacy_in
from kuik.copies.running_content import running_content
from kuik.copies.verdict import Surroundings, judge
from kuik.documents.text import format_size
from kuik.documents.timestamps import format_time, parse_time
from kuik.images.naming import CopyName
from kuik.images.reference import Reference, is_digest, reference_or_none
from kuik.inventory.facts import ImageUse
from kuik.inventory.retention import Usage
from kuik.inventory.running import PulledFrom
from kuik.resources.copies import (
    CopyContent,
    CopyRecord,
    CopyVerdict,
    MirrorEntry,
    RecordedDigest,
    RunningContent,
    Unprotected,
)
from kuik.resources.model import Mirror
from kuik.resources.pods import PullSecrets
from kuik.resources.status import RefusedCopy
from kuik.runtime.timestamp import Timestamp

MAX_POD_DIGESTS = 8
MAX_PULL_SECRETS = 16


def entry_of(image: KnownImage, mirror: Mirror, verdict: CopyVerdict) -> MirrorEntry:
    """A mirror's part of an image's record. Nothing in it changes when a pod of a known digest comes or goes."""
    return MirrorEntry(
        mirror=mirror.name,
        origin=str(image.origin),
        verdict=verdict,
        pod_digests=tuple(map(_recorded, newer_than_copy(image)[:MAX_POD_DIGESTS])),
        outdated_since=image.outdated.since.stamp if image.outdated else "",
        running=running_content(image, mirror),
        sharing=image.privacy.sharing,
        drift=image.drift,
        failure=image.failure,
        earlier_copies=tuple(str(each.route.reference) for each in earlier_copies_of_use(image) if each.digest),
        refused_copies=image.refusals,
        shared_names=mirror.shared_names(image.origin),
        left_behind=tuple(left_behind(image)[:MAX_POD_DIGESTS]),
    )


def _recorded(pod_digest: PodDigest) -> RecordedDigest:
    return RecordedDigest(
        digest=pod_digest.digest,
        first_started=format_time(pod_digest.first_start[0]),
        pulled_from=pod_digest.pulled_from.name.title(),
        answer=pod_digest.answer,
    )


def summarised(record: CopyRecord) -> CopyRecord:
    """Fills in the fields that `kubectl get` shows."""
    reason = next(filter(None, (each.verdict.reason for each in record.mirrors)), "")
    origin = next(filter(None, (each.origin for each in record.mirrors)), record.origin)
    size = format_size(record.content.size) if record.content and record.content.size else ""
    return replace(record, origin=origin, protected=not reason, reason=reason, size=size)


def without_entries(record: CopyRecord, is_removed: Callable[[MirrorEntry], bool]) -> CopyRecord:
    if entries := tuple(each for each in record.mirrors if not is_removed(each)):
        return summarised(replace(record, mirrors=entries))
    return replace(record, mirrors=(), protected=None, reason="", delete_after="")


def with_record(image: ImageT, record: CopyRecord, mirror: Mirror, now: Timestamp) -> ImageT:
    """Returns an image with all that its record says."""
    entry = record.entry_of(mirror.name, str(image.origin))
    image = replace(
        image,
        state=_state_in(record, entry),
        copy=record.content,
        problem=record.problem and replace(record.problem, ref=str(image.origin)),
        suspect_blobs=frozenset(record.corrupt_blobs),
        privacy=privacy_in(record, entry.sharing if entry else None),
    )
    if entry is None:
        return image
    digests = tuple(_restored(each, place) for place, each in enumerate(entry.pod_digests) if is_digest(each.digest))
    is_outdated = digests and entry.outdated_since
    outdated = Outdated(digests[0].digest, now.back_to(entry.outdated_since)) if is_outdated else None
    running = entry.running or RunningContent()
    image = replace(image, pod_digests=digests, has_run=running.is_required, pulled=running.pulled)
    if mirror.earlier_mirrors:
        image = with_left_behind(image, dict.fromkeys(entry.left_behind, True))
    image = with_refusals(image, entry.refused_copies, mirror)
    return replace(image, outdated=outdated, drift=entry.drift, failure=entry.failure)


def with_refusals(image: ImageT, refusals: Iterable[RefusedCopy], mirror: Mirror) -> ImageT:
    """The image with those of some refusals that are about an entry which `copyFrom` still has."""
    return replace(image, refusals=tuple(each for each in refusals if each.ref in mirror.shared_names(image.origin)))


def _state_in(record: CopyRecord, entry: MirrorEntry | None) -> CopyState:
    content = record.content
    if content is None:
        is_absent = entry is not None and entry.verdict.reason == Unprotected.WAITING
        return CopyState.NOT_COPIED if is_absent else CopyState.UNKNOWN
    if not content.size:
        return CopyState.UNKNOWN  # Only its digest is known, from a status.
    return CopyState.LOST if record.problem and not content.damaged else CopyState.STORED


def _restored(recorded: RecordedDigest, place: int) -> PodDigest:
    source = PulledFrom.__members__.get(recorded.pulled_from.upper(), PulledFrom.DOUBTFUL)
    first_start = int(parse_time(recorded.first_started) or 0), -place
    return PodDigest(recorded.digest, source, first_start, is_running=False, answer=recorded.answer)


def anchors_of(stored: Reference, records: Iterable[CopyRecord]) -> tuple[CopyContent, ...]:
    """The whole images that a tag pointed at before it moved, among the records of its repository."""
    return tuple(each.content for each in records if stored.tag in each.anchor_of and each.content and not each.problem)


def image_without_pod(stored: Reference, origin: str) -> KnownImage:
    """An image for a tag that no pod wants. An orphan whose origin is not known stands for itself."""
    return KnownImage(reference_or_none(origin) or stored, CopyName(stored, stored), Usage(()))


def judged_without_pod(
    stored: Reference, record: CopyRecord, surroundings: Surroundings, now: Timestamp
) -> CopyVerdict:
    return judge(with_record(image_without_pod(stored, ""), record, surroundings.mirror, now), surroundings)


def pull_secrets_in(uses: Iterable[ImageUse]) -> list[str]:
    """The pull Secrets of some pods, as a record names them."""
    return pull_secret_names(use.pull_secrets for use in uses)


def pull_secret_names(pods: Iterable[PullSecrets]) -> list[str]:
    return sorted({f"{each.namespace}/{name}" for each in pods for name in each.names})


def by_namespace(secrets: Iterable[str]) -> list[PullSecrets]:
    """Reads pull Secrets as a record names them."""
    names = defaultdict(list)
    for text in secrets:
        namespace, _, name = text.partition("/")
        names[namespace].append(name)
    return [PullSecrets(namespace, tuple(each)) for namespace, each in names.items()]


def recorded_uses(use: ImageUse, record: CopyRecord) -> tuple[ImageUse, ...]:
    """How an image that has no pod any more can be read: as `use`, with the logins that its pods had."""
    use = replace(use, selectors_met=use.selectors_met.union(record.fallback_selectors))
    recorded = by_namespace(record.pull_secrets[:MAX_PULL_SECRETS])
    return tuple(replace(use, pull_secrets=each) for each in recorded) or (use,)
