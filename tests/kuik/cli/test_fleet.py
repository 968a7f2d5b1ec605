import shutil

import pytest
import yaml

from scripts.generate import CHART, ROOT
from tests.support.chart import helm
from tests.support.commands import kuik, saved
from tests.support.objects import mirror, monitor, pull_secret


@pytest.fixture
def fleet(tmp_path):
    return shutil.copytree(ROOT / "examples/fleet", tmp_path / "fleet")


def typed(kind, name="x", **fields):
    return {"kuik": "v1alpha1", "type": kind, "name": name} | fields


def layer(fleet, *contents, name="extra", precedence=5, **match):
    saved(fleet, typed("Layer", name, precedence=precedence, match=match), name=f"{name}/layer.yaml")
    saved(fleet, *contents, name=f"{name}/below/content.yaml")


def rendered(fleet, cluster="eu-1", *flags):
    return kuik("fleet", "render", fleet, "--cluster", cluster, "-o", "json", *flags).json


def test_maps_merge_the_higher_layer_wins_and_explain_says_which(fleet):
    eu, us = rendered(fleet, "eu-1", "--explain"), rendered(fleet, "us-1")
    assert (eu["values"]["availability"], us["values"]["availability"], us["configMap"]) == ("zone", "none", None)
    (spec,) = (each["spec"] for each in eu["resources"])
    assert (spec["destination"]["path"], spec["cleanup"]) == ("harbor.eu.corp.example/mirror", {"retention": "720h"})
    setters = {each["field"]: (each["layer"], each["file"].removeprefix(f"{fleet}/")) for each in eu["fields"]}
    assert (setters["availability"], setters["spec.destination.path"]) == (
        ("prod", "prod/layer.yaml:12"),
        ("base", "base/mirror.yaml:7"),
    )


@pytest.mark.parametrize(
    ("match", "clusters"),
    [
        ({}, "eu-1 us-1"),
        ({"oneOf": {"region": ["us", "ap"]}}, "us-1"),
        ({"noneOf": {"region": ["us"], "absent": ["x"]}}, "eu-1"),
        ({"has": ["region"], "missing": ["absent"], "labels": {"stage": "test"}}, "us-1"),
        ({"has": ["absent"]}, ""),
    ],
)
def test_a_layer_applies_where_all_of_its_match_holds(fleet, match, clusters):
    layer(
        fleet,
        typed("Values", values={"podLabels": {"{{ cluster }}": "{{cluster}}-{{ labels.stage }}", "n": "no"}}),
        **match,
    )
    labels = {name: rendered(fleet, name)["values"].get("podLabels") for name in ("eu-1", "us-1")}
    assert [name for name, found in labels.items() if found] == clusters.split()
    assert labels["us-1"] in (None, {"{{ cluster }}": "us-1-test", "n": "no"})


def test_the_output_is_the_same_for_the_same_input_and_stale_files_go(fleet, tmp_path):
    def written():
        assert kuik("fleet", "render", fleet, "--output", fleet / "rendered").code == 0
        return {str(path.relative_to(fleet / "rendered")): path.read_text() for path in fleet.glob("rendered/*/*")}

    first = written()
    assert helm("template", CHART, values=yaml.safe_load(first["eu-1/values.yaml"])).returncode == 0
    assert yaml.safe_load(first["eu-1/cluster-id.yaml"])["data"]["clusterID"] == "eu-1"
    (fleet / "zzz").symlink_to((fleet / "base").rename(tmp_path / "linked"))
    assert written() == first
    assert first["eu-1/digest"] != first["us-1/digest"]
    saved(fleet, typed("Cluster", "eu-1", labels={"region": "eu"}), name="clusters.yaml")
    assert sorted(written()) == ["eu-1/digest", "eu-1/resources.yaml", "eu-1/values.yaml"]
    assert kuik("fleet", "render", fleet, "--output", fleet / "elsewhere").code == 2
    for name in ("values.yaml", "digest"):
        saved(fleet, {"mine": True}, name=f"rendered/mine/{name}")
    assert "mine/values.yaml" in written()
    (fleet / "clusters.yaml").unlink()
    assert kuik("fleet", "render", fleet, "--output", fleet / "rendered").code == 2


