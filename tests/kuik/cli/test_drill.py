"""`kuik drill` with the real API server and webhook. A thread stands in for the kubelets."""

import contextlib
import random
import threading

import msgspec
import pytest

from kuik.cli.drill.admission import no_room
from kuik.cli.drill.pods import DrillSetting, pulling_pods, why_unfit
from kuik.cli.drill.sample import ReroutedImage, choose_pulls
from kuik.cluster.api import ApiError
from kuik.resources.nodes import Node
from tests.support import images
from tests.support.commands import kuik
from tests.support.lab import path_of, until
from tests.support.objects import DIGEST, alternative, copy_of, mirror, node, pod, record, selector, workload

ORIGIN = "127.0.0.1:1"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
PULLED = {"imageID": "sha256:1", "state": {"terminated": {"reason": "StartError", "exitCode": 128}}}


class Scene:
    def __init__(self, lab, registry):
        self.lab, self.registry = lab, registry
        self.namespace = lab.namespace()
        self.seen = {}
        self.errors = {}
        """By node or by an image's name, what its pulls fail with."""
        self.tries = 1

    def deploy(self, name, kind="Deployment", is_copied=True, **spec):
        image = f"{ORIGIN}/{self.namespace}/{name}:1"
        if is_copied:
            self.registry.remote.push(copy_of(image, "drill"), images.image())
        item = workload(kind, image, name=name, namespace=self.namespace, **spec)
        self.lab.create(item)
        return item

    def pods(self):
        return self.lab.request("GET", f"/api/v1/namespaces/{self.namespace}/pods")["items"]

    def play_kubelets(self, done):
        while not done.wait(0.03):
            for each in self.pods():
                if (name := each["metadata"]["name"]) not in self.seen and "initContainers" in each["spec"]:
                    self.seen[name] = each
                    repository = each["spec"]["containers"][0]["image"].rpartition("/")[2].partition(":")[0]
                    error = self.errors.get(each["spec"]["nodeName"]) or self.errors.get(repository)
                    if error:
                        self.report_tries(each)
                    state = {"state": {"waiting": {"reason": "ErrImagePull", "message": error}}} if error else PULLED
                    status = {"initContainerStatuses": [{"name": "pull", "image": "x"} | state]}
                    with contextlib.suppress(ApiError):
                        self.lab.request(
                            "PATCH", f"{path_of(each | {'kind': 'Pod'})}/{name}/status", {"status": status}
                        )

    def report_tries(self, item):
        metadata = {"name": item["metadata"]["name"], "namespace": self.namespace}
        event = {"type": "Warning", "message": "Failed to pull image", "count": self.tries}
        about = metadata | {"uid": item["metadata"]["uid"]}
        self.lab.create({"kind": "Event", "metadata": metadata, "involvedObject": about} | event)

    def drill(self, *arguments):
        return self.lab.run("drill", "-n", self.namespace, *arguments)

    def require(self, expression, violating):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        here = selector(**{"kubernetes.io/metadata.name": self.namespace})
        spec = {"matchConstraints": {"resourceRules": [rule], "namespaceSelector": here}}
        metadata = {"name": self.namespace}
        policy = {"metadata": metadata, "spec": spec | {"validations": [{"expression": expression}]}}
        self.lab.request("POST", f"{POLICIES}ies", policy)
        binding = {"policyName": self.namespace, "validationActions": ["Deny"]}
        self.lab.request("POST", f"{POLICIES}ybindings", {"metadata": metadata, "spec": binding})

        def is_denied():
            try:
                self.lab.image_for(violating, namespace=self.namespace)
            except ApiError:
                return True

        until(is_denied)


