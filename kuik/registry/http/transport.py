"""Follows a request from hop to hop, choosing the scheme, the trust, the proxy and the credentials anew at each."""

import contextlib
from functools import partial

from cachetools import TTLCache
from msgspec.structs import replace
from yarl import URL

from kuik.images.hosts import DOCKER_HUB, normalise_host, split_port
from kuik.registry.errors import RegistryError
from kuik.registry.http.addresses import is_local, literal, refusal
from kuik.registry.http.bundled import BundledAccess
from kuik.registry.http.docker_hub import DockerHubNames
from kuik.registry.http.messages import Endpoint, Request, Response, read_body, resolve, same_origin
from kuik.registry.http.proxies import Proxies
from kuik.registry.http.trust import Trust
from kuik.registry.http.wire import ConnectionRefused, Hop, NotTls, Wire, WireResponse
from kuik.runtime.redaction import without_opaque_segments

MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)


class HttpTransport:
    """The Transport that uses the network. It follows redirects, and refuses those that are not safe."""

    def __init__(self, wire: Wire, trust: Trust, proxies: Proxies, bundled: BundledAccess) -> None:
        self._wire = wire
        self._bundled = bundled
        self._trust = trust
        self._proxies = proxies
        self._plain_hosts: TTLCache[str, bool] = TTLCache(1024, 600)
        self._docker_hub = DockerHubNames()

    async def send(self, endpoint: Endpoint, request: Request) -> Response:
        if endpoint.host == DOCKER_HUB and not endpoint.insecure:
            return await self._docker_hub.send(request, partial(self._follow, endpoint, "https", request))
        if self._bundled.serves(endpoint.host):
            return await self._follow(endpoint, "https", request)
        may_be_plain = is_local(split_port(endpoint.host)[0]) and not self._trust.has_entry(endpoint.host)
        if endpoint.insecure:
            return await self._follow(endpoint, "http", request)
        if not may_be_plain:
            return await self._follow(endpoint, "https", request)
        is_known_plain = endpoint.host in self._plain_hosts
        if not is_known_plain:
            try:
                return await self._follow(endpoint, "https", request, probing=True)
            except _SpeaksNoTls:
                pass
        return await self._follow_plain(endpoint, request, was_known=is_known_plain)

    async def _follow_plain(self, endpoint: Endpoint, request: Request, *, was_known: bool) -> Response:
        """Sends a request over plain HTTP, and remembers whether the host still takes that.

        A registry that was restarted with TLS drops plain requests, or answers 400.
        """
        try:
            response = await self._follow(endpoint, "http", request)
        except RegistryError:
            self._plain_hosts.pop(endpoint.host, None)
            raise
        if response.status == 400 and request.method in ("GET", "HEAD"):
            self._plain_hosts.pop(endpoint.host, None)
        elif not was_known:
            self._plain_hosts[endpoint.host] = True
        return response

    async def _follow(
        self, endpoint: Endpoint, scheme: str, request: Request, api_host: str = "", *, probing: bool = False
    ) -> Response:
        api_host = api_host or endpoint.api_host
        try:
            registry = URL(f"{scheme}://{api_host}")
            url = request.target
            if isinstance(url, str):
                url = URL(f"{scheme}://{api_host}{url}", encoded=True)
        except ValueError:
            raise RegistryError(f"{endpoint.host} is not a host and port that can be dialled") from None
        first = url
        for hop in range(MAX_REDIRECTS + 1):
            try:
                response = await self._exchange(endpoint, registry, url, request, not hop or same_origin(url, first))
            except (NotTls, ConnectionRefused) as error:
                # Without a port, plain HTTP listens on another one. A bad certificate never gets here.
                elsewhere = isinstance(error, NotTls) or not split_port(endpoint.host)[1]
                if probing and hop == 0 and isinstance(request.target, str) and elsewhere:
                    raise _SpeaksNoTls from error
                raise
            if response.status not in _REDIRECTS:
                return response
            with contextlib.suppress(RegistryError):
                await read_body(response, 4096, cut=True)
            url = resolve(response, response.headers.get("Location", ""))
            if not request.is_replayable:
                raise RegistryError(f"{response.request_line}: redirected in mid-upload", status=response.status)
            if request.is_realm and request.body and not same_origin(url, first):
                raise RegistryError(f"{response.request_line}: the token server redirects a credential to another host")
            if response.status == 303 and request.method not in ("GET", "HEAD"):
                request = replace(request, method="GET", body=None)
        raise RegistryError(f"{request.method} {endpoint.host}: more than {MAX_REDIRECTS} redirects")

    async def _exchange(
        self, endpoint: Endpoint, registry: URL, url: URL, request: Request, authorized: bool
    ) -> WireResponse:
        own = same_origin(url, registry)
        host = endpoint.host if own else _host_of(url)
        path = url.raw_path if own else ""
        if not (isinstance(request.target, str) and path == request.target.partition("?")[0]):
            path = without_opaque_segments(path)
        request_line = f"{request.method} {host}{path[:300]}"
        if problem := self._refusal(registry, url, host, own=own, is_realm=request.is_realm):
            raise RegistryError(f"{request_line}: {problem}")
        is_bundled = own and self._bundled.serves(host)
        hop = await (self._bundled.hop_to(url) if is_bundled else self._hop_to(url, host, request_line))
        headers = dict(request.headers)
        if request.authorization and authorized and (own or request.is_realm):
            headers["Authorization"] = request.authorization
        if own:
            for hook in request.hooks:
                await hook.before_send()
        response = await self._wire.exchange(
            request.method, hop, headers, request.body, request_line=request_line, hooks=request.hooks
        )
        response.url = url
        response.from_registry = own
        for hook in request.hooks:
            hook.on_response(response)
        return response

    async def _hop_to(self, url: URL, host: str, request_line: str) -> Hop:
        name = (url.raw_host or "").lower()
        proxy = self._proxies.proxy_for(url)
        own_trust = url.scheme == "https" and self._trust.has_entry(host)
        if (
            own_trust
            and proxy
            and proxy.scheme == "https"
            and (literal(proxy.raw_host or "") or proxy.raw_host == name)
        ):
            raise RegistryError(f"{request_line}: with a `tls` entry, an HTTPS proxy needs a host name of its own")
        return Hop(url, await self._trust.context_for(host if own_trust else "", url.raw_host or ""), proxy)

    def _refusal(self, registry: URL, url: URL, host: str, *, own: bool, is_realm: bool) -> str | None:
        name = (url.raw_host or "").lower()
        registry_is_local = not own and self._wire.resolver.is_local(registry.raw_host or "")
        if problem := refusal(name, chosen_by_registry=not own, registry_is_local=registry_is_local):
            return problem
        if own or url.scheme == "https":
            return None
        if self._trust.has_entry(host):
            return f"the registry points to plain HTTP, and {host} has a `tls` entry"
        if registry.scheme == "https" and (is_realm or not is_local(name)):
            return "an HTTPS registry points to plain HTTP: fix the external URL in the registry's settings"
        return None


class _SpeaksNoTls(Exception):
    """A local registry does not offer HTTPS, so plain HTTP is tried next."""


def _host_of(url: URL) -> str:
    """Returns a URL's host, as a `tls` key would name it."""
    try:
        return normalise_host(url.raw_authority)
    except ValueError:
        return url.raw_authority.lower()[:255]