@pytest.mark.parametrize(
    ("content", "precedence", "code", "words"),
    [
        (typed("Values", values={"availability": "pod"}), 0, 2, ["base/layer.yaml:10", "extra/below/content.yaml:5"]),
        (typed("Values", values={"config": {"registries": None}}), 0, 2, ["config.registries"]),
        (typed("Values", values={"nameOverride": "{{ labels.absent }}"}), 5, 2, ["no label 'absent'"]),
        (typed("Values", values={"nameOverride": "{{ cluster | upper }}"}), 5, 2, ["no expressions"]),
        (typed("Valuez"), 5, 2, ["is no type"]),
        (typed("Values", value={}), 5, 2, ["did you mean 'values'"]),
        (typed("Cluster", "eu-1"), 5, 2, ["clusters.yaml:1"]),
        (typed("Cluster", "../up"), 5, 2, ["lower-case"]),
        (typed("Fleet"), 5, 2, ["a second Fleet"]),
        (pull_secret("login", {"a.io": "s3cret"}), 5, 2, ["Secrets stay references"]),
        (monitor(unusedImageRetention="7d"), 5, 1, ["extra/below/content.yaml:6", "168h"]),
        (typed("Values", values={"replica": 1}), 5, 1, ["extra/below/content.yaml:5", "'replicas'"]),
    ],
)
def test_an_error_names_its_place_and_nothing_is_written(fleet, tmp_path, content, precedence, code, words):
    layer(fleet, content, precedence=precedence)
    ran = kuik("fleet", "render", fleet, "--output", tmp_path / "out")
    assert (ran.code, [each for each in words if each not in ran.err], (tmp_path / "out").exists()) == (code, [], False)


def test_content_needs_a_layer_unless_it_is_excluded(fleet):
    saved(fleet, monitor(), name="loose/monitor.yaml")
    assert "no Layer" in kuik("fleet", "check", fleet).err
    (fleet / "notes.yaml").write_text("{")
    saved(fleet, typed("Fleet", exclude=["loose/", "**/notes.yaml"]), name="fleet.yaml")
    assert kuik("fleet", "check", fleet).code == 0


def test_check_finds_what_clusters_share_and_adds_up_their_paces(fleet):
    def check():
        ran = kuik("fleet", "check", fleet, "-o", "json")
        return ran.code, {each["rule"] for each in ran.json["findings"]}, ran.json["rates"]

    saved(fleet, typed("Cluster", "twin", labels={"region": "ap"}, clusterID="eu-1"), name="twin.yaml")
    layer(
        fleet,
        monitor(),
        mirror("own", "{{ cluster }}.example/m", cleanup={"deleteByDigest": True}),
        labels={"region": "eu"},
    )
    assert check() == (
        0,
        {"delete-by-digest"},
        [
            {"host": "docker.io", "checksPerHour": 60, "copiesPerHour": 18, "adaptiveCopiesAtOnce": 0},
            {"host": "default", "checksPerHour": 60, "copiesPerHour": 60, "adaptiveCopiesAtOnce": 0},
        ],
    )
    layer(fleet, mirror("other", "EU-1.example:443/m/"), name="more", labels={"region": "ap"})
    assert check()[:2] == (1, {"delete-by-digest", "shared-cluster-id", "shared-delete-by-digest"})


def test_check_counts_adaptive_copies_at_once_and_not_by_the_hour(fleet):
    adaptive = {"config": {"registries": {"default": {"copy": {"mode": "Adaptive", "concurrency": 3}}}}}
    layer(fleet, typed("Values", values=adaptive), labels={"region": "eu"})
    default = kuik("fleet", "check", fleet, "-o", "json").json["rates"][-1]
    assert (default["copiesPerHour"], default["adaptiveCopiesAtOnce"]) == (20, 3)


def test_the_api_server_takes_the_output(fleet, lab):
    assert kuik("fleet", "render", fleet, "--output", fleet / "rendered").code == 0
    for name in ("resources.yaml", "cluster-id.yaml"):
        lab.kubectl("apply", "--validate=strict", "-f", fleet / "rendered/eu-1" / name)
    assert lab.cluster_id == "eu-1"
