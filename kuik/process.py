"""What every long-running process does the same way: flags, start, health and shutdown."""

import asyncio
import contextlib
import resource
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import uvloop

from kuik.cluster.api import Api
from kuik.cluster.connection import connect
from kuik.cluster.informer import Informer
from kuik.cluster.lease import Election
from kuik.cluster.secrets import watch_secret_versions
from kuik.cluster.target import Target
from kuik.config.live import ConfigFile
from kuik.config.loading import DEFAULT_PATH
from kuik.credentials.access import registry_access
from kuik.credentials.secrets import ClusterSecrets
from kuik.documents.nodes import DocumentError
from kuik.flags import F, cluster_flags, read_address, with_options
from kuik.resources.auth import Provider
from kuik.routing.resource_cache import ResourceCache
from kuik.runtime.address import Address
from kuik.runtime.clock import Clock
from kuik.runtime.endpoints import Readiness, health_app, metrics_app, serving
from kuik.runtime.errors import StartupError
from kuik.runtime.garbage import collect_regularly, keep_pauses_short
from kuik.runtime.logs import LEVELS, Logger, configure_logging
from kuik.runtime.metrics import export_build_info

log = Logger("process")


@dataclass(frozen=True)
class Flags:
    """The command-line flags that every long-running process takes."""

    config: Path | None
    target: Target
    health_probe_bind_address: Address | None
    metrics_bind_address: Address | None
    log_level: str


def process_flags(command: F) -> F:
    return with_options(
        command,
        click.option(
            "--config",
            type=click.Path(path_type=Path),
            help=f"The global config file.  [default: {DEFAULT_PATH}, if it exists]",
        ),
        cluster_flags,
        click.option(
            "--health-probe-bind-address",
            default=":8081",
            show_default=True,
            callback=read_address,
            help="Where /healthz and /readyz are served.",
        ),
        click.option(
            "--metrics-bind-address",
            default=":8080",
            show_default=True,
            callback=read_address,
            help="Where /metrics is served. 0 turns it off.",
        ),
        click.option("--log-level", type=click.Choice(LEVELS, case_sensitive=False), default="info", show_default=True),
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
        self._group = tasks
        self._tasks: list[asyncio.Task[None]] = []
        self._informers: list[Informer[Any]] = []

    async def connect_registries(self, stack: contextlib.AsyncExitStack) -> None:
        access = registry_access(self.config, self.secrets, self.namespace, is_named=self._names_provider)
        self.access = await stack.enter_async_context(access)

    def _names_provider(self, provider: Provider, host: str) -> bool:
        in_resources = (each for one in self.resources if one.policy for each in one.policy.credentials)
        return any((auth.provider, path.partition("/")[0]) == (provider, host) for path, auth in in_resources) or any(
            (entry.provider, entry.host) == (provider, host) for entry in self.config.current.fallback_auth
        )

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
    configure_logging(flags.log_level)
    export_build_info()
    # A thread that parses a large Secret makes each system call of the loop wait this long.
    sys.setswitchinterval(0.0005)
    # Container runtimes may leave the soft limit at 1,024 files, which one busy namespace could use up.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        uvloop.run(_run(flags, ConfigFile(flags.config), main, reads_namespaces))
    except* (DocumentError, StartupError) as refusals:
        log.error("cannot start", error=str(refusals.exceptions[0]))
        sys.exit(1)
    except* Exception as faults:
        log.exception("stopped by a fault", faults)
        sys.exit(1)


async def _run(flags: Flags, config: ConfigFile, main: Main, reads_namespaces: bool) -> None:
    async with contextlib.AsyncExitStack() as stack:
        api = await stack.enter_async_context(connect(flags.target))
        group = asyncio.TaskGroup()
        process = Process(api, flags.target.namespace, config, group)
        await process.connect_registries(stack)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, process.stopping.set)
        process.readiness.require("the process is shutting down", lambda: not process.stopping.is_set())
        process.readiness.require("the CA Secrets have not been read", lambda: process.secrets.bundles.are_read)
        if address := flags.health_probe_bind_address:
            await stack.enter_async_context(
                serving(health_app(process.readiness), address, "--health-probe-bind-address")
            )
        if address := flags.metrics_bind_address:
            await stack.enter_async_context(serving(metrics_app(), address, "--metrics-bind-address"))
        async with group:
            keep_pauses_short()
            process.start("collect-garbage", collect_regularly())
            process.start("reload-config", config.watch())
            resources = process.resources
            process.watch(
                [*(resources.informers if reads_namespaces else resources.kinds.values()), process.secret_versions]
            )
            process.start("read-ca-secrets", process.read_ca_secrets())
            await main(process)
            process.cancel()
    log.info("stopped")