@pytest.fixture(scope="module")
def routed(shared_lab, registries):
    shared_lab.choose_id()
    shared_lab.create(mirror(path=f"{registries[1].host}/drill", excludeImages=["**/excluded"]))
    for name in ("a", "b", "gpu"):
        taints = [{"key": "gpu", "effect": "NoSchedule"}] if name == "gpu" else []
        shared_lab.create(node(name, "amd64") | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
        shared_lab.replace(node(name, "amd64") | {"spec": {"taints": taints}})
    shared_lab.webhook()
    registries[1].remote.push(copy_of(f"{ORIGIN}/canary:1", "drill"), images.image())
    until(lambda: shared_lab.image_for(f"{ORIGIN}/canary:1").startswith(registries[1].host))
    yield shared_lab
    for plural in ("ybindings", "ies"):
        shared_lab.request("DELETE", POLICIES + plural)
    shared_lab.reset()


@pytest.fixture
def scene(routed, registries, monkeypatch):
    monkeypatch.setattr("kuik.cli.drill.puller.POLL_INTERVAL", 0.05)
    scene, done = Scene(routed, registries[1]), threading.Event()
    kubelets = threading.Thread(target=scene.play_kubelets, args=(done,))
    kubelets.start()
    yield scene
    done.set()
    kubelets.join()
    left = [name for each in scene.pods() if (name := each["metadata"]["name"]).startswith("kuik-drill")]
    routed.kubectl("delete", "deployment,statefulset,cronjob,service", "--all", "-n", scene.namespace, "--wait=false")
    assert left == []


def test_each_node_that_could_run_a_workload_pulls_and_each_failure_is_told_apart(scene):
    scene.deploy("web")
    scene.deploy("nightly", "CronJob")
    scene.deploy("excluded", "StatefulSet", is_copied=False)
    ran = scene.drill()
    assert ran.code == 0
    assert "admission took the pods of 2 workloads, and 2 nodes pulled" in " ".join(ran.out.split())
    assert {each["spec"]["nodeName"] for each in scene.seen.values()} == {"a", "b"}
    assert not any("app" in each["metadata"]["labels"] for each in scene.seen.values())

    scene.deploy("train", tolerations=[{"key": "gpu", "operator": "Exists"}])
    scene.deploy("nowhere", nodeSelector={"pool": "scaled-to-zero"})
    scene.lab.create(pod(f"{ORIGIN}/uncopied:1", namespace=scene.namespace))
    scene.errors["gpu"] = "dial tcp 10.0.0.1:443: i/o timeout"
    ran = scene.drill("-o", "json")
    steps = (*ran.json["admissions"], *ran.json["pulls"])
    assert ran.code == 1
    assert {
        (each["workloads"][0].rpartition("/")[2], each["result"], each["cause"]) for each in steps if each["cause"]
    } == {
        ("excluded", "skipped", "Excluded"),
        ("nowhere", "unknown", "NoNode"),
        ("p", "not protected", "NoSource"),
        ("train", "not protected", "Unreachable"),
    }
    assert scene.drill("deploy/web").code == 0


def test_an_allow_list_that_lacks_the_mirror_is_found(scene, registries):
    # Its origin is up, as it is on the day of a drill.
    registries[0].remote.push("drilled:1", images.image())
    image = f"{registries[0].host}/drilled:1"
    scene.registry.remote.push(copy_of(image, "drill"), images.image())
    scene.lab.create(workload("Deployment", image, namespace=scene.namespace))
    scene.require(f"object.spec.containers.all(c, c.image.startsWith('{registries[0].host}/'))", f"{ORIGIN}/x:1")
    ran = scene.drill()
    assert ran.code == 1
    assert "A policy would deny these pods in an outage" in ran.out
    assert scene.seen == {}


def test_an_alternative_that_would_win_is_drilled_and_so_is_the_copy_behind_it(scene, registries):
    scene.deploy("web")
    other = f"{registries[0].host}/{scene.namespace}"
    registries[0].remote.push(f"{scene.namespace}/web:1", images.image())
    scene.lab.create(alternative(f"{ORIGIN}/{scene.namespace}", other, name=scene.namespace))
    until(lambda: scene.lab.image_for(f"{ORIGIN}/{scene.namespace}/web:1") == f"{other}/web:1")
    pulls = scene.drill("-o", "json").json["pulls"]
    assert {(each["node"], each["source"].partition("/")[0]) for each in pulls} == {
        (name, registry.host) for name in "ab" for registry in registries
    }


def test_a_node_that_has_the_image_downloads_another_copy_or_is_said_not_to(scene):
    image = scene.deploy("web", nodeName="a")["spec"]["template"]["spec"]["containers"][0]["image"]
    scene.lab.request("PATCH", "/api/v1/nodes/a/status", {"status": {"images": [{"names": [image]}]}})
    assert "1 of them downloaded no layer" in " ".join(scene.drill().out.split())

    canary = f"{ORIGIN}/canary:1"
    known = {"protected": True, "needsLogin": False, "content": {"digest": DIGEST, "size": 1}}
    stored = scene.lab.create(record(copy_of(canary, f"{scene.registry.host}/drill"), canary, **known))
    scene.errors["canary"] = "failed to copy: dial tcp 10.0.0.9:443: i/o timeout"
    (pull,) = scene.drill("-o", "json").json["pulls"]
    scene.lab.delete(stored)
    assert pull["cause"] == "Unreachable"


def test_a_first_refusal_is_no_failure_while_the_secret_is_new_and_the_third_is(scene, monkeypatch):
    monkeypatch.setattr("kuik.cli.drill.puller.PULL_SECRET_PREFIX", "own")
    scene.deploy("web", nodeName="a", secrets=["own"])
    scene.errors["a"] = "401 Unauthorized"
    assert scene.drill("--timeout=500ms").code == 3
    scene.tries = 3
    assert scene.drill().code == 1


def test_a_policy_gets_the_labels_that_it_asks_for_and_no_service_gets_the_pod(scene):
    scene.deploy("web")
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80}], "publishNotReadyAddresses": True}
    scene.lab.create({"kind": "Service", "metadata": {"name": "web", "namespace": scene.namespace}, "spec": spec})
    scene.require("has(object.metadata.labels) && 'app' in object.metadata.labels", f"{ORIGIN}/x:1")
    assert scene.drill().code == 0
    assert {each["metadata"]["labels"]["app"] for each in scene.seen.values()} == {"kuik-drill"}


