"""The flags that say which cluster, for processes and commands alike."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import click

from kuik.cluster.target import Target

F = TypeVar("F", bound=Callable[..., Any])

cluster_uid_flag = click.option(
    "--cluster-uid", metavar="UID", help="Refuse to act on a cluster whose kube-system namespace has another UID."
)


def with_options(command: F, *options: Callable[[F], F]) -> F:
    for option in reversed(options):
        command = option(command)
    return command


def cluster_flags(command: F) -> F:
    """The command gets them as `target`."""

    @functools.wraps(command)
    def gather(
        cluster_resource_namespace: str,
        kubeconfig: str | None,
        context: str | None,
        cluster_uid: str | None,
        **rest: Any,
    ) -> Any:
        if cluster_uid is None:
            cluster_uid = click.get_current_context().find_root().params.get("cluster_uid")
        return command(target=Target(cluster_resource_namespace, kubeconfig, context, cluster_uid), **rest)

    return with_options(
        cast(F, gather),
        click.option(
            "--cluster-resource-namespace",
            default=Target().namespace,
            show_default=True,
            help="Where every secretRef and the cluster ID are.",
        ),
        click.option("--kubeconfig", help="[default: $KUBECONFIG, in-cluster, ~/.kube/config]"),
        click.option("--context", help="The kubeconfig's context."),
        cluster_uid_flag,
    )
