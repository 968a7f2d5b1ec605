"""Opens the image that a copy is to be made of. The reconciler and `kuik preflight --copy` both do it here."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from kuik.copies.bundled_access import with_tag_moved
from kuik.copies.changes import with_earlier_copy
from kuik.copies.choice import (
    WantedContent,
    digests_known_as_origins,
    earlier_copy_at,
    first_route,
    known_digests_of,
    routes_for,
    source_of,
    version_to_move,
    wanted_content,
)
from kuik.copies.content import runnable_digests
from kuik.copies.image import EarlierCopy, ImageT, KnownImage, Privacy
from kuik.copies.pod_digests import digest_to_follow, with_answer, with_unfit
from kuik.copies.privacy import with_privacy
from kuik.copies.verdict import Surroundings
from kuik.copying.choosing import ManifestChoice
from kuik.copying.earlier_mirrors import EarlierSources, is_last_of_what_runs, may_be_cut_down, suits_nodes
from kuik.copying.privacy import PrivacyCheck, PrivateImage
from kuik.copying.questions import ask_about_digest, try_asking_about_digest
from kuik.copying.reader import SourceReader
from kuik.credentials.route import Route
from kuik.registry.copying import SourceImage
from kuik.registry.digest_match import DigestMatch
from kuik.registry.earlier_reads import not_used
from kuik.registry.errors import RegistryError
from kuik.registry.manifests import Manifest

OTHER_SOURCE_TIMEOUT = 5.0


class Change(Protocol):
    """Returns an image with one more thing known about it."""

    def __call__(self, image: ImageT, /) -> ImageT: ...


class ChosenImage(NamedTuple):
    """An image at its source, ready to be copied."""

    source: SourceImage
    may_lack_platforms: bool = False
    is_earlier_copy: bool = False
    privacy: Privacy = Privacy()
    """Who may read this content. The image's own is about what its tag holds until the copy is made."""


