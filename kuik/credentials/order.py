"""The order in which credentials are tried: the resource's, the pods', `fallbackAuth`, anonymous."""

import itertools
from collections import Counter
from collections.abc import AsyncIterator, Container, Iterable, Sequence
from typing import NamedTuple, Protocol

from kuik.cluster.secrets import SecretProblem
from kuik.config.live import LiveConfig
from kuik.credentials.bundled_logins import BundledLogins
from kuik.credentials.clouds.logins import CloudLogins
from kuik.credentials.keyring import DOCKER_CONFIG_JSON, MAX_LOGINS, Keyring, matching
from kuik.credentials.secrets import SecretSource
from kuik.images.reference import Reference
from kuik.registry.auth.credential import ANONYMOUS, Credential
from kuik.resources.auth import Auth, CredentialRef
from kuik.resources.model import PULL_SECRET_PREFIX, Policy
from kuik.resources.pods import NO_PULL_SECRETS, PullSecrets
from kuik.resources.selectors import selectors_including
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import run_together
from kuik.runtime.turnstile import Turnstile

MAX_PULL_SECRETS = 64
MAX_LOGINS_OF_ALL_PODS = 48
STATUS_MAX_WAIT = 5.0

log = Logger("credentials")
_Read = Keyring | SecretProblem


class PullSource(Protocol):
    """An image as a node would pull it. A routing candidate is one."""

    @property
    def reference(self) -> Reference: ...

    @property
    def auth(self) -> Auth | None: ...

    @property
    def injected_path(self) -> str: ...


class InjectingSource(PullSource, Protocol):
    """An image that a resource offers, together with a pull Secret."""

    @property
    def by(self) -> str: ...

    @property
    def pull_secret(self) -> str: ...


class WithoutAuth(NamedTuple):
    """An image that a node pulls with the pod's own Secrets alone."""

    reference: Reference
    auth: None = None
    injected_path: str = ""


