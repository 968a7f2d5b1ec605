"""`kuik drill`."""

from pathlib import Path

import click

from kuik.cli.context.flags import config_flag, namespace_flag
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.context.signals import until_signal
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.subjects import subject_named
from kuik.cli.context.temporary_pods import TemporaryPods
from kuik.cli.drill.drill import DrillOptions, drill
from kuik.cli.drill.page import page
from kuik.cli.drill.report import DrillReport
from kuik.cli.output import BadInput, finish, output_flag, print_report, progress
from kuik.cli.states import Word
from kuik.cluster.target import Target
from kuik.documents.durations import Duration
from kuik.flags import cluster_flags

MAX_TIMEOUT = 3600.0


@click.command()
@click.argument("workload", required=False, metavar="[KIND/NAME]")
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    default=20,
    metavar="N",
    show_default=True,
    help="Pull up to this many images, on about as many nodes.",
)
@click.option(
    "--timeout", type=Duration.parse, default="3m", metavar="DURATION", show_default=True, help="For each pull."
)
@output_flag
@config_flag
@cluster_flags
@namespace_flag("Where to drill.")
def command(
    workload: str | None, namespace: str, sample: int, timeout: float, output: str, config: Path | None, target: Target
) -> None:
    """Prove with real pods that a namespace, or one workload, would survive an outage.

    The webhook routes the drill's pods as if their origins were down, and nodes pull what they get. None of your
    programs starts, and no other pod is changed. It exits with 1 when a workload would not survive, and with 3 when a
    part could not be tried.

    \b
    Examples:
      kuik drill -n shop
      kuik drill deploy/api -n shop --sample 100
    """
    subject = subject_named(workload) if workload is not None else None
    if workload is not None and subject is None:
        raise BadInput(f"{workload!r} is no workload: write one like deploy/api, or give a namespace with -n")
    if not 0 < timeout <= MAX_TIMEOUT:
        raise BadInput(
            "--timeout is also how long a killed drill can leave a pod behind: give more than 0, and at most 1h"
        )
    options = DrillOptions(namespace, subject, sample, timeout)

    async def work(snapshot: ClusterSnapshot) -> DrillReport:
        pods = TemporaryPods(snapshot.cluster, namespace)
        with progress("Pulling") as show:
            drilling = drill(snapshot, pods, options, show)
            return await until_signal(drilling, pods.close, "The drill's pods are deleted")

    report = run_on_snapshot(InputOptions(target, config=config, asks_registries=False, changes_cluster=True), work)
    print_report(output, report, page(report))
    finish(finding=Word.NOT_PROTECTED in report.results, unknown=Word.UNKNOWN in report.results)
