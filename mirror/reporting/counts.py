"""Counts of images that are kept current one change at a time."""

from collections import Counter
from collections.abc import Collection, Hashable
from enum import Enum, auto

from kuik.inventory.facts import ImageUse
from kuik.resources.status import ImageTotals


class Counted(Enum):
    """A count that an image can be part of."""

    IN_USE = auto()
    RUNNING = auto()
    STANDBY = auto()
    RETAINED = auto()
    WITHOUT_POD = auto()
    AVAILABLE = auto()
    UNAVAILABLE = auto()
    MISSING = auto()
    TRIMMED = auto()
    TO_MOVE = auto()


class ImageCounts:
    """Knows which counts each image is part of, so that a status needs no walk over the images."""

    def __init__(self) -> None:
        self._totals: Counter[Enum] = Counter()
        self._by_image: dict[Hashable, tuple[Enum, ...]] = {}

    def __getitem__(self, count: Enum) -> int:
        return self._totals[count]

    def set(self, image: Hashable, *counts: Enum) -> None:
        self.remove(image)
        self._totals.update(counts)
        self._by_image[image] = counts

    def remove(self, image: Hashable) -> None:
        self._totals.subtract(self._by_image.pop(image, ()))

    def totals(self) -> ImageTotals:
        return ImageTotals(
            tracked=len(self._by_image),
            in_use=self[Counted.IN_USE],
            running=self[Counted.RUNNING],
            standby=self[Counted.STANDBY],
            retained=self[Counted.RETAINED],
            available=self[Counted.AVAILABLE],
            unavailable=self[Counted.UNAVAILABLE],
        )


def usage_counts(reference: str, live_uses: Collection[ImageUse]) -> list[Counted]:
    """The counts that say how a reference is used."""
    if not live_uses:
        return [Counted.RETAINED]
    if any(reference in use.running for use in live_uses):
        return [Counted.IN_USE, Counted.RUNNING]
    if any(use.running for use in live_uses):
        return [Counted.IN_USE, Counted.STANDBY]
    return [Counted.STANDBY, Counted.WITHOUT_POD]
