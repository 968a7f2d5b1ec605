"""Finds what the name of a Service stands for through the API server, since the cluster's DNS may be down."""

from typing import NamedTuple

import msgspec

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.cluster.listing import list_all
from kuik.images.service_hosts import ServiceName, service_named_by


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


class ServiceNames(NamedTuple):
    """The cluster's Services, by the names that its DNS has for them in one namespace."""

    api: Api
    namespace: str
    informer: Informer[_ServiceSpec]

    @classmethod
    def watch(cls, api: Api, namespace: str) -> "ServiceNames":
        decode = msgspec.json.Decoder(_ListedService).decode
        return cls(api, namespace, Informer(api, "/api/v1/services", lambda body: decode(body).spec))

    async def targets_of(self, host: str) -> list[str]:
        """Returns a Service's addresses, or the name that it is an alias of. Empty for any other host.

        Raises ApiError if the pods of a headless Service cannot be listed.
        """
        if (name := service_named_by(host, self.namespace)) is None:
            return []
        await self.informer.listed_or_refused()
        if (spec := self.informer.items.get(f"{name.namespace}/{name.service}")) is None:
            return []
        if "None" not in spec.cluster_ips and not name.pod:
            return [spec.external_name] if spec.external_name else list(spec.cluster_ips)
        return await ready_addresses(self.api, name)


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
