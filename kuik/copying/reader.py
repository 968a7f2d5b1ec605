"""How a job reads the sources of a mirror."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from kuik.credentials.access import ReadTop, RegistryAccess
from kuik.credentials.route import Route
from kuik.images.reference import Reference
from kuik.registry.auth.credential import Credential
from kuik.registry.copying import SourceImage
from kuik.registry.http.messages import Hooks
from kuik.registry.repository import Repository

T = TypeVar("T")


class SourceReader:
    """Opens images at their sources, with the credentials that the reconciler has."""

    def __init__(self, access: RegistryAccess) -> None:
        self._access = access

    async def open_image(self, route: Route, read: ReadTop) -> SourceImage:
        return await self._access.open_source(route, read=read, hooks=self._hooks(route.reference))

    async def open_repository(self, route: Route) -> Repository:
        return await self._access.source_repository(route, self._hooks(route.reference))

    def open_as(self, route: Route, credential: Credential) -> Repository:
        return self._access.repository(
            route.reference, route.insecure, [credential], None, self._hooks(route.reference)
        )

    async def ask(self, route: Route, question: Callable[[Repository], Awaitable[T]]) -> T:
        return await self._access.ask_source(route, question, self._hooks(route.reference))

    def _hooks(self, image: Reference) -> Hooks:
        return ()
