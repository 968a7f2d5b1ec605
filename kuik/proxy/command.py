"""`kuik proxy`."""

from functools import partial
from typing import Any

import click

from kuik.cluster.identity import wait_for_identity
from kuik.flags import read_address
from kuik.process import Flags, Process, process_flags, run_process
from kuik.proxy import DEFAULT_ADDRESS
from kuik.proxy.server import ProxyServer
from kuik.proxy.sources import ProxySources
from kuik.runtime.address import Address
from kuik.runtime.endpoints import serving
from kuik.runtime.logs import Logger

log = Logger("proxy")


@click.command()
@process_flags
@click.option(
    "--bind-address",
    default=DEFAULT_ADDRESS,
    show_default=True,
    callback=read_address,
    help="Where it listens. Anyone who reaches it can pull.",
)
def command(bind_address: Address | None, **flags: Any) -> None:
    """Serve a node's pulls from a source that has the image, as a registry mirror for containerd."""
    if bind_address is None:
        raise click.BadParameter(
            f"the proxy must listen somewhere: write {DEFAULT_ADDRESS}", param_hint="--bind-address"
        )
    run_process(Flags(**flags), partial(_serve, bind_address), reads_namespaces=False)


async def _serve(address: Address, process: Process) -> None:
    server = ProxyServer()
    process.readiness.require("the cluster ID has not been read", lambda: server.sources is not None)

    async def start_serving() -> None:
        identity = await wait_for_identity(process.api, process.namespace, create=False)
        await process.watch_if_allowed(process.resources.watch_hints())
        await process.synced()
        catalog = partial(process.resources.catalog, identity.id)
        server.sources = ProxySources(process.access, process.config, catalog, process.resources.known_failures)
        log.info("serving pulls", address=str(address))

    async with serving(server.app, address, "--bind-address"):
        process.start("start-serving", start_serving())
        await process.stopping.wait()
