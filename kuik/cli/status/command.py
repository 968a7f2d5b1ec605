"""`kuik status`."""

from functools import partial

import click

from kuik.cli.context.connecting import kubectl_flags
from kuik.cli.context.flags import input_flags, read_namespace, verify_flag
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.output import BadInput, finish, output_flag, print_report, progress
from kuik.cli.states import Word
from kuik.cli.status.assessment import assess
from kuik.cli.status.page import IMAGES_IN_A_GROUP, PageOptions, page
from kuik.cli.status.watch import watch
from kuik.cluster.target import Target
from kuik.documents.files import STDIN
from kuik.images.hosts import normalise_host


@click.command()
@click.option("-n", "--namespace", callback=read_namespace, help="Only the workloads of this namespace.")
@click.option(
    "--without", type=normalise_host, multiple=True, metavar="HOST", help="List what would fail without this registry."
)
@click.option(
    "-w", "--watch", "watches", is_flag=True, help="First show the progress of the copies, until all are done."
)
@click.option("--all", "shows_all", is_flag=True, help=f"List every image, and not just the first {IMAGES_IN_A_GROUP}.")
@verify_flag
@output_flag
@input_flags
def command(
    namespace: str | None,
    without: tuple[str, ...],
    watches: bool,
    shows_all: bool,
    verify: bool,
    output: str,
    input_options: InputOptions,
) -> None:
    """Show what fails now, what runs on a fallback, and what would fail if a registry died.

    It exits with 1 when a pod is stuck on a pull or on its sandbox, or an image has no second source yet.

    \b
    Examples:
      kuik status
      kuik status --watch
      kuik status -n shop
      kuik status --verify
      kuik status --without docker.io --without harbor.corp.example
      kubectl get pods,kuik -A -o json | kuik status -f - --cluster-id prod -o json
    """
    input_options = input_options._replace(trusts_records=not verify)
    if watches and STDIN in input_options.files:
        raise BadInput("--watch reads its input again and again, which standard input does not allow: give a file")
    first = partial(watch, input_options, set(without), namespace) if watches else None
    with progress("Probing") as show:
        report = run_on_snapshot(
            input_options, lambda snapshot: assess(snapshot, set(without), show, namespace), first=first
        )
    print_report(output, report, page(report, PageOptions(shows_all, _same_cluster_flags(input_options.target))))
    outlooks = {each.outlook for each in report.unprotected}
    finish(finding=bool(report.failing or outlooks - {Word.UNKNOWN}), unknown=bool(outlooks or report.old_verdicts))


def _same_cluster_flags(target: Target) -> dict[str, list[str]]:
    kubectl = kubectl_flags(target)
    namespace = [] if target.finds_namespace else [f"--cluster-resource-namespace={target.namespace}"]
    return {"kubectl": kubectl, "kuik": kubectl + namespace}
