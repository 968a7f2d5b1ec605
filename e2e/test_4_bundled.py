"""One `helm install` protects a cluster: no resource, no login, and no change on the nodes."""

import json
import os

import pytest

from e2e import bundled, layers
from e2e.bundled import CLAIM, HOST
from e2e.cluster import CHART, NAMESPACE, RELEASE, UNTIL_STOPPED, always_pulling, container_of, record_of, until
from kuik.cli.demo.programs import SandboxError
from tests.support.bundled import S3_LOGIN, SECRET, Seaweed
from tests.support.objects import conditions, mirror, pull_secret, secret, workload
from tests.support.registries import TEAM_PASSWORD

pytestmark = pytest.mark.skipif("E2E_REPLACE_NODE" not in os.environ, reason="no node can be replaced here")
BUNDLED = mirror("bundled")
QUICK = ("availability=none", "webhook.shutdownDelaySeconds=0")


def failures(cluster):
    checks = json.loads(cluster.kuik("doctor", "-o", "json").stdout)["checks"]
    return {each["name"]: each for each in checks if each["state"] == "failed"}


def on_node(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def waiting_reason(cluster, pod):
    return container_of(cluster, pod).get("state", {}).get("waiting", {}).get("reason")


def assert_refused(cluster, namespace, image):
    """It is asked for from the registry, though the node has it, and with the namespace's own login."""
    pod = cluster.pod(image, secrets=["kuik-inject-imagemirror-bundled"])
    pod["metadata"]["namespace"] = namespace
    cluster.create(always_pulling(pod))
    until(lambda: waiting_reason(cluster, pod) in ("ErrImagePull", "ImagePullBackOff"))
    cluster.delete(pod)


def test_one_install_protects_what_runs_and_a_rebuilt_cluster_needs_only_the_volume(bare):
    cluster = bare
    open_origin, closed_origin = cluster.registry(), cluster.registry(htpasswd=True, password=TEAM_PASSWORD)
    public, private = (f"{each.host}/app:1" for each in (open_origin, closed_origin))
    for origin in (open_origin, closed_origin):
        origin.remote.push("app:1", layers.sleeper())
    cluster.create(pull_secret("own", {closed_origin.host: TEAM_PASSWORD}, cluster.namespace))
    restarted = always_pulling(cluster.pod(public, **on_node(cluster.node_names()[0])))
    restarted["spec"]["containers"][0]["command"] = ["/busybox", "sh", "-c", UNTIL_STOPPED]
    cluster.run(restarted)
    cluster.run(cluster.pod(private, secrets=["own"]))
    stranger = cluster.new_namespace(f"{cluster.namespace}-stranger")
    folder = bundled.new_folder()
    bundled.offer_volume(cluster, folder)
    bundled.set_pod_security(cluster, "privileged")

    bundled.helm_install(cluster)
    assert cluster.kuik("doctor", "--wait=2m").returncode == 0
    until(lambda: record_of(cluster, public).get("protected") and record_of(cluster, private).get("protected"))
    cluster.await_rollout()
    until(lambda: record_of(cluster, f"{os.environ['E2E_IMAGE']}:1").get("reason") == "NeededToStart")
    # This goes through a port-forward.
    verified = json.loads(cluster.kuik("status", "--verify", "-o", "json").stdout)
    assert {each["image"] for each in verified["exposed"]}.isdisjoint({public, private})
    assert verified["storage"]["freeBytes"] > 0
    with pytest.raises(SandboxError, match="cannot change"):
        cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--set=bundledRegistry.port=30040")
    serving = cluster.own_pods("registry")[0]["metadata"]["uid"]
    with pytest.raises(SandboxError, match="pre-upgrade"):
        cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--set=image.tag=missing", "--timeout=5s")
    cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--set-string=image.tag=1")
    assert cluster.own_pods("registry")[0]["metadata"]["uid"] == serving
    with pytest.raises(SandboxError, match="bundled registry"):
        cluster.kubectl("create", "service", "nodeport", "thief", "--tcp=80", "--node-port=30039")

    open_origin.child.stop()
    closed_origin.child.stop()
    # This pod is older than kuik, so it names no pull Secret.
    cluster.kubectl("-n", cluster.namespace, "exec", restarted["metadata"]["name"], "--", "/busybox", "touch", "/stop")
    until(lambda: (each := container_of(cluster, restarted))["restartCount"] and "running" in each["state"])
    assert cluster.get(restarted)["spec"]["containers"][0]["image"].startswith(HOST)
    cold = cluster.node_names()[-1]
    bundled.replace_node(cluster, cold)
    until(lambda: cluster.image_for(public).startswith(HOST))
    assert cluster.run(cluster.pod(public, **on_node(cold))).startswith(HOST)
    copy = cluster.run(cluster.pod(private, secrets=["own"], **on_node(cold)))
    assert copy.startswith(HOST)
    assert_refused(cluster, stranger, copy)

    cluster.uninstall()
    assert cluster.kubectl("-n", NAMESPACE, "get", "pvc", CLAIM, "-o=jsonpath={.status.phase}") == "Bound"
    cluster.remove_resources()
    cluster.delete(SECRET)
    cluster.kubectl("-n", NAMESPACE, "delete", "configmap", "kuik-cluster-id")
    cluster.request("DELETE", f"/api/v1/namespaces/{cluster.namespace}/pods")
    bundled.helm_install(cluster, *QUICK)
    bundled.replace_node(cluster, cold)
    until(lambda: cluster.image_for(public).startswith(HOST))
    rebuilt_copy = cluster.run(cluster.pod(private, **on_node(cold)))
    assert rebuilt_copy.endswith(cluster.cluster_id)
    assert rebuilt_copy != copy
    until(lambda: record_of(cluster, private).get("protected"))
    assert_refused(cluster, stranger, rebuilt_copy)


def test_nothing_is_called_protected_until_every_node_can_pull(bare):
    cluster = bare
    origin = cluster.registry()
    image, of_network = (f"{origin.host}/{name}:1" for name in ("app", "cni"))
    for name in ("app", "cni"):
        origin.remote.push(f"{name}:1", layers.sleeper())
    network = workload("DaemonSet", of_network, namespace=cluster.namespace, terminationGracePeriodSeconds=0)
    network["spec"]["template"]["spec"]["volumes"] = [{"name": "cni", "hostPath": {"path": "/etc/cni/net.d"}}]
    network["spec"]["template"]["spec"]["schedulerName"] = "none"
    cluster.create(cluster.waiting_pod(image), network)

    notes = bundled.helm_install(cluster, *QUICK)
    assert "The Pod Security level of kuik-system is restricted" in notes
    assert "No default StorageClass" in notes
    until(lambda: failures(cluster).keys() == {"bundled storage", "bundled forwarders"})
    assert "storage.className" in failures(cluster)["bundled storage"]["fix"]

    bundled.offer_volume(cluster, bundled.new_folder())
    until(lambda: record_of(cluster, image).get("reason") == "DestinationDown")
    until(lambda: conditions(cluster.status(BUNDLED)).get("Ready") == "NodesCannotPull")
    assert cluster.kuik("status").returncode == 1
    (refusal,) = failures(cluster).values()
    assert "enforce=privileged" in refusal["fix"]

    bundled.set_pod_security(cluster, "privileged")
    # The DaemonSet's controller would back off for a while.
    cluster.kubectl("-n", NAMESPACE, "rollout", "restart", "daemonset")
    until(lambda: record_of(cluster, image).get("protected"))
    until(lambda: record_of(cluster, of_network).get("reason") == "NeededToStart")


def test_on_s3_a_node_pulls_while_the_writer_is_down(bare):
    cluster = bare
    bucket = Seaweed(cluster.sandbox, cluster.address)
    origin = cluster.registry()
    image = f"{origin.host}/app:1"
    origin.remote.push("app:1", layers.sleeper())
    login = secret("bucket", S3_LOGIN)
    cluster.create(login, cluster.waiting_pod(image))
    bundled.set_pod_security(cluster, "privileged")
    settings = (f"s3.endpoint={bucket.url}", "s3.bucket=images", "s3.secretRef.name=bucket", "replicas=2")
    bundled.helm_install(cluster, *QUICK, *(f"bundledRegistry.{each}" for each in settings))
    until(lambda: record_of(cluster, image).get("protected"))
    cluster.await_rollout()

    origin.child.stop()
    # Without its login, the writer's next pod cannot start.
    cluster.delete(login)
    cluster.kubectl("-n", NAMESPACE, "delete", "pod", f"{RELEASE}-registry-0")
    until(lambda: cluster.image_for(image).startswith(HOST))
    assert cluster.run(cluster.pod(image)).startswith(HOST)
    cluster.create(login)
    cluster.await_rollout()
    cluster.delete(login)
    bucket.child.stop()
