"""Shares the event loop fairly. It runs every ready task before it reads a socket again, however many there are."""

import asyncio
from collections import deque

SLICE_SECONDS = 0.004


class Turnstile:
    """Lets one task of each namespace through in each round of the loop.

    A task whose namespace has had none in this round does not wait, since another's flood makes each round long.
    """

    def __init__(self) -> None:
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}

    async def wait(self, namespace: str) -> None:
        loop = asyncio.get_running_loop()
        if (queue := self._queues.get(namespace)) is None:
            self._queues[namespace] = deque()
            loop.call_soon(self._let_next_through, namespace)
        else:
            queue.append(turn := loop.create_future())
            await turn

    def _let_next_through(self, namespace: str) -> None:
        queue = self._queues[namespace]
        while queue and queue[0].cancelled():
            queue.popleft()
        if queue:
            queue.popleft().set_result(None)
            asyncio.get_running_loop().call_soon(self._let_next_through, namespace)
        else:
            del self._queues[namespace]


class Slices:
    """Cuts one long computation into slices. The loop's other tasks run between them."""

    def __init__(self, turnstile: Turnstile | None = None, namespace: str = "") -> None:
        self._turnstile = turnstile or Turnstile()
        self._namespace = namespace
        self._now = asyncio.get_running_loop().time
        self._pause_at = self._now() + SLICE_SECONDS

    async def pause_if_due(self, deadline: float | None = None) -> None:
        """Raises TimeoutError if a pause ends past the deadline."""
        if self._now() > self._pause_at:
            async with asyncio.timeout_at(deadline):
                await self._turnstile.wait(self._namespace)
                await asyncio.sleep(0)
            self._pause_at = self._now() + SLICE_SECONDS
