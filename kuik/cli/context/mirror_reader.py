"""Reads a mirror's registry: its tags, and what each one points at."""

import asyncio
from typing import NamedTuple

from kuik.cli.context.host_failures import FailuresPerHost
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.copying.bundled import read_access
from kuik.copying.storing import describe
from kuik.images.reference import Reference
from kuik.registry.auth.credential import ANONYMOUS, Credential
from kuik.registry.bundled_api import KnownAccess
from kuik.registry.copier import Copier
from kuik.registry.copying import CopyTarget, FoundCopy
from kuik.registry.errors import CheckReason, RegistryError
from kuik.registry.placeholder import is_placeholder
from kuik.registry.pullable import Depth
from kuik.registry.repository import Repository
from kuik.registry.tree import read_tree
from kuik.resources.copies import CopyContent
from kuik.resources.model import Mirror
from kuik.resources.pods import NO_PULL_SECRETS, PullSecrets
from kuik.routing.candidates import copy_candidate
from kuik.routing.probing.probe import Verdict

COPY_TIMEOUT = 60.0


class CheckedCopy(NamedTuple):
    """What a tag points at, and what stands in the way of a node's pull."""

    content: CopyContent | None = None
    """None for a tag that is gone, is being deleted, or could not be read."""
    why_broken: str = ""
    """What the image lacks."""
    refusal: str = ""
    """The destination refuses the login that a node would send."""
    doubt: str = ""
    """A failure that may be this machine's alone."""
    granted: KnownAccess | None = None
    """Whom the bundled registry lets read it."""


class MirrorReader:
    """Reads one mirror with any login at hand, and checks its copies with those that a node would have."""

    def __init__(self, snapshot: ClusterSnapshot, mirror: Mirror) -> None:
        self._snapshot = snapshot
        self._mirror = mirror
        self._hosts = FailuresPerHost(COPY_TIMEOUT)
        self._logging_in: asyncio.Future[None] | None = None
        self._logins: list[Credential] = []
        self._no_login: RegistryError | None = None

    async def _log_in(self, repository: Reference) -> None:
        """Finds the logins once, since a Docker credential helper is slow."""
        self._logging_in = self._logging_in or asyncio.ensure_future(self._find_logins(repository))
        await self._logging_in

    async def _find_logins(self, repository: Reference) -> None:
        try:
            self._logins = await self._snapshot.user_access.manage_credentials(self._mirror, repository)
        except RegistryError as error:
            self._no_login = error

    async def tags(self, repository: Reference) -> list[str]:
        """Lists a repository's tags. Raises RegistryError."""
        of_nodes = await self._node_logins(repository, NO_PULL_SECRETS)
        reader = self._open(repository, *of_nodes, *self._logins, ANONYMOUS)
        try:
            tags = await self._hosts.ask(repository.host, reader.list_tags)
        except RegistryError as error:
            raise (self._no_login if error.reason is CheckReason.UNAUTHORIZED else None) or error from None
        # A registry hides a private repository from a stranger.
        if self._no_login and not of_nodes and not tags:
            raise self._no_login
        return tags

    async def read(self, stored: Reference, secrets: PullSecrets | None, known: CopyContent | None) -> CheckedCopy:
        """Checks a copy as a node would pull it. `secrets` are a pod's."""
        of_nodes = await self._node_logins(stored, secrets or NO_PULL_SECRETS)
        reader = self._open(stored, *of_nodes, *self._logins, ANONYMOUS)
        # A node's own login cannot be had from here, and neither can that of a pod which does not exist.
        is_up_to_pods = secrets is None and self._mirror.pull_auth is None
        is_login_unknown = is_up_to_pods or self._snapshot.config.host(stored.host).node_credentials
        node = reader if is_login_unknown else self._open(stored, *(of_nodes or [ANONYMOUS]))

        def is_in_doubt(reason: CheckReason) -> bool:
            verdict = Verdict(reason, had_credential=bool(of_nodes))
            candidate = copy_candidate(self._mirror, stored)
            is_refused_a_guess = is_login_unknown and reason is CheckReason.UNAUTHORIZED
            return is_refused_a_guess or self._snapshot.could_not_ask(candidate, secrets or NO_PULL_SECRETS, verdict)

        def failed(error: RegistryError, content: CopyContent | None = None) -> CheckedCopy:
            if is_in_doubt(error.reason):
                return CheckedCopy(content, doubt=error.message)
            return CheckedCopy(content, refusal=error.message)

        async def work() -> CheckedCopy:
            top = await reader.find_manifest(stored.tag)
            if top is None or is_placeholder(top):
                is_hidden = top is None and is_in_doubt(CheckReason.NOT_FOUND)
                return CheckedCopy(doubt="it is not shown without a login that you lack" if is_hidden else "")
            node.retry_bursts()
            try:
                found = await CopyTarget(Copier(), node, stored.tag, Depth.FIRST_BYTES).examine(
                    top, self._snapshot.checked_blobs
                )
            except RegistryError as error:
                unchecked = FoundCopy(top, manifests=(await read_tree(reader, top)).manifests)
                return failed(error, await describe(reader, unchecked, known))
            content = await describe(reader, found, known)
            if not self._mirror.is_bundled:
                return CheckedCopy(content, found.why_broken)
            return CheckedCopy(content, found.why_broken, granted=await read_access(reader, stored.tag, top.digest))

        try:
            return await self._hosts.ask(stored.host, work)
        except RegistryError as error:
            return failed(error)

    async def _node_logins(self, image: Reference, secrets: PullSecrets) -> tuple[Credential, ...]:
        await self._log_in(image)
        if self._mirror.is_bundled:
            return tuple(self._logins)  # Each namespace has a login of its own, so the registry is asked whose work.
        return await self._snapshot.order.for_node(copy_candidate(self._mirror, image), secrets)

    def _open(self, image: Reference, *logins: Credential) -> Repository:
        return self._snapshot.user_access.repository(image, self._mirror.spec.destination.insecure, logins)
