"""The processes' metrics, and a Prometheus that evaluates the chart's alerts on them."""

import json

from e2e.cluster import NAMESPACE
from kuik.cli.demo.processes import fetch, free_port
from scripts.alerts import DEFAULT_ALERTS, OPTIONAL_ALERTS
from tests.support.programs import program


def metrics_path(pod):
    return f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['metadata']['name']}:8080/proxy/metrics"


def metrics_of(cluster, component):
    return [fetch(f"http://127.0.0.1:{cluster.port}{metrics_path(pod)}") or "" for pod in cluster.own_pods(component)]


def start_prometheus(cluster):
    """It scrapes each pod through the API server, with the chart's rule files. Returns a way to ask for its alerts."""
    port = free_port()
    targets = [
        {
            "targets": [f"127.0.0.1:{cluster.port}"],
            "labels": {"__metrics_path__": metrics_path(pod), "instance": pod["metadata"]["name"]},
        }
        for pod in cluster.own_pods()
    ]
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(DEFAULT_ALERTS), str(OPTIONAL_ALERTS)],
        "scrape_configs": [{"job_name": "kuik", "static_configs": targets}],
    }
    file = cluster.sandbox.write("prometheus.yaml", json.dumps(settings))
    child = cluster.sandbox.start(
        "prometheus", program("prometheus"), f"--config.file={file}", f"--web.listen-address=127.0.0.1:{port}"
    )
    child.wait_until("is ready", lambda: fetch(f"http://127.0.0.1:{port}/-/ready"))

    def active(name):
        return [
            each
            for each in json.loads(fetch(f"http://127.0.0.1:{port}/api/v1/alerts"))["data"]["alerts"]
            if each["labels"]["alertname"] == name
        ]

    return child, active