def test_a_disruption_budget_does_not_get_the_pod_either(scene):
    scene.deploy("web")
    scene.lab.kubectl("-n", scene.namespace, "create", "pdb", "web", "--selector=app in (web)", "--max-unavailable=1")
    scene.require("has(object.metadata.labels) && 'app' in object.metadata.labels", f"{ORIGIN}/x:1")
    assert scene.drill().code == 0
    assert {each["metadata"]["labels"]["app"] for each in scene.seen.values()} == {"kuik-drill"}


def test_a_full_quota_is_named_and_one_with_room_for_one_pod_is_waited_for(scene, monkeypatch):
    def set_used(count):
        status = {"hard": {"pods": "1"}, "used": {"pods": str(count)}}
        scene.lab.request("PATCH", f"{path_of(quota)}/room/status", {"status": status})

    def is_full():
        try:
            scene.lab.image_for(f"{ORIGIN}/x:1", namespace=scene.namespace)
        except ApiError as error:
            return "exceeded quota" in str(error)

    def free_it_just_after_a_refusal(error):
        if scene.seen and not scene.pods():
            set_used(0)
            until(lambda: not is_full())
        return no_room(error)

    scene.deploy("web")
    metadata = {"name": "room", "namespace": scene.namespace}
    least = {"limits": [{"type": "Container", "min": {"cpu": "20m"}}]}
    quota = {"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"pods": "1"}}}
    scene.lab.create({"kind": "LimitRange", "metadata": metadata, "spec": least})
    scene.lab.create(quota)
    set_used(1)
    until(is_full)
    assert [each["cause"] for each in scene.drill("-o", "json").json["admissions"]] == ["OverQuota"]

    set_used(0)
    until(lambda: not is_full())
    monkeypatch.setattr("kuik.cli.drill.puller.no_room", free_it_just_after_a_refusal)
    assert scene.drill().code == 0
    assert [each["metadata"]["labels"].get("app") for each in scene.seen.values()] == [None, None]


def test_a_mirror_that_is_not_ready_is_named(scene):
    def set_conditions(*conditions):
        scene.lab.request("PATCH", f"{path_of(mirror())}/prod/status", {"status": {"conditions": conditions}})

    scene.deploy("web", is_copied=False)
    refused = {"type": "Ready", "status": "False", "reason": "PullCredentialRefused", "message": "401"}
    set_conditions(refused | {"lastTransitionTime": "2026-01-01T00:00:00Z"})
    (admission,) = scene.drill("-o", "json").json["admissions"]
    set_conditions()
    assert "ImageMirror/prod is not ready (PullCredentialRefused)" in admission["summary"]


def test_a_user_who_could_not_delete_a_pod_creates_none(scene):
    scene.deploy("web")
    scene.lab.grant("driller", {"*": "get list create"})
    kubeconfig = scene.lab.write_kubeconfig("driller", scene.lab.token_for("driller"))
    ran = until(
        lambda: (
            (ran := scene.lab.run("drill", "-n", scene.namespace, kubeconfig=kubeconfig)).code
            and "delete pods" in ran.err
            and ran
        )
    )
    assert ran.code == 3
    assert scene.seen == {}
    assert scene.lab.run("drill", "-n", "absent").code == 2
    assert scene.drill("deploy/absent").code == 2


@pytest.mark.parametrize("arguments", [["nginx:1"], ["shop"], ["--timeout=2h"], ["--sample=0"], ["-n", "A/b"]])
def test_bad_input_is_refused_before_the_cluster_is_asked(arguments):
    assert kuik("drill", *arguments).code == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda spec: spec["initContainers"].insert(0, {"name": "agent"}), "puts the container agent first"),
        (lambda spec: spec["initContainers"][0].update(command=["/wrap"]), "changes the pod's command"),
        (lambda spec: spec["initContainers"][0].update(imagePullPolicy="IfNotPresent"), "changes the pull policy"),
    ],
)
def test_a_pod_that_another_webhook_would_make_run_something_is_unfit(change, words):
    setting = DrillSetting("id", "default", "uid", 60, (), ())
    template = pod("a.io/app:1")
    pulling = pulling_pods(template, template["spec"]["containers"][0], "a.io/app:1", setting)[0]
    assert why_unfit(pulling, setting) == ""
    change(pulling["spec"])
    assert words in why_unfit(pulling, setting)


