"""`kuik rewrite`."""

import difflib
import sys
from typing import Any

import click

from kuik.cli.context.flags import input_flags, namespace_flag, refuse_two_pipes, rules_flag
from kuik.cli.context.inputs import InputObjects, name_of
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.output import BadInput, finish, one_line_errors, print_json, progress, say, say_lines
from kuik.cli.rewrite.manifest_file import ManifestFile, joined
from kuik.cli.rewrite.routing import RewriteOptions, RoutedImage, route_all
from kuik.documents.dumping import dump
from kuik.documents.files import STDIN, Document, blaming, files_in, parse_file
from kuik.documents.transforms import DROPPED, Transform
from kuik.documents.values import is_same


@click.command()
@click.argument("manifests", nargs=-1)
@click.option("--no-probe", is_flag=True, help="Ask no registry, and take the first candidate.")
@click.option("--inject", is_flag=True, help="Add a pull Secret even to a template that has none.")
@click.option("--pin", is_flag=True, help="Add its digest to each image.")
@click.option("--diff", is_flag=True, help="Print the change in place of the manifests.")
@click.option(
    "-o", "--output", type=click.Choice(("yaml", "json")), default="yaml", help="json prints what was chosen."
)
@rules_flag
@input_flags
@namespace_flag("The namespace of objects that name none.")
def command(
    manifests: tuple[str, ...],
    namespace: str,
    no_probe: bool,
    inject: bool,
    pin: bool,
    diff: bool,
    output: str,
    rules: list[Transform],
    input_options: InputOptions,
) -> None:
    """Route the images of rendered manifests, from files or standard input, as the webhook would.

    It exits with 1 when an image has no available candidate. That image stays, and the manifests are still printed.

    \b
    Examples:
      helm template shop ./chart | kuik rewrite -f resources/ --cluster-id prod | kubectl apply -f -
      kuik rewrite deploy/ -f resources/ --cluster-id prod --rules rules.yaml --pin --diff
    """
    if pin and no_probe:
        raise BadInput("--pin has to ask the registries for digests: drop --no-probe")
    refuse_two_pipes(manifests := manifests or (STDIN,), input_options)
    with one_line_errors():
        files = {name: parse_file(name, ManifestFile) for name in files_in(manifests)}
        inputs = InputObjects(Document(name, node) for name, file in files.items() for node in file.nodes)
    _print_notes(files)
    if not inputs.documents:
        say("Note: The manifests are empty: check the command or the file that they come from", errors=True)
    before = [value for file in files.values() for value in file.values]
    options = RewriteOptions(namespace, rules, not no_probe, pin, inject)

    async def work(snapshot: ClusterSnapshot) -> tuple[list[Any], list[RoutedImage]]:
        with progress("Routing") as report:
            return await route_all(snapshot, options, inputs.documents, before, report)

    after, outcomes = run_on_snapshot(input_options._replace(asks_registries=not no_probe), work, inputs)
    with one_line_errors():
        if output == "json":
            print_json({"images": outcomes})
        elif diff:
            for old, new in zip(before, after, strict=True):
                _print_diff(name_of(old, namespace)[0], old, new)
        else:
            _print_manifests(files, after)
    for each in outcomes:
        if each.message:
            say(f"{each.object}: {each.image}: {each.message}", errors=True)
    finish(finding=any(each.result is None for each in outcomes))


def _print_notes(files: dict[str, ManifestFile]) -> None:
    """Prints the notes that were not printed yet."""
    for name, file in files.items():
        for note in file.notes:
            say(f"{name}: {note}", errors=True)
        file.notes.clear()


def _print_manifests(files: dict[str, ManifestFile], values: list[Any]) -> None:
    remaining = iter(values)
    texts = []
    for name, file in files.items():
        with blaming(name):
            texts.append(file.replaced([next(remaining) for _ in file.nodes]))
    _print_notes(files)
    first, *others = files.values()
    sys.stdout.buffer.write(joined([first, *others], texts) if others else first.encode(texts[0]))
    sys.stdout.flush()


def _print_diff(name: str, old: Any, new: Any) -> None:
    if is_same(old, new):
        return
    if old.get("kind") == "Secret":
        say(f"{name} changes, and is not shown")
        return
    lines = [[] if each is DROPPED else dump(each, has_blocks=True).splitlines() for each in (old, new)]
    say_lines(difflib.unified_diff(lines[0], lines[1], f"a/{name}", f"b/{name}", lineterm=""))
