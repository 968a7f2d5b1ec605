"""`kuik status --watch`: follows the copies until none is left to wait for."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Collection, Iterator, Sequence

from kuik.cli.context.loading import InputOptions, open_snapshot
from kuik.cli.layout import paragraph
from kuik.cli.output import say
from kuik.cli.status.assessment import SOURCE_DOWN, ProtectedPulls, count_by_registry
from kuik.cli.status.report import RegistryReport
from kuik.cluster.api import Api, ApiError
from kuik.documents.durations import format_duration
from kuik.documents.text import printable

PAUSE = 2.0
# A round lists every pod, so on a large cluster it leaves the API server alone for most of the time.
_PAUSE_PER_SECOND_OF_WORK = 4
_BAR_WIDTH = 24
_HOST_WIDTH = 40


async def watch(
    input_options: InputOptions, dead_hosts: Collection[str], namespace: str | None, api: Api | None
) -> None:
    """Shows each registry's progress on standard error, and returns when no image waits for a copy."""
    now = asyncio.get_running_loop().time
    protected: ProtectedPulls = set()
    bars: list[str] = []
    with _display() as show:
        while True:
            started = now()
            try:
                async with open_snapshot(input_options, api) as snapshot:
                    registries = await count_by_registry(snapshot, dead_hosts, protected, namespace)
            except ApiError as error:
                if not bars or error.status in (401, 403, 404):
                    raise
                show([*bars, *paragraph(f"The cluster does not answer, so this is out of date: {error}")])
            else:
                bars = progress_lines(registries)
                old = snapshot.old_verdicts
                show(
                    [*bars, *paragraph(f"The verdicts are old: {old.message}.")] if old and not old.is_passing else bars
                )
                if not any(each.waiting for each in registries) and not (old and old.is_passing):
                    return
            await asyncio.sleep(max(PAUSE, _PAUSE_PER_SECOND_OF_WORK * (now() - started)))


def progress_lines(registries: Sequence[RegistryReport]) -> list[str]:
    """A bar for each registry, with the forecast for the copies that it waits for."""
    width = min(max((len(each.registry) for each in registries), default=0), _HOST_WIDTH)
    lines = []
    for each in registries:
        bar = "#" * (_BAR_WIDTH * each.protected // each.images)
        left = f"about {format_duration(each.wait_seconds)} left" if each.waiting else ""
        if each.wait_reason == SOURCE_DOWN:
            left = "waits until it answers"
        state = left or ("done" if each.protected == each.images else "no copy is due")
        host = printable(each.registry, width)
        lines.append(f"{host:{width}} [{bar:-<{_BAR_WIDTH}}] {each.protected}/{each.images} {state}")
        if each.wait_cause:
            lines += paragraph(f"since {each.wait_cause}", indent=2)
    return lines


@contextlib.contextmanager
def _display() -> Iterator[Callable[[list[str]], None]]:
    """Redraws some lines on a terminal. Elsewhere it prints them whenever they change."""
    if sys.stderr.isatty():
        from rich import console, live, text  # Slow to import.

        with live.Live(console=console.Console(stderr=True), transient=True, auto_refresh=False) as screen:
            yield lambda lines: screen.update(text.Text("\n".join(lines)), refresh=True)
        return
    shown: list[str] = []

    def print_if_changed(lines: list[str]) -> None:
        if lines != shown:
            shown[:] = lines
            for line in lines:
                say(line, errors=True)

    yield print_if_changed
