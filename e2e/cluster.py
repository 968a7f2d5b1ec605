"""The cluster under test, through kubectl and Helm."""

import contextlib
import itertools
import json
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import requests

from kuik.cli.demo.processes import free_port, is_listening, wait_until
from kuik.resources.copies import RECORDS_PATH
from tests.support import objects
from tests.support.lab import path_of
from tests.support.programs import program
from tests.support.registries import Distribution

CHART = Path(__file__).parents[1] / "charts/kube-image-keeper"
RELEASE, NAMESPACE = "kube-image-keeper", "kuik-system"
PACE = {
    "registries": {"default": {"copy": {"interval": "5s"}}},
    "webhook": {"availabilityCheck": {"activeCheckCache": {"ttl": "1s"}}},
}
UNTIL_STOPPED = "until [ -e /stop ]; do /busybox sleep 1; done"
_numbers = itertools.count()


def until(condition, timeout=180, pause=0.5):
    return wait_until(f"line {condition.__code__.co_firstlineno} holds", condition, timeout, pause=pause)


def record_of(cluster, origin):
    return next((each for each in cluster.records() if each.get("origin") == origin), {})


def container_of(cluster, pod):
    return cluster.status(pod).get("containerStatuses", [{}])[0]


def always_pulling(pod):
    pod["spec"]["containers"][0]["imagePullPolicy"] = "Always"
    return pod


