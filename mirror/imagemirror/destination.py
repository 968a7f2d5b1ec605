"""A mirror's destination, as its loops read and write it."""

from dataclasses import dataclass
from functools import partial

from kuik.copies.bundled_access import access_change, is_access_outdated, with_granted
from kuik.copying.bundled import read_access, write_access
from kuik.copying.destination_access import DestinationAccess
from kuik.copying.privacy import PrivacyCheck
from kuik.copying.reader import SourceReader
from kuik.copying.storing import TagWriter, describe
from kuik.credentials.access import RegistryAccess
from kuik.images.naming import copy_key
from kuik.images.reference import Reference
from kuik.registry.bundled_api import KnownAccess
from kuik.registry.copier import Copier
from kuik.registry.copying import CopyTarget, FoundCopy
from kuik.registry.errors import RegistryError, Side
from kuik.registry.http.messages import RequestHook
from kuik.registry.pullable import CheckedBlobs
from kuik.registry.repository import Repository
from kuik.resources.copies import CopyContent
from mirror.cleanup.recorded import RecordedRepositories
from mirror.cleanup.repository import SharedRepository
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.lease import LeaseCheck
from mirror.records.writer import RecordWriter


@dataclass(eq=False)
class MirrorDestination:
    """Opens a mirror's repositories, with requests that need the Lease, and records each before the first push."""

    _access: RegistryAccess
    _lease_check: LeaseCheck
    _images: MirroredImages
    _recorded: RecordedRepositories
    _writer: RecordWriter

    def __post_init__(self) -> None:
        self._copier = Copier()

    async def open_repository(self, stored: Reference, *hooks: RequestHook) -> Repository:
        return await self._access.open_destination(self._images.mirror, stored, (self._lease_check, *hooks))

    async def target_of(self, image: MirroredImage, memory: RequestHook) -> CopyTarget:
        repository = await self.open_repository(image.name.stored, memory)
        return CopyTarget(self._copier, repository, image.name.stored.tag, is_public=image.privacy.needs_login is False)

    def privacy_check(self, image: MirroredImage, reader: SourceReader) -> PrivacyCheck:
        spec = self._images.spec
        timeout = spec.config.host(spec.mirror.host).check_timeout
        access = DestinationAccess(self._access, spec.mirror, self._images.cluster_id, self.open_repository, timeout)
        siblings = self._images.records.in_repository(image.name.stored) if spec.mirror.is_bundled else ()
        secrets = {name for record in siblings for name in record.reader_secrets}
        return PrivacyCheck(access, spec.grants, self._images.users_of(image.origin), reader, spec.config, secrets)

    def shared(self, image: MirroredImage) -> SharedRepository:
        return self._recorded.use(image.name.stored)

    def digest_before_deletion(self, image: MirroredImage) -> str:
        return self._recorded.all.digest_before_deletion(image.name.stored)

    async def look_up(
        self, image: MirroredImage, target: CopyTarget, checked: CheckedBlobs | None = None
    ) -> tuple[FoundCopy, CopyContent] | None:
        """Checks what an image's tag points at, and describes it. Raises RegistryError."""
        found = await target.find_copy(image.origin, self._images.cluster_id, checked, image.suspect_blobs)
        return found and (found, await self.describe(image, target, found))

    async def describe(self, image: MirroredImage, target: CopyTarget, found: FoundCopy) -> CopyContent:
        known = self._images.records.content_at(image.name.stored) or image.copy
        return await describe(target.repository, found, known, is_pinned=bool(image.origin.digest))

    def tag_writer(self, image: MirroredImage, target: CopyTarget) -> TagWriter:
        on_anchor = partial(self._images.records.anchor_written, image)
        return TagWriter(target, image, self._images.mirror, self._images.cluster_id, on_anchor)

    async def settle_access(self, origin: Reference) -> None:
        """Takes in whom the bundled registry lets read a copy, and tells it what it lacks. Raises RegistryError."""
        images = self._images
        if not images.mirror.is_bundled or (image := images.get(origin)) is None or not image.is_stored:
            return
        stored = image.name.stored
        repository = await self.open_repository(stored)
        known = await read_access(repository, stored.tag, image.last_digest)
        if not images.is_unchanged(image):
            return
        current = images.update(origin, partial(with_granted, known=known))
        if current and is_access_outdated(current, images.mirror) and images.spec.owns_cluster_id:
            change = access_change(current, images.mirror)
            await write_access(repository, stored.tag, image.last_digest, change)
            images.update(
                origin, partial(with_granted, known=KnownAccess(change.applied_to(current.granted), is_of_tag=True))
            )

    def announce_push(self, image: MirroredImage) -> None:
        """Notes in an image's record that its repository may get a tag, so that cleanup will look there."""
        self._recorded.record(image.name.stored)
        self._images.records.push_starts(image, self._images.verdict_of(image))

    async def prepare_push(self, image: MirroredImage) -> None:
        """Stores that note before anything is pushed. Raises RegistryError or ApiError."""
        if not image.name.is_pullable:
            problem = "the copy's name would pass 255 characters: use a shorter destination.path, or exclude the image"
            raise RegistryError(problem, status=413).on(Side.DESTINATION)
        if current := self._images.get(image.origin):
            self.announce_push(current)
        await self._writer.flush(copy_key(image.name.stored))
