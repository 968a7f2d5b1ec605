"""kuik's real processes, started with the flags that a user would give."""

import base64
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from kuik.cli.demo.control_plane import ControlPlane
from kuik.cli.demo.processes import LOOPBACK, Sandbox, fetch, free_port, wait_until
from kuik.cluster.hooks import CONFIGURATIONS, HOOK_NAME
from kuik.routing.records import REWRITES


class KuikProcess:
    """Starts one of kuik's processes in a sandbox, with health and metrics on free ports."""

    def __init__(
        self, sandbox: Sandbox, command: str, kubeconfig: Path, *flags: object, environment: Mapping[str, str] = {}
    ) -> None:
        health = f"{LOOPBACK}:{free_port()}"
        metrics = f"{LOOPBACK}:{free_port()}"
        self.health_url = f"http://{health}"
        self.metrics_url = f"http://{metrics}/metrics"
        self.child = sandbox.start(
            command,
            sys.executable,
            *("-m", "kuik", command, f"--kubeconfig={kubeconfig}"),
            *(f"--health-probe-bind-address={health}", f"--metrics-bind-address={metrics}"),
            *flags,
            environment=environment,
        )

    def wait_until_ready(self) -> Self:
        self.child.wait_until("is ready", lambda: fetch(f"{self.health_url}/readyz"))
        return self


def webhook_flags(certificates: Path, port: int) -> list[str]:
    return [f"--webhook-cert-path={certificates}", f"--webhook-bind-address={LOOPBACK}", f"--webhook-port={port}"]


def pod_manifest(name: str, image: str) -> dict[str, Any]:
    return {"metadata": {"name": name}, "spec": {"containers": [{"name": "app", "image": image}]}}


def register_webhook(control_plane: ControlPlane, port: int, is_called: Callable[[], bool] | None = None) -> None:
    """Registers the webhook, and returns once the API server calls it."""
    webhook = {
        "name": HOOK_NAME,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{port}/mutate--v1-pod",
            "caBundle": base64.b64encode(control_plane.ca.certificate.encode()).decode(),
        },
    }
    control_plane.request("POST", CONFIGURATIONS, {"metadata": {"name": "kuik"}, "webhooks": [webhook]})
    wait_until("the webhook is in effect", is_called or partial(_removes_broken_record, control_plane))


def _removes_broken_record(control_plane: ControlPlane) -> bool:
    """Whether the webhook is in effect, going by a dry-run pod with a broken record.

    kuik removes a record that does not decode, and asks no registry about an image that does not parse.
    """
    canary = pod_manifest("canary", "-")
    canary["metadata"]["annotations"] = {REWRITES: "-"}
    admitted = control_plane.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", canary)
    return "annotations" not in admitted["metadata"]
