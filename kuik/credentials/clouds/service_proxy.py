"""Lets the clouds' libraries use an HTTP proxy that is named as a Service. They resolve names by themselves."""

import asyncio
import contextlib
from collections.abc import MutableMapping

from kuik.cluster.service_names import ServiceNames
from kuik.registry.http.proxies import proxy_url

INTERVAL = 10.0
_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")


async def keep_proxy_addresses(names: ServiceNames, environment: MutableMapping[str, str]) -> None:
    """Keeps a Service's address in the proxy variables. An HTTPS proxy keeps the name that its certificate has."""
    written = {variable: proxy_url(environment.get(variable, "").strip()) for variable in _VARIABLES}
    proxies = {variable: proxy for variable, proxy in written.items() if proxy and proxy.scheme == "http"}
    while proxies:
        for variable, proxy in proxies.items():
            with contextlib.suppress(OSError):
                if targets := await names.targets_of(proxy.raw_host or ""):
                    environment[variable] = str(proxy.with_host(targets[0]))
        await asyncio.sleep(INTERVAL)
