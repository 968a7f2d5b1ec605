"""One repository of a destination. Several mirrors may write to it, so one object keeps track of it for all.

A tag has one clock, which starts when the last want or pod of any mirror goes. A copy that one mirror made and no other
has wanted waits for that mirror's retention, and every other tag for the longest one.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from kuik.copies.deletion import (
    CleanupMode,
    CleanupSettings,
    Observation,
    RepositorySnapshot,
    longest_retention,
    must_keep,
)
from kuik.documents.timestamps import format_time
from kuik.images.naming import anchor_tag, is_cluster_tag
from kuik.images.reference import Reference
from kuik.inventory.facts import OLD_REVISION, Run
from kuik.resources.copies import CopyRecord
from kuik.resources.earlier_mirror import Ownership
from kuik.runtime.timestamp import Timestamp
from mirror.cleanup.locks import RepositoryLocks
from mirror.records.store import RecordStore

MAX_ENDED_PINS = 1000
_FOR_EVER = 1000 * 365 * 86_400
# An empty set takes 216 bytes, and there is a repository for nearly every image.
_NONE: frozenset[Any] = frozenset()


class TagListing(NamedTuple):
    """What a sweep has read from the registry."""

    tags: frozenset[str]
    contents: Mapping[str, tuple[str, ...]] = MappingProxyType({})


class PendingTag(NamedTuple):
    """A tag that waits for its deletion. An orphan has no origin."""

    tag: str
    origin: str
    unused_since: Timestamp


@dataclass(slots=True)
class _TagRecord:
    """The mirrors that have wanted a tag, and since when it has been unused."""

    owner: str | None = None
    """The mirror that made the copy, for as long as no other has wanted it. Without one, it may be any mirror's."""
    origins: dict[str, str] = field(default_factory=dict)
    """By mirror that has wanted it, the image that it is a copy of."""
    live_wants: tuple[tuple[str, Reference], ...] = ()
    """Each mirror and origin with a live use. Two pinned images can share one anchor."""
    unused_since: Timestamp | None = None
    """None while it is in use."""

    def add_origin(self, mirror: str, origin: str) -> None:
        self.origins[mirror] = origin
        if self.owner != mirror:
            self.owner = None


