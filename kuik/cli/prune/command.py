"""`kuik prune`."""

import time
from pathlib import Path

import click

from kuik.cli.context.flags import config_flag, duration_flag
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.output import finish, output_flag, print_report, progress
from kuik.cli.prune.page import page
from kuik.cli.prune.pruning import prune
from kuik.cli.prune.report import PruneState
from kuik.cli.prune.selection import PruneChoice, parse_image
from kuik.cluster.target import Target
from kuik.config.schema import PositiveDuration
from kuik.flags import cluster_flags
from kuik.images.reference import InvalidReference, Reference


def _read_image(_: click.Context, __: click.Parameter, text: str | None) -> Reference | None:
    # An unset shell variable must not widen a deletion to every last copy.
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty: name an image, or leave it out for all last copies and orphans")
    try:
        return None if text is None else parse_image(text)
    except InvalidReference as error:
        raise click.BadParameter(str(error)) from error


@click.command()
@click.argument("image", required=False, callback=_read_image)
@click.option(
    "--older-than",
    type=PositiveDuration.parse,
    metavar="DURATION",
    help="Only the copies that have been unused for this long. 30 days are 720h.",
)
@click.option("--yes", "deletes", is_flag=True, help="Have the reconciler delete them. Without it, nothing is changed.")
@duration_flag("--timeout", "2m", "The longest wait for the reconciler.")
@output_flag
@config_flag
@cluster_flags
def command(
    image: Reference | None,
    older_than: float | None,
    deletes: bool,
    timeout: float,
    output: str,
    config: Path | None,
    target: Target,
) -> None:
    """List the last copies and orphans, or the copies of IMAGE. With --yes, have the reconciler delete them.

    IMAGE has a tag or a digest, or else stands for its whole repository. Its copies go even inside their retention.
    Nothing goes that a pod, a template or an old revision needs. It exits with 1 when IMAGE has to stay.

    \b
    Examples:
      kuik prune
      kuik prune --older-than 720h --yes
      kuik prune quay.io/acme/invoices:2.4 --yes
    """
    choice = PruneChoice(image, older_than)
    options = InputOptions(target, config=config, asks_registries=False, trusts_records=True, changes_cluster=deletes)
    with progress("Pruning") as show:
        report = run_on_snapshot(
            options, lambda snapshot: prune(snapshot, choice, show, time.time, deletes=deletes, timeout=timeout)
        )
    print_report(output, report, page(report, choice, time.time(), deletes=deletes))
    states = {each.state for each in report.copies}
    has_failed = deletes and not states.isdisjoint((PruneState.KEPT, PruneState.REFUSED))
    is_refused = image is not None and not states.isdisjoint((PruneState.NEEDED, PruneState.KEPT))
    # A mistyped name must not pass for a withdrawal.
    is_not_found = image is not None and older_than is None and not states
    finish(
        finding=has_failed or is_refused or is_not_found,
        unknown=not report.has_reconciler or PruneState.PENDING in states,
    )
