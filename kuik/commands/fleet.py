"""`kuik fleet`."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click

from kuik.cluster.target import Target
from kuik.commands.lint import FAILING, fail_on_flag, print_findings
from kuik.commands.output import (
    BadInput,
    Failure,
    finish,
    one_message,
    output_flag,
    print_json,
    print_table,
    progress,
    say,
    some_of,
)
from kuik.documents.writing import write_whole
from kuik.flags import unused_cluster_uid_flag
from kuik.fleet import rendering
from kuik.fleet.dangers import member_of, rates, shared_destinations
from kuik.fleet.folder import FleetFolder, is_excluded, read_fleet
from kuik.fleet.rendering import FILES, Rendered
from kuik.lint.findings import Finding
from kuik.runtime.progress import counting

folder_argument = click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))


@click.group()
def command() -> None:
    """Render and check the values and resources of many clusters, from one folder."""


def _render(
    fleet: FleetFolder, names: Sequence[str], namespace: str
) -> tuple[list[Rendered], dict[Finding, list[str]]]:
    """With each finding and the clusters that have it."""
    clusters, findings = [], defaultdict(list)
    with progress("Rendering") as report:
        step = counting(report, len(names))
        for name in names:
            clusters.append(rendering.render(fleet.clusters[name][0], fleet.contents, namespace))
            for finding in rendering.lint(clusters[-1]):
                findings[finding].append(name)
            step()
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
    "-o", "form", type=click.Choice(("table", "json")), default="table", show_default=True, help="How to print."
)
@click.option(
    "--cluster-resource-namespace", "namespace", default=Target().namespace, show_default=True, help="Of the ConfigMap."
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
    with one_message():
        fleet = read_fleet(folder)
        if cluster and cluster not in fleet.clusters:
            raise BadInput(
                f"the fleet has no cluster {cluster!r}: it has {some_of(list(fleet.clusters), 20) or 'none'}"
            )
        clusters, findings = _render(fleet, [cluster] if cluster else list(fleet.clusters), namespace)
    print_findings(_with_clusters(findings), errors=True)
    if any(each.severity == "error" for each in findings):
        raise Failure("the output would be refused, so nothing is written")
    if output:
        _refuse_inside(fleet, folder, output)
        try:
            _write(output, clusters, prune=not cluster)
        except OSError as error:
            raise BadInput(f"cannot write {error.filename} ({error.strerror}): check --output") from error
    if form == "json":
        reports = [_report(each, explain) for each in clusters]
        print_json(reports[0] if cluster else {"clusters": reports})
    elif explain:
        rows = ((each.cluster.name, *row.values()) for each in clusters for row in _setters(each))
        print_table(("CLUSTER", "OF", "FIELD", "LAYER", "PRECEDENCE", "FILE"), rows)
    elif output:
        print_table(("CLUSTER", "DIGEST"), ((each.cluster.name, each.files()["digest"]) for each in clusters))
    else:
        files = clusters[0].files()
        click.echo(f"# Digest: {files.pop('digest')}", nl=False)
        click.echo("".join(f"---\n# Source: {name}\n{text}" for name, text in files.items() if text), nl=False)


def _setters(rendered: Rendered) -> list[dict[str, object]]:
    """Without the values, which may hold a proxy's password."""
    return [
        {
            "of": key,
            "field": ".".join(path),
            "layer": each.layer.name,
            "precedence": each.layer.precedence,
            "file": f"{each.source}:{each.line}",
        }
        for key, field in rendered.fields.items()
        for path, each in field.walk()
        if path and not (isinstance(each.value, dict) and each.value)
    ]


def _report(rendered: Rendered, explain: bool) -> dict[str, object]:
    return {
        "cluster": rendered.cluster.name,
        "digest": rendered.files()["digest"].strip(),
        "values": rendered.values,
        "resources": list(rendered.resources.values()),
        "configMap": rendered.config_map,
    } | ({"fields": _setters(rendered)} if explain else {})


def _refuse_inside(fleet: FleetFolder, root: Path, output: Path) -> None:
    if output.resolve().is_relative_to(root.resolve()):
        relative = output.resolve().relative_to(root.resolve())
        if not relative.parts or not is_excluded(relative / "cluster" / FILES[0], fleet.fleet.exclude):
            raise BadInput(f"{output} is inside the fleet, and would be read next time: exclude it, or write elsewhere")


def _write(output: Path, clusters: list[Rendered], *, prune: bool) -> None:
    """A folder that has a digest is one that this command wrote."""
    gone = {path.parent.name: dict[str, str]() for path in output.glob("*/digest") if prune}
    for name, files in (gone | {each.cluster.name: each.files() for each in clusters}).items():
        for file in FILES:
            if file in files:
                write_whole(output / name / file, files[file])
            else:
                (output / name / file).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            (output / name).rmdir()


@command.command()
@folder_argument
@fail_on_flag
@output_flag
@unused_cluster_uid_flag
def check(folder: Path, fail_on: str, output: str) -> None:
    """Lint every cluster, find the dangers of shared destinations, and add up the paces.

    \b
    Example:
      kuik fleet check fleet/ --fail-on warning
    """
    with one_message():
        fleet = read_fleet(folder)
        clusters, linted = _render(fleet, list(fleet.clusters), Target().namespace)
        broken = {name for each, names in linted.items() if each.severity == "error" for name in names}
        members = [
            member_of(each, fleet.clusters[each.cluster.name][1])
            for each in clusters
            if each.cluster.name not in broken
        ]
        findings, paces = [*_with_clusters(linted), *dict.fromkeys(shared_destinations(members))], rates(members)
    if output == "json":
        per_hour = [{"host": host, "checksPerHour": checks, "copiesPerHour": copies} for host, checks, copies in paces]
        print_json(
            {"clusters": list(fleet.clusters), "findings": [each._asdict() for each in findings], "rates": per_hour}
        )
    else:
        print_findings(findings)
        print_table(
            ("SOURCE HOST", "CHECKS AN HOUR", "COPIES AN HOUR"), ((host, f"{a:g}", f"{b:g}") for host, a, b in paces)
        )
        say(f"Clusters: {len(clusters)}. Findings: {len(findings)}.")
    finish(finding=any(each.severity in FAILING[fail_on] for each in findings))
