"""Asks and tells the bundled registry what it knows beyond the distribution API. All raises RegistryError."""

from typing import TypeVar

import msgspec

from kuik.registry.bundled_api import ACCESS_PATH, REPOSITORIES_PATH, STATE_PATH, ImageAccess, KnownAccess, StoreState
from kuik.registry.errors import RegistryError
from kuik.registry.http.responses import drain
from kuik.registry.repository import MAX_TAG_PAGE_BYTES, Repository, read_in_time
from kuik.registry.retries import with_retries

T = TypeVar("T")


async def read_access(repository: Repository, tag: str, digest: str) -> KnownAccess:
    return await _read(repository, f"{ACCESS_PATH}/{tag}/{digest}", KnownAccess)


async def write_access(repository: Repository, tag: str, digest: str, change: ImageAccess) -> None:
    async def write() -> None:
        body = msgspec.json.encode(change)
        await drain(await repository.send("PUT", f"{ACCESS_PATH}/{tag}/{digest}", (204,), body=body))

    await with_retries(write)


async def read_state(repository: Repository) -> StoreState:
    return await _read(repository, STATE_PATH, StoreState)


async def list_repositories(repository: Repository) -> list[str]:
    """The paths of all repositories of the registry that `repository` is in."""
    return await _read(repository, REPOSITORIES_PATH, list[str])


async def _read(repository: Repository, path: str, type: type[T]) -> T:
    response = await repository.send("GET", path, (200,))
    with repository.blame():
        try:
            return msgspec.json.decode(await read_in_time(response, MAX_TAG_PAGE_BYTES), type=type)
        except msgspec.DecodeError:
            raise RegistryError(f"{response.request_line}: the answer is not the bundled registry's") from None
