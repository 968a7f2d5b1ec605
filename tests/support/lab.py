"""A real API server with kuik's real processes."""

import itertools
import json
import signal

from prometheus_client.parser import text_string_to_metric_families

from kuik.cli.demo.control_plane import ControlPlane
from kuik.cli.demo.kuik_processes import KuikProcess, register_webhook, webhook_flags
from kuik.cli.demo.processes import fetch, free_port, wait_until
from kuik.cluster.api import ApiError
from kuik.cluster.hooks import CONFIGURATIONS
from kuik.resources.copies import RECORDS_PATH
from kuik.resources.kinds import KINDS
from tests.support import objects
from tests.support.commands import kuik

FAST = """\
registries: {default: {copy: {interval: 5s}, check: {interval: 5s}}}
mirror: {destinationScan: {interval: 5s}}
webhook: {availabilityCheck: {timeout: 4s, activeCheckCache: {ttl: 200ms}}}
"""
RBAC = "/apis/rbac.authorization.k8s.io/v1"
_numbers = itertools.count()


def path_of(item):
    if item["kind"] == "ImageCopy":
        return RECORDS_PATH
    if item["kind"].startswith("Image"):
        return objects.kind_of(item).api_path
    if item["kind"] == "Node":
        return "/api/v1/nodes"
    group = f"apis/{item['apiVersion']}" if "/" in item.get("apiVersion", "") else "api/v1"
    return f"/{group}/namespaces/{item['metadata']['namespace']}/{item['kind'].lower()}s"


def until(condition, timeout=120):
    return wait_until(f"line {condition.__code__.co_firstlineno} holds", condition, timeout, pause=0.1)


def metric(process, series, /, **labels):
    families = text_string_to_metric_families(fetch(process.metrics_url))
    values = [
        each.value
        for family in families
        for each in family.samples
        if each.name == series and labels.items() <= each.labels.items()
    ]
    return sum(values) if values else None


def logs(process):
    return [json.loads(line) for line in process.child.log.read_text().splitlines()]


class Lab(ControlPlane):
    def __init__(self, sandbox, crds=True):
        super().__init__(sandbox)
        if crds:
            self.install_crds()
        self.namespace("kuik-system")
        self.config = sandbox.write(f"config-{self.port}.yaml", FAST)
        self.processes = []

    def namespace(self, name=None, **labels):
        name = name or f"space-{next(_numbers)}"
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        return name

    def create(self, item):
        return self.request("POST", path_of(item), item)

    def replace(self, item):
        return self.request("PATCH", f"{path_of(item)}/{item['metadata']['name']}", item)

    def get(self, item):
        try:
            return self.request("GET", f"{path_of(item)}/{item['metadata']['name']}")
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def delete(self, item):
        self.request("DELETE", f"{path_of(item)}/{item['metadata']['name']}")

    def status(self, item):
        return self.get(item).get("status", {})

    def records(self):
        return self.request("GET", RECORDS_PATH)["items"]

    def events(self, reason):
        return [
            each for each in self.request("GET", "/apis/events.k8s.io/v1/events")["items"] if each["reason"] == reason
        ]

    def image_for(self, image, **more):
        trial = objects.pod(image, name="trial", **more)
        return self.request("POST", f"{path_of(trial)}?dryRun=All", trial)["spec"]["containers"][0]["image"]

    @property
    def cluster_id(self):
        return self.request("GET", "/api/v1/namespaces/kuik-system/configmaps/kuik-cluster-id")["data"]["clusterID"]

    def spawn(self, command, *flags, kubeconfig=None, environment=None):
        flags = (f"--config={self.config}", "--log-level=debug", *flags)
        process = KuikProcess(
            self.sandbox, command, kubeconfig or self.kubeconfig, *flags, environment=environment or {}
        )
        self.processes.append(process)
        return process

    def reconciler(self, *flags, **options):
        return self.spawn("reconciler", *flags, **options).wait_until_ready()

    def spawn_webhook(self, *flags, **options):
        self.webhook_port, self.webhook_certificates = free_port(), self.write_certificates(f"webhook-{next(_numbers)}")
        return self.spawn("webhook", *webhook_flags(self.webhook_certificates, self.webhook_port), *flags, **options)

    def webhook(self, *flags, **options):
        process = self.spawn_webhook(*flags, **options).wait_until_ready()
        register_webhook(self, self.webhook_port)
        return process

    def choose_id(self, value=objects.CLUSTER_ID, **more):
        self.create(
            {
                "kind": "ConfigMap",
                "metadata": {"name": "kuik-cluster-id", "namespace": "kuik-system"},
                "data": {"clusterID": value} | more,
            }
        )

    def run(self, command, *arguments, kubeconfig=None, **options):
        """A user command."""
        flags = (f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--config={self.config}")
        return kuik(command, *flags, *arguments, **options)

    def token_for(self, account, namespace="kuik-system"):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        if not self.answers(f"{path}/{account}"):
            self.request("POST", path, {"metadata": {"name": account}})
        return self.request("POST", f"{path}/{account}/token", {"spec": {}})["status"]["token"]

    def grant(self, account, rules, namespace=None):
        name, kind = f"grant-{next(_numbers)}", "Role" if namespace else "ClusterRole"
        base = f"{RBAC}/namespaces/{namespace}/role" if namespace else f"{RBAC}/clusterrole"
        rules = [
            {"apiGroups": ["*"], "resources": resources.split(), "verbs": verbs.split()}
            for resources, verbs in rules.items()
        ]
        self.request("POST", f"{base}s", {"metadata": {"name": name}, "rules": rules})
        subject = {"kind": "ServiceAccount", "name": account, "namespace": "kuik-system"}
        self.request(
            "POST",
            f"{base}bindings",
            {"metadata": {"name": name}, "roleRef": {"kind": kind, "name": name}, "subjects": [subject]},
        )

    def reset(self):
        for process in self.processes:
            process.child.stop(signal.SIGKILL)
        self.processes.clear()
        self.config.write_text(FAST)
        for kind in KINDS:
            for item in self.request("GET", kind.api_path)["items"]:
                self.request("PATCH", f"{kind.api_path}/{item['metadata']['name']}", {"metadata": {"finalizers": None}})
            self.request("DELETE", kind.api_path)
        self.request("DELETE", RECORDS_PATH)
        self.request("DELETE", CONFIGURATIONS)
        self.request("DELETE", "/api/v1/nodes")
        for item in self.request("GET", "/api/v1/namespaces")["items"]:
            name = item["metadata"]["name"]
            for plural in ("pods", "secrets", "events", "configmaps") if not name.startswith("kube-") else ():
                # No kubelet would end the grace period of a pod that has a node.
                self.request("DELETE", f"/api/v1/namespaces/{name}/{plural}?gracePeriodSeconds=0")
        self.request("DELETE", "/api/v1/namespaces/kube-system/events")
        self.request("DELETE", "/apis/coordination.k8s.io/v1/namespaces/kuik-system/leases")
