"""The flags that say which cluster, for processes and commands alike."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def cluster_flags(command: F) -> F:
    command = click.option("--context", help="The kubeconfig's context.")(command)
    command = click.option("--kubeconfig", help="[default: $KUBECONFIG, in-cluster, ~/.kube/config]")(command)
    return click.option(
        "--cluster-resource-namespace",
        default="kuik-system",
        show_default=True,
        help="Where every secretRef and the cluster ID are.",
    )(command)
