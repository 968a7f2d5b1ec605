"""The images that the bundled registry cannot protect, since a new node needs them before it can reach that."""

from collections.abc import Collection, Container, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple
from urllib.parse import urlsplit

from kuik.config.schema import BundledRegistry
from kuik.images.reference import Reference
from kuik.images.service_hosts import service_named_by
from kuik.inventory.duties import SYSTEM_NAMESPACE, Duty
from kuik.inventory.live_pods import LivePod
from kuik.resources.bundled_pods import StorePod

_OF_KUIKS_REGISTRY = "a new node needs kuik's image, which is in the same registry, to reach the bundled one"
_OF_NETWORK = "a new node needs it for its network, and so to reach the bundled registry"
_OF_STORAGE = "the bundled registry may need it to reach its storage"


class StartupNeeds(NamedTuple):
    """What must be pulled from elsewhere before the bundled registry serves a node."""

    hosts: frozenset[str] = frozenset()
    """The registries of kuik's own image."""
    images: Mapping[Reference, str] = MappingProxyType({})
    """By origin, each with the reason."""

    def why_needed(self, origin: Reference) -> str:
        """Empty for an image that is not."""
        return _OF_KUIKS_REGISTRY if origin.host in self.hosts else self.images.get(origin, "")


def storage_namespaces(pods: Iterable[LivePod], settings: BundledRegistry, own_namespace: str) -> set[str]:
    """The namespaces of storage that runs in the cluster, such as Longhorn or MinIO."""
    if settings.claim:
        return {pod.namespace for pod in pods if pod.duty is Duty.ATTACHES_VOLUMES} - {SYSTEM_NAMESPACE}
    service = service_named_by(urlsplit(settings.s3_endpoint or "").hostname or "", own_namespace)
    return {service.namespace} if service and service.is_likely else set()


def startup_needs(
    pods: Iterable[LivePod], own_pods: Collection[StorePod], settings: BundledRegistry, of_storage: Container[str]
) -> StartupNeeds:
    """Lists what a new node needs first. `of_storage` is what `storage_namespaces` has found."""
    reasons = {Duty.NETWORK: _OF_NETWORK}
    if settings.claim:
        reasons |= {Duty.MOUNTS_VOLUMES: _OF_STORAGE, Duty.ATTACHES_VOLUMES: _OF_STORAGE}
    elif any(each.uses_cluster_dns for each in own_pods):
        reasons[Duty.DNS] = _OF_STORAGE
    images: dict[Reference, str] = {}
    for pod in pods:
        if reason := (pod.duty and reasons.get(pod.duty)) or (_OF_STORAGE if pod.namespace in of_storage else ""):
            images.update((each.origin, reason) for each in pod.workload.containers if each.origin)
    return StartupNeeds(frozenset(each.image.host for each in own_pods if each.image), images)
