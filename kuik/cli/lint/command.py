"""`kuik lint`."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import cast, get_args

import click

from kuik.cli.lint.files import NotKuiks, Shape, lint_file
from kuik.cli.lint.findings import RULES, Finding, Severity, graded
from kuik.cli.lint.shared_paths import SharedPaths
from kuik.cli.lint.unrendered import fleet_files, is_helm_template, kustomize_files
from kuik.cli.output import BadInput, finish, one_line_errors, output_flag, print_json, progress, say, some_of
from kuik.documents.files import files_in, read_file
from kuik.documents.loader import unknown_key
from kuik.flags import unused_cluster_uid_flag

FAILING = {"error": {"error"}, "warning": {"error", "warning"}, "never": set[str]()}
fail_on_flag = click.option("--fail-on", type=click.Choice(list(FAILING)), default="error", show_default=True)


def _override(text: str) -> tuple[str, Severity]:
    name, _, severity = text.partition("=")
    if name not in RULES:
        raise ValueError(f"{name!r}: {unknown_key(name, list(RULES)).replace('key', 'rule')}")
    if severity not in get_args(Severity):
        raise ValueError(f"{text!r} has no severity: write {name}=error, {name}=warning or {name}=off")
    return name, cast(Severity, severity)


def print_findings(findings: Sequence[Finding], *, errors: bool = False) -> None:
    """Prints them in the form that editors and CI annotations read."""
    for each in findings:
        say(f"{each.file}:{each.line}: {each.severity}: {each.message} [{each.rule}]", errors=errors)


def _note_unchecked(what: str, names: Collection[str], advice: str) -> None:
    if names:
        say(f"Note: {what} are not checked ({some_of(sorted(names))}): {advice}", errors=True)


def _files_to_lint(names: Sequence[str]) -> list[str]:
    """The named files, and those in the named folders that no tool has to render first."""
    named = set(names)
    # A link may lead nowhere, and a pipe would never end.
    files = [name for name in files_in(names) if name in named or Path(name).is_file()]
    if in_fleets := fleet_files([name for name in files if name not in named]):
        folders = some_of(sorted({str(folder) for folder in in_fleets.values()}))
        message = f"a fleet's files are not checked ({folders}): run `kuik fleet check` on the fleet's root folder"
        if len(in_fleets) == len(files):
            # To check nothing must not pass for a clean result.
            raise BadInput(message)
        say(f"Note: {message}", errors=True)
    others = [name for name in files if name not in named and name not in in_fleets]
    of_kustomize = kustomize_files(others)
    of_helm = set(filter(is_helm_template, others)) - of_kustomize
    _note_unchecked("Helm templates", of_helm, "pipe `helm template` into `kuik lint -`")
    _note_unchecked("kustomize's files", of_kustomize, "pipe `kustomize build` into `kuik lint -`")
    unrendered = {*in_fleets, *of_kustomize, *of_helm}
    return [name for name in files if name not in unrendered]


@click.command()
@click.argument("names", nargs=-1, metavar="FILE|DIR|-...")
@click.option("-f", "--filename", multiple=True, metavar="FILE|DIR|-", help="The same as an argument.")
@fail_on_flag
@click.option("--rule", type=_override, multiple=True, metavar="NAME=error|warning|off", help="Change a severity.")
@click.option(
    "--as", "shape", type=click.Choice(get_args(Shape)), help="Read files without `kind` as a config or as Helm values."
)
@output_flag
@unused_cluster_uid_flag
def command(
    names: tuple[str, ...],
    filename: tuple[str, ...],
    fail_on: str,
    rule: tuple[tuple[str, Severity], ...],
    shape: Shape | None,
    output: str,
) -> None:
    """Check config files, Helm values and resources, without a cluster.

    \b
    Examples:
      kuik lint values.yaml resources/
      kuik lint --fail-on warning --rule delete-by-digest=off mirror.yaml
      kustomize build . | kuik lint - -o json
    """
    if not names + filename:
        raise click.UsageError("name a file, a folder, or - for standard input")
    findings = []
    checked = []
    named = {*names, *filename}
    shared_paths = SharedPaths()
    with one_line_errors(), progress("Linting") as report:
        files = _files_to_lint(names + filename)
        for done, name in enumerate(files, 1):
            found_at = None if shape or name in named else Path(name)
            with contextlib.suppress(NotKuiks):
                findings += graded(lint_file(read_file(name), shape, shared_paths, found_at), name, dict(rule))
                checked.append(name)
            report(done, len(files))
    _note_unchecked("files that do not look like kuik's", {*files} - {*checked}, "name one to check it")
    if output == "json":
        print_json({"files": checked, "findings": [each._asdict() for each in findings]})
    else:
        print_findings(findings)
        errors = sum(each.severity == "error" for each in findings)
        say(f"Files: {len(checked)}. Errors: {errors}. Warnings: {len(findings) - errors}.")
    finish(finding=any(each.severity in FAILING[fail_on] for each in findings))
