"""The host names that a cluster's DNS has for its Services."""

from typing import NamedTuple


class ServiceName(NamedTuple):
    """The Service that a host name may stand for."""

    namespace: str
    service: str
    pod: str = ""
    """The host name of one pod of a headless Service."""
    is_unambiguous: bool = False
    """No host outside the cluster has such a name, whereas `quay.io` could be the Service `quay` of a namespace."""

    @property
    def is_likely(self) -> bool:
        """False for the form that most outside hosts have too, such as `s3.corp.example`."""
        return self.is_unambiguous or not self.pod


def service_named_by(host: str, own_namespace: str) -> ServiceName | None:
    """Reads a host name without a port as a pod in `own_namespace` would."""
    match host.lower().removesuffix(".").split("."):
        case [service, namespace, "svc", *domain]:
            return ServiceName(namespace, service, "", domain in ([], ["cluster", "local"]))
        case [pod, service, namespace, "svc", *domain]:
            return ServiceName(namespace, service, pod, domain in ([], ["cluster", "local"]))
        case [pod, service, namespace]:
            return ServiceName(namespace, service, pod)
        case [service, namespace]:
            return ServiceName(namespace, service)
        case [service] if service and service != "localhost":
            return ServiceName(own_namespace, service)
    return None
