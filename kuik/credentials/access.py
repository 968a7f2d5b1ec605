"""The one place that builds a registry client and opens a repository, for the processes and the commands alike."""

import contextlib
import math
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from kuik.cluster.api import ApiError
from kuik.cluster.service_names import ServiceNames
from kuik.cluster.services import PortForwards, ServiceAccess
from kuik.config.live import LiveConfig
from kuik.credentials.attempts import first_success
from kuik.credentials.clouds.ecr import EcrRepository
from kuik.credentials.clouds.hosts import cloud_of
from kuik.credentials.clouds.logins import CloudLogins
from kuik.credentials.order import CredentialOrder
from kuik.credentials.route import Route
from kuik.credentials.secrets import SecretSource
from kuik.images.reference import Reference
from kuik.registry.auth.credential import ANONYMOUS, Credential
from kuik.registry.auth.session import RegistryClient, Session
from kuik.registry.copying import SourceImage
from kuik.registry.errors import CheckReason, RegistryError, Side
from kuik.registry.http.messages import Endpoint, Hooks
from kuik.registry.manifests import Manifest
from kuik.registry.repository import Repository
from kuik.registry.retries import with_retries
from kuik.resources.auth import Provider
from kuik.resources.model import Mirror
from kuik.runtime.address import Address
from kuik.runtime.errors import StartupError

T = TypeVar("T")
ReadTop = Callable[[Repository], Awaitable[Manifest]]


@dataclass(frozen=True)
class RegistryAccess:
    """A registry client together with the credentials that it may use."""

    client: RegistryClient
    order: CredentialOrder

    def repository(
        self,
        image: Reference,
        insecure: bool,
        credentials: Sequence[Credential],
        side: Side | None = None,
        hooks: Hooks = (),
        max_token_age: float = math.inf,
    ) -> Repository:
        """Opens an image's repository. The first credential that is not refused is used from then on."""
        session = Session(self.client, Endpoint(image.host, insecure), credentials, hooks, max_token_age)
        return self._repository(session, image.path, side)

    def _repository(self, session: Session, path: str, side: Side | None) -> Repository:
        return Repository(session, path, side)

    async def open_image(
        self,
        image: Reference,
        insecure: bool,
        credentials: AsyncIterable[Credential],
        *,
        read: ReadTop | None = None,
        hooks: Hooks = (),
    ) -> SourceImage:
        """Reads an image's top manifest, with the first credential that can.

        `read` picks that manifest, where it need not be the one that the reference names.
        """

        async def attempt(credential: Credential) -> SourceImage:
            source = self.repository(image, insecure, [credential], Side.SOURCE, hooks)
            top = await with_retries(lambda: read(source) if read else source.get_manifest(image.identifier))
            return SourceImage(source, top)

        opened, _ = await first_success(credentials, attempt, image.host, "Copy")
        return opened

    def credentials_for(self, route: Route) -> AsyncIterator[Credential]:
        return self.order.for_reconciler(route.reference, route.auth, route.pods, route.selectors_met)

    async def open_source(self, route: Route, *, read: ReadTop | None = None, hooks: Hooks = ()) -> SourceImage:
        """Reads the top manifest of an image that a mirror copies."""
        async with self._unless_hidden(route):
            credentials = self.credentials_for(route)
            return await self.open_image(route.reference, route.insecure, credentials, read=read, hooks=hooks)

    async def ask_source(self, route: Route, question: Callable[[Repository], Awaitable[T]], hooks: Hooks = ()) -> T:
        """Asks a source with one credential after another, until the question raises no RegistryError."""

        async def attempt(credential: Credential) -> T:
            return await question(self.repository(route.reference, route.insecure, [credential], None, hooks))

        async with self._unless_hidden(route):
            return (await first_success(self.credentials_for(route), attempt, route.reference.host, "Check"))[0]

    @contextlib.asynccontextmanager
    async def _unless_hidden(self, route: Route) -> AsyncIterator[None]:
        """Turns "not found" into a refusal while a login is missing, since registries hide images from strangers."""
        try:
            yield
        except RegistryError as error:
            if error.reason is not CheckReason.NOT_FOUND:
                raise
            cause = await self.order.missing_login(route.reference, route.auth, route.selectors_met)
            cause = cause or await self.order.missing_pull_secret(route.reference, route.pods)
            if cause:
                raise _no_login(route.reference, f"{cause}. Without one: {error.message}").on(Side.SOURCE) from error
            raise

    async def source_repository(self, route: Route, hooks: Hooks = ()) -> Repository:
        """Opens a mirror's source without reading the image, which would count as a pull."""
        credentials = [each async for each in self.credentials_for(route)]
        return self.repository(route.reference, route.insecure, [*credentials, ANONYMOUS], Side.SOURCE, hooks)

    async def manage_credentials(self, mirror: Mirror, stored: Reference) -> list[Credential]:
        """The logins with which a repository of a mirror is written.

        Raises RegistryError when a declared credential gives none. Registries hide private repositories from
        strangers, so without one, every copy would seem to be gone.
        """
        met = self.order.selectors_met_by(mirror)
        credentials = [each async for each in self.order.for_reconciler(stored, mirror.manage_auth, (), met)]
        if not credentials and (cause := await self.order.missing_login(stored, mirror.manage_auth, met)):
            raise _no_login(stored, cause).on(Side.DESTINATION)
        return credentials

    async def open_destination(self, mirror: Mirror, stored: Reference, hooks: Hooks = ()) -> Repository:
        """Opens a repository of a mirror with its `manage` credential."""
        auth = mirror.manage_auth
        credentials = await self.manage_credentials(mirror, stored)
        endpoint = Endpoint(stored.host, mirror.spec.destination.insecure)
        session = Session(self.client, endpoint, [*credentials, ANONYMOUS], hooks)
        if auth and auth.provider and auth.provider.name == cloud_of(stored.host) == "aws":
            return EcrRepository(session, stored.path, self.order.clouds, auth.provider)
        return Repository(session, stored.path, Side.DESTINATION)


