"""Asks the sources about an image's copy, and records what they say in the image."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from kuik.config.live import LiveConfig
from kuik.copies.changes import with_all_platforms, with_completion
from kuik.copies.choice import first_route, routes_for, wanted_content
from kuik.copies.content import children_in, runnable_digests
from kuik.copies.pod_digests import with_answer
from kuik.copies.privacy import with_privacy
from kuik.copying.choosing import ManifestChoice
from kuik.copying.questions import LONGEST_QUESTION, try_asking_about_digest
from kuik.credentials.route import Route
from kuik.images.reference import Reference
from kuik.registry.errors import RegistryError
from kuik.registry.pullable import Depth, PullCheck
from kuik.registry.referrers import find_lacking
from kuik.resources.copies import CopyContent
from kuik.routing.probing.probe import Probe
from kuik.runtime.logs import Logger
from mirror.checks.schedule import CheckKind, digest_to_ask_about
from mirror.imagemirror.actions import Action, needed_copy
from mirror.imagemirror.destination import MirrorDestination
from mirror.imagemirror.image import MirroredImage, Stage
from mirror.imagemirror.images import MirroredImages
from mirror.pacing.sources import PacedReader, PacedSources

REFERRERS_TIMEOUT = 600.0

log = Logger("mirror")


@dataclass(eq=False)
class ImageQuestions:
    """Runs the checks of a mirror's images."""

    _images: MirroredImages
    _destination: MirrorDestination
    _sources: PacedSources
    _config: LiveConfig

    async def ask(self, kind: CheckKind, origin: Reference) -> bool | None:
        """Runs one check of an image that has a copy. Returns true if the answer is complete."""
        image = self._images.get(origin)
        if image is None or image.copy is None:
            return False
        try:
            with self._sources.reader() as reader:
                return await self._question(kind)(image, image.copy, reader)
        except (RegistryError, TimeoutError) as error:
            log.debug("a check failed", check=kind.name, error=str(error), **self._images.log_fields(origin))
            return False

    def _question(self, kind: CheckKind) -> Callable[[MirroredImage, CopyContent, PacedReader], Awaitable[bool | None]]:
        return {
            CheckKind.REFERRERS: self._about_referrers,
            CheckKind.DIGEST: self._about_digest,
            CheckKind.COMPLETION: self._about_completion,
            CheckKind.PRIVACY: self._about_privacy,
        }[kind]

    async def _about_referrers(self, image: MirroredImage, _: CopyContent, reader: PacedReader) -> None:
        if image.stage is Stage.COPYING or needed_copy(image, self._images.mirror) is not Action.NOTHING:
            return
        async with asyncio.timeout(REFERRERS_TIMEOUT):
            target = await self._destination.target_of(image, reader.memory)
            found = await target.find_copy(image.origin, self._images.cluster_id)
            if found is None or found.why_broken:
                return
            source = await reader.open_repository(first_route(image))
            lacking = await find_lacking(source, target.repository, found.manifest)
        if lacking.total:
            self._images.set_referrers(image.origin, are_copied=False)

    async def _about_digest(self, image: MirroredImage, _: CopyContent, reader: PacedReader) -> None:
        if asked := digest_to_ask_about(image, self._images.mirror):
            route = first_route(image)
            if answer := await try_asking_about_digest(reader, route, asked.digest, 3 * self._timeout_at(route)):
                self._images.update(image.origin, partial(with_answer, digest=asked.digest, answer=answer))

    async def _about_privacy(self, image: MirroredImage, copy: CopyContent, reader: PacedReader) -> bool:
        privacy, is_complete = await self._destination.privacy_check(image, reader).of_copy(image, copy)
        if self._images.is_unchanged(image):
            current = self._images.update(image.origin, partial(with_privacy, privacy=privacy))
            self._images.records.access_narrowed(image, privacy)
            if current and current.stage is Stage.COPYING:
                # A look-up would tell the registry, but none runs during a copy. The copy's end tries again.
                with contextlib.suppress(RegistryError):
                    await self._destination.settle_access(image.origin)
        return is_complete

    async def _about_completion(self, image: MirroredImage, copy: CopyContent, reader: PacedReader) -> None:
        if copy.may_lack_platforms:
            can_be_completed = await self._has_more_platforms(image, copy, reader)
        else:
            can_be_completed = await self._has_a_child(image, copy, reader)
        if self._images.is_unchanged(image):
            self._images.update(image.origin, partial(with_completion, can_be_completed=can_be_completed))

    async def _has_more_platforms(self, image: MirroredImage, copy: CopyContent, reader: PacedReader) -> bool:
        """Whether the origin has a larger image with all of the copy's platforms. If it has none, that is noted."""
        route = first_route(image)
        wanted = wanted_content(image, self._images.mirror)
        choice = ManifestChoice(route.reference.identifier, wanted, self._images.spec.nodes or ())
        with contextlib.suppress(RegistryError, TimeoutError):
            async with asyncio.timeout(LONGEST_QUESTION):
                manifest = await reader.ask(route, choice.read)
            if manifest.digest != copy.digest:
                return manifest.digests.issuperset(runnable_digests(copy))
            if not choice.may_lack_platforms and self._images.is_unchanged(image):
                self._images.update(image.origin, with_all_platforms)
        return False

    async def _has_a_child(self, image: MirroredImage, copy: CopyContent, reader: PacedReader) -> bool:
        """Whether a source serves the copy's index, and a child of it that the copy lacks."""
        for route in routes_for(image):
            for child in children_in(copy.unserved):
                has_child = await self._serves(reader, route, child.digest, PullCheck(Depth.BLOBS))
                if has_child and await self._serves(reader, route, copy.source_digest):
                    return True
        return False

    async def _serves(self, reader: PacedReader, route: Route, digest: str, check: PullCheck | None = None) -> bool:
        reference = replace(route.reference, tag="", digest=digest)
        probe = Probe(reference, route.insecure, self._timeout_at(route), timeout_per_credential=True, pull_check=check)
        return (await reader.probe(route, probe)).is_available

    def _timeout_at(self, route: Route) -> float:
        return self._config.current.host(route.reference.host).check_timeout
