"""What a webhook cannot do. The release runs without one here."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from e2e import layers
from e2e.cluster import NAMESPACE, PACE, until
from tests.support import images
from tests.support.cosign import Cosign
from tests.support.objects import REWRITES, alternative, mirror, workload

CONFIG = PACE | {"registries": {"default": {"copy": {"interval": "5s"}, "check": {"interval": "5s"}}}}


def enforce(cluster, level):
    cluster.kubectl("label", "--overwrite", "namespace", NAMESPACE, f"pod-security.kubernetes.io/enforce={level}")


@pytest.fixture(scope="module", autouse=True)
def proxied(installed):
    """The one origin that the proxy serves."""
    origin = installed.registry()
    enforce(installed, "privileged")
    installed.install(
        config=CONFIG | {"proxy": {"registries": [origin.host]}},
        availability="none",
        webhook={"enabled": False},
        proxy={"enabled": True},
    )
    yield origin
    installed.install(availability="none", webhook={"shutdownDelaySeconds": 0})
    enforce(installed, "restricted")


def copy_of(cluster, image, destination):
    host, _, name = image.partition("/")
    return f"{destination.host}/m/{host.replace(':', '_')}/{name}_{cluster.cluster_id}"


def test_a_static_pod_starts_through_the_proxy_with_its_origin_dead(cluster, proxied):
    if "E2E_STATIC_PODS_DIR" not in os.environ:
        pytest.skip("this cluster gives no folder for static pods")
    destination, image, certs = cluster.registry(), f"{proxied.host}/app:1", Path(os.environ["E2E_CERTS_DIR"])
    proxied.remote.push("app:1", layers.sleeper())
    cluster.create(mirror(path=f"{destination.host}/m", images=[image], excludeImages=["**/kuik"]))
    until(lambda: destination.remote.tags(copy_of(cluster, image, destination).partition("/")[2].partition(":")[0]))
    proxied.child.stop()
    for host in (proxied.host, destination.host):
        shutil.rmtree(certs / host)
    cluster.sandbox.run(sys.executable, "-m", "kuik", "node-config", "--output", certs)

    static = cluster.pod(image)
    manifest = Path(os.environ["E2E_STATIC_PODS_DIR"], "static.json")
    manifest.write_text(json.dumps(static))
    try:
        (running,) = until(lambda: cluster.pods("status.phase=Running"))
        assert running["spec"]["containers"][0]["image"] == image
    finally:
        manifest.unlink()
    cluster.sandbox.run(sys.executable, "-m", "kuik", "doctor")


def test_a_stuck_pod_is_rescued_in_place(cluster):
    origin, other = cluster.registry(), cluster.registry()
    other.remote.push("app:1", layers.sleeper())
    origin.child.stop()
    resource = cluster.create(alternative(origin.host, other.host))
    until(lambda: cluster.status(resource))
    created = cluster.create(cluster.pod(f"{origin.host}/app:1"))
    until(lambda: cluster.status(created).get("phase") == "Running")
    running = cluster.get(created)
    assert (running["metadata"]["uid"], running["spec"]["containers"][0]["image"]) == (
        created["metadata"]["uid"],
        f"{other.host}/app:1",
    )
    assert json.loads(running["metadata"]["annotations"][REWRITES])["c0"]["origin"] == f"{origin.host}/app:1"
    events = f"/api/v1/namespaces/{cluster.namespace}/events"
    until(lambda: cluster.request("GET", f"{events}?fieldSelector=reason=ImageRescued")["items"])
    print(cluster.kubectl("-n", cluster.namespace, "get", "events", "-o", "custom-columns=:firstTimestamp,:reason"))


def test_a_monthly_job_starts_from_a_copy_that_has_one_platform(cluster):
    origin, destination = cluster.registry(), cluster.registry()
    origin.remote.push("job:1", images.index(layers.sleeper(architecture="s390x"), layers.sleeper()))
    image, platforms = f"{origin.host}/job:1", {"mode": "List", "list": [f"linux/{layers.ARCHITECTURE}"]}
    resource = cluster.mirror(destination, platforms=platforms)
    cluster.create(resource, workload("CronJob", image, namespace=cluster.namespace, terminationGracePeriodSeconds=0))
    cluster.await_copies(resource)
    origin.child.stop()
    copy = copy_of(cluster, image, destination)
    assert len(json.loads(cluster.sandbox.run("crane", "manifest", copy))["manifests"]) == 1
    cluster.kubectl("-n", cluster.namespace, "create", "job", "now", "--from=cronjob/web")
    assert until(lambda: cluster.pods("status.phase=Running"))[0]["spec"]["containers"][0]["image"] == copy
    cluster.kubectl("-n", cluster.namespace, "delete", "cronjob,job", "--all")


def test_a_signature_follows_its_image(cluster, tmp_path):
    origin, destination, cosign = cluster.registry(), cluster.registry(), Cosign(tmp_path / "key")
    image, resource = f"{origin.host}/app:1", cluster.mirror(destination, copyReferrers=True)
    origin.remote.push("app:1", layers.sleeper())
    cluster.create(resource, cluster.waiting_pod(image))
    cluster.await_copies(resource)
    assert not cosign.verifies(copy_of(cluster, image, destination), as_tag=False)
    cosign.sign(image, as_tag=False)
    until(lambda: cosign.verifies(copy_of(cluster, image, destination), as_tag=False))
