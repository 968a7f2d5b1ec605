"""`kuik fleet`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import astuple

from kuik.cli.fleet import rendering
from kuik.cli.fleet.cross_cluster import rates, shared_destinations
from kuik.cli.fleet.folder import FleetFolder, read_fleet
from kuik.cli.fleet.output import refuse_inside, report_of, setters, write_clusters
from kuik.cli.fleet.rendering import Rendered
from kuik.cli.lint.command import FAILING, fail_on_flag, print_findings
from kuik.cli.lint.findings import Finding
from kuik.cli.output import (
    BadInput,
    CommandFailed,
    finish,
    one_line_errors,
    output_flag,
    print_json,
    print_table,
    progress,
    say,
    some_of,
)
from kuik.cluster.target import Target
from kuik.flags import unused_cluster_uid_flag

folder_argument = click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))


@click.group()
def command() -> None:
    """Render and check the values and resources of many clusters, from one folder."""


def _render(
    fleet: FleetFolder, names: Sequence[str], namespace: str
) -> tuple[list[Rendered], dict[Finding, list[str]]]:
    """Renders and lints the named clusters. Returns them, and each finding with the clusters that have it."""
    clusters = []
    findings = defaultdict(list)
    with progress("Rendering") as report:
        for name in names:
            clusters.append(rendering.render(fleet, name, namespace))
            for finding in rendering.lint(clusters[-1]):
                findings[finding].append(name)
            report(len(clusters), len(names))
    return clusters, findings


def _with_clusters(findings: dict[Finding, list[str]]) -> list[Finding]:
    return [each._replace(message=f"{each.message} (for {some_of(names)})") for each, names in findings.items()]


@command.command()
@folder_argument
@click.option("--cluster", metavar="NAME", help="Only this cluster. Without --output, its files are printed.")
@click.option(
    "--output", type=click.Path(path_type=Path, file_okay=False), metavar="DIR", help="Write a folder per cluster."
)
@click.option("--explain", is_flag=True, help="Print which layer set each field.")
@click.option(
    "-o", "form", type=click.Choice(("table", "json")), default="table", show_default=True, help="The output format."
)
@click.option(
    "--cluster-resource-namespace",
    "namespace",
    default=Target().namespace,
    show_default=True,
    help="The namespace of the cluster ID's ConfigMap.",
)
@unused_cluster_uid_flag
def render(folder: Path, cluster: str | None, output: Path | None, explain: bool, form: str, namespace: str) -> None:
    """Merge the layers into each cluster's Helm values, resources and cluster ID.

    On any error, nothing is written.

    \b
    Examples:
      kuik fleet render fleet/ --output rendered/
      kuik fleet render fleet/ --cluster eu-1 --explain
    """
    if not (cluster or output or explain):
        raise click.UsageError("give --cluster NAME, or --output DIR for all")
    with one_line_errors():
        fleet = read_fleet(folder)
        if cluster and cluster not in fleet.clusters:
            known = some_of(list(fleet.clusters), 20) or "none"
            raise BadInput(f"the fleet has no cluster {cluster!r}: it has {known}")
        clusters, findings = _render(fleet, [cluster] if cluster else list(fleet.clusters), namespace)
    print_findings(_with_clusters(findings), errors=True)
    if any(each.severity == "error" for each in findings):
        raise CommandFailed("the output would be refused, so nothing is written")
    if output:
        with one_line_errors():
            refuse_inside(fleet, folder, output)
            for name in write_clusters(output, clusters, prune=not cluster):
                say(f"Removed the files of {name}, which the fleet no longer has", errors=True)
    if form == "json":
        reports = [report_of(each, explain) for each in clusters]
        print_json(reports[0] if cluster else {"clusters": reports})
    elif explain:
        rows = ((each.cluster.name, *row.values()) for each in clusters for row in setters(each))
        print_table(("CLUSTER", "OF", "FIELD", "LAYER", "PRECEDENCE", "FILE"), rows)
    elif output:
        print_table(("CLUSTER", "DIGEST"), ((each.cluster.name, each.files()["digest"]) for each in clusters))
    else:
        files = clusters[0].files()
        click.echo(f"# Digest: {files.pop('digest')}", nl=False)
        click.echo("".join(f"---\n# Source: {name}\n{text}" for name, text in files.items() if text), nl=False)


@command.command()
@folder_argument
@fail_on_flag
@output_flag
@unused_cluster_uid_flag
def check(folder: Path, fail_on: str, output: str) -> None:
    """Lint every cluster, check shared destinations, and add up the load on each registry.

    \b
    Example:
      kuik fleet check fleet/ --fail-on warning
    """
    with one_line_errors():
        fleet = read_fleet(folder)
        clusters, linted = _render(fleet, list(fleet.clusters), Target().namespace)
        broken = {name for each, names in linted.items() if each.severity == "error" for name in names}
        valid = [each for each in clusters if each.cluster.name not in broken]
        findings = [*_with_clusters(linted), *dict.fromkeys(shared_destinations(valid))]
        load = list(rates(valid))
    if output == "json":
        print_json({"clusters": list(fleet.clusters), "findings": [each._asdict() for each in findings], "rates": load})
    else:
        print_findings(findings)
        print_table(
            ("SOURCE HOST", "CHECKS AN HOUR", "FIXED COPIES AN HOUR", "ADAPTIVE COPIES AT ONCE"),
            ((host, f"{checks:g}", f"{copies:g}", at_once) for host, checks, copies, at_once in map(astuple, load)),
        )
        say(f"Clusters: {len(clusters)}. Findings: {len(findings)}.")
    finish(finding=any(each.severity in FAILING[fail_on] for each in findings))
