"""Checks that a mirror's destination works, as its `manage` credential and as a node would use it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from kuik.config.schema import Config
from kuik.credentials.access import RegistryAccess
from kuik.documents.durations import format_duration
from kuik.images.reference import Reference
from kuik.registry.auth.credential import ANONYMOUS, Credential
from kuik.registry.errors import CheckReason, NoAnswer, RegistryError, Side, Unresolved, Untrusted
from kuik.registry.http.messages import Hooks
from kuik.registry.manifests import digest_of
from kuik.registry.placeholder import EMPTY_BLOB, is_placeholder, placeholder_for
from kuik.registry.pullable import Depth, ManifestCache, PullCheck
from kuik.registry.repository import Repository
from kuik.registry.upload import prove_push_right, upload_small_blob
from kuik.resources.conditions import DESTINATION_UNREACHABLE, READY, Problem
from kuik.resources.model import Mirror
from kuik.resources.pods import NO_PULL_SECRETS, PullSecrets
from kuik.routing.candidates import copy_candidate
from kuik.runtime.tasks import run_together

TIMEOUT = 10.0
MAX_POD_SECRETS = 20
UNTRUSTED = "DestinationUntrusted"
MANAGE_REFUSED = "ManageCredentialRefused"
PULL_REFUSED = "PullCredentialRefused"
PULL_MISSING = "PullCredentialMissing"
PUSH_FAILING = "PushFailing"
FULL = "DestinationFull"
MORE_SPACE = "Raise bundledRegistry.storage.size, or delete unused copies with `kuik prune`"
ONLY_FOR_PUSHES = (MANAGE_REFUSED, PUSH_FAILING, FULL)
REASONS = (DESTINATION_UNREACHABLE, UNTRUSTED, PULL_REFUSED, PULL_MISSING, *ONLY_FOR_PUSHES)
# A password that has just expired must not hide behind a token.
_MAX_TOKEN_AGE = 2.0
_NAME_FIX = (
    "Check the name, and that the nodes' DNS knows it; for a name from the nodes' /etc/hosts, "
    "set the chart's hostAliases"
)
# By OpenSSL's words. No CA helps with these.
_CERTIFICATE_FIXES = {
    "mismatch, certificate is not valid for": "Use a name in destination.path that its certificate has",
    "certificate has expired": "Renew its certificate",
}
_ABSENT_TAG = "kuik-health-check"


class DestinationProblem(NamedTuple):
    """Why a destination does not work, and what to do about it."""

    reason: str
    cause: str
    fix: str
    is_of_this_machine: bool = False
    """It depends on the names and the CAs that the asking machine knows."""

    @property
    def condition(self) -> Problem:
        return Problem(READY, self.reason, f"{self.fix}. {self.cause}")


class DestinationState(NamedTuple):
    """What is wrong for the reconciler, and what for the nodes."""

    manage: DestinationProblem | None = None
    pull: DestinationProblem | None = None


class DestinationCheck(NamedTuple):
    """One check of one mirror. It reads a copy if it is given one, and otherwise asks for a tag that does not exist."""

    access: RegistryAccess
    config: Config
    mirror: Mirror
    repository: str = ""
    """One that the mirror has recorded, if there is any."""
    copied_tag: str = ""
    pods: Sequence[PullSecrets] = ()
    """The pull Secrets of the pods that it selects, which can make up for a missing `pull` credential."""
    manifests: ManifestCache | None = None
    hooks: Hooks = ()
    on_missing: Callable[[], None] = lambda: None
    """Called when the destination answers, and lacks the copy or a part of it."""

    async def run(self, *, push: bool = False) -> DestinationState:
        """Checks both sides at once. `push` also opens and cancels an upload."""
        manage, pull = await run_together([self.as_manager(push=push), self.as_node()])
        return DestinationState(manage, pull)

    async def as_manager(self, *, push: bool = False) -> DestinationProblem | None:
        async def ask() -> None:
            repository = await self._open_as_manager()
            # Some registries refuse every read of a repository that does not exist yet.
            if await self._is_refused(repository) or push:
                await prove_push_right(repository)

        error = await _error_of(ask)
        if error is None or error.reason is not CheckReason.UNAUTHORIZED:
            return _unreachable(error, self.mirror) if error else None
        fix = "Give destination.manage a credential that may push, or renew its password"
        return DestinationProblem(MANAGE_REFUSED, error.message, fix)

    async def of_pushes(self, cluster_id: str) -> DestinationProblem | None:
        """Pushes a tiny image without a tag. Only a full registry and a server error count."""

        async def push() -> None:
            repository = await self._open_as_manager()
            await upload_small_blob(repository, EMPTY_BLOB, digest_of(EMPTY_BLOB))
            await repository.put_manifest(placeholder_for(cluster_id).digest, placeholder_for(cluster_id))

        error = await _error_of(push)
        return problem_with_pushes(push_problem_in(error), error.message, self.mirror) if error else None

    async def as_node(self) -> DestinationProblem | None:
        if self.mirror.spec.rewrite_policy == "None":
            if self.copied_tag:
                await _error_of(self._pull_as_manager)
            return None
        if self.mirror.is_bundled:
            # Each namespace has a login of its own, and no one of those opens every copy.
            error = await _error_of(self._pull_as_manager)
            return _unreachable(error, self.mirror) if error else None
        error = await _error_of(lambda: self._pull(NO_PULL_SECRETS))
        if error is None or error.reason is not CheckReason.UNAUTHORIZED:
            return _unreachable(error, self.mirror) if error else None
        if self.config.host(self.mirror.host).node_credentials:
            error = await _error_of(self._pull_as_manager)
            return _unreachable(error, self.mirror) if error and error.reason is not CheckReason.UNAUTHORIZED else None
        if not self.copied_tag and await self._hides_new_repositories():
            return None
        if self.mirror.pull_auth:
            return DestinationProblem(PULL_REFUSED, error.message, "Renew the password of destination.pull")
        if self.pods and await _error_of(self._pull_as_each_pod) is None:
            return None
        fix = (
            "Pods could not pull from it. Give destination.pull a credential, or if nodes have their own, "
            f'set registries."{self.mirror.host}".nodeCredentials: true in the config'
        )
        return DestinationProblem(PULL_MISSING, error.message, fix)

    @property
    def _image(self) -> Reference:
        host, _, path = (self.repository or f"{self.mirror.path}/kuik/health").partition("/")
        return Reference(host, path, self.copied_tag or _ABSENT_TAG)

    def _open(self, credentials: Sequence[Credential], side: Side | None) -> Repository:
        """Opens the repository. With a credential there is no anonymous try, which would hide that it is refused."""
        insecure = self.mirror.spec.destination.insecure
        return self.access.repository(
            self._image, insecure, credentials or [ANONYMOUS], side, self.hooks, _MAX_TOKEN_AGE
        )

    async def _open_as_manager(self) -> Repository:
        return self._open(await self.access.manage_credentials(self.mirror, self._image), Side.DESTINATION)

    async def _pull_as_each_pod(self) -> None:
        for secrets in self.pods[:MAX_POD_SECRETS]:
            await self._pull(secrets)

    async def _is_refused(self, repository: Repository) -> bool:
        """Asks for a tag that does not exist. A refusal is raised once the repository is known to have a copy."""
        try:
            await repository.has_manifest(_ABSENT_TAG)
        except RegistryError as error:
            if self.copied_tag or error.reason is not CheckReason.UNAUTHORIZED:
                raise
            return True
        return False

    async def _hides_new_repositories(self) -> bool:
        """Whether the `manage` login is refused a read too. If so, it proves nothing that a node's login is refused."""
        with contextlib.suppress(RegistryError, TimeoutError):
            async with asyncio.timeout(TIMEOUT):
                credentials = await self.access.manage_credentials(self.mirror, self._image)
                return bool(credentials) and await self._is_refused(self._open(credentials, Side.DESTINATION))
        return False

    async def _pull_as_manager(self) -> None:
        await self._read_sample(await self.access.manage_credentials(self.mirror, self._image))

    async def _pull(self, secrets: PullSecrets) -> None:
        await self._read_sample(await self.access.order.for_node(copy_candidate(self.mirror, self._image), secrets))

    async def _read_sample(self, credentials: Sequence[Credential]) -> None:
        """Raises RegistryError when nothing could be pulled from the registry. One broken copy is no such case."""
        tag = self._image.tag
        repository = self._open(credentials, None)
        try:
            head = await repository.head_manifest(tag)
            if head.quota_exhausted:
                raise RegistryError("no pull is left in its rate limit", reason=CheckReason.QUOTA_EXCEEDED)
            # A GET can fail where a HEAD does not. Under a quota, one in every check would use up the nodes' pulls.
            check = PullCheck(Depth.FIRST_BYTES, is_sample=True, manifests=self.manifests, rereads_top=not head.quota)
            await check.follow(repository, tag, head)
        except RegistryError as error:
            if error.reason is CheckReason.NOT_FOUND and await self._is_hidden():
                raise RegistryError(error.message, reason=CheckReason.UNAUTHORIZED) from error
            is_storage_refusing = error.reason is CheckReason.BROKEN and error.status in (401, 403)
            if is_storage_refusing or error.reason not in (CheckReason.NOT_FOUND, CheckReason.BROKEN):
                raise
            self.on_missing()

    async def _is_hidden(self) -> bool:
        """Whether the `manage` login sees the copy for which a node's login got a 404."""
        if not self.copied_tag:
            return False
        try:
            manifest = await (await self._open_as_manager()).find_manifest(self.copied_tag)
        except RegistryError as error:
            # Nothing could then show that the copy is only lost, and repair it.
            return error.reason is CheckReason.UNAUTHORIZED
        return manifest is not None and not is_placeholder(manifest)


