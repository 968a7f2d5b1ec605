"""What an operator sees in an outage, and what becomes of the pods that were there before it."""

import json
import os
import re

from e2e import layers
from e2e.cluster import until
from e2e.monitoring import start_prometheus
from tests.support.objects import attached, auth, conditions, pull_secret, workload
from tests.support.registries import PASSWORD

ALERTS = ("KuikFallbackActive", "KuikPodsStuckOnPull", "KuikAlternativesExhausted")


def test_alerts_and_counts_follow_an_outage_and_a_deletion_names_its_workloads(cluster, mirrored):
    def alerts():
        return {name for name in ALERTS for each in active(name) if each["labels"]["registry"] == mirrored.origin.host}

    def deletion_blocked():
        stored = cluster.status(mirrored.resource)["conditions"]
        return next((each["message"] for each in stored if each["reason"] == "PodsRunningCopies"), "")

    counts = cluster.status(mirrored.resource)["images"]["copy"]
    assert (counts["inUse"], counts["running"], counts["standby"]) == (1, 0, 1)
    prometheus, active = start_prometheus(cluster)
    web = workload("Deployment", mirrored.image, namespace=cluster.namespace, terminationGracePeriodSeconds=0)
    never_copied = cluster.pod(f"{mirrored.origin.host}/late:1")
    cluster.create(web, never_copied)
    until(lambda: alerts() == set(ALERTS))

    mirrored.origin.start()
    mirrored.origin.remote.push("late:1", layers.sleeper())
    mirrored.origin.remote.delete("app", mirrored.origin.remote.digest("app", "1"))
    without = cluster.kuik("status", "--without", mirrored.destination.host, "-o", "json")
    assert any(
        f"{cluster.namespace}/Deployment/web" in each["workloads"] for each in json.loads(without.stdout)["exposed"]
    )
    until(lambda: cluster.status(never_copied)["phase"] == "Running")
    until(lambda: alerts() == {"KuikFallbackActive"})
    prometheus.stop()
    assert "AlternativesExhausted" not in conditions(cluster.status(mirrored.resource))

    cluster.delete(never_copied)  # Rescue may have been quicker than the kubelet, and moved it to the copy.
    until(lambda: cluster.get(never_copied) is None)
    cluster.delete(mirrored.resource)
    assert f"Workloads: {cluster.namespace}/Deployment/web. " in until(deletion_blocked)
    cluster.delete(web)
    until(lambda: cluster.get(mirrored.resource) is None)


def test_a_pod_from_before_the_outage_is_rescued_in_place_from_a_private_mirror(cluster):
    origin, destination = cluster.registry(htpasswd=True), cluster.registry(htpasswd=True)
    origin.remote.push("app:1", layers.sleeper())
    here, injected = f"/api/v1/namespaces/{cluster.namespace}", "kuik-inject-imagemirror-prod"
    resource = cluster.mirror(destination, destination={"manage": auth("private"), "pull": attached("private")})
    cluster.request("PATCH", f"{here}/serviceaccounts/default", {"imagePullSecrets": [{"name": "own"}]})
    cluster.create(
        pull_secret("private", {destination.host: PASSWORD}),
        pull_secret("own", {origin.host: PASSWORD}, cluster.namespace),
        resource,
    )
    until(lambda: cluster.request("GET", f"{here}/secrets/{injected}"))

    # The gate keeps it off the nodes, so that its first pull comes in the outage.
    created = cluster.create(cluster.pod(f"{origin.host}/app:1", schedulingGates=[{"name": "outage"}]))
    assert created["spec"]["containers"][0]["image"] == f"{origin.host}/app:1"
    assert created["spec"]["imagePullSecrets"] == [{"name": "own"}, {"name": injected}]
    cluster.await_copies(resource)
    origin.child.stop()
    cluster.request("PATCH", f"{here}/pods/{created['metadata']['name']}", {"spec": {"schedulingGates": None}})
    until(lambda: cluster.status(created)["phase"] == "Running")

    running = cluster.get(created)
    assert running["metadata"]["uid"] == created["metadata"]["uid"]
    assert running["spec"]["containers"][0]["image"].startswith(f"{destination.host}/m/")
    reasons = {each["reason"] for each in cluster.request("GET", f"{here}/events")["items"]}
    assert reasons.isdisjoint({"FailedToRetrieveImagePullSecret", "ImageRescueNeedsNewPod"})


def test_status_leads_with_the_stuck_pod_then_the_fallback_then_the_cronjob(cluster, mirrored):
    def report():
        return json.loads(cluster.kuik("status", "-o", "json").stdout)

    here, host = cluster.namespace, mirrored.origin.host
    cluster.create(
        workload("Deployment", mirrored.image, namespace=here, terminationGracePeriodSeconds=0),
        workload("Deployment", f"{host}/late:1", name="late", namespace=here, terminationGracePeriodSeconds=0),
        workload("CronJob", f"{host}/nightly:1", name="nightly", namespace=here),
    )
    found = until(lambda: (each := report())["failing"] and each["fallbacks"] and each)
    page = cluster.kuik("status")

    (failing,) = [each for each in found["failing"] if each["image"].startswith(host)]
    assert failing["workloads"] == [f"{here}/Deployment/late"]
    assert failing["cause"] == "Unreachable"
    assert [each["workloads"] for each in found["fallbacks"]] == [[f"{here}/Deployment/web"]]
    assert [f"{here}/CronJob/nightly"] in [each["idleWorkloads"] for each in found["exposed"]]
    assert found["ownImages"] == [f"{os.environ['E2E_IMAGE']}:1"]
    assert page.returncode == 1
    assert re.findall(r"^[A-Z ]+(?=:)", page.stdout, re.MULTILINE) == ["FAILING NOW", "ON A FALLBACK", "NOT PROTECTED"]
    assert max(map(len, page.stdout.splitlines())) <= 100
    for kind in ("deployments", "cronjobs"):
        cluster.kubectl("-n", here, "delete", kind, "--all")
