"""Puts together what the records and the pods say of each copy, or with --verify the mirror's registry."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from kuik.cli.context.concurrency import PROBES_AT_ONCE, map_concurrently
from kuik.cli.context.records import entry_for
from kuik.cli.context.snapshot import ClusterSnapshot, InvalidRequest
from kuik.cli.context.verdicts import Verdicts
from kuik.cli.images.report import ImagesReport, ListedImage, ListedMirror, UnreadRepository, totals_of
from kuik.cli.images.wants import CopyUsers
from kuik.cli.states import state_of_copy
from kuik.copies.deletion import is_due_for_deletion
from kuik.copies.from_status import own_tag
from kuik.documents.text import some_of
from kuik.images.naming import is_cluster_tag
from kuik.images.paths import is_below
from kuik.images.reference import Reference, is_tag, reference_or_none
from kuik.registry.errors import RegistryError
from kuik.resources.copies import CopyContent, CopyRecord, SourceAnswer, Unprotected
from kuik.resources.kinds import MIRROR
from kuik.resources.model import Mirror, Resource
from kuik.resources.status import MirrorStatus
from kuik.runtime.progress import ShowProgress
from kuik.runtime.tasks import for_each

# As kuik writes a mirror, or as kubectl does.
_KIND_PREFIX = re.compile(rf"^{MIRROR.name}s?(\.[a-z.]+)?/", re.IGNORECASE)
_AVAILABLE_ALL_THE_SAME = ("", Unprotected.OUTDATED, Unprotected.PRIVATE, Unprotected.NEEDED_TO_START)
"""The verdicts on a copy that a node could pull."""
_WITHOUT_A_TAG = (Unprotected.WAITING, Unprotected.COPY_FAILED, Unprotected.PRIVATE)


async def list_images(
    snapshot: ClusterSnapshot, names: Sequence[str], show: ShowProgress, *, asks_sources: bool
) -> ImagesReport:
    chosen = _mirrors_named(snapshot, names)
    users = await CopyUsers.read(snapshot)
    verdicts = Verdicts(snapshot, users.images, may_ask_sources=asks_sources)
    listings = [MirrorListing(snapshot, mirror, status, users, verdicts) for mirror, status in chosen]
    tags = [(listing, stored) for listing in listings for stored in await listing.list_tags()]
    # Only so many origins are asked, and it matters most for the copies that cleanup would take.
    tags.sort(key=lambda tag: bool(users.pods(tag[1])))
    await map_concurrently(lambda tag: MirrorListing.examine(*tag), tags, show)
    mirrors = [listing.report() for listing in listings]
    contents = {copy: content for listing in listings for copy, content in listing.contents.items()}
    return ImagesReport(
        mirrors=mirrors,
        totals=totals_of((image for mirror in mirrors for image in mirror.images), contents),
        old_verdicts=snapshot.old_verdicts.message if snapshot.old_verdicts else "",
    )


def _mirrors_named(snapshot: ClusterSnapshot, names: Sequence[str]) -> list[tuple[Mirror, MirrorStatus]]:
    resources: dict[str, Resource] = {each.metadata.name: each for each in snapshot.resources if each.kind is MIRROR}
    chosen = []
    for name in sorted({_KIND_PREFIX.sub("", each) for each in names} or resources):
        if (resource := resources.get(name)) is None:
            others = f"take one of {some_of(sorted(resources))}" if resources else "there is none at all"
            raise InvalidRequest(f"no ImageMirror is called {name}: {others}")
        if isinstance(resource.policy, Mirror) and isinstance(resource.status, MirrorStatus):
            chosen.append((resource.policy, resource.status))
        elif names:
            raise InvalidRequest(f"{resource.key} is invalid, so fix it first: {resource.problem}")
        else:
            snapshot.notes.append(f"{resource.key} is invalid, and left out: {resource.problem}")
    return chosen


class MirrorListing:
    """Collects the copies of one mirror."""

    def __init__(
        self, snapshot: ClusterSnapshot, mirror: Mirror, status: MirrorStatus, users: CopyUsers, verdicts: Verdicts
    ) -> None:
        self.contents: dict[str, CopyContent] = {}
        self._images: dict[Reference, ListedImage] = {}
        self._snapshot = snapshot
        self._mirror = mirror
        self._status = status
        self._users = users
        self._verdicts = verdicts
        self._unread: dict[str, str] = {}

    async def list_tags(self) -> set[Reference]:
        """Lists this cluster's tags that have a record, or have had content."""
        records = self._snapshot.records.of_mirror(self._mirror)
        texts = (record.copy for record, entry in records if record.content or not entry.origin)
        recorded = set(filter(None, (own_tag(text, self._mirror, self._snapshot.identity.id) for text in texts)))
        if self._snapshot.trusts_records:
            return recorded
        listed = await self._list_at_registry({stored.repository for stored in recorded})
        return listed | {stored for stored in recorded if stored.repository not in self._unread}

    async def _list_at_registry(self, recorded: set[str]) -> set[Reference]:
        """Few registries list their repositories, so those come from the records and the status, or else the pods."""
        names = {*recorded, *self._status.repositories} or {
            each.repository for each in self._users.wanted[self._mirror.key]
        }
        parsed = filter(None, map(reference_or_none, sorted(names)))
        repositories = [each for each in parsed if is_below(each.repository, self._mirror.path)]
        found: set[Reference] = set()

        async def list_one(repository: Reference) -> None:
            try:
                tags = await self._verdicts.reader_of(self._mirror).tags(repository)
            except RegistryError as error:
                self._unread[repository.repository] = error.message
            else:
                own = (tag for tag in tags if is_tag(tag) and is_cluster_tag(tag, self._snapshot.identity.id))
                found.update(replace(repository, tag=tag, digest="") for tag in own)

        await for_each(repositories, list_one, at_once=PROBES_AT_ONCE)
        return found

    async def examine(self, stored: Reference) -> None:
        wanted = self._users.want_of(self._mirror, stored)
        origin = wanted.origin if wanted else None
        verdict, content, _ = await self._verdicts.of(self._mirror, stored, origin, wanted.secrets if wanted else None)
        if content:
            self.contents[str(stored)] = content
        elif verdict.reason in _WITHOUT_A_TAG:
            return  # The tag is gone, or is being deleted.
        record = self._snapshot.records.get(stored)
        entry = entry_for(record, self._mirror.name, str(origin or ""))
        pods = self._users.pods(stored)
        is_last_copy = await self._is_last_copy(origin, content, record)
        is_kept = is_last_copy and self._mirror.spec.cleanup.keep_last_copy and not (record and record.anchor_of)
        is_due = record is not None and is_due_for_deletion(record) and not pods and not is_kept
        self._images[stored] = ListedImage(
            origin=str(origin) if origin else None,
            copy=str(stored),
            image_state=state_of_copy(verdict),
            digest=content.digest if content else None,
            platforms=list(content.platforms) if content else [],
            size=content.size if content else None,
            pods=pods,
            pods_on_copy=self._users.pods_on_copy(stored),
            protected=verdict.is_protected,
            reason=verdict.reason,
            is_available=None if verdict.reason == Unprotected.UNKNOWN else verdict.reason in _AVAILABLE_ALL_THE_SAME,
            outdated=verdict.reason == Unprotected.OUTDATED,
            drifted=bool(entry and entry.drift),
            last_copy=is_last_copy,
            due_for_deletion=is_due,
            delete_after=record.delete_after if record and is_due else None,
            message=verdict.message,
        )

    async def _is_last_copy(
        self, origin: Reference | None, content: CopyContent | None, record: CopyRecord | None
    ) -> bool | None:
        answer = record.source_answer if record else ""
        if origin and content and self._verdicts.questions.take_turn():
            image = self._users.images.of_mirror(self._mirror, origin)
            answer = await self._verdicts.questions.for_copy(image, content.source_digest)
        return None if answer in ("", SourceAnswer.UNKNOWN) else answer == SourceAnswer.UNAVAILABLE

    def report(self) -> ListedMirror:
        images = sorted(self._images.values(), key=lambda each: (each.origin or "~", each.copy))
        not_copied = sum(
            wanted.is_run and stored not in self._images and stored.repository not in self._unread
            for stored, wanted in self._users.wanted[self._mirror.key].items()
        )
        return ListedMirror(
            mirror=self._mirror.key,
            path=self._mirror.path,
            images=images,
            unread=[UnreadRepository(repository=name, message=why) for name, why in sorted(self._unread.items())],
            not_copied=not_copied,
            totals=totals_of(images, self.contents),
        )
