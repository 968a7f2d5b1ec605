"""Upgrades, restarts and renewals under load."""

import re

from e2e import layers
from e2e.cluster import CHART, NAMESPACE, PACE, RELEASE, until
from e2e.monitoring import metrics_of, start_prometheus

CONFIG_MAP = f"/api/v1/namespaces/{NAMESPACE}/configmaps/{RELEASE}-config"


def test_config_changes_restart_nothing_and_a_bad_one_raises_an_alert(cluster):
    def containers():
        return {
            (pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"])
            for pod in cluster.own_pods()
        }

    cluster.await_rollout()
    before = containers()
    cluster.install(config=PACE | {"registries": PACE["registries"] | {"example.test": {"copy": {"interval": "7m"}}}})
    until(lambda: 'operation="Copy",registry="example.test"} 420' in "".join(metrics_of(cluster, "reconciler")))
    prometheus, active = start_prometheus(cluster)
    cluster.request("PATCH", CONFIG_MAP, {"data": {"config.yaml": "regisries: {}"}})
    until(lambda: len(active("KuikConfigReloadFailed")) == len(before))
    cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--force-conflicts")
    until(lambda: not active("KuikConfigReloadFailed"))
    prometheus.stop()
    assert containers() == before


def test_a_rolling_restart_and_a_new_ca_let_no_pod_through_unrouted(cluster, outage):
    def certificate():
        stored = cluster.request("GET", f"/api/v1/namespaces/{NAMESPACE}/secrets/{RELEASE}-webhook-tls")
        return stored and stored["data"]["tls.crt"]

    def expiries():
        return {
            re.search("\nkuik_webhook_certificate_expiry.* (.*)", text)[1] for text in metrics_of(cluster, "webhook")
        }

    image, rerouted = outage
    old, old_expiries = certificate(), expiries()
    with cluster.stream_of_pods(image) as got:
        cluster.kubectl("-n", NAMESPACE, "delete", "secret", f"{RELEASE}-webhook-tls")
        until(lambda: certificate() not in (None, old) and expiries().isdisjoint(old_expiries))
        cluster.kubectl("-n", NAMESPACE, "rollout", "restart", f"deployment/{RELEASE}-webhook")
        cluster.await_rollout()
    assert (set(got), len(got) > 100) == ({rerouted}, True)
    assert cluster.run(cluster.pod(image)) == rerouted


def test_an_upgrade_and_a_rollback_let_no_pod_through_unrouted(cluster, outage):
    def revisions():
        return {pod["spec"]["containers"][0]["image"][-1] for pod in cluster.own_pods()}

    image, rerouted = outage
    with cluster.stream_of_pods(image) as got:
        cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--set-string", "image.tag=2")
        cluster.await_rollout()
        assert revisions() == {"2"}
        cluster.helm("rollback", RELEASE)
        cluster.await_rollout()
    assert (revisions(), set(got), len(got) > 100) == ({"1"}, {rerouted}, True)
    assert cluster.run(cluster.pod(image)) == rerouted


def test_pods_still_start_with_the_webhook_scaled_to_zero(cluster):
    registry = cluster.registry()
    registry.remote.push("app:1", layers.sleeper())
    cluster.install(webhook={"replicas": 0, "shutdownDelaySeconds": 5})
    assert cluster.own_pods("webhook") == []
    assert cluster.run(cluster.pod(f"{registry.host}/app:1")) == f"{registry.host}/app:1"
    cluster.install()


def test_the_image_has_bytecode_for_all_that_the_processes_import(cluster):
    script = (
        "import os, sys, webhook.command, mirror.command, syncer.command, kuik.store.command, kuik.proxy.command;"
        "files = {getattr(each, '__cached__', None) for each in list(sys.modules.values())} - {None};"
        "print([each for each in files if not os.path.exists(each)])"
    )
    cluster.await_rollout()
    pod = cluster.own_pods("reconciler")[0]["metadata"]["name"]
    assert cluster.kubectl("-n", NAMESPACE, "exec", pod, "--", "python", "-c", script) == "[]"
