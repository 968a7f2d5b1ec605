"""The migration of stored defaults, on a real API server and with kubectl's own ways of writing a resource."""

import json

import pytest

from kuik.resources.crds import definition
from kuik.resources.kinds import ALTERNATIVE, MIRROR, MONITOR
from tests.support.lab import path_of, until
from tests.support.objects import alternative, auth, mirror, monitor, read

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
ENIX = {"rewritePolicy": "OnFailure", "driftPolicy": "Ignore", "cleanup": {}}
ENIX |= {"cleanup.enabled": True, "cleanup.retention": "168h"}
FIRST = ENIX | {"trackWorkloads": False, "copyReferrers": False, "destination.insecure": False}
FIRST |= {"cleanup.deleteByDigest": False, "cleanup.onDelete": "Keep"}
SECOND = FIRST | {"cleanup.keepLastCopy": False, "destination.layout": "Nested"}
SECOND |= {"destination.pull.attachToAllPods": False}
MIRROR_DEFAULTS = {"Enix's v3": ENIX, "fe57d7b": FIRST, "4ec5dc9": SECOND}
APPLY = ("apply",)
SERVER_SIDE = ("apply", "--server-side")
CREATE = ("create",)


def install(lab, kind, sample, defaults=None):
    """Installs today's CRD, or one that has the defaults of an earlier release in place of its own."""
    crd = definition(kind)
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    if defaults and kind is MIRROR:
        del spec["properties"]["destination"]["properties"]["layout"]["default"]
        del spec["properties"]["destination"]["x-kubernetes-validations"]
    for path, value in (defaults or {}).items():
        field = spec
        for key in path.split("."):
            field = field["properties"][key]
        field["default"] = value
    lab.request("PATCH", f"{CRDS}/{crd['metadata']['name']}", {"spec": crd["spec"]})
    trial = sample | {"metadata": {"name": "trial"}}
    field = "trackWorkloads" if kind is MONITOR else "rewritePolicy"
    until(lambda: (field in lab.request("POST", f"{path_of(trial)}?dryRun=All", trial)["spec"]) == bool(defaults))


@pytest.fixture
def lab(lab):
    yield lab
    for kind, sample in ((MIRROR, mirror()), (MONITOR, monitor()), (ALTERNATIVE, alternative("a.io"))):
        install(lab, kind, sample)


def write(lab, how, *items):
    lab.kubectl(*how, "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


def patch(lab, name, **spec):
    lab.kubectl("patch", "imagemirror", name, "--type=merge", "-p", json.dumps({"spec": spec}))


def settings(lab, name):
    """The drift policy, whether last copies are kept, and whether workloads are tracked, as a process reads them."""
    policy = read(lab.get(mirror(name))).policy
    return policy.drift_policy, policy.spec.cleanup.keep_last_copy, policy.tracks_workloads


def notes(lab):
    return {each["regarding"]["name"]: each["note"] for each in lab.events("OldDefaultsCleared")}


@pytest.mark.parametrize("release", MIRROR_DEFAULTS)
def test_stored_defaults_go_and_what_the_user_wrote_stays(lab, release):
    install(lab, MIRROR, mirror(), MIRROR_DEFAULTS[release])
    ways = {"applied": APPLY, "server-side": SERVER_SIDE, "created": CREATE}
    for name, how in ways.items():
        write(lab, how, mirror(name), mirror(f"{name}-ignore", driftPolicy="Ignore"))
    write(lab, CREATE, mirror("patched", driftPolicy="Sync"), mirror("always", rewritePolicy="Always"), mirror("bare"))
    patch(lab, "patched", driftPolicy="Ignore")
    lab.replace(mirror("bare") | {"metadata": {"name": "bare", "managedFields": [{}]}})
    install(lab, MIRROR, mirror())
    expected = dict.fromkeys(("applied", "server-side", "created", "created-ignore", "bare"), "FollowPods")
    expected |= dict.fromkeys(("applied-ignore", "server-side-ignore", "patched"), "Ignore") | {"always": "Sync"}
    expected = {name: (policy, True, True) for name, policy in expected.items()}
    assert {name: settings(lab, name) for name in expected} == expected

    lab.reconciler()
    until(lambda: notes(lab).keys() == expected.keys())
    assert {name: settings(lab, name) for name in expected} == expected
    assert lab.get(mirror("created"))["spec"].keys() == {"destination", "cleanup"}
    assert lab.get(mirror("created"))["spec"]["cleanup"] == {}
    assert "driftPolicy was Ignore and is now FollowPods" in notes(lab)["created"]
    assert "driftPolicy" not in notes(lab)["patched"]
    until(lambda: "OnFailure" in lab.kubectl("get", "imagemirror", "created"))


def test_it_runs_once_for_each_kind_and_waits_for_the_new_crd(lab):
    install(lab, MIRROR, mirror(), SECOND)
    old_monitor = {"trackWorkloads": False, "unusedImageRetention": "168h", "monitorAlternatives": False}
    install(lab, MONITOR, monitor(), old_monitor)
    install(lab, ALTERNATIVE, alternative("a.io"), {"rewritePolicy": "OnFailure"})
    write(lab, CREATE, mirror(destination={"pull": auth("r")}), monitor())
    write(lab, APPLY, alternative("a.io"))
    stored = lab.get(mirror())["spec"]
    install(lab, MONITOR, monitor())
    install(lab, ALTERNATIVE, alternative("a.io"))
    reconciler = lab.reconciler()
    until(lambda: notes(lab).keys() == {"all", "alt"} and "an earlier release's" in reconciler.child.log.read_text())
    assert lab.get(monitor())["spec"] == {}
    assert lab.get(mirror())["spec"] == stored

    install(lab, MIRROR, mirror())
    lab.replace(mirror() | {"metadata": {"name": "prod", "labels": {"wake": "up"}}})
    until(lambda: "prod" in notes(lab))
    assert lab.get(mirror())["spec"]["destination"]["pull"] == auth("r")
    lab.kubectl("replace", "-f", "-", stdin=json.dumps({"spec": stored} | _without_spec(lab.get(mirror()))))
    assert settings(lab, "prod") == ("Ignore", False, False)


def _without_spec(item):
    metadata = {key: value for key, value in item["metadata"].items() if key != "resourceVersion"}
    return {"apiVersion": item["apiVersion"], "kind": item["kind"], "metadata": metadata}


@pytest.mark.parametrize("how", [APPLY, SERVER_SIDE, CREATE])
def test_a_new_mirror_keeps_the_old_values_that_it_asks_for(lab, how):
    cleanup = {"enabled": True, "retention": "168h", "keepLastCopy": False}
    spec = {"rewritePolicy": "OnFailure", "driftPolicy": "Ignore", "trackWorkloads": False, "copyReferrers": False}
    write(lab, how, mirror(destination={"insecure": True}, cleanup=cleanup, **spec))
    assert settings(lab, "prod") == ("Ignore", False, False)
    write(lab, how, mirror("later", rewritePolicy="Always", driftPolicy="Warn"))
    patch(lab, "later", driftPolicy="Ignore", cleanup={"keepLastCopy": False})
    assert settings(lab, "later") == ("Ignore", False, True)