class CredentialOrder:
    """Finds the credentials for an image, in the order in which to try them."""

    def __init__(self, secrets: SecretSource, clouds: CloudLogins, namespace: str, config: LiveConfig) -> None:
        self.clouds = clouds
        self._secrets = secrets
        self._namespace = namespace
        self._config = config
        self._turnstile = Turnstile()

    def known_for_node(self, candidate: PullSource, pod: PullSecrets) -> tuple[Credential, ...] | None:
        """Returns what `for_node` would, from the caches, or None if a Secret or a login must be fetched first."""
        auth = candidate.auth
        if auth is None and not pod.names:
            return ()
        if auth and auth.provider and not self.clouds.cached(auth.provider, candidate.reference.host).answered.is_set():
            return None
        reads = [self._secrets.peek(*name) for name in self._secret_names(auth, pod)]
        known = [read for read in reads if read is not None]
        return self._node_credentials(candidate, pod, known) if len(known) == len(reads) else None

    async def for_node(self, candidate: PullSource, pod: PullSecrets) -> tuple[Credential, ...]:
        """Returns the credentials that the kubelet will have for this pod, which never include `fallbackAuth`."""
        if (auth := candidate.auth) and auth.provider:
            # The other half of the probe's time is for the next credential.
            max_wait = self._config.current.webhook.availability_check.timeout / 2
            await self.clouds.answer(auth.provider, candidate.reference.host, max_wait)
        if not (names := self._secret_names(auth, pod)):
            return self._node_credentials(candidate, pod, ())
        await self._turnstile.wait(pod.namespace)
        reads = await run_together(self._read(*name) for name in names)
        # Many tasks may have waited for the same Secret.
        await self._turnstile.wait(pod.namespace)
        return self._node_credentials(candidate, pod, reads)

    async def for_reconciler(
        self, image: Reference, auth: CredentialRef | None, pods: Iterable[PullSecrets] = (), met: Container[str] = ()
    ) -> AsyncIterator[Credential]:
        """Yields each distinct credential once. A Secret is read only when all before it have failed.

        `met` names the selectors of `fallbackAuth` that select a namespace which uses the image.
        """
        tried = {ANONYMOUS.fingerprint}

        def untried(credentials: Iterable[Credential], limit: int = MAX_LOGINS) -> list[Credential]:
            fresh = [each for each in _distinct(credentials) if each.fingerprint not in tried][:limit]
            tried.update(each.fingerprint for each in fresh)
            return fresh

        for credential in untried(await self._declared(image, auth)):
            yield credential
        # Each namespace has its share, so that one with many logins does not crowd out the one that works.
        by_namespace: Counter[str] = Counter()
        for pod in pods:
            room = min(MAX_LOGINS - by_namespace[pod.namespace], MAX_LOGINS_OF_ALL_PODS - by_namespace.total())
            for credential in untried(await self.for_node(WithoutAuth(image), pod) if room else (), room):
                by_namespace[pod.namespace] += 1
                yield credential
        fallback = self._config.current.fallback_for(image.repository, met)
        for credential in untried(await self._declared(image, fallback)):
            yield credential

    def selectors_met_by(self, policy: Policy) -> frozenset[str]:
        """The selectors of `fallbackAuth` that select every namespace of a resource."""
        return selectors_including(self._config.current.fallback_selectors, policy.namespace_selector)

    async def missing_login(self, image: Reference, auth: CredentialRef | None, met: Container[str] = ()) -> str:
        """Says why a credential that a resource or `fallbackAuth` declares for an image gives no login.

        Returns an empty string if every declared credential gives one.
        """
        for declared in (auth, self._config.current.fallback_for(image.repository, met)):
            if declared and not await self._declared(image, declared):
                problem = await self.problem_with(declared, image.host)
                return problem.message if problem else f"its Secret has no entry for {image.repository}"
        return ""

    async def missing_pull_secret(self, image: Reference, pods: Iterable[PullSecrets]) -> str:
        """Which of the pods' Secrets is absent, if none of the others has a login for an image.

        An injected one does not count: most pods name it only for a rescue, and it goes with its resource.
        """
        absent = ""
        for pod in pods:
            if await self.for_node(WithoutAuth(image), pod):
                return ""
            for namespace, name in self._secret_names(None, pod):
                read = await self._secrets.read(namespace, name)
                if isinstance(read, SecretProblem) and not read.transient and not name.startswith(PULL_SECRET_PREFIX):
                    absent = read.message
        return absent

    async def may_have_login(self, image: Reference, pod: PullSecrets) -> bool:
        """Whether one of a pod's own Secrets has a login for an image, or cannot be read."""
        if await self.for_node(WithoutAuth(image), pod):
            return True
        own = [each for each in self._secret_names(None, pod) if not each[1].startswith(PULL_SECRET_PREFIX)]
        return any([isinstance(await self._secrets.read(*each), SecretProblem) for each in own])

    async def has_injected_login(self, source: InjectingSource, namespace: str) -> bool | None:
        """Whether a namespace's injected Secret has the current login for a source. None if it cannot be read."""
        read = await self._secrets.read(namespace, source.pull_secret)
        if isinstance(read, SecretProblem):
            return None if read.transient else False
        login = _injected([read], source.injected_path)
        # Each process gets a token of its own from a cloud, so only a password can be compared.
        if login is None or source.auth is None or source.auth.provider:
            return login is not None
        current, _ = await self.for_injection(source.injected_path, source.auth)
        return current is None or current.for_namespace(namespace).fingerprint == login.fingerprint

    async def for_injection(self, path: str, auth: CredentialRef) -> tuple[Credential | None, SecretProblem | None]:
        """Returns the one credential that the kubelet would pick for a path, and any problem with getting it.

        Both are set for a cloud login whose renewal is failing.
        """
        host = path.partition("/")[0]
        if auth.provider:
            cached = self.clouds.cached(auth.provider, host)
            return cached.credential, cached.problem
        if problem := await self.problem_with(auth, host):
            return None, problem
        reads = await self._read_declared(auth)
        login = self._bundled_logins(reads, host) or _injected(_usable(reads, declared=True), path)
        return login, None if login else SecretProblem.malformed(f"its Secret has no password for all of {path}")

    async def problem_with(self, auth: CredentialRef | None, host: str) -> SecretProblem | None:
        """Says why `auth` gives no credential for the host, or returns None if nothing is wrong."""
        if auth and auth.provider:
            return (await self.clouds.answer(auth.provider, host, STATUS_MAX_WAIT)).problem
        if auth is None or auth.secret_ref is None:
            return None
        name = auth.secret_ref.name
        read = await self._secrets.read(self._namespace, name)
        if isinstance(read, SecretProblem):
            return read
        if read.bundled:
            problem = SecretProblem.malformed(f"{host} is not the bundled registry: is bundledRegistry.enabled set?")
            return None if self._bundled_logins([read], host) else problem
        if read.type != DOCKER_CONFIG_JSON:
            return SecretProblem.malformed(f"Secret {self._namespace}/{name} is not of type {DOCKER_CONFIG_JSON}")
        if not read.in_any_case.covers_host(host):
            return SecretProblem.malformed(f"Secret {self._namespace}/{name} has no entry for {host}: add one")
        return None

    async def _declared(self, image: Reference, auth: CredentialRef | None) -> list[Credential]:
        if auth and auth.provider:
            login = (await self.clouds.answer(auth.provider, image.host)).credential
            return [login] if login else []
        reads = await self._read_declared(auth)
        if bundled := self._bundled_logins(reads, image.host):
            return [bundled.writer]
        return [entry.credential for entry in matching(_usable(reads, declared=True), image.host, image.path)]

    async def _read_declared(self, auth: CredentialRef | None) -> list[_Read]:
        return [await self._read(*name) for name in self._secret_names(auth, NO_PULL_SECRETS)]

    def _bundled_logins(self, declared: Sequence[_Read], host: str) -> BundledLogins | None:
        """The bundled registry's logins, if a declared Secret has them. No other host ever gets one."""
        keyrings = (each for each in declared if isinstance(each, Keyring))
        logins = next((each.bundled for each in keyrings), None)
        return logins if logins and self._config.current.is_bundled(host) else None

    def _secret_names(self, auth: CredentialRef | None, pod: PullSecrets) -> list[tuple[str, str]]:
        """Lists the namespace and name of each Secret to read: the resource's own, then the pod's."""
        declared = [(self._namespace, auth.secret_ref.name)] if auth and auth.secret_ref else []
        return declared + [(pod.namespace, name) for name in dict.fromkeys(pod.names[:MAX_PULL_SECRETS])]

    def _node_credentials(
        self, candidate: PullSource, pod: PullSecrets, reads: Sequence[_Read]
    ) -> tuple[Credential, ...]:
        image = candidate.reference
        auth = candidate.auth
        split = 1 if auth and auth.secret_ref else 0
        own = _usable(reads[:split], declared=True)
        of_pod = _usable(reads[split:], declared=False)
        if auth and auth.provider:
            first = [self.clouds.cached(auth.provider, image.host).credential]
        elif bundled := self._bundled_logins(reads[:split], image.host):
            first = [bundled.for_namespace(pod.namespace) if candidate.injected_path else None]
        elif candidate.injected_path:
            # Only this credential is injected for the pod, whatever else the source Secret contains.
            first = [_injected(own, candidate.injected_path)]
        else:
            first = [entry.for_kubelet for entry in matching(own, image.host, image.path)]
        entries = matching(of_pod, pod.host_as_written(image), image.path, of_pod=True)
        of_pod_logins = (each.for_kubelet for each in entries)
        return _distinct(itertools.chain(filter(None, first), of_pod_logins))

    async def _read(self, namespace: str, name: str) -> _Read:
        read = await self._secrets.read(namespace, name)
        if isinstance(read, SecretProblem):
            log.debug("skipped a Secret", reason=read.reason, error=read.message)
        return read


def _usable(reads: Sequence[_Read], *, declared: bool) -> list[Keyring]:
    keyrings = [read for read in reads if isinstance(read, Keyring)]
    return [each.in_any_case for each in keyrings if each.type == DOCKER_CONFIG_JSON] if declared else keyrings


def _injected(keyrings: list[Keyring], path: str) -> Credential | None:
    host, _, below = path.partition("/")
    return next((entry.for_kubelet for entry in matching(keyrings, host, f"{below}/") if entry.for_kubelet.basic), None)


def _distinct(credentials: Iterable[Credential]) -> tuple[Credential, ...]:
    """The first credentials that differ, up to the limit."""
    first: dict[str, Credential] = {}
    for credential in credentials:
        first.setdefault(credential.fingerprint, credential)
        if len(first) == MAX_LOGINS:
            break
    return tuple(first.values())
