"""Every node is replaced while the origins are down, and nobody helps. A drill shows beforehand how that would go."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from e2e import bundled, layers
from e2e.cluster import NAMESPACE, until
from kuik.runtime.pki import make_ca
from tests.support import images
from tests.support.objects import auth, mirror, pull_secret, selector, workload
from tests.support.registries import PASSWORD, TEAM_PASSWORD

pytestmark = pytest.mark.skipif("E2E_CLUSTER_DNS" not in os.environ, reason="the suite cannot run this cluster's DNS")
PROMISE = 240
ADAPTIVE = {"registries": {"default": {"copy": {"mode": "Adaptive"}}}}
COREFILE = ".:5353 {\n  kubernetes cluster.local\n  forward . /etc/resolv.conf\n}\n"


def install_with_private_mirror(cluster, **values):
    """Returns the mirror's host, which is a name that only the nodes' DNS knows, with a company's CA and a login."""
    ca = make_ca("company")
    host = f"mirror.test:{cluster.registry(ca=ca, htpasswd=True, names=['mirror.test']).port}"
    cluster.let_nodes_reach(host, ca)
    name = cluster.namespace
    cluster.create(
        pull_secret(name, {host: PASSWORD}),
        {"kind": "ConfigMap", "metadata": {"name": name, "namespace": NAMESPACE}, "data": {"ca.crt": ca.certificate}},
    )
    cluster.install(
        config=ADAPTIVE,
        extraVolumes=[{"name": "company", "configMap": {"name": name}}],
        extraVolumeMounts=[{"name": "company", "mountPath": "/etc/company"}],
        env=[{"name": "SSL_CERT_FILE", "value": "/etc/company/ca.crt"}],
        **values,
    )
    here = selector(**{"kubernetes.io/metadata.name": cluster.namespace})
    logins = {"manage": auth(name), "pull": auth(name)}
    cluster.create(mirror(path=f"{host}/m", destination=logins, namespaceSelector=here))
    return host


def deploy(cluster, kind, image, name, spec=(), container=(), **pod):
    item = workload(kind, image, name=name, namespace=cluster.namespace, terminationGracePeriodSeconds=0, **pod)
    item["spec"].update(spec)
    item["spec"]["template"]["spec"]["containers"][0].update(container)
    cluster.create(item)


def deploy_dns(cluster, origin):
    coredns = images.image(layers.with_program("coredns"), architecture=layers.ARCHITECTURE, entrypoint=["/coredns"])
    origin.remote.push("coredns:1", coredns)
    metadata = {"name": "dns", "namespace": cluster.namespace}
    ports = [{"name": each.lower(), "port": 53, "targetPort": 5353, "protocol": each} for each in ("UDP", "TCP")]
    service = {"clusterIP": os.environ["E2E_CLUSTER_DNS"], "selector": {"app": "dns"}, "ports": ports}
    cluster.create(
        {"kind": "ConfigMap", "metadata": metadata, "data": {"Corefile": COREFILE}},
        {"kind": "Service", "metadata": metadata, "spec": service},
    )
    account = f"--serviceaccount={cluster.namespace}:default"
    cluster.kubectl("create", "clusterrolebinding", cluster.namespace, "--clusterrole=view", account)
    container = {"args": ["-conf=/etc/dns/Corefile"], "volumeMounts": [{"name": "dns", "mountPath": "/etc/dns"}]}
    volumes = [{"name": "dns", "configMap": {"name": "dns"}}]
    image = f"{origin.host}/coredns:1"
    deploy(cluster, "Deployment", image, "dns", {"replicas": 2}, container, dnsPolicy="Default", volumes=volumes)


@pytest.fixture
def origin(bare):
    """The registry of a namespace's workloads, one of each kind. Their pods are ready only while DNS answers."""
    cluster = bare
    origin = cluster.registry()
    deploy_dns(cluster, origin)
    look_up = ["/busybox", "nslookup", "kubernetes.default.svc.cluster.local"]
    needs_dns = {"readinessProbe": {"exec": {"command": look_up}, "periodSeconds": 3, "timeoutSeconds": 3}}
    kinds = {"Deployment": {"replicas": 5}, "StatefulSet": {"replicas": 2}, "DaemonSet": {}, "Job": {}}
    for kind, spec in kinds.items():
        origin.remote.push(f"{kind.lower()}:1", layers.sleeper())
        deploy(cluster, kind, f"{origin.host}/{kind.lower()}:1", kind.lower(), spec, needs_dns)
    cluster.kubectl("-n", cluster.namespace, "create", "pdb", "web", "--selector=app=deployment", "--min-available=4")
    yield origin
    cluster.kubectl("-n", cluster.namespace, "delete", "service", "dns")


def ready_pods(cluster):
    staying = (each for each in cluster.pods() if "deletionTimestamp" not in each["metadata"])
    return [
        each for each in staying if all(c["ready"] for c in each["status"].get("containerStatuses", [{"ready": 0}]))
    ]


