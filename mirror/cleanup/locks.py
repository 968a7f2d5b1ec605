"""Keeps the writes of one tag from overlapping with each other, and with a sweep of their repository."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from kuik.runtime.tasks import KeyedLocks

_SWEEP = ""


class RepositoryBusy(Exception):
    """The repository's lock was not free in time."""


class RepositoryLocks:
    """One lock for each tag that is being written, and one for a sweep. Most repositories are idle, and have none."""

    __slots__ = ("_locks", "users")

    def __init__(self) -> None:
        self.users = 0
        self._locks: KeyedLocks[str] | None = None

    @contextlib.asynccontextmanager
    async def hold(self, tag: str = _SWEEP, patience: float | None = None) -> AsyncIterator[None]:
        """Takes a tag's lock, or raises RepositoryBusy after `patience` seconds.

        A sweep names no tag, and must only start while there are no `users`.
        """
        locks = self._locks = self._locks or KeyedLocks()
        self.users += 1
        try:
            async with contextlib.AsyncExitStack() as stack:
                try:
                    async with asyncio.timeout(patience):
                        async with locks.lock(_SWEEP):
                            pass
                        await stack.enter_async_context(locks.lock(tag))
                except TimeoutError:
                    raise RepositoryBusy from None
                yield
        finally:
            self.users -= 1
            if not self.users:
                self._locks = None
