"""Kubernetes objects, as short as a test can say them."""

import base64
import json

from prometheus_client import REGISTRY

from kuik.config.loading import parse_config
from kuik.images.naming import record_name
from kuik.resources.kinds import API_VERSION, KINDS
from kuik.resources.model import read_resource
from kuik.routing.catalog import Catalog

CLUSTER_ID = "test-1"
DIGEST = "sha256:" + "a" * 64
REWRITES, CONCEDED, NO_ALTERNATIVES = (
    f"kuik.enix.io/{name}" for name in ("rewrites", "conceded-rewrites", "no-alternatives")
)


def resource(kind, name, spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def mirror(name="prod", path="mirror.test/m", destination=None, **spec):
    return resource("ImageMirror", name, {"destination": {"path": path} | (destination or {})} | spec)


def sharing_mirror(*arguments, **spec):
    """A mirror that copies private images, for tests of the logins that read them."""
    return mirror(*arguments, privateImages="Share", **spec)


def alternative(*entries, name="alt", **spec):
    entries = [{"repositoryGroup": entry} if isinstance(entry, str) else entry for entry in entries]
    return resource("ImageAlternative", name, {"alternatives": entries} | spec)


def monitor(name="all", **spec):
    return resource("ImageMonitor", name, spec)


def auth(name, **more):
    return {"auth": {"secretRef": {"name": name}} | more}


def attached(name, **more):
    """A `destination.pull` whose Secret every selected pod gets."""
    return auth(name, **more) | {"attachToAllPods": True}


def selector(**labels):
    return {"matchLabels": labels}


def kind_of(item):
    return next(kind for kind in KINDS if kind.name == item["kind"])


def read(item):
    return read_resource(kind_of(item), json.dumps(item).encode())


def catalog(*items):
    return Catalog([read(item).policy for item in items], CLUSTER_ID)


def config(text=""):
    return parse_config(text.encode(), "config.yaml")


def pod(*images, name="p", namespace="default", labels=None, records=None, secrets=(), **spec):
    """Its containers are c0, c1 and so on."""
    metadata = {"name": name, "namespace": namespace}
    if labels:
        metadata["labels"] = labels
    if records:
        metadata["annotations"] = {key: json.dumps(value) for key, value in records.items()}
    if secrets:
        spec["imagePullSecrets"] = [{"name": secret} for secret in secrets]
    containers = [
        {"name": f"c{i}", "image": image, "imagePullPolicy": "IfNotPresent"} for i, image in enumerate(images)
    ]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers} | spec}


def node(name, architecture):
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": architecture}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}


def rewrite(origin, to, by="ImageMirror/prod", policy="OnFailure"):
    return {"by": by, "origin": origin, "rewrittenTo": to, "policy": policy}


def rewritten_pod(origin, to, by="ImageMirror/prod", policy="OnFailure", **more):
    return pod(to, records={REWRITES: {"c0": rewrite(origin, to, by, policy)}}, **more)


def b64(text):
    return base64.b64encode(text.encode()).decode()


def basic(password, user="reader"):
    return "Basic " + b64(f"{user}:{password}")


def secret(name, data, namespace="kuik-system", type="Opaque"):
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "type": type,
        "data": {key: b64(value) for key, value in data.items()},
    }


def docker_config(passwords):
    return json.dumps({"auths": {key: {"username": "reader", "password": value} for key, value in passwords.items()}})


def pull_secret(name, passwords, namespace="kuik-system"):
    return secret(name, {".dockerconfigjson": docker_config(passwords)}, namespace, "kubernetes.io/dockerconfigjson")


def sample(series, /, **labels):
    return REGISTRY.get_sample_value(series, labels)


def conditions(status):
    return {each["type"]: each["reason"] for each in status.get("conditions", ())}


def workload(kind, *images, name="web", namespace="default", **more):
    """A Deployment, StatefulSet, DaemonSet, Job or CronJob."""
    template = {"metadata": {"labels": {"app": name}}, "spec": pod(*images, **more)["spec"]}
    spec = {"selector": selector(app=name), "template": template}
    if kind.endswith("Job"):
        spec = {"template": template | {"spec": template["spec"] | {"restartPolicy": "Never"}}}
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 * *", "jobTemplate": {"spec": spec}}
    group = "batch" if kind.endswith("Job") else "apps"
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def copy_of(origin, mirror_path):
    host, _, name = origin.partition("/")
    return f"{mirror_path}/{host.replace(':', '_')}/{name}_{CLUSTER_ID}"


def running(item, digest, started="2026-01-01T00:00:00Z", **status):
    """The pod with the status that a kubelet gives it once each of its containers runs `digest`."""
    statuses = [
        {
            "name": each["name"],
            "image": each["image"],
            "imageID": f"{each['image'].partition('@')[0].rpartition(':')[0]}@{digest}",
            "state": {"running": {"startedAt": started}},
        }
        | status
        for each in item["spec"]["containers"]
    ]
    return item | {"status": {"phase": "Running", "containerStatuses": statuses}}


def failing_to_pull(item, message="failed to pull"):
    state = {"waiting": {"reason": "ErrImagePull", "message": message}}
    statuses = [{"name": each["name"], "image": each["image"], "state": state} for each in item["spec"]["containers"]]
    return item | {"status": {"phase": "Pending", "containerStatuses": statuses}}


def record(copy, origin, verdict=None, **fields):
    """An ImageCopy of the mirror `prod`."""
    entry = {"mirror": "prod", "origin": origin, "verdict": verdict or {}}
    item = {"apiVersion": API_VERSION, "kind": "ImageCopy", "metadata": {"name": record_name(copy)}}
    return item | {"copy": copy, "origin": origin, "mirrors": [entry]} | fields
