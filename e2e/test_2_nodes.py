"""What only a cluster with several nodes, Services and DNS shows."""

import contextlib
import os

import pytest

from e2e import layers
from e2e.cluster import until
from tests.support.objects import conditions


def test_a_mirror_works_behind_a_service_name(cluster):
    origin, destination = cluster.registry(), cluster.registry()
    metadata = {"name": "registry", "labels": {"kubernetes.io/service-name": "registry"}}
    service = {"metadata": metadata, "spec": {"ports": [{"port": 5000}]}}
    endpoints = {
        "metadata": metadata,
        "addressType": "IPv4",
        "endpoints": [{"addresses": [destination.address]}],
        "ports": [{"port": destination.port}],
    }
    cluster.request("POST", f"/api/v1/namespaces/{cluster.namespace}/services", service)
    cluster.request("POST", f"/apis/discovery.k8s.io/v1/namespaces/{cluster.namespace}/endpointslices", endpoints)
    # The cluster has no DNS.
    host = f"registry.{cluster.namespace}.svc:5000"
    cluster.let_nodes_reach(host, at=destination.host)
    image = f"{origin.host}/app:1"
    origin.remote.push("app:1", layers.sleeper())
    resource = cluster.mirror(destination, destination={"path": f"{host}/m", "insecure": True})
    cluster.create(resource, cluster.waiting_pod(image))
    cluster.await_copies(resource)
    origin.child.stop()
    until(lambda: cluster.image_for(image).startswith(host))
    assert cluster.run(cluster.pod(image)).startswith(host)


@contextlib.contextmanager
def lost(cluster, node):
    cluster.run_on_node("E2E_LOSE_NODE", node)
    try:
        yield
    finally:
        cluster.run_on_node("E2E_REGAIN_NODE", node)
        cluster.kubectl("wait", "--for=condition=Ready", f"node/{node}", "--timeout=120s")


def test_pods_start_and_images_are_copied_after_the_leaders_node_is_lost(cluster, outage):
    if "E2E_LOSE_NODE" not in os.environ or len(cluster.request("GET", "/api/v1/nodes")["items"]) < 2:
        pytest.skip("this cluster has no node to lose")
    image, rerouted = outage
    cluster.install(availability="node")
    for component in ("webhook", "reconciler", "secret-syncer"):
        assert len({pod["spec"]["nodeName"] for pod in cluster.own_pods(component)}) == 2
    nodes = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in cluster.own_pods("reconciler")}
    node = until(lambda: nodes.get(cluster.leader()))
    origin, destination = cluster.registry(), cluster.registry()
    origin.remote.push("new:1", layers.sleeper())
    resource = cluster.mirror(destination, excludeImages=["**/app"])

    def has_one_webhook():
        return sum(conditions_of(pod).get("Ready") == "True" for pod in cluster.own_pods("webhook")) == 1

    with lost(cluster, node):
        with cluster.stream_of_pods(image) as before_it_is_noticed:
            until(has_one_webhook)
        # Until Kubernetes notices, a call to the lost replica times out, and its pod is admitted unchanged.
        assert set(before_it_is_noticed) <= {image, rerouted}
        until(lambda: all(cluster.image_for(image) == rerouted for _ in range(10)))
        with cluster.stream_of_pods(image) as afterwards:
            cluster.create(resource, cluster.waiting_pod(f"{origin.host}/new:1"))
            cluster.await_copies(resource)
            assert cluster.run(cluster.pod(image)) == rerouted
        assert set(afterwards) == {rerouted}
        assert nodes[cluster.leader()] != node
    cluster.install()
    assert conditions(cluster.status(resource))["Ready"] == "IsReady"


def conditions_of(pod):
    return {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
