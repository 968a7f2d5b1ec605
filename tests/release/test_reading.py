"""What a release stored, or took from its users, is read with nothing dropped."""

import json
from functools import cache

import jsonschema
import msgspec
import pytest
import yaml

from kuik.routing.records import read_records
from tests.release.folders import read_sample, sample_path
from tests.release.values import lost
from tests.support.commands import kuik, saved
from tests.support.objects import read


@pytest.fixture
def resources(release, stored):
    return stored("ImageAlternative", "ImageMirror", "ImageMonitor") + read_sample(release, "written-resources")


@cache
def definitions():
    """What `kuik crds` prints, by kind."""
    return {each["spec"]["names"]["kind"]: each["spec"] for each in yaml.load_all(kuik("crds").out, yaml.CSafeLoader)}


def plain(value):
    return json.loads(msgspec.json.encode(value))


def test_specs_are_read_whole(resources):
    for item in resources:
        assert read(item).problem == ""
        assert lost(item["spec"], plain(read(item).policy.spec)) == []


def test_statuses_are_read_whole(resources):
    for item in resources:
        assert lost(item["status"], plain(read(item).status)) == []


def test_resources_fit_their_definitions(resources):
    for item in resources:
        versions = {each["name"]: each for each in definitions()[item["kind"]]["versions"]}
        schema = versions[item["apiVersion"].partition("/")[2]]["schema"]["openAPIV3Schema"]
        assert [error.message for error in jsonschema.Draft4Validator(schema).iter_errors(item)] == []


def test_resources_pass_lint(resources, tmp_path):
    ran = kuik("lint", saved(tmp_path, *resources))
    assert ran.code == 0, ran.out


@pytest.mark.parametrize("shape", ["config", "values"])
def test_settings_pass_lint(release, shape):
    ran = kuik("lint", "--as", shape, sample_path(release, f"written-{shape}"))
    assert ran.code == 0, ran.out


def test_pod_records_are_read_whole(stored):
    for pod in stored("Pod"):
        annotations = pod["metadata"].get("annotations", {})
        written = {key: json.loads(text) for key, text in annotations.items()}
        assert lost(written, plain(read_records(annotations).by_annotation())) == []
