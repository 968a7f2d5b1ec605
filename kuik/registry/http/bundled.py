"""How this process reaches the bundled registry, whose name is an address that only works on a node."""

import ssl
from collections.abc import Awaitable, Callable

from yarl import URL

from kuik.config.live import LiveConfig
from kuik.config.schema import CaSecretRef
from kuik.registry.errors import RegistryError
from kuik.registry.http.trust import BundleReader
from kuik.registry.http.wire import Hop
from kuik.resources.auth import BUNDLED_SECRET
from kuik.runtime.address import Address

FindService = Callable[[str], Awaitable[Address]]
"""Gives the address of a Service, or raises RegistryError."""


async def no_services(service: str) -> Address:
    raise RegistryError(f"the Service {service} cannot be reached without the cluster")


class BundledAccess:
    """Sends the bundled registry's requests to its Service, and trusts only its own CA there."""

    def __init__(self, config: LiveConfig, read_bundle: BundleReader, find_service: FindService) -> None:
        self._config = config
        self._read_bundle = read_bundle
        self._find_service = find_service
        self._trust: tuple[str, ssl.SSLContext] | None = None

    def serves(self, host: str) -> bool:
        return self._config.current.is_bundled(host)

    async def hop_to(self, url: URL) -> Hop:
        settings = self._config.current.bundled_registry
        tls = await self._context()
        if settings is None or not settings.service:
            return Hop(url, tls)
        address = await self._find_service(settings.service)
        return Hop(url.with_host(address.host or "").with_port(address.port), tls, server_name=url.host)

    async def _context(self) -> ssl.SSLContext:
        try:
            bundle = await self._read_bundle(CaSecretRef(name=BUNDLED_SECRET))
        except RegistryError as error:
            raise RegistryError(f"the bundled registry cannot be asked: {error.message}", transient=True) from error
        if not bundle:
            raise RegistryError("the bundled registry cannot be asked without the cluster")
        if self._trust is None or self._trust[0] != bundle:
            self._trust = bundle, ssl.create_default_context(cadata=bundle)
        return self._trust[1]
