"""What a cluster gives the bundled registry: a volume, and a namespace that allows its forwarders."""

import os
import tempfile
from pathlib import Path

from e2e.cluster import CHART, NAMESPACE, RELEASE, until

CLAIM = f"{RELEASE}-registry"
HOST = "127.0.0.1:30039"


def new_folder():
    folder = Path(tempfile.mkdtemp(dir=os.environ["E2E_VOLUMES_DIR"]))
    folder.chmod(0o777)
    return folder


def offer_volume(cluster, folder):
    """Does what a StorageClass would."""
    spec = {"capacity": {"storage": "50Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(folder)}}
    cluster.request("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "store"}, "spec": spec})


def remove_volume(cluster):
    cluster.kubectl("-n", NAMESPACE, "delete", "pvc", CLAIM, "--ignore-not-found")
    cluster.kubectl("delete", "pv", "store", "--ignore-not-found")


def set_pod_security(cluster, level):
    cluster.kubectl("label", "namespace", NAMESPACE, "--overwrite", f"pod-security.kubernetes.io/enforce={level}")


def helm_install(cluster, *settings):
    """The one command that users run, with only the image named. Returns the chart's notes."""
    values = (f"image.repository={os.environ['E2E_IMAGE']}", "bundledRegistry.enabled=true", *settings)
    return cluster.helm("install", RELEASE, CHART, "--set-string=image.tag=1", *(f"--set={each}" for each in values))


def replace_node(cluster, name):
    cluster.run_on_node("E2E_REPLACE_NODE", name)
    cluster.kubectl("wait", "--for=condition=Ready", f"node/{name}", "--timeout=120s")
    until(lambda: any(pod["spec"].get("nodeName") == name for pod in cluster.own_pods("forwarder")))
    cluster.await_rollout()