def machine(name, architecture="amd64", taints=(), **labels):
    status = {"nodeInfo": {"architecture": architecture}}
    return msgspec.convert(
        {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}, "status": status}, Node
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_reaches_every_kind_of_node_and_prefers_one_that_lacks_the_image(seed):
    odd = machine("odd", **{"karpenter.sh/nodepool": "odd"})
    nodes = [*(machine(f"n{number}") for number in range(500)), odd, machine("arm", "arm64")]
    names = frozenset(each.metadata.name for each in nodes)
    wanted = [ReroutedImage(f"m.io/app{number}:1", ("web",), names, frozenset()) for number in range(100)]
    pulls = choose_pulls(wanted, nodes, 10, random.Random(seed))
    assert len({image for image, _ in pulls}) == 10
    assert len({name for _, name in pulls}) == 10
    assert {"odd", "arm"} <= {name for _, name in pulls}
    assert len(pulls) <= 30

    cached = wanted[0]._replace(nodes_with_it=names)
    pulls = choose_pulls([cached, wanted[1]], nodes[:3], 10, random.Random(seed))
    assert {name for image, name in pulls if image != cached} == {"n0", "n1", "n2"}


def required(*expressions, field="matchExpressions"):
    terms = [{field: [{"key": key, "operator": operator, "values": values}]} for key, operator, values in expressions]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


@pytest.mark.parametrize(
    ("spec", "takes"),
    [
        ({"tolerations": []}, False),
        ({"tolerations": [{"key": "team", "value": "b"}]}, False),
        ({"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}, False),
        ({"tolerations": [{"operator": "Exists"}]}, True),
        ({"nodeSelector": {"size": "4"}}, False),
        (required(("size", "In", ["4"]), ("size", "Gt", ["4"])), True),
        (required(("size", "NotIn", ["8"]), ("gpu", "Exists", [])), False),
        (required(("metadata.name", "In", ["a"]), field="matchFields"), True),
    ],
)
def test_which_node_takes_a_pod(spec, takes):
    tainted = machine("a", taints=[{"key": "team", "value": "a", "effect": "NoSchedule"}], size="8")
    assert tainted.takes({"tolerations": [{"key": "team", "value": "a"}]} | spec) is takes
