"""The demo: a pod's and a CronJob's images are copied, their registry dies, and the next pod gets the copy."""

import json
import sys
import textwrap
import time
from collections.abc import Callable
from typing import Any

import click
import yaml

from kuik.cli.demo.control_plane import ControlPlane
from kuik.cli.demo.kuik_processes import KuikProcess, pod_manifest, register_webhook, webhook_flags
from kuik.cli.demo.processes import Sandbox, free_port, is_listening, wait_until
from kuik.cli.demo.programs import SandboxError
from kuik.cli.demo.registries import Registry, publish_sample
from kuik.resources.kinds import API_VERSION, MIRROR, MONITOR
from kuik.routing.records import REWRITES

CONFIG = """\
registries:
  default:
    copy: {mode: Adaptive}
    check: {interval: 5s}
webhook:
  availabilityCheck:
    activeCheckCache: {ttl: 1s}
"""
_MIRROR_SETTINGS = {"trackWorkloads": True, "driftPolicy": "FollowPods", "cleanup": {"keepLastCopy": True}}
_PODS = "/api/v1/namespaces/default/pods"


class Steps:
    """Prints the demo's steps, each with the time since the start, and starts none after a signal."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._is_interrupted = False

    def interrupt(self, *_: object) -> None:
        # Python drops an exception that a signal raises inside a finalizer, so the next step raises it again.
        self._is_interrupted = True
        raise KeyboardInterrupt

    def step(self, title: str) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt
        click.secho(f"\n[{time.monotonic() - self._started:4.1f}s] {title}", bold=True)

    def show(self, observation: str) -> None:
        click.echo(textwrap.indent(observation.rstrip(), " " * 8))


class Scenario:
    """Runs the steps of the demo in order, and checks the result of each."""

    def __init__(self, sandbox: Sandbox, output: Steps) -> None:
        self._sandbox = sandbox
        self._output = output

    def run(self) -> ControlPlane:
        """Runs every step. Raises SandboxError at the first one that does not go as expected."""
        self._start_servers()
        self._start_kuik()
        self._create_resources()
        self._create_workloads()
        copy = self._await_copies()
        self._ask("Is the cluster protected?", "status", expected="PROTECTED: every image")
        self._kill_origin()
        self._create_second_pod(copy)
        self._await_monitor()
        self._ask("What would the on-call engineer see?", "status", expected="ON A FALLBACK: 1 pod")
        self._ask("Why did that pod get another image?", "explain", "pod/second", expected=f"Winner: {copy}")
        self._output.step("Bring the origin back, with its images lost")
        self._origin.start()
        self._ask("What does the mirror hold?", "images", expected="LAST COPY")
        return self._cluster

    def _start_servers(self) -> None:
        self._output.step("Start etcd, kube-apiserver and two registries on loopback")
        self._origin = Registry(self._sandbox)
        self._mirror = Registry(self._sandbox)
        self._cluster = ControlPlane(self._sandbox)
        self._sandbox.environment["KUBECONFIG"] = str(self._cluster.kubeconfig)
        self._output.show(f"Kubernetes {self._cluster.request('GET', '/version')['gitVersion']} at {self._cluster.url}")
        self._output.show(f"origin registry: {self._origin.host}\nmirror registry: {self._mirror.host}")

    def _start_kuik(self) -> None:
        self._output.step("Start kuik's reconciler and webhook, with this config")
        self._output.show(CONFIG)
        cluster = self._cluster
        port = free_port()
        cluster.install_crds()
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": "kuik-system"}})
        config = f"--config={self._sandbox.write('config.yaml', CONFIG)}"
        flags = webhook_flags(cluster.write_certificates("webhook"), port)
        reconciler = KuikProcess(self._sandbox, "reconciler", cluster.kubeconfig, config)
        KuikProcess(self._sandbox, "webhook", cluster.kubeconfig, config, *flags).wait_until_ready()
        reconciler.wait_until_ready()
        register_webhook(cluster, port)
        identity = cluster.request("GET", "/api/v1/namespaces/kuik-system/configmaps/kuik-cluster-id")
        self._cluster_id = identity["data"]["clusterID"]
        self._output.show(f"both are ready, and the cluster ID is {self._cluster_id}")

    def _create_resources(self) -> None:
        self._output.step("Create an ImageMirror and an ImageMonitor")
        mirror = {"destination": {"path": f"{self._mirror.host}/mirror"}} | _MIRROR_SETTINGS
        for kind, spec in ((MIRROR, mirror), (MONITOR, {})):
            resource = {"apiVersion": API_VERSION, "kind": kind.name, "metadata": {"name": "demo"}, "spec": spec}
            self._cluster.request("POST", kind.api_path, resource)
            self._output.show("---\n" + yaml.safe_dump(resource, sort_keys=False))

    def _create_workloads(self) -> None:
        self._output.step("Publish two images with oras, and create a pod and a monthly CronJob that use them")
        self._image = f"{self._origin.host}/team/app:1.0"
        report = f"{self._origin.host}/team/report:1.0"
        # oras would go on trying a dead registry for minutes.
        self._origin.child.wait_until("listens", lambda: is_listening(self._origin.port))
        publish_sample(self._sandbox, self._image)
        publish_sample(self._sandbox, report)
        self._digest = self._sandbox.run("crane", "digest", self._image)
        _expect("the first pod keeps its image", self._create_pod("first"), self._image)
        self._cluster.request("POST", "/apis/batch/v1/namespaces/default/cronjobs", _monthly_job("report", report))
        self._output.show(f"cronjob/report asks for {report}, and has no pod")

    def _await_copies(self) -> str:
        """Returns the copy of the pod's image."""
        self._output.step("Wait for the copies, which begin 10 s after the reconciler has started")
        status = self._await_status(
            "both images are copied",
            f"{MIRROR.api_path}/demo",
            lambda status: status.get("images", {}).get("copy", {}).get("available") == 2,
        )
        copy = f"{min(status['repositories'])}:1.0_{self._cluster_id}"
        digest = self._sandbox.run("crane", "digest", copy)
        self._output.show(f"{self._digest}  {self._image}\n{digest}  {copy}")
        _expect("the digests are equal", digest, self._digest)
        return copy

    def _kill_origin(self) -> None:
        self._output.step("Kill the origin registry")
        self._origin.child.stop()
        _expect("the origin is dead", is_listening(self._origin.port), False)
        self._output.show(f"{self._origin.host} refuses connections")

    def _create_second_pod(self, copy: str) -> None:
        self._output.step("Create another pod with the same image")
        dry_run_pod = pod_manifest("second", self._image)
        wait_until(
            "the webhook's cached verdict has expired",
            lambda: _image_of(self._cluster.request("POST", f"{_PODS}?dryRun=All", dry_run_pod)) != self._image,
            timeout=10,
        )
        _expect("the second pod gets the copy", self._create_pod("second"), copy)
        self._output.show("crane validate: " + self._sandbox.run("crane", "validate", "--remote", copy))

    def _await_monitor(self) -> None:
        self._output.step("Wait for the monitor's next check")
        status = self._await_status(
            "the monitor reports the pod's image",
            f"{MONITOR.api_path}/demo",
            lambda status: any(each["ref"] == self._image for each in status.get("unavailableImages", ())),
        )
        self._output.show(yaml.safe_dump({"unavailableImages": status["unavailableImages"]}, width=200))

    def _ask(self, question: str, *arguments: str, expected: str) -> None:
        """Runs one of kuik's commands, and checks that its answer has the expected words."""
        self._output.step(f"{question} kuik {' '.join(arguments)}")
        answer = self._sandbox.run(sys.executable, "-m", "kuik", *arguments)
        self._output.show(answer)
        _expect(f"the answer says {expected!r}", expected in answer, True)

    def _await_status(self, what: str, path: str, is_met: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        def status_if_so() -> dict[str, Any] | None:
            status: dict[str, Any] = self._cluster.request("GET", path).get("status", {})
            return status if is_met(status) else None

        return wait_until(what, status_if_so, pause=0.2)

    def _create_pod(self, name: str) -> str:
        """Shows the pod as the API server stored it, and returns its image."""
        self._cluster.request("POST", _PODS, pod_manifest(name, self._image))
        stored = self._cluster.request("GET", f"{_PODS}/{name}")
        self._output.show(f"pod/{name} asked for {self._image}\npod/{name} is stored with {_image_of(stored)}")
        if record := stored["metadata"].get("annotations", {}).get(REWRITES):
            self._output.show(yaml.safe_dump({REWRITES: json.loads(record)}, width=200))
        return _image_of(stored)


def _monthly_job(name: str, image: str) -> dict[str, Any]:
    template = {"spec": pod_manifest(name, image)["spec"] | {"restartPolicy": "Never"}}
    return {
        "metadata": {"name": name},
        "spec": {"schedule": "@monthly", "jobTemplate": {"spec": {"template": template}}},
    }


def _image_of(pod: dict[str, Any]) -> str:
    return str(pod["spec"]["containers"][0]["image"])


def _expect(claim: str, seen: object, expected: object) -> None:
    if seen != expected:
        raise SandboxError(f"expected that {claim}: wanted {expected}, saw {seen}")
