"""Works out which digest the newest pods run, and whether a copy lacks it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from kuik.copies.image import ImageT, KnownImage, Outdated, PodDigest
from kuik.inventory.running import PulledFrom, Starts, StartTimes
from kuik.resources.copies import CopyContent, OriginAnswer
from kuik.resources.model import Mirror
from kuik.runtime.timestamp import Timestamp


def with_pod_digests(image: ImageT, start_times: StartTimes, mirror: Mirror | None) -> ImageT:
    """Takes in what an image's live pods run. The newest digest is remembered after its pods have gone.

    Digests are ordered by when the cluster first ran each, so a node that has an old one cached does not make it new.
    """
    digests = {each.digest: each._replace(is_running=False) for each in image.pod_digests}
    for digest, source in (each for use in image.usage.live_uses for each in use.digests):
        first = start_times.of(image.origin, digest).first
        if _is_outdated_content(image, digest, source):
            first = Starts().first
        known = digests.get(digest) or PodDigest(digest, source, first)
        digests[digest] = known._replace(
            pulled_from=max(source, known.pulled_from), first_start=min(first, known.first_start), is_running=True
        )
    if image.copy and len(digests) > 1:
        digests |= _dated_as_one(image.copy, digests, partial(start_times.of, image.origin))
    ordered = sorted(digests.values(), key=lambda each: each.first_start, reverse=True)
    newest = next(filter(is_believed, ordered), None)
    kept = [
        each
        for each in ordered
        if each.is_running or (each is newest and _is_remembered(image, each, ordered, start_times, mirror))
    ]
    image = replace(image, pod_digests=tuple(kept), has_run=image.has_run or newest is not None)
    return replace(image, pulled=_pulled_from_alternatives(image))


def _is_outdated_content(image: KnownImage, digest: str, source: PulledFrom) -> bool:
    """Whether a pod runs an outdated copy's content, which is then not the newest however late the pod started.

    Either kuik has sent the pod there, or the origin's tag has moved on to what the copy lacks.
    """
    if not (image.outdated and image.copy and image.copy.has(digest)):
        return False
    newest = outdated_by(image)
    return source is not PulledFrom.ORIGIN or bool(newest and newest.answer and newest.answer.is_tagged)


def _dated_as_one(
    copy: CopyContent, digests: Mapping[str, PodDigest], starts_of: Callable[[str], Starts]
) -> dict[str, PodDigest]:
    """Gives each digest of a copy the first start of any of them. A node may report the index or a child."""
    own = [each for each in digests.values() if copy.has(each.digest)]
    seen = [starts.first for starts in map(starts_of, copy.digests) if starts != Starts()]
    firsts = [*seen, *(each.first_start for each in own)]
    return {each.digest: each._replace(first_start=min(firsts)) for each in own}


def _pulled_from_alternatives(image: KnownImage) -> tuple[str, ...]:
    now = {
        f"{name}@{digest}"
        for use in image.usage.live_uses
        for digest, source in use.digests
        if source is PulledFrom.TRUSTED and len(use.running) == 1
        for name in use.running
    }
    before = pulls_of(image, lambda digest: bool(image.pod_digest(digest) or (image.copy and image.copy.has(digest))))
    return tuple(sorted(now.union(before)))


def pulls_of(image: KnownImage, is_meant: Callable[[str], bool]) -> tuple[str, ...]:
    """What pods have got from alternatives, for some digests."""
    return tuple(each for each in image.pulled if is_meant(each.rpartition("@")[2]))


def _is_remembered(
    image: KnownImage, ended: PodDigest, digests: Sequence[PodDigest], start_times: StartTimes, mirror: Mirror | None
) -> bool:
    """Whether the newest digest still counts although no pod runs it, as after a short Job."""
    running = [each for each in digests if each.is_running and is_believed(each)]
    if ended.answer and not ended.answer.has_digest:
        return False
    if image.copy and image.copy.has(ended.digest):
        if running and ended.answer and not ended.answer.is_tagged:
            return False  # Only its start made it the newest, and that may have been from a node's cache.
        # A container that starts later with an older digest is a rollback.
        last = start_times.of(image.origin, ended.digest).last
        return all(start_times.of(image.origin, each.digest).last < last for each in running)
    if image.copy and running and is_newer(image.copy, ended):
        return False
    is_to_be_copied = image.copy is None or (mirror is not None and mirror.drift_policy == "FollowPods")
    return is_to_be_copied or not running


def is_believed(pod_digest: PodDigest) -> bool:
    """Whether a digest may be taken for content that the origin's tag has, or once had."""
    answer = pod_digest.answer
    if pod_digest.pulled_from is PulledFrom.DOUBTFUL:
        return answer is not None and answer.is_tagged
    return pod_digest.pulled_from is not PulledFrom.TRUSTED or answer is None or answer.has_digest


def believed_digests(image: KnownImage) -> tuple[str, ...]:
    return tuple(each.digest for each in image.pod_digests if is_believed(each))


def newer_than_copy(image: KnownImage) -> list[PodDigest]:
    """The digests that came after the last one which the copy has. Without a copy, that is all."""
    return list(takewhile(lambda each: not (image.copy and image.copy.has(each.digest)), image.pod_digests))


def seemingly_older(image: KnownImage) -> list[PodDigest]:
    """The running digests that only their start puts before the copy's, until the origin has been asked about them.

    The first pods with the copy's content may have gone unseen, and a later one may have had it from a node's cache.
    """
    return [
        each
        for each in image.pod_digests[len(newer_than_copy(image)) :]
        if each.is_running and each.pulled_from is not PulledFrom.COPY and is_believed(each)
        if not (each.is_known_older or image.keeps(each.digest))
    ]


