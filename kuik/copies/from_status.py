"""Builds records from a mirror's status, which was all the storage that earlier releases had.

It also makes up for records that are lost. Anyone who may edit a status can forge it, so whatever is not this mirror's
is ignored.
"""

from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from kuik.copies.records import summarised
from kuik.copies.verdict import NOT_CHECKED
from kuik.documents.timestamps import format_time, parse_time
from kuik.images.naming import copy_key, is_cluster_tag
from kuik.images.paths import is_below, without_default_port
from kuik.images.reference import Reference, is_digest, reference_or_none
from kuik.registry.errors import Side
from kuik.resources.copies import (
    CopyContent,
    CopyFailure,
    CopyRecord,
    MirrorEntry,
    RecordedDigest,
)
from kuik.resources.model import Mirror
from kuik.resources.status import LACKS_PLATFORM, FailedCopy, MirrorStatus


def own_tag(text: str, mirror: Mirror, cluster_id: str) -> Reference | None:
    """Reads a tag as a mirror spells it. None unless it is this cluster's, below that mirror's path."""
    stored = reference_or_none(text)
    if stored is None or stored.digest or not is_cluster_tag(stored.tag, cluster_id):
        return None
    is_own = is_below(without_default_port(stored.repository), mirror.path_key)
    return replace(stored, host=mirror.host) if is_own else None


def own_origin(text: str, stored: Reference, mirror: Mirror, cluster_id: str) -> Reference | None:
    """Reads an origin. None unless the mirror would copy it to that tag."""
    origin = reference_or_none(text)
    return origin if origin and mirror.copy_name(origin, cluster_id).stored == stored else None


def records_in(status: MirrorStatus, mirror: Mirror, cluster_id: str) -> dict[str, CopyRecord]:
    """Returns a record for each tag that a status tells of, by its `copy_key`."""
    records: dict[str, CopyRecord] = {}

    def note(stored: Reference, origin: Reference | None, of_entry: dict[str, Any], **of_record: Any) -> None:
        key = copy_key(stored)
        name = str(origin or "")
        record = records.get(key) or CopyRecord(copy=key, push_started=stored.repository in repositories)
        entry = record.entry_of(mirror.name, name) or MirrorEntry(mirror=mirror.name, origin=name, verdict=NOT_CHECKED)
        others = tuple(each for each in record.mirrors if each.origin not in ("", name))
        records[key] = summarised(replace(record, mirrors=(*others, replace(entry, **of_entry)), **of_record))

    def note_image(text: str, of_entry: dict[str, Any], **of_record: Any) -> None:
        if origin := reference_or_none(text):
            note(mirror.copy_name(origin, cluster_id).stored, origin, of_entry, **of_record)

    repositories = set(status.repositories)
    for pending in status.pending_deletion:
        if stored := own_tag(pending.ref, mirror, cluster_id):
            since = parse_time(pending.unused_since)
            delete_after = format_time(since + mirror.retention) if since and mirror.spec.cleanup.enabled else ""
            origin = own_origin(pending.origin, stored, mirror, cluster_id)
            note(stored, origin, {}, unused_since=pending.unused_since, delete_after=delete_after)
    for failed in status.failed_image_copies:
        note_image(failed.ref, {"failure": _failure_in(failed, mirror)})
    for drift in status.drifted_images:
        if is_digest(drift.copied_digest):
            note_image(drift.ref, {"drift": drift}, content=CopyContent(digest=drift.copied_digest))
    for broken in status.broken_images:
        if broken.reason != LACKS_PLATFORM:
            note_image(broken.ref, {}, problem=broken)
    for outdated in status.outdated_images:
        running = RecordedDigest(digest=outdated.running_digest, first_started=outdated.since, pulled_from="Origin")
        note_image(outdated.ref, {"pod_digests": (running,), "outdated_since": outdated.since})
    refusals = defaultdict(list)
    for refused in status.refused_earlier_copies:
        refusals[refused.origin].append(refused)
    for origin_text, of_origin in refusals.items():
        note_image(origin_text, {"refused_copies": tuple(of_origin)})
    return records


def _failure_in(failed: FailedCopy, mirror: Mirror) -> CopyFailure:
    # An earlier release's status has no side. Where the reason does not tell either, the next attempt does.
    at_destination = failed.side == Side.DESTINATION or failed.reason in ("DestinationUnreachable", "PushRejected")
    host = mirror.host if at_destination else failed.ref.partition("/")[0]
    return CopyFailure(
        reason=failed.reason, message=failed.message, since=failed.since, host=host, at_destination=at_destination
    )
