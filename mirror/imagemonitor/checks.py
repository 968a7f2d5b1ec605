"""Checks the images of an ImageMonitor, one per check window of their host."""

from collections.abc import Callable, Collection, Iterable

from kuik.credentials.route import Route
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.facts import ImageUse
from kuik.inventory.retention import Usage
from kuik.registry.auth.credential import ANONYMOUS
from kuik.registry.errors import CheckReason
from kuik.resources.model import Monitor
from kuik.resources.status import Checks, Failure, MonitorStatus
from kuik.routing.probing.probe import Verdict
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import Signal, TaskOwner
from mirror.imagemonitor.tracking import Origin, Watchlist
from mirror.pacing.checks import Checker, ImageCheck
from mirror.pacing.cycles import CheckCycles
from mirror.pacing.schedule import Operation
from mirror.pacing.windows import Pacer
from mirror.reporting.privacy import ImageLabels
from mirror.reporting.reporter import Reporter

log = Logger("monitor")


class MonitoredImages:
    """Tracks a monitor's images through their retention, has them checked, and records each verdict."""

    def __init__(
        self,
        monitor: Monitor,
        saved: Checks | None,
        checker: Checker,
        pacer: Pacer,
        clock: Clock,
        tasks: TaskOwner,
        reporter: Reporter,
        labels: ImageLabels,
    ) -> None:
        self.monitor = monitor
        self.origins = Watchlist(of_alternatives=False)
        self.alternatives = Watchlist(of_alternatives=True)
        self.retained: dict[Reference, Origin] = {}
        """Oldest first."""
        self.cycles = CheckCycles(self, saved, checker, clock, tasks, reporter.status_changed)
        self._pacer = pacer
        self._clock = clock
        self._reporter = reporter
        self._labels = labels
        self._tracked: dict[Reference, Origin] = {}
        self._retention_changed = Signal()

    def set_monitor(self, monitor: Monitor) -> None:
        self.monitor = monitor
        for origin in self._tracked.values():
            self._track(origin)
        self._retention_changed.wake()

    def set_uses(self, reference: Reference, live_uses: tuple[ImageUse, ...]) -> None:
        origin = self._tracked.setdefault(reference, Origin(reference, Usage(live_uses)))
        origin.usage = origin.usage.updated(live_uses, self._clock.now())
        if live_uses:
            self.retained.pop(reference, None)
        else:
            self.retained[reference] = origin
            self._retention_changed.wake()
        self._track(origin)

    def restore(self, saved: MonitorStatus, use_of: Callable[[Reference], ImageUse]) -> None:
        """Goes on from a stored status, once the live images are set."""
        now = self._clock.now()
        for entry in sorted(saved.retained_images, key=lambda entry: now.back_to(entry.unused_since).monotonic):
            if (reference := reference_or_none(entry.ref)) and reference not in self._tracked:
                origin = Origin(reference, Usage((use_of(reference),), now.back_to(entry.unused_since)), entry.digest)
                self._tracked[reference] = origin
                self.retained[reference] = origin
                self._track(origin)
        _restore_failures(self.origins, saved.unavailable_images)
        _restore_failures(self.alternatives, saved.unavailable_alternatives)

    async def expire_retained(self) -> None:
        while True:
            await self._retention_changed.wait(self._drop_expired())

    def check_for(self, image: str) -> ImageCheck:
        return ImageCheck(list(dict.fromkeys(self.origins.routes(image) + self.alternatives.routes(image))))

    def checked(self, image: str, verdicts: dict[Route, Verdict]) -> None:
        if reference := reference_or_none(image):
            self._labels.note_check(reference, _needs_login(verdicts.values(), self._labels.checked_as(reference)))
        for watchlist in (self.origins, self.alternatives):
            if own := [verdicts[route] for route in watchlist.routes(image) if route in verdicts]:
                self._record(watchlist, image, next((each for each in own if each.is_available), own[0]))

    def _drop_expired(self) -> float | None:
        """Drops the images whose retention is over, and returns how long the next one has left."""
        while self.retained:
            oldest = next(iter(self.retained.values()))
            if (rest := oldest.usage.time_left(self.monitor.retention, self._clock.monotonic())) > 0.01:
                return rest
            del self.retained[oldest.reference]
            del self._tracked[oldest.reference]
            self._track(oldest)
            self._reporter.status_changed()
        return None

    def _record(self, watchlist: Watchlist, image: str, verdict: Verdict) -> None:
        known = watchlist.failures.get(image)
        reference = watchlist.entries[image].reference
        fields = {"image": image, "registry": reference.host, "resource": self.monitor.key}
        if verdict.reason is None:
            watchlist.set_failure(image, None)
            if watchlist is self.origins:
                self._tracked[reference].digest = verdict.digest
            if known:
                log.info("an image is available again", **fields)
            return
        since = (known and known.since) or self._clock.now().stamp
        failure = Failure(ref=image, reason=verdict.reason.value, message=verdict.message, since=since)
        watchlist.set_failure(image, failure)
        if known and known.reason == verdict.reason:
            return
        log.warning("an image is unavailable", reason=verdict.reason, error=verdict.message, **fields)
        if verdict.reason is CheckReason.UNAUTHORIZED and watchlist is self.alternatives:
            note = f"{image} is refused: check the entry's auth. {verdict.message}"
            self._reporter.emit("AlternativeUnusable", note, warning=True)
        elif verdict.reason is CheckReason.UNAUTHORIZED and not verdict.had_credential:
            note = f"No credential covers {image}, and it is not public: add a pull Secret or a fallbackAuth entry"
            self._reporter.emit("AnonymousAccessDenied", note, warning=True)

    def _track(self, origin: Origin) -> None:
        """Brings the watchlists and the cycles in line with one origin."""
        tracked = origin.reference in self._tracked
        touched = self.origins.track(origin, tracked=tracked)
        touched |= self.alternatives.track(origin, tracked=tracked and self.monitor.spec.monitor_alternatives)
        for reference in touched:
            image = str(reference)
            if image in self.origins.entries or image in self.alternatives.entries:
                self.cycles.add(image, reference.host)
                self._pacer.join(reference.host, Operation.CHECK, self.cycles)
            else:
                self.cycles.discard(image)


def _needs_login(verdicts: Collection[Verdict], before: bool | None) -> bool | None:
    """Whether an image needs a login, after a check. An outage changes nothing about that."""
    if any(each.is_available and each.credential == ANONYMOUS.name for each in verdicts):
        return False
    if any(each.reason is CheckReason.UNAUTHORIZED for each in verdicts):
        return True
    if any(each.is_available for each in verdicts):
        return before or None  # It answered a login, so it may have ceased to be public.
    return before


def _restore_failures(watchlist: Watchlist, saved: Iterable[Failure]) -> None:
    for each in saved:
        watchlist.set_failure(
            each.ref, Failure(ref=each.ref, reason=each.reason, message=each.message, since=each.since)
        )
