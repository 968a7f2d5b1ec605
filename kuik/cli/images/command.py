"""`kuik images`."""

import click

from kuik.cli.context.flags import input_flags, verify_flag
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.images.listing import list_images
from kuik.cli.images.page import page
from kuik.cli.output import finish, output_flag, print_report, progress


@click.command()
@click.argument("mirrors", nargs=-1, metavar="[MIRROR]...")
@click.option(
    "--no-sources",
    is_flag=True,
    help="Do not ask the origins. Only the last copies that cleanup has met are then marked.",
)
@verify_flag
@output_flag
@input_flags
def command(mirrors: tuple[str, ...], no_sources: bool, verify: bool, output: str, input_options: InputOptions) -> None:
    """List what the mirrors hold, and whether a new node could pull each copy.

    It exits with 1 when a copy is broken, outdated, or of no use to nodes.

    \b
    Examples:
      kuik images
      kuik images prod -o json | jq -r '.mirrors[].images[] | select(.lastCopy).origin'
    """
    input_options = input_options._replace(trusts_records=not verify)
    with progress("Checking") as show:
        report = run_on_snapshot(
            input_options, lambda snapshot: list_images(snapshot, mirrors, show, asks_sources=not no_sources)
        )
    print_report(output, report, page(report))
    is_partial = bool(report.old_verdicts) or any(mirror.unread for mirror in report.mirrors)
    finish(
        finding=bool(report.totals.unavailable or report.totals.outdated),
        unknown=is_partial or bool(report.totals.unknown),
    )
