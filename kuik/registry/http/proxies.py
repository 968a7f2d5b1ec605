"""`HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`."""

import ipaddress
from collections.abc import Mapping

from yarl import URL

from kuik.images.hosts import split_port
from kuik.registry.errors import RegistryError
from kuik.registry.http.addresses import is_loopback, literal
from kuik.registry.http.messages import NOT_A_URL


class Proxies:
    """Picks the HTTP proxy for a URL, going by the environment's proxy variables."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        def variable(name: str) -> str:
            return (environment.get(name) or environment.get(name.lower(), "")).strip()

        self._by_scheme = {"https": variable("HTTPS_PROXY"), "http": variable("HTTP_PROXY")}
        self._exceptions = variable("NO_PROXY").lower().replace(",", " ").split()

    @property
    def hosts(self) -> set[str]:
        return {proxy.raw_host or "" for proxy in map(proxy_url, self._by_scheme.values()) if proxy}

    def variable_for(self, url: URL) -> str:
        """Returns the value of the variable that applies to a URL. It is empty if none does."""
        written = self._by_scheme.get(url.scheme, "")
        is_excepted = written and any(_covers(each, url.raw_host or "", url.port) for each in self._exceptions)
        return "" if is_excepted else written

    def proxy_for(self, url: URL) -> URL | None:
        name = url.raw_host or ""
        if not (written := self.variable_for(url)):
            return None
        if (proxy := proxy_url(written)) is None:
            # Not quoted: it may hold a password.
            raise RegistryError(f"{url.scheme.upper()}_PROXY is no proxy URL: write http://host:port")
        # A proxy on another machine would reach its own loopback, and not this one's.
        return None if is_loopback(name) and not is_loopback(proxy.raw_host or "") else proxy


def proxy_url(written: str) -> URL | None:
    """Reads the value of a proxy variable. None if it names no HTTP or HTTPS proxy."""
    try:
        proxy = URL(written if "://" in written else f"http://{written}")
        return proxy if proxy.scheme in ("http", "https") and proxy.raw_host else None
    except NOT_A_URL:
        return None


def _covers(exception: str, name: str, port: int | None) -> bool:
    if exception == "*":
        return True
    address = literal(name)
    try:
        network = ipaddress.ip_network(exception, strict=False)
    except ValueError:
        pass
    else:
        return address is not None and address in network
    domain, only_port = split_port(exception)
    if only_port and only_port != str(port):
        return False
    if address is not None:
        return address == literal(domain)
    return f".{name}".endswith("." + domain.lstrip("*."))
