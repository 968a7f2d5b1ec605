"""Reads an earlier mirror from the user's machine: which images it has, and whose they are."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from kuik.cli.context.concurrency import PROBES_AT_ONCE
from kuik.cli.context.host_failures import FailuresPerHost
from kuik.cli.context.objects import list_objects
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.status.moves.completeness import EarlierAnswers, EarlierImage, is_out_of_reach
from kuik.cluster.api import Api, ApiError
from kuik.copies.moving import ImageDigests
from kuik.credentials.route import Route
from kuik.images.reference import Reference, reference_or_none
from kuik.registry.catalog import list_repositories
from kuik.registry.errors import CheckReason, RegistryError
from kuik.registry.placeholder import is_placeholder
from kuik.registry.repository import Repository
from kuik.resources.earlier_mirror import EarlierMirror, Ownership
from kuik.resources.kinds import API_VERSION
from kuik.resources.model import Mirror
from kuik.resources.old_kinds import OLD_KINDS
from kuik.resources.templates import dig
from kuik.runtime.tasks import for_each

T = TypeVar("T")
TIMEOUT = 20.0
_KINDS_WITH_IMAGES = {"EnixV1": ("CachedImage",), "EnixV2": ("ClusterImageSetMirror", "ImageSetMirror")}


class EarlierContents:
    """One entry of a mirror's `copyFrom`, read with the credentials that the reconciler has."""

    def __init__(self, snapshot: ClusterSnapshot, mirror: Mirror, earlier: EarlierMirror) -> None:
        self.answers = EarlierAnswers()
        self._snapshot = snapshot
        self._cluster_id = snapshot.identity.id
        self._earlier = earlier
        self._selectors_met = snapshot.order.selectors_met_by(mirror)
        self._hosts = FailuresPerHost(TIMEOUT)

    async def images(self, wanted: Iterable[Reference]) -> dict[Reference, EarlierImage]:
        """Reads all that it lists or is said to have, and looks for the wanted origins. `answers` gets what fails."""
        origins = await self._named()
        named = set(origins)
        for origin in wanted:
            if name := self._earlier.name_of(origin, self._cluster_id):
                origins[name].add(origin)
            # A pod whose origin is not known has only the name that it runs.
            if self._earlier.has_in_path(origin) and self._is_its_image(origin):
                origins.setdefault(origin, set())
        images = {name: EarlierImage(frozenset(origins[name]), self._recorded_digests(name)) for name in named}

        async def read(name: Reference) -> None:
            try:
                manifest = await self._ask(name, partial(Repository.get_manifest, identifier=name.identifier))
            except RegistryError as error:
                if error.reason is CheckReason.NOT_FOUND:
                    images.pop(name, None)
                else:
                    self.answers.errors[name] = error
                return
            self.answers.read.add(name)
            if is_placeholder(manifest):
                images.pop(name, None)
            else:
                images[name] = EarlierImage(frozenset(origins[name]), ImageDigests.of_manifest(manifest))

        if not is_out_of_reach(self._earlier, self.answers):
            await for_each(origins, read, at_once=PROBES_AT_ONCE)
        return images

    async def _named(self) -> dict[Reference, set[Reference]]:
        """The images that its catalog, the records and Enix's resources name, each with its possible origins."""
        found: dict[Reference, set[Reference]] = defaultdict(set)
        for name in filter(self._is_its_image, await self._listed()):
            found[name].update(filter(None, [self._earlier.origin_of(name, self._cluster_id)]))
        for record in self._snapshot.records.by_copy.values():
            stored = reference_or_none(record.copy)
            if stored and record.content and self._is_its_image(stored):
                origin = reference_or_none(record.origin) or self._earlier.origin_of(stored, self._cluster_id)
                found[replace(stored, host=self._earlier.host)].update(filter(None, [origin]))
        async for origin in self._known_to_enix():
            if its_name := self._earlier.name_of(origin, self._cluster_id):
                found[its_name].add(origin)
        return found

    def _is_its_image(self, name: Reference) -> bool:
        return self._earlier.owns(name, self._cluster_id) is Ownership.YES

    def _recorded_digests(self, name: Reference) -> ImageDigests | None:
        record = self._snapshot.records.get(name)
        return ImageDigests.of_content(record.content) if record and record.content else None

    async def _listed(self) -> list[Reference]:
        """Lists the tags of each repository in its catalog."""
        host, _, path = self._earlier.path.partition("/")
        try:
            paths = await self._ask(Reference(host, f"{path}/kuik".lstrip("/"), ""), list_repositories)
        except RegistryError as error:
            self.answers.catalog_error = error
            return []
        self.answers.repositories.update(paths)

        async def add_tags(repository: Reference) -> None:
            try:
                self.answers.tags[repository] = await self._ask(repository, Repository.list_tags)
            except RegistryError as error:
                self.answers.errors[repository] = error

        repositories = (Reference(host, each, "") for each in paths)
        await for_each(filter(self._earlier.has_in_path, repositories), add_tags, at_once=PROBES_AT_ONCE)
        return [replace(repository, tag=tag) for repository, tags in self.answers.tags.items() for tag in tags]

    async def _known_to_enix(self) -> AsyncIterator[Reference]:
        api = self._snapshot.api
        if api is None or not self._earlier.has_own_webhook:
            return
        for kind in _KINDS_WITH_IMAGES[self._earlier.layout]:
            try:
                async for origin in _origins_in(api, f"/apis/{API_VERSION}/{OLD_KINDS[kind].plural}"):
                    yield origin
            except ApiError as error:
                if error.status == 403:
                    self.answers.unlisted_kinds.append(kind)
                elif error.status != 404:
                    raise

    async def _ask(self, name: Reference, question: Callable[[Repository], Awaitable[T]]) -> T:
        route = Route(name, self._earlier.insecure, self._earlier.auth, (), self._selectors_met)
        access = self._snapshot.source_access
        return await self._hosts.ask(name.host, partial(access.ask_source, route, question))


async def _origins_in(api: Api, path: str) -> AsyncIterator[Reference]:
    """Yields the images that v1's CachedImages stand for, or that v2's mirrors list in their status."""
    for item in await list_objects(api, path):
        matching = dig(item, "status", "matchingImages")
        written = [dig(each, "image") for each in matching] if isinstance(matching, list) else []
        for text in (dig(item, "spec", "sourceImage"), *written):
            if isinstance(text, str) and (origin := reference_or_none(text)):
                yield origin
