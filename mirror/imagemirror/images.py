"""The images of one mirror.

Every change of a fact goes through `_store`, which keeps the counts and the record and announces it, so no loop can
change an image and forget to tell. The methods take an origin, and do nothing once its image is dropped.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from kuik.config.schema import HostSettings
from kuik.copies import changes
from kuik.copies.bundled_access import with_tag_moved
from kuik.copies.choice import refused_copies
from kuik.copies.deletion import Deletion
from kuik.copies.image import CopyState, EarlierCopy, Privacy
from kuik.copies.namesakes import Namesakes
from kuik.copies.pod_digests import with_outdated, with_pod_digests
from kuik.copies.privacy import privacy_in, privacy_of_repository, with_privacy, without_readers
from kuik.copies.records import pull_secrets_in, with_record
from kuik.copies.verdict import judge
from kuik.copying.opening import Change
from kuik.images.naming import copy_key, repository_key, repository_of_copy
from kuik.images.reference import Reference, short_digest
from kuik.inventory.facts import ImageUse
from kuik.inventory.retention import Usage
from kuik.inventory.running import StartTimes
from kuik.inventory.users import ImageUser
from kuik.registry.copying import FoundCopy
from kuik.registry.errors import RegistryError
from kuik.resources.copies import CopyContent, CopyFailure, CopyRecord, CopyVerdict, Unprotected
from kuik.resources.model import Mirror
from kuik.resources.status import Drift
from kuik.runtime.backoff import doubling
from kuik.runtime.clock import Clock
from kuik.runtime.timestamp import Timestamp
from kuik.runtime.work_queue import WorkQueue
from mirror.cleanup.recorded import RecordedRepositories
from mirror.imagemirror.actions import EffectiveSpec, after_wait, is_return
from mirror.imagemirror.counts import counts_of
from mirror.imagemirror.image import Attempts, Lookups, MirroredImage, QuotaWait, SourceError, Stage
from mirror.imagemirror.transitions import (
    tidied,
    to_be_judged_again,
    to_be_looked_for,
    to_be_tried_again,
    with_sharing,
    without_earlier,
)
from mirror.pacing.schedule import copy_backoff
from mirror.records.of_mirror import MirrorRecords
from mirror.reporting.counts import ImageCounts


@dataclass(eq=False)
class MirroredImages:
    """Owns each image that a mirror wants or retains, and the counts of its status."""

    spec: EffectiveSpec
    cluster_id: str
    _recorded: RecordedRepositories
    records: MirrorRecords
    _start_times: StartTimes
    _namesakes: Namesakes
    _users_of: Callable[[Mirror, Reference], tuple[ImageUser, ...]]
    _clock: Clock

    def __post_init__(self) -> None:
        self.counts = ImageCounts()
        self.to_report: dict[Reference, MirroredImage] = {}
        """Those that a list of the status names: failed, drifted, broken, partial, outdated or refused."""
        self.changes: WorkQueue[Reference] = WorkQueue("changes")
        """The origins that have changed since they were last reconciled."""
        self._images: dict[Reference, MirroredImage] = {}
        self._by_repository: dict[str, list[Reference]] = {}
        self._revisions = itertools.count(1)

    @property
    def mirror(self) -> Mirror:
        return self.spec.mirror

    def __iter__(self) -> Iterator[MirroredImage]:
        return iter(list(self._images.values()))

    def close(self) -> None:
        """Takes its images out of what all mirrors share."""
        self.changes.close()
        for origin in self._images:
            self._namesakes.forget(origin, self.mirror)

    def get(self, origin: Reference) -> MirroredImage | None:
        return self._images.get(origin)

    def in_repository(self, key: str) -> list[MirroredImage]:
        return [self._images[origin] for origin in self._by_repository.get(key, ())]

    def failures(self) -> dict[Reference, CopyFailure]:
        return {origin: image.failure for origin, image in self.to_report.items() if image.failure}

    def users_of(self, origin: Reference) -> tuple[ImageUser, ...]:
        return self._users_of(self.mirror, origin)

    def log_fields(self, origin: Reference) -> dict[str, str]:
        return {"image": str(origin), "registry": origin.host, "resource": self.mirror.key}

    def verdict_of(self, image: MirroredImage) -> CopyVerdict:
        return judge(image, self.spec.surroundings)

    def is_unchanged(self, image: MirroredImage) -> bool:
        """Whether the image is still tracked, and its tag was neither written nor deleted since."""
        current = self._images.get(image.origin)
        return current is not None and current.revision == image.revision

    def set_spec(self, spec: EffectiveSpec) -> None:
        has_other_earlier_mirrors = spec.mirror.earlier_mirrors != self.mirror.earlier_mirrors
        has_other_readers = (spec.grants, spec.mirror.audience) != (self.spec.grants, self.mirror.audience)
        self.spec = spec
        self.records.set_surroundings(spec.surroundings)
        for image in self:
            changed = to_be_tried_again(image) if has_other_readers else image
            self._store_or_drop(without_earlier(changed, spec.mirror) if has_other_earlier_mirrors else changed)

    def set_destination_problem(self, problem: str) -> None:
        if problem != self.spec.destination_problem:
            self.set_spec(dataclasses.replace(self.spec, destination_problem=problem))

    def users_changed(self, origin: Reference) -> None:
        if (image := self._images.get(origin)) and image.privacy.needs_login:
            self._store(image)

    def set_uses(self, origin: Reference, live_uses: tuple[ImageUse, ...], now: Timestamp) -> None:
        """Takes in the pods that use an origin now."""
        image = self._images.get(origin)
        was_live = image is not None and image.usage.is_live
        if live_uses and not was_live:
            self.add(origin, Usage(live_uses))
        elif image and was_live:
            if not live_uses:
                stored = image.name.stored
                self._recorded.use(stored).release(self.mirror.key, stored.tag, origin, now)
            self._store_or_drop(self._with_usage(image, image.usage.updated(live_uses, now)))

    def add(self, origin: Reference, usage: Usage, stage: Stage = Stage.IDLE) -> None:
        """Starts to track an origin, or wants a retained one again. Either way it is looked up."""
        name = self.mirror.copy_name(origin, self.cluster_id)
        if usage.is_live:
            self._recorded.use(name.stored).want(self.mirror.key, name.stored.tag, origin)
        if origin not in self._images:
            self._by_repository.setdefault(repository_key(name.stored), []).append(origin)
        image = self._images.get(origin) or self._recorded_image(origin, usage, stage)
        self._store(replace(self._with_usage(image, usage), lookups=image.lookups._replace(due_at=0.0)))

    def _recorded_image(self, origin: Reference, usage: Usage, stage: Stage) -> MirroredImage:
        name = self.mirror.copy_name(origin, self.cluster_id)
        anchors = self.records.anchors_of(name.stored)
        image = MirroredImage(origin, name, usage, anchors=anchors, stage=stage, revision=next(self._revisions))
        record = self.records.get(name.stored)
        return with_record(image, record, self.mirror, self._clock.now()) if record else image

    def drop_expired(self, now: float) -> None:
        for image in self:
            if not image.usage.is_wanted(self.mirror.retention, now):
                self._drop(image)
        self._recorded.forget_expired(now, is_sweeping=self.spec.sweeps)

    def drop_uncopied(self, image: MirroredImage) -> None:
        """Drops an image that has no pod and no copy, along with its pending deletion."""
        self._drop(image)
        self._recorded.use(image.name.stored).forget_tag(self.mirror.key, image.name.stored.tag)

    def request_lookup(self, origin: Reference, *, unless_since: float = math.inf) -> None:
        if (image := self._images.get(origin)) and image.lookups.started_at < unless_since:
            self._set_lookups(image, image.lookups._replace(due_at=0.0))

    def start_lookup(self, origin: Reference, now: float) -> None:
        if image := self._images.get(origin):
            self._set_lookups(image, Lookups(math.inf, now, image.lookups.failures))

    def end_lookup(self, origin: Reference, now: float, *, is_done: bool, retry: bool = False) -> None:
        """Ends a look-up. One that is not done is repeated after a backoff if `retry` is set or none was done yet."""
        if image := self._images.get(origin):
            failures = 0 if is_done else image.lookups.failures + 1
            due_at = image.lookups.due_at
            if failures and (retry or image.stage is Stage.INHERITED or image.state is CopyState.UNKNOWN):
                due_at = min(due_at, now + doubling(5, failures, 120))
            lookups = image.lookups._replace(due_at=due_at, failures=failures)
            is_confirmed = is_done and image.stage is Stage.INHERITED
            self._set_lookups(replace(image, stage=Stage.IDLE) if is_confirmed else image, lookups)

    def _set_lookups(self, image: MirroredImage, lookups: Lookups) -> None:
        """Changes only when an image is looked up, on which neither its verdict nor its record depends."""
        self._images[image.origin] = replace(image, lookups=lookups)
        self.changes.add(image.origin)

    def update(self, origin: Reference, change: Change) -> MirroredImage | None:
        """Applies one of the functions of `kuik.copies`, and returns the image as it is then."""
        if image := self._images.get(origin):
            self._store(change(image))
        return self._images.get(origin)

    def record_found(self, asked: MirroredImage, found: FoundCopy, content: CopyContent) -> None:
        """Records what the tag points at, and whether that is whole. `asked` is the image from before the look-up."""
        if (image := self._images.get(asked.origin)) is None:
            return
        self._recorded.record(image.name.stored)
        if image.copy and image.copy.source_digest != content.source_digest:
            image = with_tag_moved(image, self.mirror)
        is_news = found.corrupt and not image.problem
        if found.corrupt or not found.why_broken:
            image = replace(image, suspect_blobs=(image.suspect_blobs - asked.suspect_blobs) | found.corrupt)
        self._store(
            changes.with_found(image, content, found.why_broken, self.spec.nodes or (), self._clock.now().stamp)
        )
        if is_news:
            # Most registries store a blob once for all their repositories.
            self.suspect([each for each in self if each.origin != image.origin], found.corrupt)

    def record_unreadable(self, origin: Reference, error: RegistryError) -> None:
        """Records that the destination keeps failing on a part of a copy. It may be there, so no copy follows."""
        self.update(
            origin, lambda image: changes.with_problem(image, error.reason, error.message, self._clock.now().stamp)
        )

    def record_absent(self, origin: Reference) -> None:
        self.update(origin, lambda image: changes.with_absent(image, self._clock.now().stamp))

    def record_copy(self, origin: Reference, content: CopyContent, privacy: Privacy) -> None:
        """Records that the tag now points at what the source has, and who may read that."""
        if (image := self._images.get(origin)) is None:
            return
        if image.state is CopyState.NOT_COPIED:
            self._recorded.use(image.name.stored).claim(self.mirror.key, image.name.stored.tag)
        returns = image.returns
        if image.copy and image.copy.source_digest != content.source_digest:
            returns = returns + 1 if is_return(image, content.source_digest) else 0
            if privacy.needs_login:
                # The origin may have refused a namespace since the copy began.
                privacy = without_readers(privacy, image.privacy.former_readers)
            image = with_privacy(with_tag_moved(image, self.mirror), privacy)
        self._store(replace(changes.with_copy(image, content), returns=returns, revision=next(self._revisions)))

    def record_changed(self, old: CopyRecord | None, new: CopyRecord | None) -> None:
        """Takes in what another mirror of the path, or a sweep, has found out about a tag or its anchors."""
        record = new or old
        if record is None or _stored_facts(old) == _stored_facts(new):
            return
        for image in self.in_repository(repository_of_copy(record.copy)):
            stored = image.name.stored
            if stored.tag in record.anchor_of:
                self._change(image.origin, anchors=self.records.anchors_of(stored))
            elif new and new.copy == copy_key(stored):
                self._take_privacy(image, new)
                if _differs(new, image):
                    self.request_lookup(image.origin)
            elif record.needs_login and image.privacy.needs_login is None:
                self._change(image.origin)
        if new:
            self.records.judge_again(new)

    def _take_privacy(self, image: MirroredImage, record: CopyRecord) -> None:
        privacy = privacy_in(record, image.privacy.sharing)
        if privacy != image.privacy:
            self._change(image.origin, privacy=privacy if privacy.needs_login else Privacy(privacy.needs_login))

    def set_earlier(self, origin: Reference, copies: tuple[EarlierCopy, ...]) -> None:
        """Records what the earlier mirrors have. An image that has just turned up there ends a copy's backoff."""
        if image := self._images.get(origin):
            is_news = {each.digest for each in copies} - {"", *(each.digest for each in image.earlier or ())}
            attempts = image.attempts._replace(not_before=0.0) if is_news else image.attempts
            self._store(replace(changes.with_earlier_copies(image, copies), attempts=attempts))

    def named(self, reference: Reference) -> list[MirroredImage]:
        """The images whose copy a pod gets under a reference."""
        return [each for each in self.in_repository(repository_key(reference)) if each.name.in_pod == reference]

    def set_fails_pull(self, copy: Reference, *, fails: bool) -> None:
        """Records the result of a check as a node. After a failure the copy is looked up, which leads to a repair."""
        for image in self.named(copy):
            self._change(image.origin, fails_pull=fails)
            if fails:
                self.request_lookup(image.origin)

    def suspect(self, images: Iterable[MirroredImage], digests: Collection[str]) -> None:
        """Has some blobs hashed in each copy that has them."""
        for image in images:
            if own := {each for each in digests if image.copy and f"{short_digest(each)}:" in image.copy.parts}:
                self._change(image.origin, suspect_blobs=image.suspect_blobs | own)
                self.request_lookup(image.origin)

    def forget_destination_failures(self) -> None:
        """Clears the failures and the backoff of the copies that the destination has made fail."""
        for origin, failure in self.failures().items():
            if failure.at_destination:
                self.reset_attempts(origin)

    def record_deletion(self, stored: Reference, deletion: Deletion) -> None:
        """Has the images looked up again that a deletion may have hit."""
        for image in self.in_repository(repository_key(stored)):
            if image.name.stored.tag == stored.tag:
                self._change(image.origin, state=CopyState.UNKNOWN)
            elif not (deletion.digest or deletion.leftover):
                continue
            self._change(image.origin, revision=next(self._revisions))
            self.request_lookup(image.origin)

    def record_withdrawal(self, stored: Reference) -> None:
        """Ends the retention of the images whose tag a user has pruned, so that they are not copied back."""
        for image in self.in_repository(repository_key(stored)):
            if image.name.stored.tag == stored.tag and not image.usage.is_live:
                self._drop(image)

    def set_referrers(self, origin: Reference, *, are_copied: bool) -> None:
        """Leaves a copy that can be completed as it is, since its signatures are due after that anyway."""
        if (image := self._images.get(origin)) and image.state in (CopyState.STORED, CopyState.LACKS_REFERRERS):
            self._change(origin, state=CopyState.STORED if are_copied else CopyState.LACKS_REFERRERS)

    def set_drift(self, origin: Reference, drift: Drift | None) -> None:
        self._change(origin, drift=drift)

    def set_failure(self, origin: Reference, failure: CopyFailure) -> None:
        self._change(origin, failure=failure, last_failed_at=self._clock.now().stamp)

    def start_copy(self, origin: Reference) -> None:
        self._change(origin, stage=Stage.COPYING)

    def end_copy(self, origin: Reference) -> None:
        self._change(origin, stage=Stage.IDLE)

    def record_source_error(self, origin: Reference, error: SourceError) -> None:
        if image := self._images.get(origin):
            self._change(origin, attempts=image.attempts._replace(errors=(*image.attempts.errors, error)))

    def record_wait(self, origin: Reference, wait: QuotaWait) -> None:
        if image := self._images.get(origin):
            self._change(origin, attempts=after_wait(image.attempts, wait))

    def forget_waits(self) -> None:
        """Has the copies that wait for a quota tried again, since there may be another credential now."""
        for image in self:
            if image.attempts.waits:
                self._change(image.origin, attempts=image.attempts._replace(waits=()))

    def end_round(self, origin: Reference, now: float, settings: HostSettings, *, was_overload: bool) -> None:
        """Makes a copy that has failed wait, for longer each time."""
        if image := self._images.get(origin):
            rounds = image.attempts.failed_rounds + 1
            backoff = copy_backoff(settings, rounds, was_overload=was_overload)
            self._change(origin, attempts=Attempts(rounds, now + backoff))

    def reset_attempts(self, origin: Reference) -> None:
        self._change(origin, attempts=Attempts(), failure=None)

    def _with_usage(self, image: MirroredImage, usage: Usage) -> MirroredImage:
        changed = with_pod_digests(replace(image, usage=usage), self._start_times, self.mirror)
        if image.privacy.needs_login and set(pull_secrets_in(usage.uses)) - set(pull_secrets_in(image.usage.uses)):
            changed = to_be_tried_again(changed)
        has_other_digests = [each.digest for each in changed.pod_digests] != [each.digest for each in image.pod_digests]
        return to_be_judged_again(changed) if image.earlier and not image.is_stored and has_other_digests else changed

    def _change(self, origin: Reference, **fields: Any) -> None:
        if image := self._images.get(origin):
            self._store(replace(image, **fields))

    def _store_or_drop(self, image: MirroredImage) -> None:
        """Stores an image, unless it has no pod and the mirror has come to exclude it."""
        if image.usage.is_live or self.mirror.covers(image.origin):
            self._store(image)
        elif image.state is CopyState.NOT_COPIED:
            self.drop_uncopied(image)
        else:
            self._drop(image)

    def _store(self, image: MirroredImage) -> None:
        old = self._images.get(image.origin)
        if old and old.copy is None and image.copy:
            # An ended pod's digest may have counted only because nothing was copied yet.
            image = with_pod_digests(image, self._start_times, self.mirror)
        image = with_outdated(image, self.mirror, self._clock.now())
        if image.privacy.needs_login is None and image.is_stored and self.records.store.private:
            siblings = self.records.store.in_repository(repository_key(image.name.stored))
            image = replace(image, privacy=privacy_of_repository(image, siblings, self.mirror) or image.privacy)
        if image.privacy.needs_login:
            image = with_sharing(image, self.users_of(image.origin), self.spec)
        if self.mirror.earlier_mirrors:
            image = to_be_looked_for(old, image)
        image = self._images[image.origin] = tidied(image, self.mirror)
        self._namesakes.note(image, self.mirror)
        verdict = self.verdict_of(image)
        self.counts.set(image.origin, *counts_of(image, verdict, self.mirror))
        is_short = image.problem or verdict.reason == Unprotected.BROKEN or (image.copy and image.copy.unserved)
        if image.failure or image.drift or image.outdated or is_short or refused_copies(image):
            self.to_report[image.origin] = image
        else:
            self.to_report.pop(image.origin, None)
        self.changes.add(image.origin)
        if _runs_elsewhere(old) != (digests := _runs_elsewhere(image)):
            self._recorded.use(image.name.stored).set_digests(self.mirror.key, image.origin, digests, self._clock.now())
        self.records.image_changed(old, image, verdict)

    def _drop(self, image: MirroredImage) -> None:
        key = repository_key(image.name.stored)
        del self._images[image.origin]
        self._by_repository[key].remove(image.origin)
        if not self._by_repository[key]:
            del self._by_repository[key]
        self.to_report.pop(image.origin, None)
        self.counts.remove(image.origin)
        self._namesakes.forget(image.origin, self.mirror)
        self.changes.add(image.origin)
        self.records.image_dropped(image)


def _runs_elsewhere(image: MirroredImage | None) -> frozenset[str]:
    """The digests that pods run and the tag does not keep whole, so that only an anchor can."""
    if image is None:
        return frozenset()
    copy = None if image.problem else image.copy
    return frozenset(
        each.digest for each in image.pod_digests if each.is_running and not (copy and copy.has(each.digest))
    )


def _differs(record: CopyRecord, image: MirroredImage) -> bool:
    if record.content is None:
        return False
    return record.content.digest != image.last_digest or bool(record.problem) != bool(image.problem)


def _stored_facts(record: CopyRecord | None) -> object:
    return record and (record.content, record.problem, record.anchor_of, record.needs_login, record.readers)
