"""Finds out by trying whether a login, or a stranger, can read what a mirror stores."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from kuik.copying.questions import refusal_of
from kuik.credentials.access import RegistryAccess
from kuik.images.reference import Reference, parse_reference
from kuik.registry.auth.credential import Credential
from kuik.registry.errors import CheckReason, RegistryError, Side
from kuik.registry.manifests import digest_of
from kuik.registry.placeholder import EMPTY_BLOB, placeholder_for
from kuik.registry.repository import Repository
from kuik.registry.retries import with_retries
from kuik.registry.upload import put_small_blob
from kuik.resources.model import Mirror

TRIAL_REPOSITORY = "kuik-access-check"
NOT_FOUND_TRIES = 4


class DestinationAccess(NamedTuple):
    """Asks one mirror's destination. Its methods raise RegistryError when that gives no clear answer."""

    access: RegistryAccess
    mirror: Mirror
    cluster_id: str
    open_as_manager: Callable[[Reference], Awaitable[Repository]]
    timeout: float

    async def opens_for(self, credential: Credential, stored: Reference) -> bool:
        """Whether a credential can read a copy, or will once that is pushed."""
        try:
            if await (await self.open_as_manager(stored)).has_manifest(stored.tag):
                return await self._serves(credential, stored, stored.tag)
            return await self._lists_tags(credential, stored) or await self._opens_new_repository(credential, stored)
        except RegistryError as error:
            raise error.on(Side.DESTINATION) from None

    async def _lists_tags(self, credential: Credential, stored: Reference) -> bool:
        with contextlib.suppress(RegistryError):
            return bool(await self._open(stored, credential).list_tags())
        return False

    async def _opens_new_repository(self, credential: Credential, stored: Reference) -> bool:
        """Tries an empty image in a repository of its own.

        A refusal for a repository that does not exist yet says nothing: Docker Hub then creates it as public.
        """
        trial = parse_reference(f"{self.mirror.path}/{TRIAL_REPOSITORY}")
        try:
            digest = await with_retries(lambda: self._push_placeholder(trial))
        except RegistryError as error:
            if error.is_overload or error.is_full:
                raise
            # Nothing creates repositories there, so the copy's own has been made by hand, or its push fails too.
            return not await self._asks_for_login(credential, stored)
        return await self._serves(credential, trial, digest)

    async def _serves(self, credential: Credential, reference: Reference, identifier: str) -> bool:
        """Whether a credential gets a manifest that is there.

        A 404 may hide it from that credential, or come from an ingress that has lost its registry for a moment. So it
        counts only when it is repeated, while kuik's own login finds the manifest.
        """
        for _ in range(NOT_FOUND_TRIES):
            refusal = await refusal_of(self._open(reference, credential).head_manifest(identifier), self.timeout)
            if refusal is not CheckReason.NOT_FOUND:
                return refusal is None
            if not await (await self.open_as_manager(reference)).has_manifest(identifier):
                raise RegistryError(f"{reference.repository} has just lost {identifier}", transient=True)
        return False

    async def _push_placeholder(self, trial: Reference) -> str:
        placeholder = placeholder_for(self.cluster_id)
        repository = await self.open_as_manager(trial)
        if not await repository.has_manifest(placeholder.digest):
            await put_small_blob(repository, EMPTY_BLOB, digest_of(EMPTY_BLOB))
            await repository.put_manifest(placeholder.digest, placeholder)
        return placeholder.digest

    async def _asks_for_login(self, credential: Credential, stored: Reference) -> bool:
        try:
            await self._open(stored, credential).head_manifest(stored.tag)
        except RegistryError as error:
            if error.reason not in (CheckReason.UNAUTHORIZED, CheckReason.NOT_FOUND):
                raise
            return error.reason is CheckReason.UNAUTHORIZED
        return False

    def _open(self, reference: Reference, credential: Credential) -> Repository:
        return self.access.repository(reference, self.mirror.spec.destination.insecure, [credential])
