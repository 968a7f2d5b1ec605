"""The queues that share one host's checks, or its copies."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, Protocol

from kuik.runtime.tasks import Signal
from mirror.pacing.schedule import Lane, Operation, Outcome, lane_order


class Work(NamedTuple):
    """A check or a copy that has been started."""

    task: asyncio.Task[Outcome] | asyncio.Task[None]
    is_idle: Callable[[], bool] = lambda: False
    """Whether it is not using the host for now. It then keeps no other queue's work from starting."""

    @property
    def outcome(self) -> Outcome:
        has_result = not self.task.cancelled() and self.task.exception() is None
        return (self.task.result() if has_result else None) or Outcome.DONE


class PacedQueue(Protocol):
    """A queue of checks or copies that waits for its turn at one or more hosts."""

    def is_waiting(self, host: str, operation: Operation) -> bool: ...

    def take(self, host: str, operation: Operation, lane: Lane) -> Work | None:
        """Starts work on one image, if it has any in that lane."""


class Series:
    """Offers each chance to start work on a host to its queues, in turn."""

    def __init__(self, host: str, operation: Operation) -> None:
        self.queues: dict[PacedQueue, None] = {}
        self.running: set[Work] = set()
        self.changed = Signal()
        self._host = host
        self._operation = operation
        self._served_since_retry = 0

    def has_work(self) -> bool:
        """Drops the queues that no longer wait, and returns whether anything waits or runs."""
        self.queues = {queue: None for queue in self.queues if queue.is_waiting(self._host, self._operation)}
        return bool(self.queues or self.running)

    def serve(self, at_once: Callable[[Lane], int]) -> Work | None:
        """Starts one piece of work, if its lane allows one more. The queue that has it goes to the back."""
        active = sum(not work.is_idle() for work in self.running)
        for lane in lane_order(self._served_since_retry):
            if active >= at_once(lane):
                continue
            for queue in list(self.queues):
                if work := queue.take(self._host, self._operation, lane):
                    self.queues[queue] = self.queues.pop(queue)
                    self._served_since_retry = 0 if lane is Lane.RETRY else self._served_since_retry + 1
                    self._track(work)
                    return work
        return None

    def _track(self, work: Work) -> None:
        def ended(_: object) -> None:
            self.running.remove(work)
            self.changed.wake()

        self.running.add(work)
        work.task.add_done_callback(ended)