class SourceOpener(NamedTuple):
    """One attempt to find an image's content at one source."""

    surroundings: Surroundings
    reader: SourceReader
    earlier: EarlierSources
    note: Callable[[Change], KnownImage | None]
    """Keeps what the attempt learns, and returns the image as it is then."""
    privacy: PrivacyCheck
    waiting: Sequence[Route] = ()
    """The sources that were not read, since their quota is low."""
    is_first_round: bool = True

    async def open(self, image: KnownImage, route: Route) -> ChosenImage | None:
        """Returns None when what was learnt changes the image's need or the order of its sources.

        Raises PrivateImage for an image that the mirror must not have.
        """
        if (chosen := await self._choose(image, route)) is None:
            return None
        is_other_content = image.copy is not None and not image.copy.has(chosen.source.manifest.digest)
        forget_readers = partial(with_tag_moved, mirror=self.surroundings.mirror)
        # Without a copy, the readers are those of the last attempt, when the tag may have had other content.
        to_check = forget_readers(image) if is_other_content or image.copy is None else image
        try:
            privacy = await self.privacy.before_copy(to_check, route, chosen.source)
        except PrivateImage as error:
            # That another source needs a login says nothing about the origin, or about a copy that exists.
            if error.source.reference == first_route(image).reference:
                self.note(partial(with_privacy, privacy=error.privacy))
            raise
        if image.copy is None:
            self.note(lambda current: with_privacy(forget_readers(current), privacy))
        elif privacy.needs_login or not is_other_content:
            self.note(partial(with_privacy, privacy=privacy))
        return chosen._replace(privacy=privacy)

    async def _choose(self, image: KnownImage, route: Route) -> ChosenImage | None:
        mirror = self.surroundings.mirror
        if not image.is_stored and (earlier := earlier_copy_at(image, route)):
            return await self._open_earlier(image, earlier)
        followed = digest_to_follow(image, mirror) if image.is_stored else ""
        if followed and not await self._may_follow(route, followed):
            return None
        wanted = wanted_content(image, mirror)
        known = digests_known_as_origins(image, mirror) if route.needs_proof else wanted
        choice = ManifestChoice(route.reference.identifier, known, self.surroundings.nodes or ())
        current = "" if wanted.is_exact else await self._digest_at_waiting_origin(image, route)
        read = partial(choice.read_proven, current=current) if route.needs_proof or current else choice.read
        source = await self.reader.open_image(route, read)
        if followed and _loses_platforms(image, source.manifest, choice):
            self.note(partial(with_unfit, digest=followed))
            return None
        if not image.is_stored:
            if self._is_taken_over(image, source.manifest):
                return None
            await self._refuse_if_another_has_it(image, route, wanted, source.manifest)
        return ChosenImage(source, choice.may_lack_platforms)

    async def _may_follow(self, route: Route, digest: str) -> bool:
        """Asks the origin right before the tag would move, since a copy never leaves what the origin's tag names."""
        answer = await ask_about_digest(self.reader, route, digest)
        image = self.note(partial(with_answer, digest=digest, answer=answer))
        return image is not None and digest_to_follow(image, self.surroundings.mirror) == digest

    async def _open_earlier(self, image: KnownImage, copy: EarlierCopy) -> ChosenImage | None:
        mirror = self.surroundings.mirror
        source, judged = await self.earlier.open(image, mirror, copy, self.reader)
        self.note(partial(with_earlier_copy, copy=judged))
        if judged.match is not DigestMatch.WANTED:
            if copy.goes_first:
                return None
            if judged.objection:
                raise not_used(copy.route.reference, judged.objection.message)
            is_running = known_digests_of(image, mirror).running in source.manifest.digests
            if self.waiting and judged.at_origin.tag_digest and not is_running:
                raise not_used(copy.route.reference, "the origin has another image, and only its quota is in the way")
        return ChosenImage(source, may_be_cut_down(judged) and not image.origin.digest, is_earlier_copy=True)

    def _is_taken_over(self, image: KnownImage, offered: Manifest) -> bool:
        """Makes an earlier mirror the first source, if it has what pods run and `offered` is another version."""
        running = version_to_move(image, self.surroundings.mirror)
        for copy in image.earlier or ():
            if is_last_of_what_runs(copy, running, offered) and suits_nodes(copy, self.surroundings.nodes or ()):
                self.note(partial(with_earlier_copy, copy=copy._replace(match=DigestMatch.WANTED, is_only_source=True)))
                return True
        return False

    async def _refuse_if_another_has_it(
        self, image: KnownImage, route: Route, wanted: WantedContent, offered: Manifest
    ) -> None:
        """Passes over a source that has only other content, if a later one has the wanted digest.

        After one round of failures, other content is better than no copy.
        """
        digest = wanted.kept or wanted.newest
        if not digest or not self.is_first_round or not offered.digests.isdisjoint((wanted.kept, *wanted.running)):
            return
        routes = [each for each in routes_for(image) if not earlier_copy_at(image, each)]
        sources = [source_of(each) for each in routes]
        if source_of(route) in sources:
            for other in routes[sources.index(source_of(route)) + 1 :]:
                answer = await try_asking_about_digest(self.reader, other, digest, OTHER_SOURCE_TIMEOUT)
                if answer and answer.has_digest:
                    raise not_used(route.reference, f"it lacks {digest}, which {other.reference.repository} has")

    async def _digest_at_waiting_origin(self, image: KnownImage, route: Route) -> str:
        """Returns the digest of the origin's tag, if another source is read while the origin's quota is low.

        A HEAD costs no quota, and an alternative's tag may be older than the origin's.
        """
        if image.origin.digest or route.reference == first_route(image).reference:
            return ""
        for waiting in self.waiting:
            if waiting.reference == image.origin:
                with contextlib.suppress(RegistryError):
                    origin = await self.reader.open_repository(waiting)
                    return (await origin.head_manifest(image.origin.tag)).digest
        return ""


def _loses_platforms(image: KnownImage, manifest: Manifest, choice: ManifestChoice) -> bool:
    """Whether a move from an index to only some platforms of another would leave out a node."""
    if image.copy is None or choice.suits_all_nodes or not image.copy.children:
        return False
    return not manifest.digests.issuperset(runnable_digests(image.copy))