def survive_the_worst_day(cluster, origins, count):
    """Returns the images that run afterwards."""
    until(lambda: len(ready_pods(cluster)) == count)
    until(lambda: cluster.kuik("status", "-n", cluster.namespace).returncode == 0)
    before = {each["metadata"]["uid"] for each in cluster.pods()}
    for each in origins:
        each.child.stop()
    started = time.monotonic()
    cluster.run_on_node("E2E_REPLACE_NODE", ",".join(cluster.node_names()))
    until(lambda: len(ready_pods(cluster)) == count, PROMISE - (time.monotonic() - started))
    print(f"{count} pods were ready {time.monotonic() - started:.0f} s after their nodes were lost")
    assert before.isdisjoint(each["metadata"]["uid"] for each in ready_pods(cluster))
    return {each["spec"]["containers"][0]["image"] for each in ready_pods(cluster)}


def evicted(cluster):
    events = f"/api/v1/namespaces/{cluster.namespace}/events?fieldSelector=reason=ImageRescueEvicted"
    return [each["involvedObject"]["name"] for each in cluster.request("GET", events)["items"]]


def test_with_a_private_mirror_that_is_known_by_name(cluster, origin):
    host = install_with_private_mirror(cluster)
    count = 10 + len(cluster.node_names())
    running = survive_the_worst_day(cluster, [origin], count)
    assert all(image.startswith(f"{host}/") for image in running)
    assert 0 < len(evicted(cluster)) <= 2 * count


def test_with_the_bundled_registry(cluster, origin):
    closed = cluster.registry(htpasswd=True, password=TEAM_PASSWORD)
    closed.remote.push("private:1", layers.sleeper())
    cluster.create(pull_secret("own", {closed.host: TEAM_PASSWORD}, cluster.namespace))
    deploy(cluster, "Deployment", f"{closed.host}/private:1", "private", {"replicas": 2}, secrets=["own"])
    bundled.offer_volume(cluster, bundled.new_folder())
    bundled.set_pod_security(cluster, "privileged")
    bundled.helm_install(cluster)
    running = survive_the_worst_day(cluster, [origin, closed], 12 + len(cluster.node_names()))
    assert all(image.startswith(f"{bundled.HOST}/") for image in running)
    # A public image needs no Secret, so its pods are moved in place.
    assert all(name.startswith("private-") for name in evicted(cluster))
    until(lambda: cluster.kuik("status", "-n", cluster.namespace).returncode == 0)
    assert cluster.kuik("drill", "deploy/private", "-n", cluster.namespace).returncode == 0


def test_a_drill_fails_on_a_node_that_does_not_trust_the_mirror(cluster):
    def drill():
        ran = cluster.kuik("drill", "-n", cluster.namespace, "-o", "json")
        print(ran.stdout, ran.stderr)
        return ran.returncode, {each["node"]: each for each in json.loads(ran.stdout)["pulls"]}

    def login_is_there():
        path = f"/api/v1/namespaces/{cluster.namespace}/secrets/kuik-inject-imagemirror-prod"
        return cluster.request("GET", path)["data"][".dockerconfigjson"] != "eyJhdXRocyI6e319"

    host = install_with_private_mirror(cluster, webhook={"shutdownDelaySeconds": 0})
    origin = cluster.registry()
    origin.remote.push("app:1", layers.sleeper())
    traces = bundled.new_folder()
    program = {"command": ["/busybox", "sh", "-c", "/busybox touch /traces/$HOSTNAME; exec /busybox sleep 999"]}
    mount = {"volumeMounts": [{"name": "traces", "mountPath": "/traces"}]}
    volumes = [{"name": "traces", "hostPath": {"path": str(traces)}}]
    deploy(cluster, "Deployment", f"{origin.host}/app:1", "web", (), program | mount, volumes=volumes)
    until(lambda: cluster.kuik("status", "-n", cluster.namespace).returncode == 0 and ready_pods(cluster))
    (own,) = cluster.pods()

    *trusting, other = cluster.node_names()
    files = Path(os.environ["E2E_NODE_FILES_DIR"])
    trusted = Path(os.environ["E2E_CERTS_DIR"], host, "ca.crt")
    certificate = trusted.read_text()
    for name in trusting:
        (files / name / "ca.crt").write_text(certificate)
    (files / other / "ca.crt").write_text(make_ca("another").certificate)
    trusted.unlink()
    trusted.symlink_to(files / "own/ca.crt")
    code, pulls = drill()
    assert code == 1
    assert pulls[other]["cause"] == "UntrustedCertificate"
    assert f"certs.d/{host}/ca.crt" in pulls[other]["summary"]
    assert [pulls[name]["result"] for name in trusting] == ["protected"] * len(trusting)

    (files / other / "ca.crt").write_text(certificate)
    code, pulls = drill()
    assert code == 0
    assert pulls.keys() == {*trusting, other}

    command = [sys.executable, "-m", "kuik", "drill", "-n", cluster.namespace]
    with subprocess.Popen(command) as interrupted:
        until(lambda: len(cluster.pods()) > 1, pause=0.02)
        interrupted.send_signal(signal.SIGINT)
    assert interrupted.returncode == 128 + signal.SIGINT
    (left,) = cluster.pods()
    assert left["metadata"]["uid"] == own["metadata"]["uid"]
    assert left["spec"] == own["spec"]
    assert [each.name for each in traces.iterdir()] == [own["metadata"]["name"]]
    until(lambda: not login_is_there(), 20)
    cluster.kubectl("-n", cluster.namespace, "delete", "deployment", "web")
