"""How commands talk to people: errors, exit codes and progress."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import click

from kuik.documents.text import printable

Report = Callable[[int, int], None]
"""Takes how much is done, and of how much."""


class Failure(click.ClickException):
    """The command ran, and the answer is bad."""

    exit_code = 1

    def __init__(self, message: object) -> None:
        super().__init__(printable(str(message), 2000))


class BadInput(Failure):
    exit_code = 2


@contextlib.contextmanager
def progress(title: str, *, of_bytes: bool = False) -> Iterator[Report]:
    """A bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import console, progress  # Slow to import.

    amount = progress.DownloadColumn() if of_bytes else progress.MofNCompleteColumn()
    columns = (title, progress.BarColumn(), amount, progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
