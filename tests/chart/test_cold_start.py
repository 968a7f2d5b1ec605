"""kuik's own pods need nothing that kuik protects."""

import pytest

from tests.support.chart import RELEASE, render

WORKLOADS = ("Deployment", "DaemonSet", "StatefulSet")
ALL_PARTS = {"proxy": {"enabled": True}, "bundledRegistry": {"enabled": True}}


def pods(**values):
    templates = (each["spec"]["template"] for each in render(*WORKLOADS, **values))
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each["spec"] for each in templates}


def test_by_default_they_use_the_nodes_dns_come_first_and_stay_on_linux():
    (priority,) = render("PriorityClass", **ALL_PARTS)
    assert priority["value"] == 10**9
    assert len(pods(**ALL_PARTS)) == 6
    for spec in pods(**ALL_PARTS).values():
        assert spec["dnsPolicy"] == "Default"
        assert spec["priorityClassName"] == priority["metadata"]["name"] == RELEASE
        assert spec["nodeSelector"] == {"kubernetes.io/os": "linux"}


def test_the_values_reach_each_process_that_asks_a_registry():
    given = {
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["10.0.0.2"]},
        "hostAliases": [{"ip": "10.0.0.3", "hostnames": ["mirror.corp"]}],
        "priorityClassName": "mine",
    }
    volume = {"name": "ca", "configMap": {"name": "ca"}}
    mount = {"name": "ca", "mountPath": "/etc/ca"}
    values = ALL_PARTS | given | {"extraVolumes": [volume], "extraVolumeMounts": [mount]}
    assert render("PriorityClass", **values) == []
    for name, spec in pods(**values).items():
        if name != "forwarder":
            assert given.items() <= spec.items()
            assert volume in spec["volumes"]
            assert mount in spec["containers"][0]["volumeMounts"]


def test_on_the_hosts_network_only_the_webhook_follows_a_wish_for_the_clusters_dns():
    specs = pods(dnsPolicy="ClusterFirst", webhook={"hostNetwork": True}, proxy={"enabled": True})
    assert specs["webhook"]["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert specs["proxy"]["dnsPolicy"] == "ClusterFirst"


@pytest.mark.parametrize(
    ("endpoint", "proxy", "policy"),
    [
        ("https://s3.corp.example", "http://10.0.0.1:3128", "Default"),
        ("http://minio.shop.svc:9000", "", "ClusterFirst"),
        ("", "http://user:pass@squid.tools:3128", "ClusterFirst"),
    ],
)
def test_the_bundled_registry_has_the_clusters_dns_only_for_a_service(endpoint, proxy, policy):
    registry = {"enabled": True, "s3": {"bucket": "b", "endpoint": endpoint}}
    assert (
        pods(bundledRegistry=registry, env=[{"name": "HTTPS_PROXY", "value": proxy}])["registry"]["dnsPolicy"] == policy
    )
