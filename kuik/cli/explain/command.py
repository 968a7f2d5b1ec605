"""`kuik explain`."""

import click
import msgspec

from kuik.cli.context.flags import input_flags, labels_flag, namespace_flag
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.context.snapshot import ClusterSnapshot, InvalidRequest
from kuik.cli.context.subjects import subject_named
from kuik.cli.explain.explanation import Explanation, explain, find_pod
from kuik.cli.explain.page import page
from kuik.cli.output import BadInput, finish, output_flag, print_report, progress
from kuik.images.reference import parse_reference
from kuik.resources.pods import Container, ObjectMeta, Pod, PodSpec


@click.command()
@click.argument("subject", metavar="IMAGE|KIND/NAME")
@labels_flag("The pod's labels.")
@click.option(
    "--pull-policy", type=click.Choice(("Always", "IfNotPresent", "Never")), help="The container's pull policy."
)
@click.option("-c", "--container", help="Only this container of the pod.")
@click.option("--no-probe", is_flag=True, help="Ask no registry.")
@output_flag
@input_flags
@namespace_flag("The pod's namespace.")
def command(
    subject: str,
    namespace: str,
    labels: dict[str, str],
    pull_policy: str | None,
    container: str | None,
    no_probe: bool,
    output: str,
    input_options: InputOptions,
) -> None:
    """Show how an image, or each image of a pod or a workload, is routed, and why.

    It exits with 1 when no candidate is available.

    \b
    Examples:
      kuik explain pod/web-5d4c-x7 -n shop
      kuik explain deploy/api -n shop
      kuik explain quay.io/team/app:1.0 -n shop -l app=web
      kuik explain nginx -f resources/ --cluster-id prod --no-probe -o json
    """
    named = subject_named(subject)
    is_pod = named is not None and named.kind == "Pod"
    if (labels or pull_policy) if named else container:
        raise BadInput("-l and --pull-policy are for an image, and -c is for a pod or a workload: leave the others out")
    try:
        image = subject if named else str(parse_reference(subject))
    except ValueError as error:
        raise BadInput(error) from error

    async def work(snapshot: ClusterSnapshot) -> list[Explanation]:
        metadata = ObjectMeta(labels=labels)
        imagined = Pod(metadata, PodSpec(containers=[Container("app", image, pull_policy)]))
        pod = await find_pod(snapshot, namespace, named) if named else imagined
        with progress("Probing") as show:
            show(0, 0)
            found = await explain(snapshot, namespace, pod, named, probe=not no_probe)
        if not (chosen := [each for each in found if container in (None, each.container)]):
            raise InvalidRequest(
                f"the pod has no container {container!r}: it has {', '.join(str(e.container) for e in found)}"
            )
        return chosen

    explanations = run_on_snapshot(input_options._replace(asks_registries=not no_probe), work)
    lost = [each for each in explanations if each.winner is None and not no_probe]
    # For a pod, the top level of the JSON is the container that most needs a look.
    report = msgspec.to_builtins((lost or explanations)[0]) | {"probed": not no_probe}
    if named:
        whose = {"pod": f"{namespace}/{named.name}"} if is_pod else {"workload": "/".join((namespace, *named))}
        report |= whose | {"containers": explanations}
    print_report(output, report, page(explanations, is_probed=not no_probe))
    finish(finding=any(not each.lacks_access for each in lost), unknown=bool(lost))
