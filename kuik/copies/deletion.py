"""Decides what may be deleted from a mirror. Losing the only copy of an image is the worst that kuik can do.

`deletion_of` is the only way to a deletion. It never names a tag that is another cluster's or an earlier mirror's, that
a live pod runs, that keeps a pinned digest alive, or that any mirror wants, and it names nothing on partial knowledge.
A user's request lifts only the waiting and `keepLastCopy`.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from kuik.credentials.route import Route
from kuik.images.naming import anchor_tag, is_cluster_tag, may_name_copy, repository_key
from kuik.images.paths import is_below
from kuik.images.reference import Reference
from kuik.resources.copies import CopyRecord, SourceAnswer
from kuik.resources.earlier_mirror import EarlierMirror
from kuik.resources.model import Mirror
from kuik.routing.catalog import Catalog

# A pod may have used a tag while nobody watched. So after such a time, a tag must be seen unused for this long.
LONGEST_OBSERVATION = 3600.0


class CleanupMode(Enum):
    """What a mirror does with this cluster's tags."""

    SWEEP = auto()
    """It deletes those that have waited their retention."""
    OFF = auto()
    """Its cleanup is disabled."""
    LEAVE = auto()
    """It is being deleted, and leaves them."""
    PURGE = auto()
    """It is being deleted with them."""
    UNKNOWN = auto()
    """Its spec is invalid or its controller is not running, so it may want any of them."""


class CleanupSettings(NamedTuple):
    """One mirror's cleanup settings."""

    mode: CleanupMode
    retention: float = math.inf
    by_digest: bool = False
    is_deleted: bool = False
    path: str = ""
    """Its destination, without the default port."""
    keeps_last_copy: bool = False
    earlier_mirrors: tuple[EarlierMirror, ...] = ()


class Observation(NamedTuple):
    """How far the reconciler can trust what it knows."""

    caches_are_current: bool
    has_lease: bool
    owns_cluster_id: bool
    observed_for: float
    """For how long it has seen every pod, without a gap."""
    has_all_records: bool = True
    """No record is lost or unwritten."""

    @property
    def is_reliable(self) -> bool:
        return self.caches_are_current and self.has_lease and self.owns_cluster_id and self.has_all_records


@dataclass(frozen=True)
class RepositorySnapshot:
    """One repository at one instant, as the mirror `sweeper` is about to clean it up."""

    cluster_id: str
    observation: Observation
    sweeper: str
    mirrors: Mapping[str, CleanupSettings]
    """Of every mirror that records the repository or has wanted one of its tags."""
    listed: frozenset[str]
    contents: Mapping[str, tuple[str, ...]]
    """A tag's digest, then those of its children. Needed only when `needs_contents` says so; absent if unreadable."""
    wanted: frozenset[str]
    """The tags whose origin a mirror has a live use of."""
    running: frozenset[str]
    pinned: frozenset[str]
    """The digests that pods or wanted images are pinned to."""
    unused_for: Mapping[str, float]
    """By tag, the seconds since its last use."""
    owners: Mapping[str, str]
    """By tag, the one mirror that has wanted it. An orphan has none, and neither has a tag that mirrors share."""
    purge: bool = False
    """The sweeper is being deleted with its tags, and nothing holds that up any more."""
    served: frozenset[str] = frozenset()
    """The tags whose name and content a source has just been seen to serve."""
    superseded: frozenset[str] = frozenset()
    """The anchors of content that a tag has left. They are no image's last copy, and only wait for their pods."""
    earlier: frozenset[str] = frozenset()
    """The listed tags that may be an earlier mirror's, and are no known copy of this cluster's."""
    requested: Mapping[str, str] = field(default_factory=dict)
    """By tag, the digest that a user has asked the sweeper to delete. The tag has not been used since."""

    @cached_property
    def anchors(self) -> dict[str, str]:
        """By pinned digest, the name of its anchor."""
        return {digest: anchor_tag(digest, self.cluster_id) for digest in self.pinned}

    @cached_property
    def unanchored(self) -> frozenset[str]:
        """The pinned digests that no anchor keeps alive. A crash can leave an anchor on the placeholder."""
        return frozenset(digest for digest, tag in self.anchors.items() if digest not in self.contents.get(tag, ()))

    @property
    def needs_contents(self) -> bool:
        return self.mirrors[self.sweeper].by_digest or bool(self.pinned) or bool(self.requested)

    def is_requested(self, tag: str) -> bool:
        """Whether a user has asked to delete a tag, and it has been seen to point at what they saw."""
        return tag in self.requested and self.contents.get(tag, ())[:1] == (self.requested[tag],)

    @property
    def is_blocked(self) -> bool:
        """Whether a mirror with unknown wants records the repository."""
        return any(settings.mode is CleanupMode.UNKNOWN for settings in self.mirrors.values())


class Deletion(NamedTuple):
    """A deletion that is allowed."""

    tag: str
    digest: str = ""
    """Set when the manifest itself is to go."""
    leftover: str = ""
    """The manifest of a requested tag, if no other tag leads to it. It goes next, or pinned pods could still get it."""


def settings_of(mirror: Mirror) -> CleanupSettings:
    cleanup = mirror.spec.cleanup
    if not cleanup.enabled:
        mode = CleanupMode.OFF
    elif not mirror.deleting:
        mode = CleanupMode.SWEEP
    elif cleanup.on_delete == "Delete":
        mode = CleanupMode.PURGE
    else:
        mode = CleanupMode.LEAVE
    return CleanupSettings(
        mode,
        mirror.retention,
        cleanup.delete_by_digest,
        mirror.deleting,
        mirror.path_key,
        cleanup.keep_last_copy,
        mirror.earlier_mirrors,
    )


