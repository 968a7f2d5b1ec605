"""`kuik failback`."""

from pathlib import Path

import click

from kuik.cli.context.flags import config_flag, duration_flag, read_namespace
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.failback.assessor import Assessor
from kuik.cli.failback.eviction import Evictor
from kuik.cli.failback.page import page
from kuik.cli.failback.report import LEFT_ALONE, StayReason, WorkloadReport
from kuik.cli.layout import paragraph
from kuik.cli.output import finish, output_flag, print_report, progress, say
from kuik.cluster.target import Target
from kuik.flags import cluster_flags


def _read_selectors(_: click.Context, __: click.Parameter, selectors: tuple[str, ...]) -> str:
    # An unset shell variable must not widen an eviction to every pod.
    if not all(each.strip() for each in selectors):
        raise click.BadParameter("it is empty: write app=web, or leave -l out for all pods")
    return ",".join(selectors)


@click.command()
@click.option("-n", "--namespace", callback=read_namespace, help="Only the pods of this namespace.  [default: all]")
@click.option(
    "-l", "--selector", multiple=True, callback=_read_selectors, help="Only the pods with these labels, as for kubectl."
)
@click.option("--yes", "evicts", is_flag=True, help="Evict the pods. Without it, nothing is changed.")
@duration_flag("--timeout", "5m", "The longest wait for a PodDisruptionBudget, and for each replacement.")
@output_flag
@config_flag
@cluster_flags
def command(
    namespace: str | None, selector: str, evicts: bool, timeout: float, output: str, config: Path | None, target: Target
) -> None:
    """List the workloads that run on a fallback although their origin is back. With --yes, replace their pods.

    It never evicts the only pod of a workload, and prints the command that restarts it.
    It exits with 1 when a workload has to stay on its fallback for now.

    \b
    Examples:
      kuik failback
      kuik failback -n shop -l app=web --yes
    """

    async def work(snapshot: ClusterSnapshot) -> list[WorkloadReport]:
        assessor = Assessor(snapshot, target)
        with progress("Checking") as show:
            workloads = await assessor.workloads(namespace, selector, show)
        if evicts:
            ready = [each for each in workloads if each.report.state == "ready"]
            await Evictor(snapshot.cluster, assessor, timeout, _tell).run(ready)
        return [each.report for each in workloads]

    reports = run_on_snapshot(InputOptions(target, config=config, changes_cluster=evicts), work)
    print_report(output, {"workloads": reports}, page(reports, is_filtered=bool(namespace or selector)))
    reasons = {each.reason for each in reports if each.reason} - LEFT_ALONE
    finish(finding=bool(reasons - {StayReason.UNKNOWN}), unknown=bool(reasons))


def _tell(step: str) -> None:
    for line in paragraph(step):
        say(line, errors=True)
