"""The `kuik reconciler` command, which starts the watches and runs the leader."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from kuik.cluster.identity import wait_for_identity
from kuik.cluster.leadership import lead
from kuik.cluster.lease import RECONCILER_LEASE, Election
from kuik.images.cluster_id import identity_from
from kuik.inventory.inventory import watch_live_pods
from kuik.process import Flags, Process, leader_elect_flag, process_flags, run_process
from kuik.runtime.logs import Logger
from mirror.dependencies import Dependencies
from mirror.leader import Leader
from mirror.records.writer import watch_stored_records

log = Logger("reconciler")


@click.command()
@process_flags
@leader_elect_flag
@click.option(
    "--initial-cluster-id",
    type=lambda text: identity_from({"clusterID": text}, "").id,
    metavar="ID",
    help="The ID to store if kuik-cluster-id does not exist yet, in place of a generated one.",
)
def command(leader_elect: bool, initial_cluster_id: str | None, **flags: Any) -> None:
    """Copy running images to your mirrors, watch their origins, and keep the resources' status."""
    run_process(Flags(**flags), partial(_serve, leader_elect, initial_cluster_id or ""))


async def _serve(leader_elect: bool, initial_id: str, process: Process) -> None:
    pods = watch_live_pods(process.api)
    election = process.election(RECONCILER_LEASE) if leader_elect else None
    records = watch_stored_records(process.resources)
    has_identity = False
    process.watch([pods])
    process.readiness.require("the cluster ID has not been read", lambda: has_identity)

    async def reconcile() -> None:
        nonlocal has_identity
        identity = await wait_for_identity(process.api, process.namespace, create=True, initial=initial_id)
        has_identity = True
        if identity.is_foreign:
            log.error("the cluster ID is another cluster's, so mirrors are read-only: see their ReadOnly condition")
        await process.watch_if_allowed(records)
        await process.synced()
        dependencies = Dependencies(
            api=process.api,
            config=process.config,
            clock=process.clock,
            identity=identity,
            access=process.access,
            resources=process.resources,
            pods=pods,
            secret_versions=process.secret_versions,
            records=records,
            namespace=process.namespace,
        )

        async def leader(has_lease: Callable[[], bool]) -> None:
            await Leader(dependencies, has_lease).run()

        if election is None:
            process.start("hold-lease", Election(process.api, process.namespace, RECONCILER_LEASE).announce())
        await lead(election, leader)

    process.start("reconcile", reconcile())
    await process.stopping.wait()
