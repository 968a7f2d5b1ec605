"""`kuik doctor`."""

from collections.abc import Iterator

import click

from kuik.cli.context.flags import input_flags, labels_flag
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run
from kuik.cli.doctor.checks import Check, rows_of
from kuik.cli.doctor.dry_runs import DryRunOptions
from kuik.cli.doctor.examination import examine
from kuik.cli.layout import table_lines
from kuik.cli.output import finish, output_flag, print_report, progress
from kuik.documents.durations import Duration


@click.command()
@click.option("-n", "--namespace", help="Make the dry runs in this namespace only.")
@labels_flag("Labels for the dry-run pods.")
@click.option(
    "--wait",
    type=Duration.parse,
    default="0s",
    metavar="DURATION",
    help="Wait up to this long for the installation to work.",
)
@output_flag
@input_flags
def command(
    namespace: str | None, labels: dict[str, str], wait: float, output: str, input_options: InputOptions
) -> None:
    """Check an installation, and prove with dry runs that it would work in an outage.

    It changes nothing. It exits with 1 when a check fails, and with 3 when one could not be made.

    \b
    Examples:
      kuik doctor
      kuik doctor --wait 60s && kubectl apply -f workloads/
    """
    with progress("Checking") as report:
        checks = rows_of(run(examine(input_options, DryRunOptions(namespace, labels), wait, report)))
    rows = [{"name": each.name, "state": each.state, "message": each.message, "fix": each.fix} for each in checks]
    print_report(output, {"checks": rows}, _page(checks))
    states = {each.state for each in checks}
    finish(finding="failed" in states, unknown="unknown" in states)


def _page(checks: list[Check]) -> Iterator[str]:
    yield from table_lines(("CHECK", "RESULT", "DETAIL"), ((each.name, each.state, each.message) for each in checks))
    for each in checks:
        if each.fix:
            yield from ("", f"To fix {each.name}: {each.fix}")
