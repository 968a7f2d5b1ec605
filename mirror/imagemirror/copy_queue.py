"""The images that wait for their turn at a source's host."""

import asyncio
from collections import Counter, OrderedDict
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache

from kuik.config.live import LiveConfig
from kuik.config.schema import USUAL_COPY_SECONDS
from kuik.images.reference import Reference
from kuik.inventory.owners import ImageOwners
from kuik.registry.errors import Account
from kuik.runtime.clock import Clock
from kuik.runtime.tasks import TaskOwner
from mirror.imagemirror.actions import Action, copy_to_start, earliest_copy, lane_of, next_route
from mirror.imagemirror.copy_job import CopyJobs
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.pacing.concurrency import AdaptiveLimit
from mirror.pacing.fair_queue import FairQueue
from mirror.pacing.paced_repository import SourceActivity
from mirror.pacing.quotas import Quotas
from mirror.pacing.schedule import Lane, Operation, Outcome
from mirror.pacing.series import Work
from mirror.pacing.windows import Pacer


class Place(NamedTuple):
    """Where an image waits."""

    host: str
    lane: Lane
    account: Account | None
    """The one whose quota it waits for."""


@dataclass(eq=False)
class CopyQueue:
    """Keeps a mirror's waiting copies in order, by host and lane, and starts one when the pacer offers a turn.

    It holds no state of its own but the order: what an image needs is in its record.
    """

    _images: MirroredImages
    _jobs: CopyJobs
    _pacer: Pacer
    _quotas: Quotas
    _owners: ImageOwners
    _config: LiveConfig
    _clock: Clock
    _tasks: TaskOwner

    def __post_init__(self) -> None:
        self.running: dict[asyncio.Task[Outcome], Place] = {}
        self.destination_limit = AdaptiveLimit()
        self._places: dict[Reference, Place] = {}
        self._by_host: dict[str, OrderedDict[Place, FairQueue]] = {}
        self._seconds_per_copy: LRUCache[str, float] = LRUCache(1000)

    def seconds_per_copy(self, host: str) -> float:
        """A moving average of how long a host's attempts take."""
        return self._seconds_per_copy.get(host, USUAL_COPY_SECONDS)

    def sizes(self) -> Counter[Place]:
        """Counts the copies of each host and lane, whether they wait or run."""
        waiting = {place: len(queue) for queues in self._by_host.values() for place, queue in queues.items()}
        return Counter(waiting) + Counter(self.running.values())

    def add(self, image: MirroredImage) -> None:
        """Queues an image at its next source. One that waits there already keeps its place."""
        route, wait = next_route(image)
        place = Place(route.reference.host, lane_of(image), wait.account if wait else None)
        if self._places.get(image.origin) != place:
            self.remove(image.origin)
        self._places[image.origin] = place
        queue = self._by_host.setdefault(place.host, OrderedDict()).setdefault(place, FairQueue())
        queue.add(image.origin, self._owners.of(image.origin), is_begun=wait is not None and wait.is_begun)
        self._pacer.join(place.host, Operation.COPY, self)

    def remove(self, origin: Reference) -> None:
        if (place := self._places.pop(origin, None)) is None:
            return
        queues = self._by_host[place.host]
        queues[place].remove(origin)
        if not queues[place]:
            del queues[place]
        if not queues:
            del self._by_host[place.host]

    def is_waiting(self, host: str, operation: Operation) -> bool:
        return host in self._by_host

    def take(self, host: str, operation: Operation, lane: Lane) -> Work | None:
        now = self._clock.monotonic()
        settings = self._config.current.host(host)
        running = sum(place.host == host for place in self.running.values())
        allowed = self.destination_limit.allowed(settings.copy_concurrency, now, is_retry=lane is Lane.RETRY)
        if running >= (allowed if settings.is_adaptive else 1):
            return None
        while turn := self._next_turn(host, lane, is_first_on_host=not running):
            namespace, origin = turn
            place = self._places[origin]
            image = self._images.get(origin)
            # If it has changed since it was queued, its reconciliation is on the way.
            self.remove(origin)
            if image and self._is_ready(image, host, now):
                return self._start(image, place, namespace)
        return None

    def _is_ready(self, image: MirroredImage, host: str, now: float) -> bool:
        is_due = now >= earliest_copy(image, self._images.mirror) and next_route(image)[0].reference.host == host
        return is_due and copy_to_start(image, self._images.spec, now) is not Action.NOTHING

    def _next_turn(self, host: str, lane: Lane, *, is_first_on_host: bool) -> tuple[str, Reference] | None:
        has_room = partial(self._pacer.slots.has_room, self._images.mirror.key, is_first_on_host=is_first_on_host)
        queues = self._by_host.get(host, OrderedDict())
        for place, queue in queues.items():
            is_open = place.lane is lane and not (place.account and self._quotas.is_blocked(place.account))
            if is_open and (turn := queue.take_turn(has_room)):
                queues.move_to_end(place)
                return turn
        return None

    def _start(self, image: MirroredImage, place: Place, namespace: str) -> Work:
        mirror = self._images.mirror.key
        started = self._clock.monotonic()
        activity = SourceActivity()

        def ended(_: object) -> None:
            del self.running[task]
            self._pacer.slots.release(mirror, namespace)
            self._images.end_copy(image.origin)
            if work.outcome is Outcome.DESTINATION_OVERLOADED:
                ceiling = self._config.current.host(place.host).copy_concurrency
                self.destination_limit.record_overload(ceiling, started, self._clock.monotonic())
            elif work.outcome is Outcome.DONE:
                self.destination_limit.record_success()
                took = self._clock.monotonic() - started
                self._seconds_per_copy[place.host] = 0.8 * self.seconds_per_copy(place.host) + 0.2 * took

        self._pacer.slots.take(mirror, namespace)
        self._images.start_copy(image.origin)
        task = self._tasks.spawn("copy", self._jobs.run(image, next_route(image)[0], namespace, activity))
        work = Work(task, activity.is_idle)
        self.running[task] = place
        task.add_done_callback(ended)
        return work
