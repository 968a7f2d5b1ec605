"""`kuik migrate`."""

from functools import partial

import click

from kuik.cli.context.runner import run
from kuik.cli.migrate.cluster import read_cluster
from kuik.cli.migrate.conversion import convert
from kuik.cli.migrate.draft import Choices
from kuik.cli.migrate.parsing import setup_in, with_config
from kuik.cli.migrate.report import report_lines
from kuik.cli.output import BadInput, finish, one_line_errors, say
from kuik.cluster.target import Target
from kuik.documents.dumping import dump
from kuik.documents.files import STDIN, parse_file, read_objects
from kuik.flags import cluster_flags
from kuik.images.hosts import normalise_host
from kuik.images.paths import parse_group
from kuik.resources.auth import NameRef


def _destination(text: str) -> tuple[str, str]:
    if "@" in text:
        raise click.BadParameter("this has an @: put a login in a Secret, and name that with --push-secret")
    old, _, new = text.rpartition("=")
    return old and parse_group(old), parse_group(new)


def _secret_name(text: str) -> str:
    try:
        return text and NameRef(name=text).name
    except ValueError:
        # It is not repeated, since it may be the password itself.
        raise click.BadParameter("give the name of a Secret in kuik's namespace") from None


@click.command()
@click.option("-f", "--filename", "files", multiple=True, metavar="FILE|DIR|-", help="Read these, and ask no cluster.")
@click.option("--config", metavar="FILE|-", help="v2's config, or the Helm values of v1 or v2.")
@click.option(
    "--destination",
    type=_destination,
    multiple=True,
    metavar="[OLD=]PATH",
    help="Where the new copies go. v1 needs it.  [default: the path of v2's mirror]",
)
@click.option("--push-secret", type=_secret_name, default="", metavar="NAME", help="The login that writes there.")
@click.option("--pull-secret", type=_secret_name, default="", metavar="NAME", help="The login that pods get for it.")
@click.option("--insecure", type=normalise_host, multiple=True, metavar="HOST", help="A host that serves plain HTTP.")
@click.option("--v1-registry", type=parse_group, metavar="HOST", help="v1's registry.  [default: its Service]")
@cluster_flags
def command(
    files: tuple[str, ...],
    config: str | None,
    destination: tuple[tuple[str, str], ...],
    push_secret: str,
    pull_secret: str,
    insecure: tuple[str, ...],
    v1_registry: str | None,
    target: Target,
) -> None:
    """Print kuik's resources for those of Enix's v1 or v2.

    It changes nothing. The steps, and what could not be converted exactly, go to standard error. It exits with 1 when
    a difference needs your decision.

    \b
    Examples:
      kuik migrate --config v2-values.yaml --pull-secret mirror-reader > kuik.yaml
      kuik migrate -f old/ --destination harbor.corp.example/mirror > kuik.yaml
    """
    if config == STDIN and STDIN in files:
        raise BadInput("standard input can hold the resources or the config, not both: put one in a file")
    if len(dict(destination)) < len(set(destination)):
        raise BadInput("--destination gives one mirror two paths: write each as OLD=PATH, once")
    with one_line_errors():
        documents, namespace = (list(read_objects(files)), target.namespace) if files else run(read_cluster(target))
        setup = setup_in(documents)
        if config:
            setup = parse_file(config, partial(with_config, setup))
        choices = Choices(namespace, dict(destination), push_secret, pull_secret, insecure, v1_registry or "")
        draft = convert(setup, choices)
    click.echo("---\n".join(dump(new) for _, new in draft.resources), nl=False)
    picks = {"kubeconfig": target.kubeconfig, "context": target.context}
    for line in report_lines(draft, ["kubectl", *(f"--{flag}={value}" for flag, value in picks.items() if value)]):
        say(line, errors=True)
    finish(finding=any(each.needs_decision for each in draft.differences))
