"""Tells the pods that a node or a volume needs in order to work. No API says so, so this goes by how they are built."""

from enum import Enum, auto

from kuik.resources.pods import Pod
from kuik.resources.templates import dig

SYSTEM_NAMESPACE = "kube-system"
_CNI_FOLDERS = ("/cni/net.d", "/cni/bin")


class Duty(Enum):
    """What a pod does for the cluster."""

    NETWORK = auto()
    """As kube-proxy or a CNI plugin."""
    DNS = auto()
    MOUNTS_VOLUMES = auto()
    ATTACHES_VOLUMES = auto()


def duty_of(pod: Pod, namespace: str) -> Duty | None:
    if (spec := pod.spec) is None:
        return None
    for container in spec.containers or ():
        if container.name and container.name.endswith("csi-attacher"):
            return Duty.ATTACHES_VOLUMES
    if namespace == "openshift-dns" or (namespace == SYSTEM_NAMESPACE and pod.labels.get("k8s-app") == "kube-dns"):
        return Duty.DNS
    if not pod.controller.startswith("DaemonSet/"):
        return None
    folders = [str(dig(each.host_path, "path")).rstrip("/") for each in spec.volumes or () if each.host_path]
    if any(folder.endswith("/plugins_registry") for folder in folders):
        return Duty.MOUNTS_VOLUMES
    is_critical = namespace == SYSTEM_NAMESPACE or spec.priority_class_name == "system-node-critical"
    if (spec.host_network and is_critical) or any(folder.endswith(_CNI_FOLDERS) for folder in folders):
        return Duty.NETWORK
    return None
