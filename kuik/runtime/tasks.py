"""Background tasks that have a name and an owner, and the few ways in which they wait for each other."""

import asyncio
import collections
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from prometheus_client import Counter

from kuik.runtime.backoff import doubling
from kuik.runtime.logs import Logger

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

log = Logger("tasks")
LOOP_ERRORS = Counter("kuik_reconcile_errors", "Errors in a background loop.", ["loop"])


class TaskOwner:
    """Owns background tasks until they end or it is stopped. A failed task is logged and counted under its name."""

    def __init__(self, **context: str) -> None:
        self._context = context
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, name: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def keep_running(self, name: str, loop: Callable[[], Awaitable[None]]) -> None:
        """Runs a loop in the background, and restarts it with a backoff each time that it raises."""

        async def restarting() -> None:
            failures = 0
            while True:
                try:
                    return await loop()
                except Exception as error:
                    failures += 1
                    self._report(name, error)
                await asyncio.sleep(doubling(1, failures, 60))

        LOOP_ERRORS.labels(name)
        self.spawn(name, restarting())

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def stop(self) -> None:
        while self._tasks:
            self.cancel()
            await asyncio.wait(self._tasks)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._report(task.get_name(), error)

    def _report(self, name: str, error: BaseException) -> None:
        LOOP_ERRORS.labels(name).inc()
        log.exception("a background task failed", error, loop=name, **self._context)


class SingleFlight(Generic[K, T]):
    """Lets callers with the same key share one call, which goes on even if a caller gives up."""

    def __init__(self, name: str, max_wait: float = math.inf) -> None:
        """Sets how many seconds new callers still join a running call. One older than `max_wait` may be stuck."""
        self._name = name
        self._max_wait = max_wait
        self._tasks: dict[K, tuple[asyncio.Task[T], float]] = {}
        self._running: set[asyncio.Task[T]] = set()

    def __contains__(self, key: K) -> bool:
        return key in self._tasks and not self._tasks[key][0].done()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, key: K, call: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        now = asyncio.get_running_loop().time()
        task, started = self._tasks.get(key, (None, now))
        if task is None or task.done() or now - started > self._max_wait:
            task = asyncio.create_task(call(), name=self._name)
            self._tasks[key] = task, now
            self._running.add(task)
            task.add_done_callback(lambda ended: self._finished(key, ended))
        return task

    async def share(self, key: K, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await asyncio.shield(self.start(key, call))

    def _finished(self, key: K, task: asyncio.Task[T]) -> None:
        self._running.discard(task)
        if key in self._tasks and self._tasks[key][0] is task:
            del self._tasks[key]
        if not task.cancelled():
            task.exception()  # The callers handle it, and there may be none left.


class KeyedLocks(Generic[K]):
    """Provides one lock for each key, and forgets it once no task has it or waits for it."""

    def __init__(self) -> None:
        self._locks: dict[K, asyncio.Lock] = {}
        self._users: collections.Counter[K] = collections.Counter()

    def is_busy(self, key: K) -> bool:
        return key in self._users

    @contextlib.asynccontextmanager
    async def lock(self, key: K) -> AsyncIterator[None]:
        self._users[key] += 1
        try:
            async with self._locks.setdefault(key, asyncio.Lock()):
                yield
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self._locks[key]

    @contextlib.asynccontextmanager
    async def lock_or_go_on(self, key: K, patience: float) -> AsyncIterator[None]:
        """Like `lock`, and runs the block without the lock once it has waited `patience` seconds."""
        async with contextlib.AsyncExitStack() as stack:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await stack.enter_async_context(self.lock(key))
            yield


class Signal:
    """Wakes one loop. A wake-up that comes while the loop is busy is kept."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def wake(self) -> None:
        self._event.set()

    async def wait(self, timeout: float | None = None) -> bool:
        """Waits for a wake-up, and returns false if the time ran out first."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()
        woken = self._event.is_set()
        self._event.clear()
        return woken


def notify(listeners: Iterable[Callable[[], None]]) -> None:
    for listener in tuple(listeners):
        listener()


@contextlib.contextmanager
def listening(*subscriptions: tuple[list[Any], Callable[..., None]]) -> Iterator[None]:
    """Keeps each listener in its list while the block runs."""
    for listeners, listener in subscriptions:
        listeners.append(listener)
    try:
        yield
    finally:
        for listeners, listener in subscriptions:
            listeners.remove(listener)


async def run_together(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Runs coroutines concurrently, and returns their results in order.

    The first failure cancels the rest, and is raised once they have ended. A TaskGroup would do the same, but before
    Python 3.13 it loses a cancellation that comes at the same time as a failure.
    """
    tasks = [asyncio.create_task(work) for work in works]
    if not tasks:
        return []
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for task in tasks:
            task.cancel()
        if running := [task for task in tasks if not task.done()]:
            await asyncio.wait(running)
        failures = {task: error for task in tasks if not task.cancelled() and (error := task.exception())}
    for task, error in failures.items():
        if task in ended:
            raise error
    return [task.result() for task in tasks]


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], *, at_once: int) -> None:
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    await run_together(worker() for _ in range(at_once))
