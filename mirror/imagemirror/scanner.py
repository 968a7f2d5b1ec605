"""The scan of a destination, at start and every `mirror.destinationScan.interval`."""

import asyncio
import math
from dataclasses import dataclass

from kuik.config.live import LiveConfig
from kuik.runtime.backoff import doubling
from kuik.runtime.clock import Clock
from kuik.runtime.tasks import for_each
from mirror.cleanup.requests import PruneRequests
from mirror.cleanup.sweeper import Sweeper
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.reconcile import ImageReconciler
from mirror.imagemirror.verifier import LOOKUPS_AT_ONCE, Verifier
from mirror.imagemirror.wakeups import Wakeups

SWEEP_RETRY = 5.0
# After a scan, a loss starts no other for this long.
_REST = 15.0


@dataclass(eq=False)
class Scanner:
    """Has every image of a mirror looked up and reconciled, and then has its repositories swept."""

    _images: MirroredImages
    _reconciler: ImageReconciler
    _verifier: Verifier
    _sweeper: Sweeper
    _requests: PruneRequests
    _wakeups: Wakeups
    last_scan: str
    """When the last one ended in which the destination answered."""
    _config: LiveConfig
    _clock: Clock

    def __post_init__(self) -> None:
        self.has_looked = asyncio.Event()
        """Set once every image has been looked up."""
        self._created = self._clock.monotonic()

    async def run(self) -> None:
        started = self._clock.monotonic() if self.has_looked.is_set() else self._created
        while not self._images.mirror.deleting:
            await self._scan(started)
            await self._wait_for_next_scan()
            started = self._clock.monotonic()
        self.has_looked.set()

    async def serve_requests(self) -> None:
        """Has the requests of `kuik prune` carried out as they come. It runs beside the scans, which can take long."""
        tries = 0
        while True:
            if self._requests.repositories() and self._prepare_sweep():
                await self._sweeper.sweep_requested(is_new=tries == 0)
            tries += 1
            if await self._requests.added.wait(doubling(1, tries, 30) if self._requests.are_any_left else None):
                tries = 0

    async def _scan(self, started: float) -> None:
        answers: list[bool] = []
        self._wakeups.scan_at = self._wakeups.scan_after_loss_at = math.inf

        async def look_up(image: MirroredImage) -> None:
            self._images.request_lookup(image.origin, unless_since=started)
            self._reconciler.reconcile(image.origin)
            await self._verifier.wait_for(image.origin)
            self._reconciler.reconcile(image.origin)
            if current := self._images.get(image.origin):
                answers.append(not current.lookups.failures)

        self._images.drop_expired(self._clock.monotonic())
        # A few at a time, so that a new image never waits behind a whole scan.
        with self._verifier.one_scan():
            await for_each(self._images, look_up, at_once=LOOKUPS_AT_ONCE)
        self.has_looked.set()
        self._wakeups.scan_after_loss_at = self._clock.monotonic() + _REST
        await (self._sweeper.sweep() if self._prepare_sweep() else self._sweeper.survey())
        if any(answers) or not answers:
            self.last_scan = self._clock.now().stamp
            self._wakeups.status.wake()

    async def _wait_for_next_scan(self) -> None:
        """Waits out the interval. A sweep that was refused or postponed is tried again meanwhile."""
        ended = self._clock.monotonic()
        while (rest := self._next_scan_at(ended) - self._clock.monotonic()) > 0.01:
            retry = self._sweeper.seconds_until_retry(SWEEP_RETRY) if self._images.spec.sweeps else None
            if retry is None or retry >= rest:
                await self._wakeups.scanner.wait(rest)
            elif not await self._wakeups.scanner.wait(retry) and self._prepare_sweep():
                await self._sweeper.sweep_unfinished()

    def _next_scan_at(self, ended: float) -> float:
        return min(self._wakeups.scan_at, ended + self._config.current.mirror.destination_scan.interval)

    def _prepare_sweep(self) -> bool:
        """Drops the images whose retention is over, and returns whether this mirror deletes tags."""
        self._images.drop_expired(self._clock.monotonic())
        return self._images.spec.sweeps
