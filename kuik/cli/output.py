"""How commands talk to people: errors, exit codes and progress."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

import click
import msgspec

from kuik.cli.layout import table_lines
from kuik.documents.nodes import DocumentError
from kuik.documents.text import printable, without_controls
from kuik.documents.text import some_of as some_of
from kuik.runtime.progress import ShowProgress


class CommandFailed(click.ClickException):
    """Ends a command with exit code 1: it ran, and the answer is bad."""

    exit_code = 1

    def __init__(self, message: object) -> None:
        super().__init__(printable(str(message), 2000))


class BadInput(CommandFailed):
    """Ends a command with exit code 2: a flag or a file is wrong."""

    exit_code = 2


class CannotTell(CommandFailed):
    """Ends a command with exit code 3: it could not find out the answer."""

    exit_code = 3


output_flag = click.option(
    "-o",
    "--output",
    type=click.Choice(("table", "json")),
    default="table",
    show_default=True,
    help="The output format.",
)


def finish(*, finding: bool, unknown: bool = False) -> NoReturn:
    sys.exit(CommandFailed.exit_code if finding else CannotTell.exit_code if unknown else 0)


def say(text: str = "", *, errors: bool = False) -> None:
    """Prints a line without control characters. Names come from users and registries, and must not steer a terminal."""
    say_lines([text], errors=errors)


def say_lines(lines: Iterable[str], *, errors: bool = False) -> None:
    click.echo("".join(f"{without_controls(line).rstrip()}\n" for line in lines), err=errors, nl=False)


def print_json(report: object) -> None:
    # json escapes all but ASCII, which msgspec does not, but it is slow to indent.
    click.echo(msgspec.json.format(json.dumps(msgspec.to_builtins(report))))


def print_report(output: str, report: object, page: Iterable[str]) -> None:
    """Prints a report as JSON, or else the lines of its page for people. `output` is the value of `output_flag`."""
    if output == "json":
        print_json(report)
    else:
        say_lines(page)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns, or nothing if there are no rows.

    Nothing is cut or wrapped, so that a reference can be copied and a line can be searched for.
    """
    say_lines(table_lines(header, rows))


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    """Turns an exception that is raised inside into a one-line error that ends the command."""
    try:
        yield
    except (click.ClickException, click.Abort, BrokenPipeError):
        raise
    except DocumentError as error:
        raise BadInput(error) from error
    except Exception as error:
        raise CannotTell(f"kuik failed ({type(error).__name__}: {error}): please report this") from error


@contextlib.contextmanager
def progress(title: str, *, of_bytes: bool = False) -> Iterator[ShowProgress]:
    """Shows a progress bar on standard error, if that is a terminal.

    The bar appears with the first report. Until then, a login plugin may be asking the user for a code.
    """
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import console, progress  # Slow to import.

    amount = progress.DownloadColumn() if of_bytes else progress.MofNCompleteColumn()
    columns = (title, progress.BarColumn(), amount, progress.TimeElapsedColumn())
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
    task = bar.add_task(title, total=None)

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total or None)
        bar.start()

    try:
        yield show
    finally:
        bar.stop()
