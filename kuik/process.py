"""What the processes that act on resources have in common: the config, the caches and the registry client."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from kuik.cluster.api import Api
from kuik.cluster.connection import connect
from kuik.cluster.informer import Informer
from kuik.cluster.lease import Election
from kuik.cluster.secrets import watch_secret_versions
from kuik.cluster.service_names import ServiceNames
from kuik.cluster.target import Target
from kuik.config.live import ConfigFile
from kuik.config.loading import DEFAULT_PATH
from kuik.credentials.access import registry_access
from kuik.credentials.clouds.service_proxy import keep_proxy_addresses
from kuik.credentials.secrets import ClusterSecrets
from kuik.flags import F, cluster_flags, with_options
from kuik.images.hosts import split_port
from kuik.lifecycle import Endpoints, endpoint_flags, run_until_stopped, serve_endpoints, stop_on_signals
from kuik.resources.auth import Provider
from kuik.resources.model import Mirror
from kuik.routing.resource_cache import ResourceCache
from kuik.runtime.clock import Clock
from kuik.runtime.endpoints import Readiness
from kuik.runtime.garbage import collect_regularly, keep_pauses_short


@dataclass(frozen=True)
class Flags:
    """The command-line flags that every long-running process takes."""

    config: Path | None
    target: Target
    endpoints: Endpoints


def process_flags(command: F) -> F:
    return with_options(
        command,
        click.option(
            "--config",
            type=click.Path(path_type=Path),
            help=f"The global config file.  [default: {DEFAULT_PATH}, if it exists]",
        ),
        cluster_flags,
        endpoint_flags,
    )


leader_elect_flag = click.option(
    "--leader-elect", is_flag=True, help="Elect one leader among the replicas, with a Lease."
)


class Process:
    """The shared parts of a running process: its API client, config, caches, readiness and background tasks."""

    def __init__(self, api: Api, namespace: str, config: ConfigFile, tasks: asyncio.TaskGroup) -> None:
        self.api = api
        self.namespace = namespace
        self.config = config
        self.readiness = Readiness()
        self.clock = Clock()
        self.stopping = asyncio.Event()
        self.resources = ResourceCache(api)
        self.secret_versions = watch_secret_versions(api, namespace)
        self.secrets = ClusterSecrets(api, namespace, self.secret_versions)
        self.service_names = ServiceNames(api, namespace, self._is_earlier_mirror)
        self._group = tasks
        self._tasks: list[asyncio.Task[None]] = []
        self._informers: list[Informer[Any]] = []

    async def connect_registries(self, stack: contextlib.AsyncExitStack) -> None:
        access = registry_access(
            self.config, self.secrets, self.namespace, is_named=self._names_provider, service_names=self.service_names
        )
        self.access = await stack.enter_async_context(access)

    def _names_provider(self, provider: Provider, host: str) -> bool:
        in_resources = (each for one in self.resources if one.policy for each in one.policy.credentials)
        return any((auth.provider, path.partition("/")[0]) == (provider, host) for path, auth in in_resources) or any(
            (entry.provider, entry.host) == (provider, host) for entry in self.config.current.fallback_auth
        )

    def _is_earlier_mirror(self, host: str) -> bool:
        mirrors = (each.policy for each in self.resources if isinstance(each.policy, Mirror))
        return any(split_port(each.host)[0] == host for mirror in mirrors for each in mirror.earlier_mirrors)

    def start(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        """Starts a background task. The process ends if it fails."""
        self._tasks.append(self._group.create_task(work, name=name))

    def watch(self, informers: Iterable[Informer[Any]]) -> None:
        for informer in informers:
            self._informers.append(informer)
            self.readiness.require(f"the cache of {informer.name} has not synced", informer.synced.is_set)
            self.start(f"watch-{informer.name}", informer.run())

    async def watch_if_allowed(self, informer: Informer[Any]) -> None:
        """Starts an informer, and waits for its first list unless that is refused.

        An upgrade may start a process before a new CRD or right is in place, and pods must be routed meanwhile.
        """
        self.start(f"watch-{informer.name}", informer.run())
        await informer.listed_or_refused()

    def election(self, lease: str) -> Election:
        election = Election(self.api, self.namespace, lease)
        self.watch([election.informer])
        return election

    async def synced(self) -> None:
        for informer in self._informers:
            await informer.synced.wait()

    async def read_ca_secrets(self) -> None:
        await self.secret_versions.synced.wait()
        await self.secrets.bundles.read_all(self.config.current)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()


Main = Callable[[Process], Awaitable[None]]


def run_process(flags: Flags, main: Main, *, reads_namespaces: bool = True) -> None:
    """Sets up a process, runs `main` in it, and exits with 1 on an error.

    `main` sets its readiness checks before it first waits, and returns once `stopping` is set.
    """
    run_until_stopped(flags.endpoints, lambda: _run(flags, ConfigFile(flags.config), main, reads_namespaces))


async def _run(flags: Flags, config: ConfigFile, main: Main, reads_namespaces: bool) -> None:
    async with contextlib.AsyncExitStack() as stack:
        api = await stack.enter_async_context(connect(flags.target))
        group = asyncio.TaskGroup()
        process = Process(api, flags.target.namespace, config, group)
        await process.connect_registries(stack)
        stop_on_signals(process.stopping)
        process.readiness.require("the process is shutting down", lambda: not process.stopping.is_set())
        process.readiness.require("the CA Secrets have not been read", lambda: process.secrets.bundles.are_read)
        await serve_endpoints(stack, flags.endpoints, process.readiness)
        async with group:
            keep_pauses_short()
            process.start("collect-garbage", collect_regularly())
            process.start("reload-config", config.watch())
            process.start("watch-services", process.service_names.informer.run())
            process.start("find-proxy", keep_proxy_addresses(process.service_names, os.environ))
            resources = process.resources
            process.watch(
                [*(resources.informers if reads_namespaces else resources.kinds.values()), process.secret_versions]
            )
            process.start("read-ca-secrets", process.read_ca_secrets())
            await main(process)
            process.cancel()