class Cluster:
    def __init__(self, sandbox):
        self.sandbox, self.address, self.port = sandbox, os.environ["E2E_ADDRESS"], free_port()
        sandbox.start("proxy", "kubectl", "proxy", f"--port={self.port}").wait_until(
            "listens", lambda: is_listening(self.port)
        )
        self.http = requests.Session()
        self.http.trust_env = False
        self.namespace = "default"

    def request(self, method, path, body=None):
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        answer = self.http.request(method, f"http://127.0.0.1:{self.port}{path}", json=body, headers=headers)
        assert answer.ok or answer.status_code == 404, answer.text
        return answer.json() if answer.ok else None

    def kubectl(self, *arguments):
        return self.sandbox.run("kubectl", *arguments)

    def kuik(self, *arguments):
        return subprocess.run([sys.executable, "-m", "kuik", *arguments], capture_output=True, text=True, timeout=170)

    def create(self, *items):
        return [self.request("POST", path_of(item), item) for item in items][-1]

    def get(self, item):
        return self.request("GET", f"{path_of(item)}/{item['metadata']['name']}")

    def delete(self, item):
        self.request("DELETE", f"{path_of(item)}/{item['metadata']['name']}")

    def status(self, item):
        return self.get(item).get("status", {})

    def new_namespace(self, name, **labels):
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        until(lambda: self.request("GET", f"/api/v1/namespaces/{name}/serviceaccounts/default"))
        return name

    def helm(self, *arguments, version=4):
        return self.sandbox.run(program(f"helm@{version}"), "-n", NAMESPACE, *arguments)

    def install(self, chart=CHART, version=4, wait=True, **values):
        base = {
            "image": {"repository": os.environ["E2E_IMAGE"], "tag": "1"},
            "config": PACE,
            "webhook": {"shutdownDelaySeconds": 5},
        }
        file = self.sandbox.write("values.json", json.dumps(base | values))
        self.helm("upgrade", "--install", RELEASE, chart, "-f", file, version=version)
        if wait:
            self.await_rollout()

    def uninstall(self):
        self.helm("uninstall", RELEASE, "--ignore-not-found")
        until(lambda: not self.own_pods())

    def run_on_node(self, variable, node):
        """Runs the command of an environment variable, with the node's name for the word NODE."""
        subprocess.run([node if word == "NODE" else word for word in shlex.split(os.environ[variable])], check=True)

    def pods(self, fields=""):
        return self.request("GET", f"/api/v1/namespaces/{self.namespace}/pods?fieldSelector={fields}")["items"]

    def node_names(self):
        return [each["metadata"]["name"] for each in self.request("GET", "/api/v1/nodes")["items"]]

    def records(self):
        return (self.request("GET", RECORDS_PATH) or {}).get("items", ())

    def lease(self):
        path = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/reconciler.kuik.enix.io"
        return self.request("GET", path)["spec"]

    def leader(self):
        """The reconciler's pod that holds the Lease."""
        return self.lease().get("holderIdentity", "").partition("_")[0]

    def own_pods(self, component=""):
        selector = f"app.kubernetes.io/component={component}" if component else ""
        return self.request("GET", f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector={selector}")["items"]

    def await_rollout(self):
        """Until every replica is the new one and ready, and the API server calls the webhook."""
        self.kubectl("-n", NAMESPACE, "rollout", "status", "deployment,daemonset,statefulset", "--timeout=170s")
        until(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in self.own_pods()))
        canary = self.pod("UPPER", records={objects.REWRITES: "junk"})
        until(
            lambda: (
                not self.own_pods("webhook")
                or "annotations" not in self.request("POST", f"{path_of(canary)}?dryRun=All", canary)["metadata"]
            )
        )

    @property
    def cluster_id(self):
        return self.request("GET", f"/api/v1/namespaces/{NAMESPACE}/configmaps/kuik-cluster-id")["data"]["clusterID"]

    def registry(self, **options):
        registry = Distribution(self.sandbox, address=self.address, **options)
        self.let_nodes_reach(registry.host, options.get("ca"))
        return registry

    def let_nodes_reach(self, host, ca=None, at=None):
        """`at` is the server that stands in for the host."""
        folder = Path(os.environ["E2E_CERTS_DIR"], host)
        folder.mkdir(exist_ok=True)
        url = f"http://{at or host}"
        if ca:
            (folder / "ca.crt").write_text(ca.certificate)
        else:
            (folder / "hosts.toml").write_text(f'server = "{url}"\n[host."{url}"]\n')

    def mirror(self, registry, **more):
        """For the pods of this test alone."""
        here = objects.selector(**{"kubernetes.io/metadata.name": self.namespace})
        return objects.mirror(path=f"{registry.host}/m", namespaceSelector=here, **more)

    def pod(self, *images, **more):
        return objects.pod(
            *images, name=f"pod-{next(_numbers)}", namespace=self.namespace, terminationGracePeriodSeconds=0, **more
        )

    def waiting_pod(self, image, **more):
        """It stays Pending, so a mirror wants its image and no node pulls it."""
        return self.pod(image, nodeSelector={"no-such": "node"}, **more)

    def image_for(self, image):
        trial = self.pod(image)
        return self.request("POST", f"{path_of(trial)}?dryRun=All", trial)["spec"]["containers"][0]["image"]

    def run(self, pod):
        """Returns its image, once the kubelet has pulled that and the container runs."""
        image = self.create(pod)["spec"]["containers"][0]["image"]
        until(lambda: self.status(pod).get("phase") == "Running")
        about = f"reason=Pulled,involvedObject.name={pod['metadata']['name']}"
        events = f"/api/v1/namespaces/{self.namespace}/events?fieldSelector={about}"
        assert (
            f'Successfully pulled image "{image}"' in until(lambda: self.request("GET", events)["items"])[0]["message"]
        )
        return image

    def await_copies(self, mirror, count=1):
        until(lambda: self.status(mirror).get("images", {}).get("copy", {}).get("available") == count)

    @contextlib.contextmanager
    def stream_of_pods(self, image):
        """Admissions follow each other while the block runs. Gives the list of the images that they got."""
        got, done = [], threading.Event()

        def admit():
            while not done.wait(0.03):
                try:
                    got.append(self.image_for(image))
                except Exception as error:
                    got.append(repr(error))

        thread = threading.Thread(target=admit)
        thread.start()
        try:
            yield got
        finally:
            done.set()
            thread.join()

    def remove_resources(self):
        for kind in ("imagealternatives", "imagemirrors", "imagemonitors", "imagecopies"):
            path = f"/apis/kuik.enix.io/v1alpha1/{kind}"
            for item in (self.request("GET", path) or {}).get("items", ()):
                self.request("DELETE", f"{path}/{item['metadata']['name']}")
                self.request("PATCH", f"{path}/{item['metadata']['name']}", {"metadata": {"finalizers": None}})
