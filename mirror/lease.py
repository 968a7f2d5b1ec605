"""Keeps a reconciler that may have lost its Lease from writing."""

from collections.abc import Callable, Mapping

from kuik.cluster.api import APPLY_PATCH, JSON, Api, ApiError
from kuik.registry.errors import NotSent
from kuik.registry.http.messages import RequestHook

_IN_DOUBT = "not sent, since the Lease is in doubt"


class LeaderApi:
    """The API server, with writes that go out only while the Lease can be trusted."""

    def __init__(self, api: Api, has_lease: Callable[[], bool]) -> None:
        self._api = api
        self._has_lease = has_lease

    async def get(self, path: str) -> bytes:
        return await self._api.request("GET", path)

    async def find(self, path: str) -> bytes | None:
        return await self._api.find(path)

    async def patch(self, path: str, body: object, content_type: str) -> bytes:
        return await self.write("PATCH", path, body, content_type)

    async def try_patch(self, path: str, body: object, content_type: str) -> bytes:
        """Returns what a patch would make of an object, and stores nothing."""
        return await self._api.request("PATCH", path, body, query={"dryRun": "All"}, content_type=content_type)

    async def apply(self, path: str, body: object, manager: str) -> bytes:
        return await self.write("PATCH", path, body, APPLY_PATCH, {"fieldManager": manager, "force": "true"})

    async def write(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = JSON,
        query: Mapping[str, str] | None = None,
    ) -> bytes:
        if not self._has_lease():
            raise ApiError(0, f"{method} {path}: {_IN_DOUBT}")
        return await self._api.request(method, path, body, query=query, content_type=content_type)


class LeaseCheck(RequestHook):
    """Stops a request to a registry unless the Lease can be trusted."""

    def __init__(self, has_lease: Callable[[], bool]) -> None:
        self._has_lease = has_lease

    def last_check(self) -> None:
        if not self._has_lease():
            raise NotSent(_IN_DOUBT)