def _no_login(image: Reference, cause: str) -> RegistryError:
    return RegistryError(f"no login for {image.repository}: {cause}", reason=CheckReason.UNAUTHORIZED)


async def _address_of(services: ServiceAccess, service: str) -> Address:
    try:
        return await services.address_of(service)
    except (ApiError, StartupError) as error:
        raise RegistryError(f"the bundled registry cannot be reached: {error}", transient=True) from error


@contextlib.asynccontextmanager
async def registry_access(
    config: LiveConfig,
    secrets: SecretSource,
    namespace: str,
    *,
    is_named: Callable[[Provider, str], bool] = lambda *_: True,
    client: RegistryClient | None = None,
    service_names: ServiceNames | None = None,
) -> AsyncIterator[RegistryAccess]:
    """Connects to registries over HTTP, or through `client`. A cloud login is renewed while `is_named` says so.

    A process in the cluster gives `service_names`. Without them, the bundled registry is reached by a port-forward.
    """
    async with contextlib.AsyncExitStack() as stack:
        if client is None:
            from kuik.registry.http.connecting import registry_client  # With the CAs, it doubles a command's start.

            ways_in = (ServiceAccess if service_names else PortForwards)(secrets.api, namespace)
            stack.push_async_callback(ways_in.close)
            connecting = registry_client(
                config,
                secrets.read_bundle,
                find_service=partial(_address_of, ways_in),
                services=service_names,
            )
            client = await stack.enter_async_context(connecting)
        clouds = CloudLogins(secrets.api, namespace, client.transport, is_named)
        stack.push_async_callback(clouds.stop)
        yield RegistryAccess(client, CredentialOrder(secrets, clouds, namespace, config))