def longest_retention(mirrors: Iterable[CleanupSettings]) -> float:
    """How long a tag must wait that any of these mirrors may have wanted. One without cleanup keeps it for ever."""
    return max(math.inf if settings.mode is CleanupMode.OFF else settings.retention for settings in mirrors)


def must_keep(snapshot: RepositorySnapshot, tag: str) -> bool:
    """Whether a tag is in use: wanted, run by a pod, or needed for a pinned digest."""
    if tag in snapshot.wanted or tag in snapshot.running or tag in snapshot.anchors.values():
        return True
    if tag not in snapshot.contents:
        return bool(snapshot.unanchored)
    return not snapshot.unanchored.isdisjoint(snapshot.contents[tag])


def deletion_of(snapshot: RepositorySnapshot, tag: str) -> Deletion | None:
    """How a tag may be deleted now, or None if it must stay."""
    settings = snapshot.mirrors[snapshot.sweeper]
    if not snapshot.observation.is_reliable or snapshot.is_blocked:
        return None
    if settings.mode is not (CleanupMode.PURGE if snapshot.purge else CleanupMode.SWEEP):
        return None
    if tag not in snapshot.listed or not _may_go(snapshot, tag):
        return None
    # An earlier mirror's tag may lead to the same manifest, and would go with it.
    if not snapshot.contents.get(tag) or snapshot.earlier:
        return Deletion(tag)
    digest = snapshot.contents[tag][0]
    if settings.by_digest:
        return Deletion(tag) if _is_manifest_needed(snapshot, digest) else Deletion(tag, digest)
    if snapshot.is_requested(tag) and _is_only_way_to(snapshot, tag, digest):
        return Deletion(tag, leftover=digest)
    return Deletion(tag)


def needing_a_source(snapshot: RepositorySnapshot) -> list[str]:
    """The tags that may go if a source serves their name and their content, and only then."""
    if not any(settings.keeps_last_copy for settings in snapshot.mirrors.values()):
        return []
    all_served = replace(snapshot, served=snapshot.listed)
    none_served = replace(snapshot, served=frozenset())
    return [tag for tag in snapshot.listed if deletion_of(all_served, tag) and not deletion_of(none_served, tag)]


def _may_go(snapshot: RepositorySnapshot, tag: str) -> bool:
    if not is_cluster_tag(tag, snapshot.cluster_id) or tag in snapshot.earlier or must_keep(snapshot, tag):
        return False
    owner = snapshot.owners.get(tag)
    # Without an owner, any mirror of the repository may be the one whose copy it is.
    concerned = [snapshot.mirrors[owner]] if owner else snapshot.mirrors.values()
    is_requested = snapshot.is_requested(tag)
    may_be_last = tag not in snapshot.served and tag not in snapshot.superseded
    if may_be_last and not is_requested and any(settings.keeps_last_copy for settings in concerned):
        return False
    if snapshot.purge:
        return all(settings.mode is CleanupMode.PURGE for settings in concerned)
    if owner not in (None, snapshot.sweeper) or tag not in snapshot.unused_for:
        return False
    retention = longest_retention(concerned)
    if is_requested:
        # Observation only proves how long a tag has been unused. That it is unused now, the caches show.
        return retention < math.inf
    has_waited = snapshot.unused_for[tag] >= retention
    return has_waited and snapshot.observation.observed_for >= min(retention, LONGEST_OBSERVATION)


def _is_only_way_to(snapshot: RepositorySnapshot, tag: str, digest: str) -> bool:
    """Whether a manifest is not pinned, and is known to be part of no other tag of any cluster."""
    others = (snapshot.contents.get(other) for other in snapshot.listed if other != tag)
    return digest not in snapshot.pinned and all(contents and digest not in contents for contents in others)


def _is_manifest_needed(snapshot: RepositorySnapshot, digest: str) -> bool:
    """Whether a manifest is pinned, or is part of a tag that a pod runs or that this cluster keeps."""
    if digest in snapshot.pinned:
        return True
    for tag in snapshot.listed:
        stays = tag in snapshot.running or (is_cluster_tag(tag, snapshot.cluster_id) and not _may_go(snapshot, tag))
        if stays and (tag not in snapshot.contents or digest in snapshot.contents[tag]):
            return True
    return False


def sources_to_ask(routes: Iterable[Route], stored: Reference, catalog: Catalog) -> list[Route]:
    """The sources whose word counts for a deletion.

    No copy of this cluster's does, since two could vouch for each other and both go. Neither does the copy's own
    repository, by whichever of its registry's names.
    """

    def is_destination(source: Reference) -> bool:
        is_below_a_mirror = any(is_below(repository_key(source), each.path_key) for each in catalog.mirrors)
        return source.path == stored.path or (is_below_a_mirror and may_name_copy(source, catalog.cluster_id))

    return [route for route in routes if not is_destination(route.reference)]


def combined_answer(answers: Collection[SourceAnswer]) -> SourceAnswer:
    """What some sources say together. They lack an image only if each of them says so."""
    if SourceAnswer.AVAILABLE in answers:
        return SourceAnswer.AVAILABLE
    return SourceAnswer.UNKNOWN if SourceAnswer.UNKNOWN in answers else SourceAnswer.UNAVAILABLE


def is_kept_as_last_copy(record: CopyRecord) -> bool:
    """Whether a tag is past its retention, and stays only because no source is known to have it."""
    return bool(record.unused_since) and record.source_answer in (SourceAnswer.UNAVAILABLE, SourceAnswer.UNKNOWN)


def is_due_for_deletion(record: CopyRecord) -> bool:
    """Whether a tag will go at its `deleteAfter`, as far as its record shows."""
    return bool(record.delete_after) and record.source_answer in ("", SourceAnswer.AVAILABLE)
