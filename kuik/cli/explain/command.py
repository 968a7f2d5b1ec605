"""`kuik explain`."""

import click
import msgspec

from kuik.cli.context.flags import input_flags, labels_flag, namespace_flag
from kuik.cli.context.loading import InputOptions
from kuik.cli.context.runner import run_on_snapshot
from kuik.cli.context.snapshot import ClusterSnapshot, InvalidRequest
from kuik.cli.context.subjects import subject_named
from kuik.cli.explain.explanation import Explanation, explain, find_pod
from kuik.cli.output import BadInput, finish, output_flag, print_json, print_table, progress, say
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
    if output == "json":
        # For a pod, the top level is the container that most needs a look.
        first = msgspec.to_builtins((lost or explanations)[0]) | {"probed": not no_probe}
        if named:
            whose = {"pod": f"{namespace}/{named.name}"} if is_pod else {"workload": "/".join((namespace, *named))}
            first |= whose | {"containers": explanations}
        print_json(first)
    else:
        for number, explanation in enumerate(explanations):
            if number:
                say()
            _print(explanation, no_probe)
    finish(finding=any(not each.lacks_access for each in lost), unknown=bool(lost))


def _print(explanation: Explanation, no_probe: bool) -> None:
    say(f"Image: {explanation.image}" + (f" (container {explanation.container})" if explanation.container else ""))
    if recorded := explanation.recorded:
        say(f"Runs: {recorded.running}")
        say(f"Recorded: {recorded.message}")
    if explanation.resources:
        say()
    reasons = sorted(explanation.resources, key=lambda each: not each.applies)
    print_table(("RESOURCE", "APPLIES", "WHY"), ((r.name, "yes" if r.applies else "no", r.reason) for r in reasons))
    say()
    print_table(
        ("CANDIDATE", "BY", "VERDICT", "CREDENTIAL", "TIME", "NOTE"),
        (
            (
                each.reference,
                each.by or "the pod",
                each.verdict,
                each.credential or "-",
                "-" if each.seconds is None else f"{each.seconds * 1000:.0f}ms",
                "; ".join(filter(None, (each.demoted and f"demoted: {each.demoted}", each.message))),
            )
            for each in explanation.candidates
        ),
    )
    say()
    for name in explanation.attached_secrets:
        say(f"Attached to new pods: the pull Secret {name}")
        if name in explanation.missing_secrets:
            say("  This pod does not name it, so rescue cannot move it to that mirror")
    if explanation.not_routed:
        say(f"Not routed: {explanation.not_routed}")
    if no_probe:
        say("Winner: the first of these that is available")
    elif explanation.picked and not explanation.winner:
        say(f"Winner: none. The webhook would pick {explanation.picked}, which a new node could not pull")
    else:
        say(f"Winner: {explanation.winner or 'none, so a new pod keeps its image'}")
