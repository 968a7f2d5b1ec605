"""Looks for circles: what kuik's own pods need in order to start, and what needs kuik in order to start."""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import msgspec
from yarl import URL

from kuik.cli.context.bundled_reach import list_store_pods
from kuik.cli.context.rights import missing_right
from kuik.cli.context.sandboxes import pause_images
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.doctor.checks import Check
from kuik.cli.doctor.processes import deployed_processes
from kuik.cli.doctor.rescue import half_started_workloads
from kuik.cli.output import some_of
from kuik.cluster.api import ApiError
from kuik.cluster.hooks import HOOK_NAME, Configuration
from kuik.cluster.listing import list_all
from kuik.images.hosts import split_port
from kuik.images.reference import reference_or_none
from kuik.images.service_hosts import service_named_by
from kuik.registry.errors import RegistryError
from kuik.registry.http.proxies import Proxies
from kuik.resources.bundled_pods import REGISTRY, uses_cluster_dns
from kuik.resources.model import Mirror
from kuik.resources.templates import dig

_NAME = "cold start"


async def cold_start(snapshot: ClusterSnapshot) -> AsyncIterator[Check]:
    try:
        checks = await _circles(snapshot) if snapshot.api else []
    except ApiError as error:
        if not (right := missing_right(error)):
            raise
        checks = [Check(_NAME, "skipped", right)]
    for each in checks:
        yield each


async def _circles(snapshot: ClusterSnapshot) -> list[Check]:
    workloads = await deployed_processes(snapshot.cluster, snapshot.namespace)
    templates = {name: item["spec"]["template"] for name, item in workloads.items() if name not in (REGISTRY, "proxy")}
    if not templates:
        return []
    circles = [
        *_through_dns(templates, await _does_bucket_need_dns(snapshot)),
        *[each async for each in _through_webhooks(snapshot, templates)],
        *[each for mirror in snapshot.catalog.mirrors async for each in _through_services(snapshot, mirror, templates)],
        *await _through_started_containers(snapshot, templates),
    ]
    return circles or [Check(_NAME, "ok", "kuik's pods wait for no DNS, webhook or proxy in the cluster")]


async def _does_bucket_need_dns(snapshot: ClusterSnapshot) -> bool:
    settings = snapshot.config.bundled_registry
    if settings is None or settings.s3_endpoint is None:
        return False
    return any(each.uses_cluster_dns for each in await list_store_pods(snapshot.cluster, snapshot.namespace))


def _through_dns(templates: Mapping[str, Any], does_bucket_need_dns: bool) -> Iterator[Check]:
    if does_bucket_need_dns:
        message = "the bundled registry finds its bucket through the cluster's DNS, whose own image it cannot protect"
        fix = "Name its S3 endpoint and its proxy by an address or a full outside name, with dnsPolicy: Default"
        yield Check(_NAME, "warning", message, fix)
    if names := [name for name, each in templates.items() if uses_cluster_dns(each["spec"])]:
        message = (
            f"{some_of(sorted(names))} find registries through the cluster's DNS, whose own image may wait for kuik"
        )
        yield Check(_NAME, "warning", message, "Set dnsPolicy: Default in the chart's values")


async def _through_webhooks(snapshot: ClusterSnapshot, templates: Mapping[str, Any]) -> AsyncIterator[Check]:
    """A webhook in the cluster that denies pods while it is down keeps kuik from starting, and so itself too."""
    labels = dig(await snapshot.find("Namespace", "", snapshot.namespace), "metadata", "labels") or {}
    blocking = {
        hook.name
        for kind in ("mutating", "validating")
        async for body in list_all(
            snapshot.cluster, f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
        )
        for hook in msgspec.json.decode(body, type=Configuration).webhooks
        if hook.name != HOOK_NAME and hook.client_config.service and hook.blocks_pods_while_down
        if any(not hook.why_not_called(labels, each["metadata"]["labels"]) for each in templates.values())
    }
    if blocking:
        message = f"kuik's pods cannot be created while these webhooks are down: {some_of(sorted(blocking))}"
        yield Check(_NAME, "warning", message, f"Leave {snapshot.namespace} out of their namespaceSelector")


async def _through_started_containers(snapshot: ClusterSnapshot, templates: Mapping[str, Any]) -> list[Check]:
    own = filter(None, (reference_or_none(each["spec"]["containers"][0]["image"]) for each in templates.values()))
    staying_up = {image.host for image in (*own, *(await pause_images(snapshot) or ()))}
    staying_up |= {mirror.host for mirror in snapshot.catalog.mirrors}
    return [
        Check(
            _NAME,
            "warning",
            "these would start a container before kuik is up, and may then stay stuck without a pull Secret: "
            + some_of(workloads),
            f"Name {secret} in the imagePullSecrets of their template",
        )
        for secret, workloads in (await half_started_workloads(snapshot, staying_up)).items()
    ]


async def _through_services(
    snapshot: ClusterSnapshot, mirror: Mirror, templates: Mapping[str, Any]
) -> AsyncIterator[Check]:
    if mirror.is_bundled:
        return
    if await is_service(snapshot, split_port(mirror.host)[0]):
        message = f"the destination of {mirror.key} runs in the cluster, and cannot serve its own images"
        yield Check(_NAME, "warning", message, "Give that registry's pods a mirror outside the cluster")
    for proxy in sorted({host for each in templates.values() for host in _proxy_host(each, mirror)}):
        if await is_service(snapshot, proxy):
            message = f"kuik reaches {mirror.host} through the Service {proxy}, whose own image may wait for kuik"
            yield Check(_NAME, "warning", message, f"Add {mirror.host} to NO_PROXY, or use a proxy outside the cluster")


def _proxy_host(template: Mapping[str, Any], mirror: Mirror) -> list[str]:
    """The proxy through which a process reaches a mirror, if its variables name one."""
    variables = {each["name"]: each.get("value", "") for each in template["spec"]["containers"][0].get("env", ())}
    scheme = "http" if mirror.spec.destination.insecure else "https"
    try:
        proxy = Proxies(variables).proxy_for(URL(f"{scheme}://{mirror.host}"))
    except (RegistryError, ValueError):
        return []
    return [proxy.raw_host] if proxy and proxy.raw_host else []


async def is_service(snapshot: ClusterSnapshot, host: str) -> bool:
    name = service_named_by(host, snapshot.namespace)
    service = await snapshot.find("Service", name.namespace, name.service) if name and name.is_likely else None
    return service is not None and dig(service, "spec", "type") != "ExternalName"
