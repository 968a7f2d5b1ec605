"""What `kuik images` reports."""

from collections.abc import Iterable, Mapping

import msgspec

from kuik.cli.reports import JsonReport
from kuik.cli.states import ImageState, Word, count_words
from kuik.copies.content import shared_size
from kuik.resources.copies import CopyContent


class ListedImage(JsonReport, kw_only=True):
    """One of this cluster's tags at a mirror. None stands for "could not tell"."""

    origin: str | None
    copy: str
    image_state: ImageState
    digest: str | None
    platforms: list[str]
    size: int | None
    """The bytes of its manifests and blobs, as they are stored."""
    pods: int
    """The live pods that use the image, from any source."""
    pods_on_copy: int
    protected: bool
    reason: str
    """Why it is not protected, as its record says."""
    is_available: bool | None = msgspec.field(name="whole")
    """A new node could pull it, even if it is outdated."""
    outdated: bool
    drifted: bool
    last_copy: bool | None
    due_for_deletion: bool
    delete_after: str | None
    message: str


class ListingTotals(JsonReport):
    """The sums over some images."""

    images: int
    image_states: dict[Word, int]
    available: int = msgspec.field(name="whole")
    unavailable: int = msgspec.field(name="broken")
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


class ListedMirror(JsonReport):
    """What one mirror holds."""

    mirror: str
    path: str
    images: list[ListedImage]
    unread: list[UnreadRepository]
    not_copied: int
    """The images that live pods use, and that have no copy."""
    totals: ListingTotals


class ImagesReport(JsonReport):
    """Everything that `kuik images` reports."""

    mirrors: list[ListedMirror]
    totals: ListingTotals
    old_verdicts: str = ""
    """Why the verdicts may no longer be true. Empty while they are current."""


def totals_of(listed: Iterable[ListedImage], contents: Mapping[str, CopyContent]) -> ListingTotals:
    """Adds images up. A tag that mirrors of one path share counts once. `contents` are by the image's `copy`."""
    images = {each.copy: each for each in listed}.values()
    return ListingTotals(
        images=len(images),
        image_states=count_words(each.image_state for each in images),
        available=sum(each.is_available is True for each in images),
        unavailable=sum(each.is_available is False for each in images),
        unknown=sum(each.is_available is None for each in images),
        outdated=sum(each.outdated for each in images),
        last_copies=sum(each.last_copy is True for each in images),
        due_for_deletion=sum(each.due_for_deletion for each in images),
        size=shared_size((each.copy, contents[each.copy].parts) for each in images if each.copy in contents),
        size_unshared=sum(each.size or 0 for each in images),
    )
