"""Paces checks and copies. A window is a chance to check or copy one image, and opens once per interval.

Each host has one series of check windows and one of copy windows, which all resources share in turn. An unused window
is not saved up, so no restart, reload or backlog causes a burst. With `copy.mode: Adaptive`, copies need no window.
"""

import asyncio
from functools import partial

from cachetools import LRUCache

from kuik.config.live import LiveConfig
from kuik.config.schema import DEFAULT_REGISTRY
from kuik.runtime.metrics import BoundedLabel, OwnedSeries
from kuik.runtime.tasks import TaskOwner
from mirror.pacing.concurrency import AdaptiveLimit, CopySlots
from mirror.pacing.schedule import ADAPTIVE_START, Lane, Operation, Outcome, is_still_open, next_window
from mirror.pacing.series import PacedQueue, Series, Work
from mirror.reporting import metrics

# Pauses and quotas end, and slots come free, without a wake-up.
_ADAPTIVE_POLL = 1.0
_CROWDED_POLL = 0.2
# A timer can fire a hair early.
_TIMER_SLACK = 0.001


class Pacer:
    """Starts the checks and copies of each host that has work waiting, at that host's pace."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._known = config.current
        self._now = asyncio.get_running_loop().time
        self.slots = CopySlots()
        self._adaptive_from = self._now() + ADAPTIVE_START
        self._starts = {(DEFAULT_REGISTRY, operation): self._now() for operation in Operation}
        self._series: dict[tuple[str, Operation], Series] = {}
        self._limits: LRUCache[str, AdaptiveLimit] = LRUCache(10_000)
        self._tasks = TaskOwner()
        self._exported = OwnedSeries()
        self._host_label = BoundedLabel()
        self._exported_hosts: dict[str, None] = {}
        self._destination_hosts: set[str] = set()
        config.listeners.append(self._reloaded)
        self._export()

    async def stop(self) -> None:
        self._config.listeners.remove(self._reloaded)
        await self._tasks.stop()
        self._exported.clear()

    def join(self, host: str, operation: Operation, queue: PacedQueue) -> None:
        """Offers a queue its share of a host's windows, for as long as it waits there."""
        if (series := self._series.get((host, operation))) is None:
            series = self._series[host, operation] = Series(host, operation)
            self._tasks.keep_running("pacing", lambda: self._run(host, operation, series))
            if host not in self._exported_hosts and self._host_label(host) == host:
                self._exported_hosts[host] = None
                self._export()
        series.queues[queue] = None
        if not operation.interval(self._config.current, host):
            series.changed.wake()

    def leave(self, queue: PacedQueue) -> None:
        for series in self._series.values():
            series.queues.pop(queue, None)

    def limit_of(self, host: str) -> AdaptiveLimit:
        if host not in self._limits:
            self._limits[host] = AdaptiveLimit()
        return self._limits[host]

    def show_destinations(self, hosts: set[str]) -> None:
        if hosts != self._destination_hosts:
            self._destination_hosts = hosts
            self._export()

    def _start_of(self, host: str, operation: Operation) -> float:
        return self._starts.get((host, operation), self._starts[DEFAULT_REGISTRY, operation])

    async def _run(self, host: str, operation: Operation, series: Series) -> None:
        served = 0.0
        while series.has_work():
            interval = operation.interval(self._config.current, host)
            if not interval:
                self._start_adaptive_copies(host, series)
                until_start = self._adaptive_from - self._now()
                await series.changed.wait(until_start if until_start > _TIMER_SLACK else _ADAPTIVE_POLL)
                continue
            start = self._start_of(host, operation)
            window = next_window(start, interval, max(self._now(), served))
            while await series.changed.wait(window - self._now()) and self._start_of(host, operation) == start:
                pass
            if self._start_of(host, operation) == start:
                served = window
                await self._serve_window(operation, series, window, interval)
        del self._series[host, operation]

    async def _serve_window(self, operation: Operation, series: Series, window: float, interval: float) -> None:
        """Starts one check or copy.

        If it finds no free slot or sends nothing, it tries again while the window is open.
        """
        while is_still_open(window, interval, self._now()):
            work = series.serve(lambda _: 1)
            if work is None and operation is Operation.COPY and not series.running and self.slots.is_crowded:
                await asyncio.sleep(_CROWDED_POLL)
                continue
            if work:
                await asyncio.wait([work.task], timeout=_ADAPTIVE_POLL)
            if not (work and work.task.done() and work.outcome is Outcome.UNSENT):
                return

    def _start_adaptive_copies(self, host: str, series: Series) -> None:
        now = self._now()
        ceiling = self._config.current.host(host).copy_concurrency
        limit = self.limit_of(host)

        def ended(work: Work, _: object) -> None:
            if work.outcome is Outcome.SOURCE_OVERLOADED:
                limit.record_overload(ceiling, now, self._now())
            elif work.outcome is Outcome.DONE:
                limit.record_success()

        def at_once(lane: Lane) -> int:
            return limit.allowed(ceiling, now, is_retry=lane is Lane.RETRY)

        while now >= self._adaptive_from - _TIMER_SLACK and (work := series.serve(at_once)):
            work.task.add_done_callback(partial(ended, work))

    def _reloaded(self) -> None:
        old = self._known
        new = self._config.current
        hosts = {*old.hosts, *new.hosts, *(host for host, _ in self._starts)}
        self._known = new
        self._starts = {
            (host, operation): self._start_of(host, operation)
            if operation.interval(old, host) == operation.interval(new, host)
            else self._now()
            for host in hosts
            for operation in Operation
        }
        for series in self._series.values():
            series.changed.wake()
        self._export()

    def _export(self) -> None:
        config = self._config.current
        hosts = [host for host in (*config.hosts, *self._exported_hosts) if host != DEFAULT_REGISTRY]
        intervals: dict[tuple[str, ...], float] = {
            (host, operation.value): operation.interval(config, host) for host in hosts for operation in Operation
        }
        intervals |= {(host, "Scan"): config.mirror.destination_scan.interval for host in self._destination_hosts}
        spacing: dict[tuple[str, ...], float] = {(host,): config.host(host).request_interval for host in hosts}
        at_once: dict[tuple[str, ...], float] = {(host,): config.host(host).copies_at_once for host in hosts}
        self._exported.publish(
            {metrics.REGISTRY_INTERVAL: intervals, metrics.REQUEST_INTERVAL: spacing, metrics.COPY_CONCURRENCY: at_once}
        )
