"""Reads the ImageCopy records for a command, and says whether their verdicts are current."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kuik.cluster.api import Api
from kuik.cluster.lease import RECONCILER_LEASE, find_holder
from kuik.cluster.listing import list_all
from kuik.copies.from_status import records_in
from kuik.copies.records import anchors_of
from kuik.images.naming import copy_key, repository_key, repository_of_copy
from kuik.images.reference import Reference
from kuik.resources.copies import RECORDS_OUT_OF_DATE, RECORDS_PATH, CopyContent, CopyRecord, MirrorEntry, read_record
from kuik.resources.model import Mirror, Resource
from kuik.resources.status import MirrorStatus

_CHECK_YOURSELF = "or check from this machine with --verify"


class ClusterRecords:
    """The records of a cluster, by their `copy_key`."""

    def __init__(self, records: Iterable[CopyRecord] = ()) -> None:
        self.by_copy = {each.copy: each for each in records}
        self._anchors: dict[str, list[CopyRecord]] = defaultdict(list)
        for record in self.by_copy.values():
            if record.anchor_of:
                self._anchors[repository_of_copy(record.copy)].append(record)

    def get(self, stored: Reference) -> CopyRecord | None:
        return self.by_copy.get(copy_key(stored))

    def anchors_of(self, stored: Reference) -> tuple[CopyContent, ...]:
        return anchors_of(stored, self._anchors.get(repository_key(stored), ()))

    def of_mirror(self, mirror: Mirror) -> Iterator[tuple[CopyRecord, MirrorEntry]]:
        return ((record, entry) for record in self.by_copy.values() for entry in record.entries_of(mirror.name))


def entry_for(record: CopyRecord | None, mirror: str, origin: str) -> MirrorEntry | None:
    """A mirror's entry for an origin, or else the one that it has for the same tag."""
    return (record.entry_of(mirror, origin) or next(iter(record.entries_of(mirror)), None)) if record else None


async def list_records(api: Api) -> ClusterRecords:
    """Reads the API server's cache, as a watch does, which is several times faster than reading etcd."""
    return ClusterRecords([read_record(body) async for body in list_all(api, RECORDS_PATH, {"resourceVersion": "0"})])


def records_of_statuses(resources: Iterable[Resource], cluster_id: str) -> ClusterRecords:
    """What the mirrors' statuses tell of their copies, for files, or a user who may not list the records."""
    return ClusterRecords(
        record
        for each in resources
        if isinstance(each.policy, Mirror) and isinstance(each.status, MirrorStatus)
        for record in records_in(each.status, each.policy, cluster_id).values()
    )


class OldVerdicts(NamedTuple):
    """Why the recorded verdicts may no longer be true."""

    message: str
    is_passing: bool = False
    """The reconciler is bringing them up to date."""


async def why_old(api: Api, namespace: str, resources: Iterable[Resource]) -> OldVerdicts | None:
    holder = await find_holder(api, namespace, RECONCILER_LEASE)
    if holder is None or not holder.is_alive:
        since = f" since {holder.renewed_at[:19]}Z" if holder and holder.renewed_at else ""
        return OldVerdicts(f"no reconciler has been at work{since}. See `kuik doctor`, {_CHECK_YOURSELF}")
    for resource in resources:
        if not isinstance(resource.policy, Mirror):
            continue
        for each in resource.status.conditions:
            if each.type == RECORDS_OUT_OF_DATE:
                return OldVerdicts(f"{each.message}. Ask again, {_CHECK_YOURSELF}", each.reason == "WritesPending")
            if each.observed_generation < resource.metadata.generation:
                return OldVerdicts(f"{resource.key} has just changed. Ask again, {_CHECK_YOURSELF}", is_passing=True)
    return None
