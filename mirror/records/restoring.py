"""Starts a mirror from the live pods and the records. Its status only makes up for records that are missing."""

from collections.abc import Callable, Iterable, Mapping

from kuik.copies.from_status import own_origin, own_tag, records_in
from kuik.copies.records import recorded_uses
from kuik.images.naming import copy_key
from kuik.images.reference import Reference
from kuik.inventory.facts import ImageUse
from kuik.inventory.retention import Usage
from kuik.resources.copies import CopyRecord
from kuik.resources.model import Mirror
from kuik.resources.status import MirrorStatus
from kuik.runtime.timestamp import Timestamp
from mirror.cleanup.recorded import RecordedRepositories
from mirror.cleanup.repository import PendingTag
from mirror.imagemirror.image import Stage
from mirror.imagemirror.images import MirroredImages
from mirror.records.store import RecordStore


def add_missing_records(store: RecordStore, saved: MirrorStatus, mirror: Mirror, cluster_id: str) -> None:
    """Builds the records that an earlier release never wrote, or that are lost. Look-ups then fill them in."""
    for key, built in records_in(saved, mirror, cluster_id).items():
        record = store.get(key)
        if record is None:
            store.load([built])
            continue
        if not record.entries_of(mirror.name):
            for entry in built.mirrors:
                store.set_entry(key, entry)
        # After a rollback, a release without records may have seen a later use.
        if record.unused_since and record.unused_since < built.unused_since:
            store.change(key, unused_since=built.unused_since)


def restore_images(
    images: MirroredImages,
    recorded: RecordedRepositories,
    live: Mapping[Reference, Iterable[ImageUse]],
    saved: MirrorStatus,
    now: Timestamp,
    use_of: Callable[[Reference], ImageUse],
) -> None:
    mirror = images.mirror
    cluster_id = images.cluster_id
    store = images.records.store

    def restore_tag(stored: Reference, record: CopyRecord) -> None:
        since = now.back_to(record.unused_since)
        for entry in record.entries_of(mirror.name):
            origin = own_origin(entry.origin, stored, mirror, cluster_id)
            name = str(origin or (record.origin if record.anchor_of else ""))
            recorded.use(stored).restore(mirror.key, PendingTag(stored.tag, name, since))
            usage = Usage(recorded_uses(use_of(origin), record) if origin else (), since)
            is_retained = usage.is_wanted(mirror.retention, now.monotonic)
            if origin and is_retained and images.get(origin) is None and mirror.covers(origin):
                images.add(origin, usage, Stage.INHERITED)

    had_record = {each.copy for each in store.of_mirror(mirror.name)}
    add_missing_records(store, saved, mirror, cluster_id)
    records: dict[Reference, CopyRecord] = {}
    for record in store.of_mirror(mirror.name):
        if stored := own_tag(record.copy, mirror, cluster_id):
            records[stored] = record
        else:
            store.remove_entries(record.copy, lambda entry: entry.mirror == mirror.name)
    recorded.restore(saved.repositories)
    for stored, record in records.items():
        if record.content or record.push_started or not record.is_wanted_for_an_origin:
            recorded.record(stored)
    for origin, uses in live.items():
        is_inherited = mirror.copy_name(origin, cluster_id).stored.repository in recorded
        images.add(origin, Usage(tuple(uses)), Stage.INHERITED if is_inherited else Stage.IDLE)
    for stored, record in records.items():
        restore_tag(stored, record)
    listed = filter(None, (own_tag(text, mirror, cluster_id) for text in saved.own_tags))
    owned = [stored for stored, record in records.items() if record.owner == mirror.name]
    for stored in (*owned, *(each for each in listed if copy_key(each) not in had_record)):
        if stored.repository in recorded:
            recorded.use(stored).claim(mirror.key, stored.tag)
