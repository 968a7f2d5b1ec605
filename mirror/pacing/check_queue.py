"""One-off questions to a source, each of which waits for a window of its host."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Sequence
from itertools import islice
from typing import Generic, TypeVar

from kuik.runtime.tasks import TaskOwner, for_each
from mirror.pacing.schedule import Lane
from mirror.pacing.series import Work
from mirror.pacing.windows import Operation, Pacer

K = TypeVar("K", bound=Hashable)
BATCH_SECONDS = 30.0
BATCH_AT_ONCE = 4


class CheckQueue(Generic[K]):
    """Keeps keys in order by host, and runs `check` on one of them in each window that it is offered."""

    def __init__(
        self,
        check: Callable[[K], Coroutine[None, None, None]],
        operations: Sequence[Operation],
        pacer: Pacer,
        tasks: TaskOwner,
        *,
        in_batches: bool = False,
    ) -> None:
        """`operations` are the kinds of window that a check may take.

        With `in_batches`, one window serves all keys that are due, a few at a time, for up to BATCH_SECONDS.
        """
        self._in_batches = in_batches
        self._check = check
        self._operations = operations
        self._pacer = pacer
        self._tasks = tasks
        self._now = asyncio.get_running_loop().time
        self._hosts: dict[K, str] = {}
        self._waiting: dict[str, dict[K, float]] = {}

    def add(self, key: K, host: str, not_before: float = 0.0) -> None:
        """Queues a key. One that waits there already keeps its place."""
        if self._hosts.get(key) != host:
            self.remove(key)
        self._hosts[key] = host
        self._waiting.setdefault(host, {})[key] = not_before
        for operation in self._operations:
            self._pacer.join(host, operation, self)

    def remove(self, key: K) -> None:
        if (host := self._hosts.pop(key, None)) is None:
            return
        del self._waiting[host][key]
        if not self._waiting[host]:
            del self._waiting[host]
            for operation in self._operations:
                self._pacer.leave(host, operation, self)

    def clear(self) -> None:
        for key in list(self._hosts):
            self.remove(key)

    def take(self, host: str, lane: Lane) -> Work | None:
        due = (key for key, not_before in self._waiting.get(host, {}).items() if not_before <= self._now())
        keys = list(islice(due, None if self._in_batches else 1)) if lane is Lane.FIRST else []
        if not keys:
            return None
        self.remove(keys[0])
        return Work(self._tasks.spawn("check", self._check_each(keys)))

    async def _check_each(self, keys: Sequence[K]) -> None:
        ends_at = self._now() + BATCH_SECONDS

        async def check(key: K) -> None:
            if key == keys[0]:
                await self._check(key)
            elif key in self._hosts and self._now() < ends_at:
                self.remove(key)
                await self._check(key)

        await for_each(keys, check, at_once=min(BATCH_AT_ONCE, len(keys)))
