"""How commands talk to people: errors, exit codes and progress."""

from collections.abc import Iterable

import click
from rich.console import Console
from rich.progress import Progress, ProgressColumn

from kuik.documents.text import printable


class Failure(click.ClickException):
    """The command ran, and the answer is bad."""

    exit_code = 1

    def __init__(self, message: object) -> None:
        super().__init__(printable(str(message), 2000))


class BadInput(Failure):
    exit_code = 2


def console(*, errors: bool = False) -> Console:
    """Names come from users and registries, so nothing is read as markup."""
    return Console(stderr=errors, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bar(columns: Iterable[ProgressColumn]) -> Progress:
    """On standard error, and silent when that is no terminal."""
    output = console(errors=True)
    return Progress(*columns, console=output, transient=True, disable=not output.is_terminal)
