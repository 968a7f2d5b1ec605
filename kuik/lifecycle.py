"""How any long-running process starts and ends: its logs, its health and metrics, and its signals."""

import asyncio
import contextlib
import functools
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, cast

import click
import uvloop

from kuik.documents.nodes import DocumentError
from kuik.flags import F, read_address, with_options
from kuik.runtime.address import Address
from kuik.runtime.endpoints import Readiness, health_app, metrics_app, serving
from kuik.runtime.errors import StartupError
from kuik.runtime.logs import LEVELS, Logger, configure_logging
from kuik.runtime.metrics import export_build_info
from kuik.runtime.open_files import raise_file_limit

log = Logger("process")


class Endpoints(NamedTuple):
    """Where a process tells of its health and its metrics, and how much it logs."""

    health: Address | None
    metrics: Address | None
    log_level: str


def endpoint_flags(command: F) -> F:
    """Adds the flags that every process has. The command gets them as `endpoints`."""

    @functools.wraps(command)
    def gather(
        health_probe_bind_address: Address | None, metrics_bind_address: Address | None, log_level: str, **rest: Any
    ) -> Any:
        return command(endpoints=Endpoints(health_probe_bind_address, metrics_bind_address, log_level), **rest)

    return with_options(
        cast(F, gather),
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


def run_until_stopped(endpoints: Endpoints, main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs `main` in an event loop, and exits with 1 on an error."""
    configure_logging(endpoints.log_level)
    export_build_info()
    # A thread that parses a large Secret makes each system call of the loop wait this long.
    sys.setswitchinterval(0.0005)
    raise_file_limit()
    try:
        uvloop.run(main())
    except* (DocumentError, StartupError) as refusals:
        log.error("cannot start", error=str(refusals.exceptions[0]))
        sys.exit(1)
    except* Exception as faults:
        log.exception("stopped by a fault", faults)
        sys.exit(1)
    log.info("stopped")


def stop_on_signals(stopping: asyncio.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)


async def serve_endpoints(stack: contextlib.AsyncExitStack, endpoints: Endpoints, readiness: Readiness) -> None:
    if endpoints.health:
        await stack.enter_async_context(serving(health_app(readiness), endpoints.health, "--health-probe-bind-address"))
    if endpoints.metrics:
        await stack.enter_async_context(serving(metrics_app(), endpoints.metrics, "--metrics-bind-address"))
