"""`kuik secret-syncer`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from kuik.cluster.leadership import lead
from kuik.inventory.inventory import watch_live_pods
from kuik.inventory.live_pods import read_pod_that_names_kuik
from kuik.process import Flags, Process, leader_elect_flag, process_flags, run_process
from syncer.leader import SyncerLeader

LEASE = "secret-syncer.kuik.enix.io"


@click.command()
@process_flags
@leader_elect_flag
def command(leader_elect: bool, **flags: Any) -> None:
    """Put the pull Secrets that rewritten pods name in their namespaces."""
    run_process(Flags(**flags), partial(_serve, leader_elect))


async def _serve(leader_elect: bool, process: Process) -> None:
    pods = watch_live_pods(process.api, read_pod_that_names_kuik)
    election = process.election(LEASE) if leader_elect else None
    process.watch([pods])

    async def leader(has_lease: Callable[[], bool]) -> None:
        await SyncerLeader(
            process.api,
            process.namespace,
            process.config,
            process.access.order,
            process.resources,
            pods,
            process.secret_versions,
            has_lease,
        ).run()

    async def sync() -> None:
        await process.synced()
        await lead(election, leader)

    process.start("sync", sync())
    await process.stopping.wait()
