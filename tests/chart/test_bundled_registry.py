"""The chart with `bundledRegistry.enabled`."""

import json

import pytest

from kuik.cli.lint.files import lint_file
from kuik.cli.lint.shared_paths import SharedPaths
from scripts.generate import CHART
from tests.support.chart import RELEASE, helm, render
from tests.support.objects import config

S3 = {"endpoint": "http://s3.corp.example:9000", "bucket": "images", "secretRef": {"name": "bucket"}}


def parts(version=4, values=None, **registry):
    items = render(version=version, bundledRegistry={"enabled": True} | registry, **(values or {}))
    return {(each["kind"], each["metadata"]["name"].removeprefix(f"{RELEASE}-")): each for each in items}


def settings_in(found):
    return config(found["ConfigMap", "config"]["data"]["config.yaml"]).bundled_registry


def test_an_upgrade_adds_nothing_unasked():
    assert render("PersistentVolumeClaim", "DaemonSet") == []
    assert "bundledRegistry" not in render("ConfigMap")[0]["data"]["config.yaml"]


@pytest.mark.parametrize("version", [3, 4])
def test_the_volume_outlives_the_release_and_the_forwarder_holds_nothing(version):
    private = {
        "env": [{"name": "HTTPS_PROXY", "value": "http://user:s3cret@proxy"}],
        "nodeSelector": {"pool": "system"},
    }
    found = parts(version, private, mirror={"cleanup": {"enabled": False}})
    assert found["PersistentVolumeClaim", "registry"]["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert found["Deployment", "registry"]["spec"]["template"]["spec"]["securityContext"]["fsGroup"] == 65532
    assert settings_in(found).claim == f"{RELEASE}-registry"
    assert json.loads(settings_in(found).mirror) == {"cleanup": {"enabled": False}}
    forwarder = found["DaemonSet", "forwarder"]["spec"]["template"]["spec"]
    assert forwarder["automountServiceAccountToken"] is False
    assert forwarder["tolerations"] == [{"operator": "Exists"}]
    assert forwarder["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert "volumes" not in forwarder
    assert "env" not in forwarder["containers"][0]


def test_openshift_picks_the_group_itself():
    flags = ("--api-versions=security.openshift.io/v1", "--show-only=templates/bundled-registry.yaml")
    rendered = helm("template", RELEASE, CHART, *flags, values={"bundledRegistry": {"enabled": True}}).stdout
    assert "kind: Deployment" in rendered
    assert "fsGroup:" not in rendered


def test_s3_has_no_claim_and_may_reach_its_endpoint():
    found = parts(values={"networkPolicy": {"enabled": True}}, s3=S3, replicas=3)
    assert found["StatefulSet", "registry"]["spec"]["replicas"] == 3
    assert ("PersistentVolumeClaim", "registry") not in found
    assert ("PodDisruptionBudget", "registry") in found
    assert not settings_in(found).is_ephemeral

    def egress_ports(process):
        return {each["port"] for rule in found["NetworkPolicy", process]["spec"]["egress"] for each in rule["ports"]}

    assert {9000, 5000} <= egress_ports("registry")
    assert 5000 in egress_ports("webhook") & egress_ports("reconciler")


def test_ephemeral_storage_is_bounded_and_warned_of():
    storage = {"ephemeral": True, "size": "2Gi"}
    found = parts(storage=storage)
    assert "--volume-limit=2Gi" in found["Deployment", "registry"]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert settings_in(found).is_ephemeral
    values = {"bundledRegistry": {"enabled": True, "storage": storage}}
    notes = helm("install", RELEASE, CHART, "--dry-run=client", values=values).stdout.partition("NOTES:")[2]
    assert notes.count("WARNING") == 1
    assert "storage.ephemeral=false" in notes


@pytest.mark.parametrize(
    ("registry", "message"),
    [
        ({"replicas": 2}, "only one registry can use a volume"),
        ({"s3": S3, "storage": {"ephemeral": True}}, "exclude each other"),
        ({"s3": {"region": "eu-west-1"}}, "needs a bucket"),
        ({"storage": {"size": "50GB"}}, "50GB"),
        ({"mirror": {"destination": {"path": "a.io/m"}}}, "path"),
        ({"mirror": {"driftPolicy": "Follow"}}, "FollowPods"),
    ],
)
def test_helm_and_lint_refuse_a_wrong_value_alike(registry, message):
    values = {"bundledRegistry": {"enabled": True} | registry}
    assert message in helm("template", RELEASE, CHART, values=values).stderr
    assert message in " ".join(each.message for each in lint_file(json.dumps(values).encode(), "values", SharedPaths()))
