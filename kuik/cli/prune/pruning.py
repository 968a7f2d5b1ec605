"""The work of `kuik prune`. It reads the API server and never a registry."""

from collections import defaultdict
from collections.abc import Callable

from kuik.cli.context.records import list_records
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.prune.needs import Needs, read_needs
from kuik.cli.prune.report import PruneReport, PruneState, total_of
from kuik.cli.prune.requesting import MirrorPruning
from kuik.cli.prune.selection import ChosenCopy, PruneChoice, chosen_records, judge_copies
from kuik.cluster.lease import RECONCILER_LEASE, find_holder
from kuik.copies.prune_requests import REQUEST_LIFETIME
from kuik.runtime.progress import ShowProgress, counting
from kuik.runtime.tasks import for_each


async def prune(
    snapshot: ClusterSnapshot,
    choice: PruneChoice,
    show: ShowProgress,
    wall: Callable[[], float],
    *,
    deletes: bool,
    timeout: float,
) -> PruneReport:
    api = snapshot.cluster
    await snapshot.records_are_read
    # A status is no substitute here. If the snapshot could not read the records, this says why.
    records = (snapshot.records if snapshot.trusts_records else await list_records(api)).by_copy.values()
    holder = await find_holder(api, snapshot.namespace, RECONCILER_LEASE)
    has_reconciler = holder is not None and holder.is_alive
    # The requests rest on what is read from now on, so all batches expire together.
    now = wall()
    chosen = chosen_records(choice, records, snapshot.catalog.mirrors, snapshot.identity.id, now)
    needs = await read_needs(snapshot, api) if chosen else Needs((), snapshot.identity.id)
    copies = judge_copies(choice, chosen, records, snapshot.resources, needs.of)
    for mirror in snapshot.catalog.mirrors:
        if choice.image and mirror.earlier_mirrors and mirror.spec.rewrite_policy != "None":
            snapshot.notes.append(
                f"Pods can still get the image from an earlier mirror of {mirror.key} that has it. kuik only reads "
                "those: delete it there too, or remove the entry from copyFrom"
            )
    if deletes and has_reconciler:
        by_mirror: dict[str, list[ChosenCopy]] = defaultdict(list)
        for each in copies:
            if each.listed.state is PruneState.PRUNABLE:
                by_mirror[each.mirror].append(each)
        step = counting(show, sum(map(len, by_mirror.values())))
        prunings = [MirrorPruning(api, name, own, now + REQUEST_LIFETIME, wall) for name, own in by_mirror.items()]
        await for_each(prunings, lambda each: each.run(min(timeout, REQUEST_LIFETIME), step), at_once=len(prunings))
    return PruneReport(
        copies=[each.listed for each in copies],
        prunable=total_of(each.record for each in copies if each.listed.state is PruneState.PRUNABLE),
        deleted=total_of(each.record for each in copies if each.listed.state is PruneState.DELETED),
        has_reconciler=has_reconciler,
    )
