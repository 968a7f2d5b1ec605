"""Finds out what the earlier mirrors of `spec.copyFrom` have of an image. It only reads them."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from functools import partial

from cachetools import TTLCache

from kuik.config.live import LiveConfig
from kuik.copies.choice import earlier_copy_at, first_route, known_digests_of
from kuik.copies.image import EarlierCopy, KnownImage
from kuik.copies.left_behind import digests_to_look_for, is_other_version
from kuik.copies.namesakes import Namesakes
from kuik.copying.reader import SourceReader
from kuik.credentials.access import ReadTop
from kuik.credentials.route import Route
from kuik.images.platforms import Platform, pulled_on
from kuik.images.reference import Reference
from kuik.inventory.facts import ImageUse
from kuik.inventory.routes import earlier_routes
from kuik.registry.copying import SourceImage
from kuik.registry.digest_match import DigestMatch, KnownDigests, OriginView, digest_match_of, is_proven, objection_to
from kuik.registry.earlier_reads import ask_origin, read_earlier
from kuik.registry.errors import CheckReason, NoAnswer, RegistryError
from kuik.registry.manifests import Manifest
from kuik.registry.repository import Repository
from kuik.resources.earlier_mirror import EarlierMirror
from kuik.resources.model import Mirror
from kuik.runtime.tasks import run_together

SILENCE = 30.0


def is_last_of_what_runs(copy: EarlierCopy, running: str, offered: Manifest) -> bool:
    """Whether an earlier mirror has the version that pods run, while the offered manifest is another version.

    Enix's releases drop platforms from an index, so only its children show whether the tag has moved.
    """
    digests = {copy.digest, *(child.digest for child in copy.children)}
    return copy.match is DigestMatch.FALLBACK and running in digests and digests.isdisjoint(offered.digests)


def suits_nodes(copy: EarlierCopy, nodes: Collection[Platform]) -> bool:
    """Whether every node could run an earlier copy that some pod runs."""
    platforms = [child.platform for child in copy.children]
    return len(nodes) <= 1 or all(pulled_on(node, platforms) for node in nodes)


def may_be_cut_down(copy: EarlierCopy) -> bool:
    """Whether an earlier copy may lack platforms without saying so, as Enix's do."""
    is_origins_own = copy.at_origin.tag_digest == copy.digest or (copy.at_origin.has_image and bool(copy.children))
    return copy.mirror.drops_platforms and not is_origins_own


