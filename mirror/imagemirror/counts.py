"""The counts of a mirror's status and metrics that an image is part of."""

from kuik.copies.choice import is_to_move
from kuik.copies.image import CopyState, KnownImage
from kuik.resources.copies import CopyVerdict, Unprotected
from kuik.resources.model import Mirror
from mirror.reporting.counts import Counted, usage_counts


def counts_of(image: KnownImage, verdict: CopyVerdict, mirror: Mirror) -> list[Counted | Unprotected]:
    """Only an image that pods run counts as unprotected, and not one whose copy would go down with its origin."""
    counts: list[Counted | Unprotected] = [*usage_counts(str(image.name.in_pod), image.usage.live_uses)]
    counts.append(Counted.AVAILABLE if verdict.is_protected else Counted.UNAVAILABLE)
    is_running = any(use.running for use in image.usage.live_uses)
    if verdict.reason and is_running and not mirror.is_on_host_of(image.origin):
        counts.append(Unprotected(verdict.reason))
    if not image.is_stored and (image.failure or image.state is not CopyState.UNKNOWN):
        counts.append(Counted.MISSING)
    if image.stored_copy and image.stored_copy.upstream_digest:
        counts.append(Counted.TRIMMED)
    if is_to_move(image, mirror):
        counts.append(Counted.TO_MOVE)
    return counts
