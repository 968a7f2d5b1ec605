"""Puts the registry client together."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping

from aiohttp import AsyncResolver
from aiohttp.abc import AbstractResolver

from kuik.config.live import LiveConfig
from kuik.registry.auth.session import RegistryClient
from kuik.registry.http.bundled import BundledAccess, FindService, no_services
from kuik.registry.http.proxies import Proxies
from kuik.registry.http.resolving import ServiceDirectory, ServiceResolver
from kuik.registry.http.transport import HttpTransport
from kuik.registry.http.trust import BundleReader, Trust
from kuik.registry.http.wire import Wire


@contextlib.asynccontextmanager
async def registry_client(
    config: LiveConfig,
    read_bundle: BundleReader,
    *,
    environment: Mapping[str, str] = os.environ,
    resolver: AbstractResolver | None = None,
    find_service: FindService = no_services,
    services: ServiceDirectory | None = None,
) -> AsyncIterator[RegistryClient]:
    proxies = Proxies(environment)
    # c-ares needs no thread, so one tenant's slow names cannot hold up another's.
    resolver = resolver or AsyncResolver()
    wire = Wire(ServiceResolver(resolver, services, proxies.hosts) if services else resolver)
    bundled = BundledAccess(config, read_bundle, find_service)
    try:
        yield RegistryClient(HttpTransport(wire, Trust(config, read_bundle), proxies, bundled))
    finally:
        await wire.close()