class EarlierSources:
    """Looks a mirror's images up at its earlier mirrors, and opens them for a copy."""

    def __init__(self, config: LiveConfig, cluster_id: str, namesakes: Namesakes) -> None:
        self._config = config
        self._cluster_id = cluster_id
        self._namesakes = namesakes
        self._silent: TTLCache[str, bool] = TTLCache(100, SILENCE, timer=asyncio.get_running_loop().time)
        """The hosts that have just let a look-up time out. The other images do not wait for them again."""

    async def look_up(self, image: KnownImage, mirror: Mirror, reader: SourceReader) -> tuple[EarlierCopy, ...]:
        """Returns the earlier mirrors that have an image, or may. The origin is not asked, as that takes a window."""
        routes = earlier_routes(mirror, image.origin, self._cluster_id, image.usage.uses)
        found = await run_together(self._find(image, mirror, earlier, route, reader) for earlier, route in routes)
        return tuple(each for each in found if each)

    async def _find(
        self, image: KnownImage, mirror: Mirror, earlier: EarlierMirror, route: Route, reader: SourceReader
    ) -> EarlierCopy | None:
        known = earlier_copy_at(image, route)
        read = partial(
            read_earlier, identifier=route.reference.identifier, known_digests=known_digests_of(image, mirror)
        )
        try:
            manifest = await self._read(route, read, reader)
        except RegistryError:
            return known or EarlierCopy(earlier, route, DigestMatch.NO_ANSWER)
        if manifest is None:
            return None
        known_digests = self._namesakes.known_digests_at(route.reference, image, mirror, earlier)
        view = known.view_of(manifest.digest) if known else OriginView()
        if objection := objection_to(manifest, earlier, known_digests, view):
            return EarlierCopy(earlier, route, DigestMatch.REFUSED, manifest.digest, objection, view)
        if known and known.digest == manifest.digest and not known.objection:
            return known._replace(route=route)
        return EarlierCopy(earlier, route, DigestMatch.UNCONFIRMED, manifest.digest, at_origin=view)

    async def has_image(
        self, origin: Reference, uses: Sequence[ImageUse], mirror: Mirror, reader: SourceReader
    ) -> bool | None:
        """Whether an earlier mirror has something under an image's name. None if they could not tell."""
        answer: bool | None = False
        for _, route in earlier_routes(mirror, origin, self._cluster_id, uses):
            read = partial(read_earlier, identifier=route.reference.identifier, known_digests=KnownDigests())
            try:
                if await self._read(route, read, reader):
                    return True
            except RegistryError:
                answer = None
        return answer

    async def find_left_behind(self, image: KnownImage, mirror: Mirror, reader: SourceReader) -> dict[str, bool]:
        """Says of each digest that pods run and the copy lacks whether it would go with an earlier mirror.

        A digest is left out if some earlier mirror could not tell.
        """
        routes = [route for _, route in earlier_routes(mirror, image.origin, self._cluster_id, image.usage.uses)]
        answers = {}
        for digest in digests_to_look_for(image):
            read = partial(Repository.get_manifest, identifier=digest)
            with contextlib.suppress(RegistryError):
                manifests = [await self._read(route, read, reader) for route in routes]
                answers[digest] = any(is_other_version(image, each) for each in manifests if each)
        return answers

    async def _read(self, route: Route, read: ReadTop, reader: SourceReader) -> Manifest | None:
        """Returns None if an earlier mirror lacks a manifest, and raises RegistryError if it could not tell."""
        host = route.reference.host
        if host not in self._silent:
            try:
                async with asyncio.timeout(self._config.current.host(host).check_timeout):
                    return (await reader.open_image(route, read)).manifest
            except TimeoutError:
                self._silent[host] = True
            except RegistryError as error:
                if error.reason is CheckReason.NOT_FOUND:
                    return None
                raise
        raise NoAnswer(f"{host} gave no answer in time", transient=True)

    async def open(
        self, image: KnownImage, mirror: Mirror, copy: EarlierCopy, reader: SourceReader
    ) -> tuple[SourceImage, EarlierCopy]:
        """Opens an earlier mirror's image, and says what it is good for."""
        known_digests = known_digests_of(image, mirror)
        read = partial(read_earlier, identifier=copy.route.reference.identifier, known_digests=known_digests)
        source = await reader.open_image(copy.route, read)
        manifest = source.manifest
        view = copy.view_of(manifest.digest)
        if not is_proven(manifest, copy.mirror, known_digests):
            answer = await self._ask_origin(image, manifest, reader)
            view = answer if any(answer) else view
        known_digests = self._namesakes.known_digests_at(copy.route.reference, image, mirror, copy.mirror)
        objection = objection_to(manifest, copy.mirror, known_digests, view)
        is_only_source = copy.is_only_source and known_digests.running in manifest.digests and not objection
        match = DigestMatch.WANTED if is_only_source else digest_match_of(manifest, copy.mirror, known_digests, view)
        return source, EarlierCopy(
            copy.mirror, copy.route, match, manifest.digest, objection, view, manifest.children, is_only_source
        )

    async def _ask_origin(self, image: KnownImage, manifest: Manifest, reader: SourceReader) -> OriginView:
        route = first_route(image)
        with contextlib.suppress(RegistryError, TimeoutError):
            async with asyncio.timeout(self._config.current.host(route.reference.host).check_timeout):
                return await ask_origin(await reader.open_repository(route), route.reference.identifier, manifest)
        return OriginView()
