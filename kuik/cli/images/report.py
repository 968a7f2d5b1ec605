"""What `kuik images` reports."""

from collections.abc import Sequence
from typing import NamedTuple

from kuik.cli.reports import JsonReport
from kuik.copies.content import shared_size


class HeldImage(JsonReport, kw_only=True):
    """One of this cluster's tags at a mirror. None stands for "could not tell"."""

    origin: str | None
    copy: str
    digest: str | None = None
    platforms: list[str] = []
    size: int | None = None
    """The bytes of its manifests and blobs, as they are stored."""
    pods: int = 0
    """The live pods that use the image, from any source."""
    pods_on_copy: int = 0
    protected: bool = False
    reason: str = ""
    """Why it is not protected, as its record says."""
    whole: bool | None = None
    outdated: bool = False
    drifted: bool = False
    last_copy: bool | None = None
    due_for_deletion: bool = False
    delete_after: str | None = None
    message: str = ""


class Holding(NamedTuple):
    """An image's report, with its manifests and blobs as its record lists them."""

    image: HeldImage
    parts: str


class HeldTotals(JsonReport):
    """The sums over some images."""

    images: int
    whole: int
    broken: int
    unknown: int
    outdated: int
    last_copies: int
    due_for_deletion: int
    size: int
    """With each blob of a registry counted once."""
    size_unshared: int


class UnreadRepository(JsonReport):
    """A repository whose tags could not be listed."""

    repository: str
    message: str


class MirrorHoldings(JsonReport):
    """What one mirror holds."""

    mirror: str
    path: str
    images: list[HeldImage]
    unread: list[UnreadRepository]
    not_copied: int
    """The images that live pods use, and that have no copy."""
    totals: HeldTotals


class ImagesReport(JsonReport):
    """Everything that `kuik images` reports."""

    mirrors: list[MirrorHoldings]
    totals: HeldTotals
    old_verdicts: str = ""
    """Why the verdicts may no longer be true. Empty while they are current."""


def totals_of(holdings: Sequence[Holding]) -> HeldTotals:
    """Adds images up. A tag that mirrors of one path share counts once."""
    images = {each.image.copy: each.image for each in holdings}.values()
    return HeldTotals(
        images=len(images),
        whole=sum(each.whole is True for each in images),
        broken=sum(each.whole is False for each in images),
        unknown=sum(each.whole is None for each in images),
        outdated=sum(each.outdated for each in images),
        last_copies=sum(each.last_copy is True for each in images),
        due_for_deletion=sum(each.due_for_deletion for each in images),
        size=shared_size((each.image.copy, each.parts) for each in holdings),
        size_unshared=sum(each.size or 0 for each in images),
    )
