"""One mirror's part of the records."""

from dataclasses import dataclass
from typing import Any

from kuik.copies.from_status import own_tag
from kuik.copies.image import CopyState, KnownImage, Privacy
from kuik.copies.privacy import (
    is_private_and_on_offer,
    objection_to,
    privacy_fields,
    privacy_in,
    sharing_under,
    without_readers,
)
from kuik.copies.records import MAX_PULL_SECRETS, anchors_of, entry_of, judged_without_pod, pull_secrets_in
from kuik.copies.verdict import NOT_CHECKED, Surroundings
from kuik.images.naming import copy_key, repository_key
from kuik.images.reference import Reference, parse_reference
from kuik.registry.errors import CheckReason
from kuik.resources.copies import CopyContent, CopyRecord, CopyVerdict, MirrorEntry
from kuik.resources.status import Failure
from kuik.runtime.clock import Clock
from mirror.cleanup.recorded import RecordedRepositories
from mirror.records.store import RecordStore


@dataclass(eq=False)
class MirrorRecords:
    """Puts what a mirror learns in the records, and keeps the verdicts of its copies that no image stands for."""

    store: RecordStore
    _recorded: RecordedRepositories
    _surroundings: Surroundings
    _clock: Clock

    def __post_init__(self) -> None:
        self._name = self._surroundings.mirror.name
        self._tracked: set[str] = set()
        """The origins whose entries follow an image."""

    def get(self, stored: Reference) -> CopyRecord | None:
        return self.store.get(copy_key(stored))

    def content_at(self, stored: Reference) -> CopyContent | None:
        record = self.get(stored)
        return record.content if record else None

    def in_repository(self, repository: Reference) -> list[CopyRecord]:
        return [each for each in self.store.in_repository(repository_key(repository)) if each.entries_of(self._name)]

    def anchors_of(self, stored: Reference) -> tuple[CopyContent, ...]:
        return anchors_of(stored, self.store.anchors_in(repository_key(stored)))

    def is_tracked(self, record: CopyRecord) -> bool:
        return any(each.origin in self._tracked for each in record.entries_of(self._name))

    def image_changed(self, old: KnownImage | None, new: KnownImage, verdict: CopyVerdict) -> None:
        """Brings a record in line with an image. None is made until the destination has been asked."""
        self._tracked.add(str(new.origin))
        record = self.get(new.name.stored)
        if record is None and new.state is CopyState.UNKNOWN and new.failure is None:
            return
        fields: dict[str, Any] = {}
        # Another mirror of the path may know better, so only what this one has just learnt is written.
        if record is None or (old and _what_is_stored(old) != _what_is_stored(new)):
            content, problem, corrupt = _what_is_stored(new)
            fields = {"content": content, "problem": problem, "corrupt_blobs": corrupt}
        if record is None or privacy_in(record, new.privacy.sharing) != new.privacy:
            fields |= privacy_fields(new.privacy)
        is_first_content = new.copy is not None and (record is None or record.content is None)
        has_become_unused = old is not None and old.usage.is_live and not new.usage.is_live
        if is_first_content or has_become_unused:
            fields |= _logins_of(new, record)
        self._set_entry(new.name.stored, entry_of(new, self._surroundings.mirror, verdict), **fields)

    def image_dropped(self, image: KnownImage) -> None:
        """Keeps the record of an image whose retention is over, for as long as its tag may exist."""
        origin = str(image.origin)
        self._tracked.discard(origin)
        if (record := self.get(image.name.stored)) is None:
            return
        if record.content or record.push_started:
            self.judge_again(record)
            return
        is_at_earlier_mirror = image.earlier is None or any(each.digest for each in image.earlier)
        must_stay = is_at_earlier_mirror and is_private_and_on_offer(record, [self._surroundings.mirror])
        remove = self.store.leave if must_stay else self.store.remove_entries
        remove(record.copy, lambda each: (each.mirror, each.origin) == (self._name, origin))

    def adopt_private_copies(self, cluster_id: str) -> None:
        """Takes over the private copies that a deleted mirror of the path has left, so that they can be pruned."""
        for record in filter(None, map(self.store.get, sorted(self.store.private))):
            stored = own_tag(record.copy, self._surroundings.mirror, cluster_id)
            if stored and record.content and not record.mirrors:
                self._recorded.record(stored)
                self.tag_found(stored)

    def access_narrowed(self, image: KnownImage, checked: Privacy) -> None:
        """Takes from the other copies of a repository what a check takes from one, as the bundled registry does."""
        if not self._surroundings.mirror.is_bundled:
            return
        lost = checked.former_readers - image.privacy.former_readers
        has_turned_private = image.privacy.needs_login is False and checked.needs_login
        if not lost and not has_turned_private:
            return
        for record in self.in_repository(image.name.stored):
            privacy = without_readers(privacy_in(record, None), lost.intersection(record.readers))
            if has_turned_private and record.content and record.content.digest == image.last_digest:
                privacy = privacy._replace(needs_login=True)
            if privacy != privacy_in(record, None):
                self.store.change(record.copy, **privacy_fields(privacy))

    def push_starts(self, image: KnownImage, verdict: CopyVerdict) -> None:
        self._set_entry(image.name.stored, entry_of(image, self._surroundings.mirror, verdict), push_started=True)

    def source_was_read(self, image: KnownImage, secret: str) -> None:
        """Records the Secret that has read an image, if it is a pod's."""
        record = self.get(image.name.stored)
        if record and secret in pull_secrets_in(image.usage.uses):
            names = tuple(dict.fromkeys((secret, *record.pull_secrets)))[:MAX_PULL_SECRETS]
            self.store.change(record.copy, pull_secrets=names)

    def tag_found(self, stored: Reference, **fields: Any) -> None:
        """Records what is known of a tag that no image stands for. One without a record becomes an orphan."""
        record = self.get(stored)
        if record and record.entries_of(self._name):
            self.store.change(record.copy, **fields)
        else:
            self._set_entry(stored, MirrorEntry(mirror=self._name, verdict=NOT_CHECKED), **fields)
        if record := self.get(stored):
            self.judge_again(record)

    def anchor_written(self, image: KnownImage, anchor: Reference, content: CopyContent, why_broken: str) -> None:
        """Records the anchor of what an image's tag has left, and starts its retention unless a pod runs it."""
        now = self._clock.now()
        origin = f"{image.origin.repository}@{content.source_digest}"
        problem = None
        if why_broken:
            problem = Failure(ref=origin, reason=CheckReason.BROKEN.value, message=why_broken, since=now.stamp)
        left = image.name.stored
        shared, known = self.get(left), self.get(anchor)
        # The content was as much the copy of the other mirrors of the tag.
        if shared:
            for entry in shared.mirrors:
                if not (known and known.entries_of(entry.mirror)):
                    self.store.set_entry(copy_key(anchor), MirrorEntry(mirror=entry.mirror, verdict=NOT_CHECKED))
        tags = tuple(sorted({left.tag, *(known.anchor_of if known else ())}))
        self.tag_found(anchor, origin=origin, content=content, problem=problem, anchor_of=tags)
        self._recorded.use(anchor).add_anchor(left.tag, anchor.tag, origin, now)

    def tag_is_gone(self, record: CopyRecord) -> None:
        self.store.remove_entries(record.copy, lambda each: each.mirror == self._name)

    def set_surroundings(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        for record in self.store.of_mirror(self._name):
            self.judge_again(record)

    def judge_again(self, record: CopyRecord) -> None:
        """Renews the verdicts of this mirror's entries that follow no image."""
        for entry in record.entries_of(self._name):
            if entry.origin not in self._tracked:
                verdict = judged_without_pod(
                    parse_reference(record.copy), record, self._surroundings, self._clock.now()
                )
                sharing = sharing_under(entry.sharing, record.needs_login, self._surroundings.mirror)
                self.store.set_entry(
                    record.copy, MirrorEntry(mirror=self._name, origin=entry.origin, verdict=verdict, sharing=sharing)
                )

    def exposed(self) -> list[tuple[str, str]]:
        """The origin of each copy that more can read than its source, with who those are."""
        mirror = self._surroundings.mirror
        records = filter(None, map(self.store.get, self.store.private))
        objections = (
            (
                entry.origin or record.origin,
                objection_to(record, entry, mirror, can_be_checked=entry.origin in self._tracked),
            )
            for record in records
            if record.content and not (record.problem and record.problem.reason == CheckReason.NOT_FOUND)
            for entry in record.entries_of(self._name)
        )
        return sorted((origin, objection) for origin, objection in objections if objection)

    def _set_entry(self, stored: Reference, entry: MirrorEntry, **fields: Any) -> None:
        record = self.get(stored)
        if record is None or fields or entry not in record.mirrors:
            self.store.set_entry(copy_key(stored), entry, **fields)
        if record is None:
            self._recorded.use(stored).publish(stored.tag)


def _what_is_stored(image: KnownImage) -> tuple[CopyContent | None, Failure | None, tuple[str, ...]]:
    return image.copy, image.problem, tuple(sorted(image.suspect_blobs)) if image.problem else ()


def _logins_of(image: KnownImage, record: CopyRecord | None) -> dict[str, Any]:
    """The fields that say how the origin can be read once the image's pods have gone."""
    known = record.pull_secrets if record else ()
    # The first is the one that has read it.
    names = dict.fromkeys((*known[:1], *pull_secrets_in(image.usage.uses), *known))
    met = {name for use in image.usage.uses for name in use.selectors_met}
    return {"pull_secrets": tuple(names)[:MAX_PULL_SECRETS], "fallback_selectors": tuple(sorted(met))}
