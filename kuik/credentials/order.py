"""The order in which credentials are tried: the resource's, the pods', `fallbackAuth`, anonymous."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple, Protocol

from kuik.cluster.secrets import SecretProblem
from kuik.config.live import LiveConfig
from kuik.credentials.keyring import DOCKER_CONFIG_JSON, Keyring, matching
from kuik.images.reference import Reference
from kuik.registry.credential import ANONYMOUS, Credential
from kuik.resources.auth import CredentialRef
from kuik.routing.usage import PullSecrets
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import run_together

MAX_PULL_SECRETS = 64

log = Logger("credentials")
_Read = Keyring | SecretProblem


class SecretReader(Protocol):
    def peek(self, namespace: str, name: str) -> _Read | None: ...

    async def read(self, namespace: str, name: str) -> _Read: ...


class _Needs(NamedTuple):
    declared: list[tuple[str, str]]
    of_pod: list[tuple[str, str]]


class CredentialOrder:
    """A `provider` gives no credential, so its step is skipped."""

    def __init__(self, secrets: SecretReader, namespace: str, config: LiveConfig) -> None:
        self._secrets, self._namespace, self._config = secrets, namespace, config

    def known_for_node(
        self, image: Reference, auth: CredentialRef | None, pod: PullSecrets
    ) -> tuple[Credential, ...] | None:
        """As `for_node`, or None when a Secret must be read first."""
        if auth is None and not pod.names:
            return ()
        needs = self._needs(auth, pod)
        reads = [self._secrets.peek(*name) for name in needs.declared + needs.of_pod]
        known = [read for read in reads if read is not None]
        return _node_credentials(image, needs, known) if len(known) == len(reads) else None

    async def for_node(self, image: Reference, auth: CredentialRef | None, pod: PullSecrets) -> tuple[Credential, ...]:
        """What the kubelet will hold for this pod, which is never a `fallbackAuth` credential."""
        needs = self._needs(auth, pod)
        reads = await run_together(self._read(*name) for name in needs.declared + needs.of_pod)
        return _node_credentials(image, needs, reads)

    async def for_reconciler(
        self, image: Reference, auth: CredentialRef | None, pods: Iterable[PullSecrets] = ()
    ) -> AsyncIterator[Credential]:
        """Each distinct credential once. A Secret is read only when all before it have failed."""
        tried = {ANONYMOUS.fingerprint}

        def untried(credentials: Iterable[Credential]) -> list[Credential]:
            fresh = [each for each in _distinct(credentials) if each.fingerprint not in tried]
            tried.update(each.fingerprint for each in fresh)
            return fresh

        for credential in untried(await self._declared(image, auth)):
            yield credential
        for pod in pods:
            for credential in untried(await self.for_node(image, None, pod)):
                yield credential
        for credential in untried(await self._declared(image, self._config.current.fallback_for(image.repository))):
            yield credential

    async def problem_with(self, auth: CredentialRef | None, host: str | None = None) -> SecretProblem | None:
        """Why a `secretRef` gives no credential, for the given host if there is one."""
        if auth is None or auth.secret_ref is None:
            return None
        read, name = await self._secrets.read(self._namespace, auth.secret_ref.name), auth.secret_ref.name
        if isinstance(read, SecretProblem):
            return read
        if read.type != DOCKER_CONFIG_JSON:
            return SecretProblem.malformed(f"Secret {self._namespace}/{name} is not of type {DOCKER_CONFIG_JSON}")
        if host and not read.covers_host(host):
            return SecretProblem.malformed(f"Secret {self._namespace}/{name} has no entry for {host}: add one")
        return None

    async def _declared(self, image: Reference, auth: CredentialRef | None) -> list[Credential]:
        if auth is None or auth.secret_ref is None:
            return []
        keyrings = _usable([await self._read(self._namespace, auth.secret_ref.name)], declared=True)
        return [entry.credential for entry in matching(keyrings, image.host, image.path)]

    def _needs(self, auth: CredentialRef | None, pod: PullSecrets) -> _Needs:
        declared = [(self._namespace, auth.secret_ref.name)] if auth and auth.secret_ref else []
        return _Needs(declared, [(pod.namespace, name) for name in pod.names[:MAX_PULL_SECRETS]])

    async def _read(self, namespace: str, name: str) -> _Read:
        read = await self._secrets.read(namespace, name)
        if isinstance(read, SecretProblem):
            log.debug("skipped a Secret", reason=read.reason, error=read.message)
        return read


def _usable(reads: Sequence[_Read], *, declared: bool) -> list[Keyring]:
    return [read for read in reads if isinstance(read, Keyring) and (not declared or read.type == DOCKER_CONFIG_JSON)]


def _node_credentials(image: Reference, needs: _Needs, reads: Sequence[_Read]) -> tuple[Credential, ...]:
    split = len(needs.declared)
    steps = (_usable(reads[:split], declared=True), _usable(reads[split:], declared=False))
    return _distinct(entry.for_kubelet for keyrings in steps for entry in matching(keyrings, image.host, image.path))


def _distinct(credentials: Iterable[Credential]) -> tuple[Credential, ...]:
    first: dict[str, Credential] = {}
    for credential in credentials:
        first.setdefault(credential.fingerprint, credential)
    return tuple(first.values())
