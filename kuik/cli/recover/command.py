"""`kuik recover`."""

import math
import textwrap
from collections.abc import Iterator

import click

from kuik.cli.context.flags import duration_flag, input_flags, read_namespace
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.pushing import refuse_foreign_id
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.context.signals import until_signal
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.copy.progress import BytesCopied
from kuik.cli.layout import WIDTH
from kuik.cli.output import BadInput, CommandFailed, finish, output_flag, print_report, progress, some_of
from kuik.cli.recover.helper_pods import HelperPods
from kuik.cli.recover.helper_spec import DEFAULT_CONTENT_DIR, HelperImage, HelperSettings, blobs_folder
from kuik.cli.recover.recovery import RecoveryOptions, RecoveryReport, recover
from kuik.cli.recover.survey import PodSurvey
from kuik.cli.states import Word
from kuik.images.platforms import Platform
from kuik.images.reference import Reference, is_digest, parse_reference

MAX_TIMEOUT = 86_400.0


@click.command()
@click.argument("image", type=parse_reference, required=False)
@click.option("--all", "everything", is_flag=True, help="Recover each image that a mirror wants and no source has.")
@click.option("--digest", default="", help="The digest to recover, if the pods of IMAGE run more than one.")
@click.option(
    "--platform",
    type=Platform.parse,
    multiple=True,
    metavar="OS/ARCH",
    help="Require only this platform. By default, each platform that runs the image is required.",
)
@click.option(
    "--content-dir",
    type=blobs_folder,
    default=DEFAULT_CONTENT_DIR,
    metavar="PATH",
    help="containerd's root or content store on the nodes.  [default: /var/lib/containerd]",
)
@click.option(
    "--helper-namespace",
    callback=read_namespace,
    metavar="NAME",
    help="Where helper pods run.  [default: kuik's namespace]",
)
@click.option(
    "--helper-image",
    type=parse_reference,
    metavar="IMAGE",
    help="The helper pods' image, which must have Python 3.  [default: kuik's own]",
)
@click.option("--helper-pull-secret", multiple=True, metavar="NAME", help="A pull Secret in the helpers' namespace.")
@duration_flag("--timeout", "30m", "The time limit for the whole run.")
@output_flag
@input_flags
def command(
    image: Reference | None,
    everything: bool,
    digest: str,
    platform: tuple[Platform, ...],
    content_dir: str,
    helper_namespace: str | None,
    helper_image: Reference | None,
    helper_pull_secret: tuple[str, ...],
    timeout: float,
    output: str,
    input_options: InputOptions,
) -> None:
    """Copy a lost image to its mirrors, from the nodes that still run it.

    A helper pod reads containerd's content store on each node that is needed, and is deleted afterwards.
    It exits with 1 when an image cannot be recovered, and with 3 when a registry or the cluster does not answer.

    \b
    Examples:
      kuik recover quay.io/team/app:1.0
      kuik recover --all --helper-namespace kube-system
      kuik recover --all --content-dir /var/lib/rancher/k3s/agent/containerd
    """
    _check_flags(image, everything, digest, timeout, input_options)

    async def work(snapshot: ClusterSnapshot) -> list[RecoveryReport]:
        refuse_foreign_id(snapshot)
        if not snapshot.catalog.mirrors:
            raise CommandFailed("the cluster has no ImageMirror to store an image in: create one first")
        survey = PodSurvey(snapshot, image)
        await survey.read()
        if image and not survey.wanted:
            raise CommandFailed(_why_unwanted(image, survey))

        def images_for(node: str) -> list[HelperImage]:
            images = [HelperImage(str(helper_image))] if helper_image else survey.helper_images(node)
            return [each._replace(pull_secrets=helper_pull_secret or each.pull_secrets) for each in images]

        settings = HelperSettings(helper_namespace or snapshot.namespace, content_dir, math.ceil(timeout))
        helpers = HelperPods(snapshot.cluster, settings, images_for)
        options = RecoveryOptions(image, digest, platform, timeout)
        with progress("Recovering", of_bytes=True) as report:
            recovery = recover(snapshot, survey, helpers, options, BytesCopied(report))
            aftermath = "No partial tag is left: run the command again to go on"
            return await until_signal(recovery, helpers.close, aftermath)

    reports = run_on_snapshot(input_options._replace(changes_cluster=True), work)
    if everything:
        reports = [each for each in reports if each.result not in ("present", "available")]
    print_report(output, {"images": reports}, _page(reports))
    results = {each.result for each in reports}
    finish(finding="failed" in results, unknown="unknown" in results)


def _check_flags(image: Reference | None, everything: bool, digest: str, timeout: float, inputs: InputOptions) -> None:
    if (image is None) != everything:
        raise BadInput("name one image, or give --all")
    if inputs.files or inputs.cluster_id:
        raise BadInput("recover reads a cluster's nodes, and writes under its own ID: drop -f and --cluster-id")
    if digest and not is_digest(digest):
        raise BadInput(f"--digest {digest!r} is no digest: write sha256: and 64 lower-case hex digits")
    if digest and (image is None or image.digest):
        raise BadInput("--digest chooses the content of one tag: name an image that has no digest of its own")
    if timeout > MAX_TIMEOUT:
        raise BadInput("--timeout is also how long a helper pod can be left behind: give at most 24h")


def _why_unwanted(image: Reference, survey: PodSurvey) -> str:
    if survey.is_used:
        return f"no mirror wants {image}, so none would keep it: `kuik explain` on one of its pods says why"
    if survey.similar:
        return f"{image} is not the origin of any pod's image: did you mean {some_of(sorted(survey.similar))}?"
    return f"no pod has the image {image}, so no node is known to hold it: write it as its pods do"


def _page(reports: list[RecoveryReport]) -> Iterator[str]:
    """Writes a paragraph for each image. A table of references, digests and causes would not fit a terminal."""
    for report in reports:
        is_present = report.result == "present"
        yield f"{Word.AVAILABLE if is_present else report.result}: {report.image}"
        facts = {
            "mirror": report.mirror,
            "copy": report.digest and report.reference,
            "digest": report.digest,
            "only for": ", ".join(report.platforms),
            "nodes": some_of(report.nodes),
            "readers": "; ".join(report.readers) if report.result == "recovered" else "",
            "why" if report.result in ("failed", "unknown") else "note": "the mirror has it already"
            if is_present
            else report.message,
        }
        for name, text in facts.items():
            label = f"  {name:10}"
            wrapper = textwrap.TextWrapper(
                WIDTH, label, " " * len(label), break_long_words=False, break_on_hyphens=False
            )
            yield from wrapper.wrap(text)
    if not reports:
        yield "Nothing to recover: each image that a pod names and a mirror wants has a copy or a source."
