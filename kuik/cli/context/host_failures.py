"""Gives up on a host that keeps failing, so that thousands of images do not each wait for it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kuik.documents.durations import format_duration
from kuik.registry.errors import CheckReason, NoAnswer, RegistryError

T = TypeVar("T")
MAX_FAILURES_IN_A_ROW = 8


class FailuresPerHost:
    """Limits the time of each piece of work, and counts each host's failures."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._failures: Counter[str] = Counter()
        self._last_error: dict[str, str] = {}

    async def ask(self, host: str, work: Callable[[], Awaitable[T]]) -> T:
        """Raises RegistryError, at once if the host has been given up on."""
        if self._failures[host] >= MAX_FAILURES_IN_A_ROW:
            raise RegistryError(f"{host} was not asked, since it keeps failing: {self._last_error[host]}")
        try:
            result = await self._in_time(host, work)
        except RegistryError as error:
            is_down = (error.transient and not error.status) or error.reason is CheckReason.QUOTA_EXCEEDED
            self._failures[host] = self._failures[host] + 1 if is_down else 0
            self._last_error[host] = error.message
            raise
        self._failures[host] = 0
        return result

    async def _in_time(self, host: str, work: Callable[[], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(self._timeout):
                return await work()
        except TimeoutError:
            raise NoAnswer(f"{host} gave no answer within {format_duration(self._timeout)}", transient=True) from None