class SharedRepository:
    """Owns a repository's lock, the tags that any mirror wants there, the pending tags, and their retention."""

    def __init__(
        self,
        name: str,
        cluster_id: str,
        settings: Mapping[str, CleanupSettings],
        records: RecordStore,
        runs: Iterable[Run],
        on_change: Callable[[str], None],
    ) -> None:
        """`settings` has the current settings of all mirrors. `on_change` gets each mirror whose status is affected."""
        self.mirrors: set[str] = set()
        """Those that record it or want a tag in it."""
        self.runs = frozenset(runs) or _NONE
        self._name = name
        self._cluster_id = cluster_id
        self._settings = settings
        self._records = records
        self._on_change = on_change
        self._digests: tuple[tuple[str, Reference, frozenset[str]], ...] = ()
        """For each mirror and origin, the digests that pods run and the origin's own tag here does not keep."""
        self._tags: dict[str, _TagRecord] = {}
        self._ended_pins: frozenset[str] = _NONE
        """The digests whose pods went since the last sweep. Only a sweep can tell which tags kept them alive."""
        self.locks = RepositoryLocks()

    @property
    def retention(self) -> float:
        """How long a tag without an owner waits."""
        return longest_retention(self._settings[mirror] for mirror in self.mirrors)

    @property
    def pod_runs(self) -> frozenset[Run]:
        """What pods and tracked templates name here.

        Old revisions are left out, or they would block a mirror's deletion for ever.
        """
        return frozenset(run for run in self.runs if run.by != OLD_REVISION)

    def pins_on(self, tag: str, contents: Collection[str] = ()) -> set[str]:
        """The digests that live pods are pinned to through a tag: appended to it, or among its `contents`."""
        return {run.digest for run in self.runs if run.digest and (run.tag == tag or run.digest in contents)}

    def origin_of(self, tag: str) -> str:
        """The image that a tag is a copy of. Empty for an orphan."""
        return next(iter(self._tags[tag].origins.values()), "") if tag in self._tags else ""

    def has_tags_of(self, mirror: str) -> bool:
        return any(mirror in record.origins for record in self._tags.values())

    def want(self, mirror: str, tag: str, origin: Reference) -> None:
        """Records that a mirror wants a tag for an origin that is in use, which stops the tag's retention."""
        record = self._tags.setdefault(tag, _TagRecord())
        record.add_origin(mirror, str(origin))
        if (mirror, origin) not in record.live_wants:
            record.live_wants += ((mirror, origin),)
        record.unused_since = None
        self._changed(tag)

    def add_anchor(self, left: str, anchor: str, origin: str, now: Timestamp) -> None:
        """Records the anchor of what a tag has left. It belongs to the same mirrors as that tag."""
        moved = self._tags.get(left) or _TagRecord()
        record = self._tags.setdefault(anchor, _TagRecord(owner=moved.owner))
        for mirror in moved.origins:
            record.add_origin(mirror, origin)
        self._restart_clocks([anchor], now)

    def set_digests(self, mirror: str, origin: Reference, digests: frozenset[str], now: Timestamp) -> None:
        """Takes in the digests of an origin that only an anchor can keep for its pods."""
        before = self._anchors_in_use()
        others = tuple(each for each in self._digests if each[:2] != (mirror, origin))
        self._digests = (*others, (mirror, origin, digests)) if digests else others
        self._restart_clocks(before ^ self._anchors_in_use(), now)

    def release(self, mirror: str, tag: str, origin: Reference, now: Timestamp) -> None:
        """Records that an origin's last pod went."""
        record = self._tags[tag]
        record.live_wants = tuple(want for want in record.live_wants if want != (mirror, origin))
        self._restart_clocks([tag], now)

    def restore(self, mirror: str, pending: PendingTag) -> None:
        """Takes over a tag from its record. Of two stored times, the later one counts."""
        record = self._tags.setdefault(pending.tag, _TagRecord())
        if pending.origin:
            record.add_origin(mirror, pending.origin)
        is_later = record.unused_since is None or record.unused_since.monotonic < pending.unused_since.monotonic
        if is_later and not record.live_wants and pending.tag not in self._tags_in_use():
            record.unused_since = pending.unused_since
        self.publish(pending.tag)

    def claim(self, mirror: str, tag: str) -> None:
        """Records that a mirror made a copy. It becomes the tag's owner unless another mirror has wanted it too."""
        if (record := self._tags.get(tag)) and record.origins.keys() == {mirror}:
            record.owner = mirror
            self._changed(tag)

    def forget_tag(self, mirror: str, tag: str) -> None:
        """Stops tracking a tag for one mirror, unless that has a live use of it. A sweep may find it as an orphan."""
        record = self._tags.get(tag)
        if record is None or any(wanter == mirror for wanter, _ in record.live_wants):
            return
        record.origins.pop(mirror, None)
        if not record.origins:
            del self._tags[tag]
        self._changed()

    def remove_mirror(self, mirror: str, now: Timestamp) -> None:
        self.mirrors.discard(mirror)
        self._digests = tuple(each for each in self._digests if each[0] != mirror)
        own = [tag for tag, record in self._tags.items() if mirror in record.origins]
        for tag in own:
            record = self._tags[tag]
            record.live_wants = tuple((wanter, origin) for wanter, origin in record.live_wants if wanter != mirror)
            self.forget_tag(mirror, tag)
        self._restart_clocks(own, now)
        self.publish_all()

    def set_runs(self, runs: Iterable[Run], now: Timestamp) -> None:
        """Takes in what pods run now. Each pod that came or went restarts the retention of its tag."""
        before = self.runs
        anchors = self._anchors_in_use()
        self.runs = frozenset(runs) or _NONE
        if any(record.unused_since for record in self._tags.values()):
            self._ended_pins |= {run.digest for run in before - self.runs if run.digest}
        touched = self._tags_named_by(before ^ self.runs) | (anchors ^ self._anchors_in_use())
        if len(self._ended_pins) > MAX_ENDED_PINS:
            self._ended_pins = _NONE
            touched = set(self._tags)
        self._restart_clocks(touched, now)

    def snapshot(
        self,
        sweeper: str,
        listing: TagListing,
        observation: Observation,
        now: float,
        *,
        purge: bool,
        served: frozenset[str] = frozenset(),
        requested: Mapping[str, str] = MappingProxyType({}),
    ) -> RepositorySnapshot:
        mirrors = {mirror: self._settings[mirror] for mirror in self.mirrors}
        wants = [
            (tag, origin)
            for tag, record in self._tags.items()
            for mirror, origin in record.live_wants
            if mirrors[mirror].mode is not CleanupMode.PURGE
        ]
        runs = self.pod_runs if purge else self.runs
        pins = {*(origin.digest for _, origin in wants), *(run.digest for run in runs), *self._ended_pins}
        unused_since = {tag: record.unused_since for tag, record in self._tags.items() if record.unused_since}
        purging = [mirror for mirror, settings in mirrors.items() if settings.mode is CleanupMode.PURGE]
        in_use = self._anchors_in_use()
        anchors = (each for each in self._records.anchors_in(self._name) if each.anchor_of)
        superseded = {_tag_of(each) for each in anchors if not each.is_wanted_for_an_origin} - in_use
        return RepositorySnapshot(
            cluster_id=self._cluster_id,
            observation=observation,
            sweeper=sweeper,
            mirrors=mirrors,
            listed=listing.tags,
            contents=listing.contents,
            wanted=frozenset(tag for tag, _ in wants),
            running=frozenset(run.tag for run in runs).union(self._anchors_in_use(purging) if purge else in_use),
            pinned=frozenset(pins - {""}),
            unused_for={tag: now - since.monotonic for tag, since in unused_since.items()},
            owners={tag: record.owner for tag, record in self._tags.items() if record.owner},
            purge=purge,
            served=served,
            superseded=frozenset(superseded),
            earlier=self._earlier_tags(listing.tags),
            requested=requested,
        )

    def _earlier_tags(self, listed: frozenset[str]) -> frozenset[str]:
        """The tags that may belong to an earlier mirror of any mirror, whether or not that one writes here."""
        host, _, path = self._name.partition("/")
        return frozenset(
            tag
            for settings in self._settings.values()
            for earlier in settings.earlier_mirrors
            for tag in listed
            if earlier.has_in_path(Reference(host, path, tag)) and not self.origin_of(tag)
            if earlier.owns(Reference(host, path, tag), self._cluster_id) is not Ownership.NO
        )

    def update_pending(self, snapshot: RepositorySnapshot, now: Timestamp) -> list[str]:
        """Brings the pending tags in line with a fresh snapshot. Returns the orphans that are new."""
        # The clock of such an anchor started when its last pod went, and that must not count as another use.
        unpinned = {anchor_tag(digest, self._cluster_id) for digest in self._ended_pins}
        self._ended_pins = _NONE
        ours = {tag for tag in snapshot.listed - snapshot.earlier if is_cluster_tag(tag, self._cluster_id)}
        unused = {tag for tag in ours | self._tags.keys() if tag not in ours or not must_keep(snapshot, tag)}
        unused |= unpinned & self._tags.keys()
        unused -= self._tags_in_use()
        orphans = sorted(unused - self._tags.keys()) if self.retention < math.inf else []
        self._tags.update((tag, _TagRecord()) for tag in orphans)
        for tag, record in self._tags.items():
            if tag not in unused:
                record.unused_since = None
            elif not record.live_wants:
                record.unused_since = record.unused_since or now
        is_kept_for_ever = self.retention == math.inf
        for tag, record in list(self._tags.items()):
            will_be_deleted = tag in ours and (record.owner or not is_kept_for_ever)
            if not will_be_deleted and (
                not record.origins or self._is_expired(snapshot.sweeper, record, now.monotonic)
            ):
                self.forget_tag(snapshot.sweeper, tag)
        self._changed(*self._tags)
        return orphans

    def forget_expired(self, mirror: str, now: float) -> None:
        """Stops tracking the tags past their retention, for a mirror that will not delete them."""
        for tag, record in list(self._tags.items()):
            if mirror in record.origins and self._is_expired(mirror, record, now):
                self.forget_tag(mirror, tag)

    def mark_deleted(self, tag: str) -> bool:
        """Records a deletion, and returns whether the tag had a known origin."""
        record = self._tags.get(tag)
        if not (record and record.live_wants):
            self._records.remove(f"{self._name}:{tag}")
        if record and not record.live_wants:
            del self._tags[tag]
            self._changed()
        return bool(record and record.origins)

    def pending(self, mirror: str) -> Iterator[PendingTag]:
        """The tags that belong in a mirror's `pendingDeletion`: its own, and the orphans."""
        for tag, record in self._tags.items():
            if record.unused_since and (mirror in record.origins or not record.origins):
                yield PendingTag(tag, record.origins.get(mirror, ""), record.unused_since)

    def own_tags(self, mirror: str) -> list[str]:
        """The tags that a mirror owns, if that matters here."""
        if len({self._settings[each] for each in self.mirrors}) == 1:
            return []
        return [tag for tag, record in self._tags.items() if record.owner == mirror]

    def publish(self, tag: str) -> None:
        """Puts a tag's owner and retention in its record."""
        key = f"{self._name}:{tag}"
        if (record := self._tags.get(tag)) is None or not self.mirrors:
            return
        since = record.unused_since
        owner = record.owner if record.owner in self.mirrors else None
        concerned = [self._settings[each] for each in ([owner] if owner else self.mirrors)]
        retention = longest_retention(concerned)
        if since is None or not any(each.keeps_last_copy for each in concerned):
            self._records.change(key, source_answer="")
        self._records.change(
            key,
            owner=(owner or "").partition("/")[2],
            unused_since=since.stamp if since else "",
            delete_after=format_time(int(since.wall) + retention) if since and retention < _FOR_EVER else "",
        )

    def publish_all(self) -> None:
        for tag in list(self._tags):
            self.publish(tag)

    def _is_expired(self, mirror: str, record: _TagRecord, now: float) -> bool:
        return (
            record.unused_since is not None and now - record.unused_since.monotonic >= self._settings[mirror].retention
        )

    def _tags_named_by(self, runs: Collection[Run]) -> set[str]:
        return {run.tag for run in runs} | {anchor_tag(run.digest, self._cluster_id) for run in runs if run.digest}

    def _anchors_in_use(self, ignored_mirrors: Collection[str] = ()) -> set[str]:
        """The anchors whose content a pod runs, from any source. One that has not been read yet may be such.

        That of a pinned image counts only for content that no tag keeps.
        """
        untagged = {digest for mirror, _, each in self._digests if mirror not in ignored_mirrors for digest in each}
        digests = untagged.union(run.reported for run in self.runs) - {""}

        def is_in_use(anchor: CopyRecord) -> bool:
            if anchor.is_wanted_for_an_origin and not anchor.anchor_of:
                return anchor.content is not None and any(map(anchor.content.has, untagged))
            return anchor.content is None or any(map(anchor.content.has, digests))

        anchors = self._records.anchors_in(self._name) if digests else ()
        return set(map(_tag_of, filter(is_in_use, anchors)))

    def _tags_in_use(self) -> set[str]:
        return self._tags_named_by(self.runs) | self._anchors_in_use()

    def _restart_clocks(self, tags: Iterable[str], now: Timestamp) -> None:
        running = self._tags_in_use()
        for tag in tags:
            if (record := self._tags.get(tag)) and not record.live_wants:
                record.unused_since = None if tag in running else now
                self._changed(tag)

    def _changed(self, *tags: str) -> None:
        for tag in tags:
            self.publish(tag)
        for mirror in self.mirrors:
            self._on_change(mirror)


def _tag_of(record: CopyRecord) -> str:
    return record.copy.rpartition(":")[2]
