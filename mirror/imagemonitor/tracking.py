"""The images that a monitor tracks, and what is known of each. It is given the time and does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kuik.credentials.route import Route
from kuik.images.reference import Reference
from kuik.inventory.facts import ImageUse
from kuik.inventory.retention import Usage
from kuik.inventory.routes import routes_through
from kuik.resources.status import Failure
from kuik.routing.candidates import Candidate
from mirror.reporting.counts import Counted, ImageCounts, usage_counts


@dataclass(slots=True, eq=False)
class Origin:
    """An image that pods declare, or declared within the retention."""

    reference: Reference
    usage: Usage
    digest: str = ""

    def offers(self) -> Iterator[tuple[Candidate, ImageUse]]:
        return ((source, use) for use in self.usage.uses for source in use.sources)


@dataclass(slots=True)
class Watched:
    """One image that a monitor checks, either as an origin or as an alternative of some origins."""

    reference: Reference
    origins: dict[Reference, Origin] = field(default_factory=dict)
    was_checked: bool = False


class Watchlist:
    """The origins that a monitor checks, or their alternatives, with the failures and counts of each."""

    def __init__(self, *, of_alternatives: bool) -> None:
        self.entries: dict[str, Watched] = {}
        self.failures: dict[str, Failure] = {}
        self.counts = ImageCounts()
        self._of_alternatives = of_alternatives
        self._references: dict[Reference, set[Reference]] = {}

    def track(self, origin: Origin, *, tracked: bool) -> set[Reference]:
        """Updates the entries that one origin adds to this list, and returns the references affected."""
        before = self._references.pop(origin.reference, set())
        after = {source.reference for source, _ in self._offers(origin)} if tracked else set()
        if after:
            self._references[origin.reference] = after
        for reference in after:
            self.entries.setdefault(str(reference), Watched(reference)).origins[origin.reference] = origin
        for reference in before - after:
            del self.entries[str(reference)].origins[origin.reference]
        for reference in before | after:
            self._recount(str(reference))
        return before | after

    def offers_of(self, image: str) -> Iterator[tuple[Origin, Candidate, ImageUse]]:
        if image not in self.entries:
            return
        for origin in self.entries[image].origins.values():
            yield from ((origin, source, use) for source, use in self._offers(origin) if source.text == image)

    def routes(self, image: str) -> list[Route]:
        return routes_through((source, use) for _, source, use in self.offers_of(image))

    def set_failure(self, image: str, failure: Failure | None) -> None:
        """Records the result of a check. None means that it succeeded."""
        if image not in self.entries:
            return
        self.entries[image].was_checked = True
        if failure:
            self.failures[image] = failure
        else:
            self.failures.pop(image, None)
        self._recount(image)

    def _offers(self, origin: Origin) -> Iterator[tuple[Candidate, ImageUse]]:
        return (offer for offer in origin.offers() if bool(offer[0].by) == self._of_alternatives)

    def _recount(self, image: str) -> None:
        watched = self.entries[image]
        if not watched.origins:
            del self.entries[image]
            self.failures.pop(image, None)
            self.counts.remove(image)
            return
        counts = usage_counts(image, [use for origin in watched.origins.values() for use in origin.usage.live_uses])
        if image in self.failures:
            counts.append(Counted.UNAVAILABLE)
        elif watched.was_checked:
            counts.append(Counted.AVAILABLE)
        self.counts.set(image, *counts)
