"""Tells routing what an image's pods run, so that a new pod is not given older content in silence."""

from kuik.copies.image import KnownImage, PodDigest
from kuik.copies.pod_digests import is_believed, is_newer, newer_than_copy, outdated_by, pulls_of
from kuik.inventory.running import PulledFrom
from kuik.resources.copies import RunningContent
from kuik.resources.model import Mirror

MAX_TOLERATED = 16


def running_content(image: KnownImage, mirror: Mirror) -> RunningContent | None:
    """Returns None where there is nothing to say but what the copy has."""
    if image.origin.digest:
        return None
    copy = image.copy
    believed = [each for each in image.pod_digests if is_believed(each)]
    newest = _newest_unless_copied(image)
    if copy is None and newest is None:
        return None
    tolerated = {each.digest for each in believed if each.is_running}
    if image.drift:
        tolerated.add(image.drift.upstream_digest)
    if newest:
        names = _names_of(newest)
        if copy and (is_newer(copy, newest) or any(map(copy.has, tolerated))):
            tolerated |= {copy.digest, copy.source_digest}
        tolerated -= set(names)
    else:
        names = ()
        tolerated = {each for each in tolerated if not (copy and copy.has(each))}
    is_certain = _is_certain(image, newest) if newest else image.has_run
    content = RunningContent(
        newest=names,
        tolerated=tuple(sorted(tolerated))[:MAX_TOLERATED],
        pulled=pulls_of(image, lambda digest: digest in names if names else bool(copy and copy.has(digest))),
        is_required=is_certain and mirror.drift_policy not in ("Ignore", "Warn"),
    )
    return None if content == RunningContent() else content


def _newest_unless_copied(image: KnownImage) -> PodDigest | None:
    """What the newest pods run, if the copy lacks it and it is known to have been the origin's."""
    newest = outdated_by(image)
    if newest and (newest.answer or newest.pulled_from is PulledFrom.ORIGIN):
        return newest
    from_origin = (each for each in newer_than_copy(image) if each.pulled_from is PulledFrom.ORIGIN)
    return next(from_origin, None) if newest or image.copy is None else None


def _is_certain(image: KnownImage, newest: PodDigest) -> bool:
    """Whether a digest is the newest beyond doubt. A pod that has ended may have had it from a node's cache."""
    came_before_the_copy = any(each.has(newest.digest) for each in image.anchors)
    return newest.is_running or (image.copy is not None and (newest.answer is not None or not came_before_the_copy))


def _names_of(pod_digest: PodDigest) -> tuple[str, ...]:
    """A digest, and that of the index which it is one platform of, if it is."""
    answer = pod_digest.answer
    index = answer.tag_digest if answer and answer.is_tagged else pod_digest.digest
    return tuple(dict.fromkeys((pod_digest.digest, index)))
