"""`kuik registry`. It reads no config and watches no resource, so nothing but its own storage can stop it."""

import asyncio
import contextlib
import shutil
from functools import partial
from pathlib import Path

import click

from kuik.cluster.connection import connect
from kuik.cluster.identity import wait_for_identity
from kuik.cluster.target import Target
from kuik.documents.text import parse_size
from kuik.flags import cluster_flags, read_address
from kuik.lifecycle import Endpoints, endpoint_flags, run_until_stopped, serve_endpoints, stop_on_signals
from kuik.runtime.address import Address
from kuik.runtime.endpoints import Readiness
from kuik.runtime.tasks import run_together
from kuik.store.distribution import PROGRAM, Bucket
from kuik.store.keys import Keys, KeysKeeper
from kuik.store.server import StoreOptions, running_store

HEALTH_INTERVAL = 2.0


@click.command()
@cluster_flags
@endpoint_flags
@click.option("--bind-address", default=":5000", show_default=True, callback=read_address, help="Where it serves TLS.")
@click.option("--volume", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The folder to store in.")
@click.option("--volume-limit", type=parse_size, metavar="SIZE", help="Store no more than this there, such as 50Gi.")
@click.option(
    "--s3-bucket", help="The bucket to store in. The login is in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
)
@click.option("--s3-region", default="us-east-1", show_default=True)
@click.option("--s3-endpoint", default="", metavar="URL", help="For a service other than AWS's.")
@click.option("--replica", type=click.IntRange(min=0), default=0, help="With S3: its number. Only replica 0 writes.")
@click.option("--writer-address", default="0", callback=read_address, help="Where the others reach replica 0.")
def command(
    target: Target,
    endpoints: Endpoints,
    bind_address: Address | None,
    volume: Path | None,
    volume_limit: int | None,
    s3_bucket: str | None,
    s3_region: str,
    s3_endpoint: str,
    replica: int,
    writer_address: Address | None,
) -> None:
    """Serve the bundled registry: CNCF distribution, behind a door that checks access and free space."""
    storage = Bucket(s3_bucket, s3_region, s3_endpoint) if s3_bucket else volume
    if storage is None or (s3_bucket and volume):
        raise click.UsageError("give either --volume or --s3-bucket")
    if replica and not (s3_bucket and writer_address):
        raise click.UsageError("a --replica other than 0 needs --s3-bucket and --writer-address")
    if bind_address is None:
        raise click.BadParameter("the registry must listen somewhere: write :5000", param_hint="--bind-address")
    if (program := shutil.which(PROGRAM)) is None:
        raise click.UsageError(
            f"{PROGRAM} is not on the PATH: use kuik's image, or install Debian's package of that name"
        )
    options = StoreOptions(bind_address, program, storage, volume_limit, writer_address if replica else None)
    run_until_stopped(endpoints, partial(_run, target, endpoints, options))


async def _run(target: Target, endpoints: Endpoints, options: StoreOptions) -> None:
    stopping = asyncio.Event()
    stop_on_signals(stopping)
    readiness = Readiness()
    is_serving = False
    readiness.require("the storage does not serve", lambda: is_serving and not stopping.is_set())
    keys = Keys()

    async def serve() -> None:
        nonlocal is_serving
        await keys.are_read.wait()
        identity = await wait_for_identity(api, target.namespace, create=False)
        async with running_store(options, identity, keys) as backend:
            while True:
                is_serving = await backend.is_up()
                await asyncio.sleep(HEALTH_INTERVAL)

    async def stop() -> None:
        await stopping.wait()
        raise _Stopped

    async with contextlib.AsyncExitStack() as stack:
        api = await stack.enter_async_context(connect(target))
        await serve_endpoints(stack, endpoints, readiness)
        keeper = KeysKeeper(api, target.namespace, keys)
        with contextlib.suppress(_Stopped):
            await run_together([keeper.informer.run(), keeper.run(), serve(), stop()])


class _Stopped(Exception):
    """A signal has asked the process to end."""
