"""Keeps records of the tags that no image stands for: orphans, anchors, and copies past their retention."""

from collections.abc import Collection

from msgspec.structs import replace

from kuik.copying.storing import describe
from kuik.images.naming import origin_of_copy
from kuik.images.reference import Reference
from kuik.registry.copier import Copier
from kuik.registry.copying import CopyTarget
from kuik.registry.errors import CheckReason, RegistryError
from kuik.registry.pullable import CheckedBlobs
from kuik.registry.repository import Repository
from kuik.resources.copies import CopyRecord
from kuik.resources.model import Mirror
from kuik.resources.status import Failure
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import for_each
from mirror.records.of_mirror import MirrorRecords

TAGS_AT_ONCE = 8

log = Logger("records")


class TagSurvey:
    """Compares the records of a repository with its list of tags, and checks each such copy once in a scan."""

    def __init__(self, records: MirrorRecords, mirror: Mirror, cluster_id: str, clock: Clock) -> None:
        self._records = records
        self._name = mirror.name
        self._path = mirror.path
        self._is_nested = mirror.spec.destination.layout != "Flat"
        self._cluster_id = cluster_id
        self._clock = clock

    async def run(
        self, repository: Reference, destination: Repository, tags: Collection[str], *, is_new_scan: bool
    ) -> None:
        checked = CheckedBlobs()

        async def look_up(tag: str) -> None:
            stored = replace(repository, tag=tag)
            record = self._records.get(stored)
            if record is None or (self._is_to_check(record) and (is_new_scan or record.content is None)):
                await self._look_up(stored, destination, checked)

        await for_each(sorted(tags), look_up, at_once=min(TAGS_AT_ONCE, len(tags)))
        if is_new_scan:
            for record in self._records.in_repository(repository):
                tag = record.copy.rpartition(":")[2]
                if tag not in tags and self._is_ours(record):
                    self._note_absence(replace(repository, tag=tag), record)

    def has_records_in(self, repository: Reference) -> bool:
        return bool(self._records.in_repository(repository))

    def _is_to_check(self, record: CopyRecord) -> bool:
        """An orphan or an anchor concerns every mirror of its repository, whichever found it first."""
        return self._is_ours(record) or not record.is_wanted_for_an_origin

    def _is_ours(self, record: CopyRecord) -> bool:
        return bool(record.entries_of(self._name)) and not self._records.is_tracked(record)

    async def _look_up(self, stored: Reference, destination: Repository, checked: CheckedBlobs) -> None:
        known = self._records.get(stored)
        named = origin_of_copy(stored, self._path, self._cluster_id) if self._is_nested else None
        origin = (known and known.origin) or str(named or "")
        try:
            target = CopyTarget(Copier(), destination, stored.tag)
            found = await target.find_copy(None, self._cluster_id, checked, known.corrupt_blobs if known else ())
            content = found and await describe(destination, found, known.content if known else None)
        except RegistryError as error:
            log.debug("could not look a tag up", image=str(stored), error=str(error))
            found = content = None
        now_known = self._records.get(stored)
        if now_known and not self._is_to_check(now_known):
            return  # A pod has come meanwhile.
        if found is None:
            problem = self._problem(stored, CheckReason.UNREACHABLE, f"{stored} is listed, and cannot be read")
            self._records.tag_found(stored, origin=origin, problem=problem)
        else:
            lost = self._problem(stored, CheckReason.BROKEN, found.why_broken) if found.why_broken else None
            corrupt = tuple(sorted(found.corrupt))
            self._records.tag_found(stored, origin=origin, content=content, problem=lost, corrupt_blobs=corrupt)

    def _note_absence(self, stored: Reference, record: CopyRecord) -> None:
        """Drops a record only when a second scan misses its tag too, since it knows what no registry does."""
        if record.content is None or (record.problem and record.problem.reason == CheckReason.NOT_FOUND):
            self._records.tag_is_gone(record)
        else:
            problem = self._problem(stored, CheckReason.NOT_FOUND, f"{stored} is gone")
            self._records.tag_found(stored, problem=problem, content=replace(record.content, damaged=()))

    def _problem(self, stored: Reference, reason: CheckReason, message: str) -> Failure:
        record = self._records.get(stored)
        since = record.problem.since if record and record.problem else self._clock.now().stamp
        return Failure(ref=str(stored), reason=reason.value, message=message, since=since)