def digests_to_judge(image: KnownImage) -> Iterator[PodDigest]:
    """Yields the digests that count or may count, newest first. The others were refuted, or are gone altogether."""
    for each in image.pod_digests:
        if each.answer is None or (is_believed(each) and (each.is_running or each.answer.has_digest)):
            yield each


def lacking_digest(image: KnownImage, copy: CopyContent, *, follows_tag: bool) -> str:
    """The digest that the newest pods run, if a copy has other content.

    With `follows_tag`, the copy is there to have what the origin's tag has now, so pods that are behind do not count.
    """
    for each in digests_to_judge(image):
        if _is_same_content(image, copy, each):
            return ""
        if not _is_older(image, copy, each, follows_tag):
            return each.digest
    return ""


def _is_same_content(image: KnownImage, copy: CopyContent, pod_digest: PodDigest) -> bool:
    """Whether a digest is the copy's, or that of the same index with other platforms."""
    if copy.has(pod_digest.digest):
        return True
    if pod_digest.answer and pod_digest.answer.is_tagged and is_behind(copy, pod_digest):
        return True
    return any(each.source_digest == copy.source_digest and each.has(pod_digest.digest) for each in image.anchors)


def _is_older(image: KnownImage, copy: CopyContent, pod_digest: PodDigest, follows_tag: bool) -> bool:
    """Whether a digest came before the copy's, as from a node's cache, so that its pods are not the newest."""
    is_anchored = any(each.has(pod_digest.digest) for each in image.anchors)
    is_copy_running = any(each.is_running and copy.has(each.digest) for each in image.pod_digests)
    if is_copy_running and is_newer(copy, pod_digest):
        return True
    if is_behind(copy, pod_digest):
        return follows_tag or is_anchored
    is_tagged_again = pod_digest.answer is not None and pod_digest.answer.is_tagged
    return is_anchored and not is_tagged_again and (follows_tag or is_copy_running)


def is_behind(copy: CopyContent, pod_digest: PodDigest) -> bool:
    """Whether the origin's tag pointed at the copy's content when the origin was asked about a digest."""
    return pod_digest.answer is not None and pod_digest.answer.tag_digest == copy.source_digest


def is_newer(copy: CopyContent, pod_digest: PodDigest) -> bool:
    """Whether the origin's tag has pointed at a copy's content after it pointed at a digest."""
    answer = pod_digest.answer
    return answer is not None and copy.source_digest in (answer.tag_digest, answer.followed_by)


def with_outdated(image: ImageT, mirror: Mirror, now: Timestamp) -> ImageT:
    """Notes whether the copy lacks what the newest pods run, and since when."""
    if image.copy is None:
        return image
    digest = lacking_digest(image, image.copy, follows_tag=mirror.drift_policy == "Sync")
    if digest == (image.outdated.digest if image.outdated else ""):
        return image
    return replace(image, outdated=Outdated(digest, now) if digest else None)


def outdated_by(image: KnownImage) -> PodDigest | None:
    """The digest that the newest pods run, if the copy lacks it."""
    return image.pod_digest(image.outdated.digest) if image.outdated else None


def digest_in_doubt(image: KnownImage) -> PodDigest | None:
    """The digest that the copy lacks, or else the newest that only seems older than the copy's."""
    return outdated_by(image) or next(iter(seemingly_older(image)), None)


def with_answer(image: ImageT, digest: str, answer: OriginAnswer) -> ImageT:
    before = image.pod_digest(digest)
    if image.copy and before in seemingly_older(image):
        if not answer.is_tagged or answer.tag_digest == image.copy.source_digest:
            return _with_changed(image, digest, is_known_older=True)
        image = _with_copy_as_oldest(image, image.copy)
    if before and before.answer and image.copy and not answer.is_tagged:
        # The tag may move again, and the copy is then still the newer of the two.
        followed_by = image.copy.source_digest if is_behind(image.copy, before) else before.answer.followed_by
        answer = replace(answer, followed_by="" if followed_by == answer.tag_digest else followed_by)
    return _with_changed(image, digest, answer=answer, is_unfit=False)


def _with_copy_as_oldest(image: ImageT, copy: CopyContent) -> ImageT:
    own = [each._replace(first_start=Starts().first) for each in image.pod_digests if copy.has(each.digest)]
    others = [each for each in image.pod_digests if not copy.has(each.digest)]
    return replace(image, pod_digests=(*others, *own))


def with_unfit(image: ImageT, digest: str) -> ImageT:
    return _with_changed(image, digest, is_unfit=True)


def _with_changed(image: ImageT, digest: str, **fields: Any) -> ImageT:
    changed = (each._replace(**fields) if each.digest == digest else each for each in image.pod_digests)
    return replace(image, pod_digests=tuple(changed))


def digest_to_follow(image: KnownImage, mirror: Mirror) -> str:
    """The digest that `FollowPods` moves the copy to, once the origin has confirmed it or unless it objects."""
    wanted = outdated_by(image)
    if wanted is None or image.copy is None or mirror.drift_policy != "FollowPods" or wanted.is_unfit:
        return ""
    is_possible = wanted.answer is None or (wanted.answer.has_digest and not is_behind(image.copy, wanted))
    return wanted.digest if is_possible and is_believed(wanted) else ""


def run_from_moved_tag(image: KnownImage) -> list[str]:
    """The digests that pods have pulled from the copy, and that neither its tag nor an anchor keeps."""
    pulled = (each for each in image.pod_digests if each.is_running and each.pulled_from is PulledFrom.COPY)
    return [each.digest for each in pulled if not image.keeps(each.digest)]
