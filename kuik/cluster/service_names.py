"""Finds what the name of a Service stands for through the API server, since the cluster's DNS may be down."""

from collections.abc import Callable

import msgspec

from kuik.cluster.api import Api, ApiError
from kuik.cluster.informer import Informer
from kuik.cluster.listing import list_all
from kuik.images.service_hosts import ServiceName, service_named_by

_MAX_ALIASES = 4


class _ServiceSpec(msgspec.Struct, frozen=True, gc=False):
    """Where a Service leads."""

    cluster_ips: tuple[str, ...] = msgspec.field(default=(), name="clusterIPs")
    external_name: str = msgspec.field(default="", name="externalName")


class _ListedService(msgspec.Struct):
    """A Service, decoded only for where it leads."""

    spec: _ServiceSpec


class _Conditions(msgspec.Struct):
    """Whether an endpoint takes requests."""

    ready: bool | None = None


class _ServiceEndpoint(msgspec.Struct):
    """One pod behind a Service."""

    addresses: list[str]
    hostname: str = ""
    conditions: _Conditions = msgspec.field(default_factory=_Conditions)


class _EndpointSlice(msgspec.Struct):
    """Some of the pods behind a Service."""

    endpoints: list[_ServiceEndpoint] | None = None


class ServiceNames:
    """The cluster's Services, by the names that its DNS has for them in one namespace."""

    def __init__(self, api: Api, namespace: str, is_earlier_mirror: Callable[[str], bool]) -> None:
        """The caller runs `informer`. `is_earlier_mirror` tells the hosts of `copyFrom`, which nodes need not know."""
        decode = msgspec.json.Decoder(_ListedService).decode
        self.informer = Informer(api, "/api/v1/services", lambda body: decode(body).spec)
        self._api = api
        self._namespace = namespace
        self._is_earlier_mirror = is_earlier_mirror

    def is_meant_as_service(self, host: str) -> bool:
        name = service_named_by(host, self._namespace)
        return name is not None and (name.is_unambiguous or self._is_earlier_mirror(host))

    async def targets_of(self, host: str) -> list[str]:
        """Returns a Service's addresses, or the outside name that it is an alias of. Empty for any other host.

        Raises OSError, as a resolver does, if the API server does not tell about a host that is meant as a Service.
        """
        try:
            targets = await self._look_up(host)
            for _ in range(_MAX_ALIASES):
                if len(targets) != 1 or not self.is_meant_as_service(targets[0]):
                    break
                targets = await self._look_up(targets[0])
        except ApiError as error:
            if not self.is_meant_as_service(host):
                return []
            raise OSError(None, f"kuik cannot look Services up: {error}") from error
        return targets

    async def _look_up(self, host: str) -> list[str]:
        if (name := service_named_by(host, self._namespace)) is None:
            return []
        await self.informer.listed_or_refused()
        if name.is_unambiguous and not self.informer.synced.is_set():
            raise ApiError(403, self.informer.refusal)
        if (spec := self.informer.items.get(f"{name.namespace}/{name.service}")) is None:
            return []
        if "None" not in spec.cluster_ips and not name.pod:
            return [spec.external_name] if spec.external_name else list(spec.cluster_ips)
        return await ready_addresses(self._api, name)


async def ready_addresses(api: Api, name: ServiceName) -> list[str]:
    """Lists the addresses of the ready pods behind a Service."""
    path = f"/apis/discovery.k8s.io/v1/namespaces/{name.namespace}/endpointslices"
    return [
        address
        async for body in list_all(api, path, {"labelSelector": f"kubernetes.io/service-name={name.service}"})
        for endpoint in msgspec.json.decode(body, type=_EndpointSlice).endpoints or ()
        if endpoint.conditions.ready is not False and name.pod in ("", endpoint.hostname)
        for address in endpoint.addresses
    ]