async def _error_of(request: Callable[[], Awaitable[None]]) -> RegistryError | None:
    try:
        async with asyncio.timeout(TIMEOUT):
            await request()
    except TimeoutError:
        return NoAnswer(f"no answer within {format_duration(TIMEOUT)}")
    except RegistryError as error:
        return error
    return None


def push_problem_in(error: RegistryError) -> str:
    """The reason that a mirror is not ready for, if its destination answers a push with an error."""
    if error.is_full:
        return FULL
    return PUSH_FAILING if error.is_about_a_push and error.status >= 500 else ""


def problem_with_pushes(reason: str, cause: str, mirror: Mirror) -> DestinationProblem | None:
    fixes = {
        FULL: f"Give {mirror.host} more storage or a larger quota, or run its garbage collection",
        PUSH_FAILING: f"See the log of {mirror.host}, which fails pushes: its storage may be read-only or broken",
    }
    if mirror.is_bundled:
        fixes = {FULL: MORE_SPACE, PUSH_FAILING: "See the log of the bundled registry, which fails pushes"}
    return DestinationProblem(reason, cause, f"{fixes[reason]}. Its copies can still be pulled") if reason else None


def _unreachable(error: RegistryError, mirror: Mirror) -> DestinationProblem:
    if mirror.is_bundled:
        return DestinationProblem(
            DESTINATION_UNREACHABLE, error.message, "See that its pod is ready and can be reached"
        )
    if isinstance(error, Untrusted):
        if fix := next((fix for words, fix in _CERTIFICATE_FIXES.items() if words in error.message), ""):
            return DestinationProblem(UNTRUSTED, error.message, fix)
        fix = f'Name its CA under tls."{mirror.host}" in the config, or in the file that SSL_CERT_FILE names'
        return DestinationProblem(UNTRUSTED, error.message, fix, is_of_this_machine=True)
    if isinstance(error, Unresolved):
        return DestinationProblem(DESTINATION_UNREACHABLE, error.message, _NAME_FIX, is_of_this_machine=True)
    fix = f"See that {mirror.host} is up and can be reached, and check destination.path and destination.insecure"
    return DestinationProblem(DESTINATION_UNREACHABLE, error.message, fix)
