"""The controller of an ImageMonitor, and its status."""

from functools import partial

from msgspec.structs import asdict

from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.facts import IMAGES, use_without_pod
from kuik.resources.conditions import READY, Problem
from kuik.resources.model import Monitor, Resource
from kuik.resources.status import (
    Failure,
    MonitorImages,
    MonitorStatus,
    RetainedImage,
    UnavailableAlternative,
    UnavailableImage,
)
from mirror.controller import Controller
from mirror.imagemonitor.checks import MonitoredImages
from mirror.imagemonitor.tracking import Watchlist
from mirror.reporting import metrics
from mirror.reporting.counts import Counted
from mirror.reporting.readiness import listed_image_problems
from mirror.reporting.writer import Report
from mirror.services import Services


class MonitorController(Controller):
    """Has the images of the selected pods checked, and reports those that fail."""

    def __init__(self, services: Services, resource: Resource) -> None:
        super().__init__(services, resource)
        assert isinstance(resource.status, MonitorStatus)
        self._saved = resource.status
        self._images = MonitoredImages(
            self._monitor,
            self._saved.checks,
            services.checker,
            services.pacer,
            services.clock,
            self.tasks,
            self.reporter,
            services.image_labels,
        )
        self.writer = self.writer_for(self._report)

    @property
    def _monitor(self) -> Monitor:
        assert isinstance(self.resource.policy, Monitor)
        return self.resource.policy

    def start(self) -> None:
        super().start()
        usage = self.services.usage
        self.on_halt.callback(self.services.pacer.leave, self._images.cycles)
        self.subscribe(IMAGES, self._uses_changed)
        for origin, uses in usage.table(self.resource.key, IMAGES).items():
            self._images.set_uses(origin, tuple(uses))
        self._images.restore(self._saved, partial(use_without_pod, self.services.inventory.catalog, self._monitor))
        self.tasks.keep_running("monitor", self._images.expire_retained)

    def spec_changed(self) -> None:
        self._images.set_monitor(self._monitor)

    def _uses_changed(self, origin: Reference, came_or_went: bool) -> None:
        if came_or_went:
            self._images.set_uses(origin, self.services.usage.details(self.resource.key, IMAGES, origin))
        # The status has the number of pods only for an image that fails.
        if came_or_went or str(origin) in self._images.origins.failures:
            self.reporter.status_changed()

    async def _report(self) -> Report:
        generation = self.resource.metadata.generation
        problems = await self._fallback_problems()
        alternatives = self._images.alternatives.counts.totals() if self._monitor.spec.monitor_alternatives else None
        status = MonitorStatus(
            images=MonitorImages(origin=self._images.origins.counts.totals(), alternatives=alternatives),
            retained_images=tuple(
                RetainedImage(
                    ref=str(origin.reference), unused_since=origin.usage.unused_since.stamp, digest=origin.digest
                )
                for origin in self._images.retained.values()
                if origin.usage.unused_since
            ),
            unavailable_images=tuple(
                UnavailableImage(
                    pods=self._pods_of(failure.ref), needs_login=self._needs_login(failure), **asdict(failure)
                )
                for failure in _oldest_first(self._images.origins)
            ),
            unavailable_alternatives=tuple(
                UnavailableAlternative(
                    derived_from=origin, via=via, needs_login=self._needs_login(failure), **asdict(failure)
                )
                for failure in _oldest_first(self._images.alternatives)
                for origin, via in sorted(
                    {
                        (str(origin.reference), source.by)
                        for origin, source, _ in self._images.alternatives.offers_of(failure.ref)
                    }
                )
            ),
            checks=self._images.cycles.status(),
        )
        for condition, name, watchlist in (
            ("ImagesUnavailable", "unavailableImages", self._images.origins),
            ("AlternativesUnavailable", "unavailableAlternatives", self._images.alternatives),
        ):
            if watchlist.failures:
                problems.append(
                    Problem(condition, "ChecksFailed", f"Failing checks: {len(watchlist.failures)}. See {name}")
                )
        figures = {metrics.WITHOUT_POD: self._images.origins.counts[Counted.WITHOUT_POD]}
        return Report(
            status,
            problems + await self.services.rights.problems_of(self._monitor) + listed_image_problems(self._monitor),
            generation,
            figures=figures,
        )

    def _needs_login(self, failure: Failure) -> bool | None:
        """What the next leader could not find out while the image fails."""
        image = reference_or_none(failure.ref)
        return self.services.image_labels.checked_as(image) if image else None

    def _pods_of(self, image: str) -> int:
        uses = self.services.usage.table(self.resource.key, IMAGES).get(self._images.origins.entries[image].reference)
        return sum(count for use, count in uses.items() if use.running) if uses else 0

    async def _fallback_problems(self) -> list[Problem]:
        """Why a `fallbackAuth` entry cannot be used, if it covers an image of this monitor."""
        config = self.services.config.current
        for entry in config.fallback_auth:
            if problem := await self.services.access.order.problem_with(entry, entry.host):
                watchlists = (self._images.origins, self._images.alternatives)
                routes = (route for each in watchlists for image in each.entries for route in each.routes(image))
                if any(config.fallback_for(each.reference.repository, each.selectors_met) is entry for each in routes):
                    return [Problem(READY, problem.reason, f"fallbackAuth: {problem.message}")]
        return []


def _oldest_first(watchlist: Watchlist) -> list[Failure]:
    return sorted(watchlist.failures.values(), key=lambda failure: (failure.since, failure.ref))
