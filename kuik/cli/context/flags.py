"""The flags that are shared by the commands that read a cluster, or files in its place."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import click

from kuik.cli.context.connecting import with_context
from kuik.cli.context.loading import InputOptions
from kuik.cli.output import BadInput, one_line_errors
from kuik.cluster.target import Target
from kuik.config.schema import PositiveDuration
from kuik.documents.files import STDIN, blaming, read_file
from kuik.documents.transforms import Transform, read_transforms
from kuik.flags import F, cluster_flags, with_options
from kuik.images.cluster_id import identity_from
from kuik.resources.selectors import check_labels

config_flag = click.option(
    "--config", type=click.Path(path_type=Path), help="A config file, in place of the cluster's."
)
verify_flag = click.option(
    "--verify", is_flag=True, help="Check each copy from this machine, in place of reading the reconciler's verdict."
)


def duration_flag(name: str, default: str, meaning: str) -> Callable[[F], F]:
    return click.option(
        name, type=PositiveDuration.parse, default=default, show_default=True, metavar="DURATION", help=meaning
    )


def input_flags(command: F) -> F:
    """Adds the flags that say where to read from. The command gets them as `input_options`."""

    @functools.wraps(command)
    def gather(target: Target, files: tuple[str, ...], config: Path | None, cluster_id: str | None, **rest: Any) -> Any:
        return command(input_options=InputOptions(target, files, config, cluster_id), **rest)

    return with_options(
        cast(F, gather),
        click.option(
            "-f",
            "--filename",
            "files",
            multiple=True,
            metavar="FILE|DIR|-",
            help="Read resources from files, and not from a cluster. Logins come from your Docker config.",
        ),
        config_flag,
        click.option(
            "--cluster-id",
            type=lambda text: identity_from({"clusterID": text}, "").id,
            metavar="ID",
            help="The cluster ID, in place of the cluster's.",
        ),
        cluster_flags,
    )


def read_namespace(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise click.BadParameter(f"{name!r} is not the name of a namespace: write lower-case letters, digits and '-'")
    return name


def namespace_flag(meaning: str) -> Callable[[F], F]:
    """Adds `-n`, with kubectl's default. It goes below `input_flags` or `cluster_flags`, whose result it reads."""

    def add(command: F) -> F:
        @functools.wraps(command)
        def gather(namespace: str | None, **rest: Any) -> Any:
            options = rest.get("input_options")
            if namespace or (options and options.files):
                return command(namespace=namespace or "default", **rest)
            target = with_context(options.target if options else rest["target"])
            rest |= {"input_options": options._replace(target=target)} if options else {"target": target}
            return command(namespace=(target.found and target.found.namespace) or "default", **rest)

        help_text = f"{meaning}  [default: your context's, else default]"
        return click.option("-n", "--namespace", callback=read_namespace, help=help_text)(cast(F, gather))

    return add


def _read_labels(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = [pair.partition("=") for text in texts for pair in text.split(",")]
    labels = {key.strip(): value.strip() for key, _, value in pairs}
    try:
        if not all(equals for _, equals, _ in pairs):
            raise ValueError(f"{','.join(texts)!r} is not a list of labels: write app=web,tier=front")
        check_labels(labels, labels.values())
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
    return labels


def labels_flag(meaning: str) -> Callable[[F], F]:
    return click.option("-l", "--labels", callback=_read_labels, multiple=True, metavar="KEY=VALUE,...", help=meaning)


def _read_rules(_: click.Context, __: click.Parameter, name: str | None) -> list[Transform]:
    with one_line_errors():
        data = read_file(name) if name else b""
        with blaming(name or ""):
            return read_transforms(data)


rules_flag = click.option(
    "--rules", callback=_read_rules, metavar="FILE", help="Rules that point at more images, or change other fields."
)


def refuse_two_pipes(manifests: tuple[str, ...], input_options: InputOptions) -> None:
    if STDIN in manifests and STDIN in input_options.files:
        raise BadInput("standard input can hold the manifests or the resources, not both: put one in a file")
