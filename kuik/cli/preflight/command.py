"""`kuik preflight`."""

from collections.abc import Iterator

import click

from kuik.cli.context.flags import duration_flag, input_flags, namespace_flag, refuse_two_pipes, rules_flag
from kuik.cli.context.inputs import InputObjects
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.layout import table_lines
from kuik.cli.output import BadInput, finish, one_line_errors, output_flag, print_report, progress, say, some_of
from kuik.cli.preflight.availability import ImageReport, PullChecker, PullResult, pulls_in
from kuik.cli.preflight.copy_ahead import CopyReport, copy_ahead
from kuik.cli.states import ImageState, Word
from kuik.documents.files import read_objects
from kuik.documents.transforms import Transform
from kuik.images.platforms import Platform

_WORDS_OF_COPYING = {"present": Word.AVAILABLE, "missing": ImageState(Word.UNAVAILABLE, "SourceNotFound")}


@click.command()
@click.argument("manifests", nargs=-1, required=True)
@click.option("--platform", type=Platform.parse, multiple=True, metavar="OS/ARCH", help="Check only this platform.")
@click.option("--mirrored", is_flag=True, help="Ignore the origins, to see what would survive an outage.")
@click.option("--copy", is_flag=True, help="First copy what is missing to the mirrors that would want it.")
@duration_flag("--timeout", "10m", "The time limit for --copy.")
@duration_flag("--hold", "1h", "How long after --timeout the new copies wait for a pod. Their retention starts then.")
@click.option("--no-custom-resources", is_flag=True, help="Leave out the `image` fields of custom resources.")
@rules_flag
@output_flag
@input_flags
@namespace_flag("The namespace of objects that name none.")
def command(
    manifests: tuple[str, ...],
    namespace: str,
    platform: tuple[Platform, ...],
    mirrored: bool,
    copy: bool,
    timeout: float,
    hold: float,
    no_custom_resources: bool,
    rules: list[Transform],
    output: str,
    input_options: InputOptions,
) -> None:
    """Check that a new node could pull every image in your manifests, before you apply them.

    It exits with 1 when every source lacks an image or the chosen one lacks a part,
    and with 3 when a source could not answer or a copy failed.

    \b
    Examples:
      kuik preflight deploy/
      helm template shop ./chart | kuik preflight - -n shop --platform linux/arm64
      kuik preflight deploy/ --copy --mirrored --timeout 20m
    """
    if copy and (input_options.files or input_options.cluster_id):
        raise BadInput("--copy writes under the cluster's own ID, and needs its reconciler: drop -f and --cluster-id")
    refuse_two_pipes(manifests, input_options)
    with one_line_errors():
        inputs = InputObjects(read_objects(manifests, lambda note: say(note, errors=True)))
    if not inputs.documents:
        raise BadInput("the manifests are empty: check the command or the file that they come from")

    async def work(snapshot: ClusterSnapshot) -> tuple[list[CopyReport], list[ImageReport]]:
        workloads, unread, notes = await inputs.workloads(
            namespace, rules, reads_custom_resources=not no_custom_resources
        )
        snapshot.notes += notes
        if unread:
            snapshot.notes.append(f"Not checked, although they have containers: {some_of(unread, 10)}. See --rules")
        pulls, invalid = await pulls_in(snapshot, workloads)
        copies = []
        if copy:
            with progress("Copying") as report:
                copies = await copy_ahead(snapshot, pulls, reserve_for=hold, timeout=timeout, report=report)
        just_copied = {each.reference for each in copies if each.result == "copied"}
        checker = PullChecker(snapshot, platform, mirrored=mirrored, just_copied=just_copied)
        with progress("Checking") as report:
            return copies, await checker.check(pulls, report) + invalid

    copies, images = run_on_snapshot(input_options._replace(changes_cluster=copy), work, inputs)
    print_report(output, {"images": images, "copies": copies}, _page(copies, images))
    results = {each.result for each in images}
    finish(
        finding=bool(results & {PullResult.UNAVAILABLE, PullResult.BROKEN}),
        unknown=PullResult.UNKNOWN in results or any(each.result in ("missing", "failed") for each in copies),
    )


def _page(copies: list[CopyReport], images: list[ImageReport]) -> Iterator[str]:
    if copies:
        copy_rows = ((each.reference, _WORDS_OF_COPYING.get(each.result, each.result), each.message) for each in copies)
        yield from (*table_lines(("COPY", "RESULT", "NOTE"), copy_rows), "")
    rows = (
        (each.image, each.image_state, each.source or "-", some_of(each.workloads), each.message) for each in images
    )
    yield from table_lines(("IMAGE", "STATE", "FROM", "WORKLOADS", "NOTE"), rows)
    yield f"{sum(each.source is not None for each in images)} of {len(images)} images are available."
