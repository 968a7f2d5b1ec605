"""One question about one image, put to its source with one login after another."""

import contextlib
from collections.abc import Container, Iterable, Sequence

from kuik.copying.questions import refusal_of
from kuik.copying.reader import SourceReader
from kuik.credentials.route import Route
from kuik.registry.auth.credential import Credential
from kuik.registry.errors import CheckReason, RegistryError
from kuik.registry.repository import Repository


class AskedSource:
    """Asks for an image's digest, or without one for the tags of its repository, at most once with each login."""

    def __init__(self, reader: SourceReader, route: Route, digest: str, timeout: float) -> None:
        self.route = route
        self.digest = digest
        self.refusals: dict[str, CheckReason | None] = {}
        """By the fingerprint of each login that has been tried. None for one that was let in."""
        self._reader = reader
        self._timeout = timeout

    async def ask(self, repository: Repository) -> None:
        if self.digest:
            await repository.head_manifest(self.digest)
        elif not await repository.list_tags():
            raise RegistryError(f"{repository.name} has no tags", reason=CheckReason.NOT_FOUND)

    async def opens_for(self, credential: Credential) -> bool:
        return await self._refusal_of(credential) is None

    async def opens_for_any(self, credentials: Iterable[Credential]) -> bool:
        """Whether one is known to open it. One tenant's spent quota must not hold up the check of the others."""
        for credential in credentials:
            with contextlib.suppress(RegistryError):
                if await self.opens_for(credential):
                    return True
        return False

    async def refuses_all(self, credentials: Sequence[Credential], reasons: Container[CheckReason]) -> bool:
        """Whether there are credentials, and each is known to be refused for one of the reasons."""
        with contextlib.suppress(RegistryError):
            return bool(credentials) and all([await self._refusal_of(each) in reasons for each in credentials])
        return False

    async def _refusal_of(self, credential: Credential) -> CheckReason | None:
        if credential.fingerprint not in self.refusals:
            answer = self.ask(self._reader.open_as(self.route, credential))
            self.refusals[credential.fingerprint] = await refusal_of(answer, self._timeout)
        return self.refusals[credential.fingerprint]
