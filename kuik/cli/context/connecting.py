"""Connects a command to the cluster in the way that kubectl would."""

import contextlib
import os
from collections.abc import Mapping

from msgspec.structs import replace

from kuik.cli.output import say
from kuik.cluster.api import Api
from kuik.cluster.connection import connect
from kuik.cluster.kubeconfig import KubeconfigError, KubeContext, find_context
from kuik.cluster.target import Target
from kuik.registry.http.addresses import is_loopback
from kuik.registry.http.proxies import Proxies


def connect_command(target: Target, *, changes_cluster: bool = False) -> contextlib.AbstractAsyncContextManager[Api]:
    """Connects to the user's context. A command that will change the cluster first says which one that is."""
    context = find_context(target)
    if changes_cluster:
        say(f"Context: {context}", errors=True)
    return connect(target._replace(found=with_proxy_variables(context, os.environ)))


def with_proxy_variables(context: KubeContext, environment: Mapping[str, str]) -> KubeContext:
    """Gives a cluster without a `proxy-url` that of `HTTPS_PROXY`, unless it is on loopback or is the pod's own."""
    if context.cluster.proxy_url or not context.name or is_loopback(context.server.raw_host or ""):
        return context
    if not (written := Proxies(environment).variable_for(context.server)):
        return context
    proxy = written if "://" in written else f"http://{written}"
    return context._replace(cluster=replace(context.cluster, proxy_url=proxy))


def with_context(target: Target) -> Target:
    """Reads a target's context ahead of the connection. What is wrong with the kubeconfig is told on connecting."""
    with contextlib.suppress(KubeconfigError):
        return target._replace(found=find_context(target))
    return target


def kubectl_flags(target: Target) -> list[str]:
    """The flags that a suggested command needs. Pasted without them, it could act on a namesake in another cluster."""
    given = {"--kubeconfig": target.kubeconfig, "--context": target.context}
    return [f"{flag}={value}" for flag, value in given.items() if value]
