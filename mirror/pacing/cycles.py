"""Checks a resource's images in turn, with one cycle for each host."""

from collections.abc import Callable
from typing import Protocol

from kuik.credentials.route import Route
from kuik.resources.status import Checks, CycleStatus
from kuik.routing.probing.probe import Verdict
from kuik.runtime.clock import Clock
from kuik.runtime.tasks import TaskOwner
from mirror.pacing.checks import Checker, ImageCheck
from mirror.pacing.cycle import CheckCycle
from mirror.pacing.schedule import Lane, Operation
from mirror.pacing.series import Work

_NEVER = float("-inf")


class CycleOwner(Protocol):
    """Says how each image of a cycle is checked, and takes the verdicts."""

    def check_for(self, image: str) -> ImageCheck | None:
        """Returns None for an image that is about to leave the cycle."""

    def checked(self, image: str, verdicts: dict[Route, Verdict]) -> None: ...


class CheckCycles:
    """Checks a resource's images in turn, one in each check window of their host that it gets."""

    def __init__(
        self,
        owner: CycleOwner,
        saved: Checks | None,
        checker: Checker,
        clock: Clock,
        tasks: TaskOwner,
        on_progress: Callable[[], None],
    ) -> None:
        self._owner = owner
        self._checker = checker
        self._clock = clock
        self._tasks = tasks
        self._on_progress = on_progress
        self._saved = {cycle.registry: cycle for cycle in saved.registries} if saved else {}
        self._cycles: dict[str, CheckCycle] = {}
        self._hosts: dict[str, str] = {}
        self._last_read: dict[str, float] = {}

    def add(self, image: str, host: str) -> None:
        if self._hosts.get(image) == host:
            return
        self.discard(image)
        if host not in self._cycles:
            self._cycles[host] = CheckCycle(self._saved.pop(host, CycleStatus(registry=host)))
        self._hosts[image] = host
        self._cycles[host].add(image)

    def discard(self, image: str) -> None:
        if (host := self._hosts.pop(image, None)) is None:
            return
        self._last_read.pop(image, None)
        self._cycles[host].discard(image)
        if not self._cycles[host]:
            del self._cycles[host]

    def is_waiting(self, host: str, operation: Operation) -> bool:
        return host in self._cycles

    def mark_read(self, image: str) -> None:
        """Records that an image was just read, so that no earlier verdict is reused for it."""
        if image in self._hosts:
            self._last_read[image] = self._clock.monotonic()

    def status(self) -> Checks:
        return Checks(registries=tuple(self._cycles[host].status() for host in sorted(self._cycles)))

    def take(self, host: str, operation: Operation, lane: Lane) -> Work | None:
        """Starts the next check on a host. Images with a fresh verdict from another resource need no request."""
        cycle = self._cycles.get(host) if lane is Lane.FIRST else None
        while cycle:
            image = cycle.upcoming(self._clock.monotonic())
            if (check := self._owner.check_for(image)) is None:
                break
            verdicts = self._checker.shared(check, self._last_read.get(image, _NEVER))
            if verdicts is None:
                return Work(self._tasks.spawn("check", self._read(cycle, image, check)))
            self._finish(cycle, image, verdicts)
        return None

    async def _read(self, cycle: CheckCycle, image: str, check: ImageCheck) -> None:
        verdicts: dict[Route, Verdict] = {}
        last_read = self._last_read.get(image)
        try:
            verdicts = await self._checker.run(check)
        finally:
            waits = [verdict.retry_after for verdict in verdicts.values() if verdict.is_postponed]
            if waits and not any(verdict.is_available for verdict in verdicts.values()):
                cycle.skip(image, self._clock.monotonic() + min(waits))
            else:
                # Even after a fault the cycle moves on, or one image would block all others.
                answers = {route: verdict for route, verdict in verdicts.items() if not verdict.is_postponed}
                self._finish(cycle, image, answers if self._last_read.get(image) == last_read else {})

    def _finish(self, cycle: CheckCycle, image: str, verdicts: dict[Route, Verdict]) -> None:
        cycle.checked(image, self._clock.wall())
        self.mark_read(image)
        self._on_progress()
        if verdicts and image in cycle:
            self._owner.checked(image, verdicts)
