"""Does one piece of work for many items at once."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from kuik.runtime.progress import ShowProgress, counting
from kuik.runtime.tasks import for_each

T = TypeVar("T")
R = TypeVar("R")
PROBES_AT_ONCE = 16


async def map_concurrently(
    work: Callable[[T], Awaitable[R]],
    items: Iterable[T],
    show: ShowProgress | None = None,
    *,
    at_once: int = PROBES_AT_ONCE,
) -> list[R]:
    """Returns the result for each item, in the order of the items. `show` gets the progress."""
    numbered = list(enumerate(items))
    results: dict[int, R] = {}
    step = counting(show or (lambda *_: None), len(numbered))

    async def do(numbered_item: tuple[int, T]) -> None:
        number, item = numbered_item
        results[number] = await work(item)
        step()

    await for_each(numbered, do, at_once=at_once)
    return [results[number] for number, _ in numbered]
