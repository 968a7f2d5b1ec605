"""Copies one image as the reconciler would, from the user's machine and without its pacing."""

from msgspec.structs import replace

from kuik.cli.context.pushing import privacy_check
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.copies.changes import with_absent, with_copy, with_earlier_copies, with_found
from kuik.copies.choice import routes_for, source_of
from kuik.copies.image import KnownImage
from kuik.copies.verdict import Surroundings
from kuik.copying.earlier_mirrors import EarlierSources
from kuik.copying.opening import Change, SourceOpener
from kuik.copying.reader import SourceReader
from kuik.copying.storing import TagWriter, describe
from kuik.credentials.route import Route
from kuik.registry.copier import Copier
from kuik.registry.copying import CopyTarget, FoundCopy
from kuik.registry.errors import RegistryError, Side, most_informative
from kuik.registry.manifests import Manifest
from kuik.resources.model import Mirror
from kuik.runtime.clock import Clock


class PreflightCopy:
    """Tries an image's sources in turn. A copy that is not broken stays, since only the reconciler moves a tag."""

    def __init__(
        self, snapshot: ClusterSnapshot, mirror: Mirror, image: KnownImage, copier: Copier, earlier: EarlierSources
    ) -> None:
        self.image = replace(image, outdated=None)
        self._snapshot = snapshot
        self._mirror = mirror
        self._copier = copier
        self._earlier = earlier

    async def run(self) -> bool:
        """Returns whether it has copied anything. Raises RegistryError."""
        stored = self.image.name.stored
        destination = await self._snapshot.user_access.open_destination(self._mirror, stored)
        target = CopyTarget(self._copier, destination, stored.tag)
        found = await target.find_copy(self.image.origin, self._snapshot.identity.id, suspect=self.image.suspect_blobs)
        needs_nodes = self.image.pod_digests or (found and found.why_broken)
        surroundings = Surroundings(self._mirror, await self._snapshot.node_platforms() if needs_nodes else ())
        now = Clock().now().stamp
        if found is None:
            self.image = with_absent(self.image, now)
        else:
            content = await describe(destination, found, self.image.copy, is_pinned=bool(self.image.origin.digest))
            self.image = with_found(self.image, content, found.why_broken, surroundings.nodes or (), now)
            if not found.why_broken:
                return False
        # A source is never read with the user's own login: a copy is open to pods that could not read its origin.
        with self._snapshot.cluster_access.copying_to(destination) as access:
            reader = SourceReader(access)
            self.image = with_earlier_copies(self.image, await self._earlier.look_up(self.image, self._mirror, reader))
            privacy = privacy_check(self._snapshot, self._mirror, self.image.users, reader)
            opener = SourceOpener(surroundings, reader, self._earlier, self._note, privacy)
            copy = await self._copy_image(opener, target, found)
            if self._mirror.spec.copy_referrers:
                await self._copy_referrers(reader, target, copy)
        return True

    def _note(self, change: Change) -> KnownImage:
        self.image = change(self.image)
        return self.image

    async def _copy_image(self, opener: SourceOpener, target: CopyTarget, found: FoundCopy | None) -> Manifest:
        errors: dict[Route, RegistryError] = {}
        while route := next((each for each in routes_for(self.image) if source_of(each) not in errors), None):
            try:
                if chosen := await opener.open(self.image, route):
                    image = replace(self.image, privacy=chosen.privacy)
                    writer = TagWriter(target, image, self._mirror, self._snapshot.identity.id)
                    copy, content = await writer.copy(chosen, found)
                    self.image = with_copy(image, content)
                    return copy
            except RegistryError as error:
                if error.side is Side.DESTINATION:
                    raise
                errors[source_of(route)] = error
        raise most_informative(errors.values())

    async def _copy_referrers(self, reader: SourceReader, target: CopyTarget, copy: Manifest) -> None:
        """Takes the signatures of the content that is stored, from the first source that gives them."""
        errors = []
        for route in routes_for(self.image):
            try:
                await target.copy_referrers(await reader.open_repository(route), copy)
                return
            except RegistryError as error:
                errors.append(error)
        if errors:
            raise most_informative(errors)
