"""`kuik failback` with the real API server, controllers and webhook. A thread stands in for the kubelet."""

import contextlib
import json
import threading

import pytest

from kuik.cli.context.whole_pod import WholePod
from kuik.cli.failback.assessor import Assessor
from kuik.cli.failback.eviction import Evictor
from kuik.cli.failback.readiness import has_one_pod
from kuik.cli.failback.restart import restart_advice
from kuik.cluster.api import ApiError
from kuik.cluster.target import Target
from tests.support import images
from tests.support.commands import kuik
from tests.support.lab import path_of, until
from tests.support.objects import REWRITES, alternative, pod, rewrite, running, selector, workload

READY = [{"type": "Ready", "status": "True"}]


class Outage:
    """One namespace, whose pods start on an alternative until their images are pushed to the origin."""

    def __init__(self, lab, origin, other):
        self.lab, self.origin, self.other = lab, origin, other
        self.namespace = lab.namespace()
        self.built, self.created = {}, []
        self.on_new_pod = self.start

    def image(self, name):
        self.built[name] = self.other.remote.push(f"failback/{self.namespace}/{name}:1", images.image())
        return f"{self.origin.host}/failback/{self.namespace}/{name}:1"

    def restore(self, name, built=None):
        self.origin.remote.push(f"failback/{self.namespace}/{name}:1", built or self.built[name])

    def deploy(self, name, *more, kind="Deployment", replicas=1):
        item = workload(kind, self.image(name), *more, name=name, namespace=self.namespace)
        if kind != "Job":
            item["spec"]["replicas"] = replicas
        self.created.append(self.lab.create(item) | item)
        until(lambda: [each["status"]["phase"] for each in self.pods(name)] == ["Running"] * replicas)
        until(lambda: kind == "Job" or self.lab.status(item).get("availableReplicas") == replicas)

    def pods(self, app=""):
        query = f"?labelSelector=app%3D{app}" if app else ""
        return self.lab.request("GET", f"/api/v1/namespaces/{self.namespace}/pods{query}")["items"]

    def uids(self):
        return {each["metadata"]["uid"]: each["metadata"].get("labels", {}).get("app") for each in self.pods()}

    def start(self, item):
        status = running(item, "")["status"] | {"conditions": READY}
        for each in status["containerStatuses"]:
            each["imageID"] += self.built[each["image"].rpartition("/")[2].removesuffix(":1")].digest
        self.set_status(item, status)

    def set_status(self, item, status):
        self.lab.request("PATCH", f"{path_of(item)}/{item['metadata']['name']}/status", {"status": status})

    def play_kubelet(self, done):
        while not done.wait(0.05):
            for each in self.pods():
                if each["status"]["phase"] == "Pending":
                    with contextlib.suppress(ApiError):
                        self.on_new_pod(each | {"kind": "Pod"})

    def failback(self, *flags, **options):
        return self.lab.run("failback", "-n", self.namespace, *flags, **options)

    def outcomes(self, *flags):
        ran = self.failback("-o", "json", *flags)
        found = {each["workload"].rpartition("/")[2]: each for each in ran.json["workloads"]}
        return ran.code, {name: (each["reason"] or each["state"], len(each["evicted"])) for name, each in found.items()}


@pytest.fixture(scope="module")
def controlled(shared_lab, registries):
    manager = shared_lab.start_controller_manager("--controllers=deployment,replicaset,statefulset,job,disruption")
    shared_lab.choose_id()
    groups = [f"{each.host}/failback" for each in registries]
    always = alternative(*(f"{each}-always" for each in groups), name="always", rewritePolicy="Always")
    for item in (alternative(*groups), always):
        shared_lab.create(item)
    shared_lab.webhook()
    registries[1].remote.push("failback/canary:1", images.image())
    until(lambda: shared_lab.image_for(f"{groups[0]}/canary:1") == f"{groups[1]}/canary:1")
    yield shared_lab
    manager.stop()
    shared_lab.reset()


@pytest.fixture
def outage(controlled, registries, monkeypatch):
    monkeypatch.setattr("kuik.cli.failback.eviction.POLL_INTERVAL", 0.1)
    scene, done = Outage(controlled, *registries), threading.Event()
    kubelet = threading.Thread(target=scene.play_kubelet, args=(done,))
    kubelet.start()
    yield scene
    done.set()
    kubelet.join()
    for plural in ("apps/v1/deployments", "apps/v1/replicasets", "apps/v1/statefulsets", "batch/v1/jobs"):
        group, _, name = plural.rpartition("/")
        path = f"/apis/{group}/namespaces/{scene.namespace}/{name}"
        controlled.request("DELETE", f"{path}?propagationPolicy=Background")


def await_origin(outage, name):
    image = f"{outage.origin.host}/failback/{outage.namespace}/{name}:1"
    until(lambda: outage.lab.image_for(image) == image)


def test_only_a_workload_that_would_come_back_the_same_is_evicted_and_only_with_yes(outage):
    lab = outage.lab
    sidecar = outage.image("sidecar")
    outage.restore("sidecar")
    outage.deploy("lost-sidecar", sidecar)
    for name in ("gone", "incomplete", "moved", "sick"):
        outage.deploy(name)
    outage.deploy("web", replicas=2)
    outage.deploy("db", kind="StatefulSet")
    outage.deploy("batch", kind="Job")
    lab.create(pod(outage.image("bare"), name="bare", namespace=outage.namespace))
    outage.built["always"] = outage.other.remote.push("failback-always/always:1", images.image())
    lab.create(pod(f"{outage.origin.host}/failback-always/always:1", name="always", namespace=outage.namespace))

    outage.origin.remote.delete(f"failback/{outage.namespace}/sidecar", "1")
    outage.other.remote.delete(f"failback/{outage.namespace}/sidecar", "1")
    outage.built["incomplete"].blobs.popitem()
    outage.restore("moved", images.image())
    outage.set_status(outage.pods("sick")[0] | {"kind": "Pod"}, {"conditions": [{"type": "Ready", "status": "False"}]})
    for name in ("lost-sidecar", "incomplete", "sick", "batch", "bare", "db", "web"):
        outage.restore(name)
    await_origin(outage, "web")
    await_origin(outage, "db")
    before = outage.uids()
    staying = {
        "gone": ("OriginFails", 0),
        "incomplete": ("OriginFails", 0),
        "moved": ("ContentDiffers", 0),
        "lost-sidecar": ("OtherImageFails", 0),
        "sick": ("NotReady", 0),
        "db": ("OnePod", 0),
        "batch": ("Job", 0),
        "bare": ("BarePod", 0),
        "always": ("Always", 0),
    }

    ran = outage.failback()
    assert max(map(len, ran.out.splitlines())) <= 100
    assert "Left alone: 3 workloads" in ran.out
    assert ran.out.count("kubectl rollout restart") == 1
    assert f"\n      kubectl rollout restart statefulset/db -n {outage.namespace}" in ran.out
    assert ran.out.endswith("Add --yes to evict 2 pods, one at a time for each workload.\n")
    assert outage.outcomes("-l", "app in (web,batch)") == (0, {"web": ("ready", 0), "batch": ("Job", 0)})
    assert outage.uids() == before

    assert outage.outcomes("--yes") == (1, staying | {"web": ("done", 2)})
    assert sorted(before[uid] for uid in before.keys() - outage.uids().keys()) == ["web", "web"]
    assert [REWRITES in each["metadata"].get("annotations", {}) for each in outage.pods("web")] == [False, False]


@pytest.mark.parametrize("reason", ["ReplacementNotReady", "ReplacementOnFallback"])
def test_nothing_is_evicted_after_a_replacement_that_fails(outage, reason):
    def rescue(item):
        """As the reconciler does when the node cannot reach what this machine can."""
        origin = item["spec"]["containers"][0]["image"]
        other = origin.replace(outage.origin.host, outage.other.host)
        item["spec"]["containers"][0]["image"] = other
        record = {REWRITES: json.dumps({"c0": rewrite(origin, other, "ImageAlternative/alt")})}
        outage.start(outage.lab.replace(item | {"metadata": item["metadata"] | {"annotations": record}}))

    for name in ("a", "b"):
        outage.deploy(name, replicas=2)
        outage.restore(name)
        await_origin(outage, name)
    before = outage.uids()
    outage.on_new_pod, timeout = (rescue, "1m") if reason == "ReplacementOnFallback" else (lambda _: None, "500ms")
    code, outcomes = outage.outcomes("--yes", f"--timeout={timeout}")
    assert (code, sorted(outcomes.values())) == (1, [("Halted", 0), (reason, 1)])
    assert len(before.keys() - outage.uids().keys()) == 1


def test_it_says_that_waiting_will_do_until_the_webhook_has_seen_the_origin_again(outage, monkeypatch):
    async def with_the_old_answer(api, namespace, item):
        return json.dumps(outage.pods("web")[0]).encode()

    outage.deploy("web", replicas=2)
    outage.restore("web")
    monkeypatch.setattr("kuik.cli.context.temporary_pods.dry_run", with_the_old_answer)
    (report,) = outage.failback("-o", "json").json["workloads"]
    assert report["reason"] == "StillRouted"
    assert "Wait up to 2 minutes" in report["message"]


def test_a_budget_is_waited_for_and_a_missing_right_evicts_nothing(outage, monkeypatch):
    lab = outage.lab
    outage.deploy("web", replicas=2)
    outage.restore("web")
    await_origin(outage, "web")
    before = outage.uids()
    lab.grant("on-call", {"*": "get list"})
    kubeconfig = lab.write_kubeconfig("on-call", lab.token_for("on-call"))
    for resource in ("pods", "pods/eviction"):
        message = f"Error: you may not create {resource} in the namespace {outage.namespace}: ask for that right"
        ran = until(lambda text=message: text in (got := outage.failback("--yes", kubeconfig=kubeconfig)).err and got)
        assert ran.code == 3
        assert ran.err.splitlines()[:-1] == [f"Context: sandbox ({lab.url})"]
        assert outage.uids() == before
        lab.grant("on-call", {resource: "create"}, outage.namespace)

    metadata = {"name": "web", "namespace": outage.namespace}
    spec = {"selector": selector(app="web"), "minAvailable": 2}
    budget = lab.create({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec})
    until(lambda: lab.status(budget).get("currentHealthy") == 2)
    assert outage.outcomes("--yes", "--timeout=200ms") == (1, {"web": ("DisruptionBudget", 0)})
    assert outage.uids() == before
    monkeypatch.setattr("kuik.cli.failback.command._tell", lambda step: "waits" in step and lab.delete(budget))
    assert outage.failback("--yes", kubeconfig=kubeconfig).out.endswith("Evicted 2 pods.\n")


def test_an_only_pod_is_not_evicted_and_the_printed_command_brings_it_back(outage):
    outage.deploy("web")
    outage.restore("web")
    await_origin(outage, "web")
    before = outage.uids()
    ran = outage.failback("--yes", "-o", "json")
    (report,) = ran.json["workloads"]
    assert ran.code == 0
    assert report["reason"] == "OnePod"
    assert report["hasOnePod"] is True
    assert "starts the new pod first" in report["message"]
    assert outage.uids() == before
    outage.lab.kubectl(*report["command"][1:])
    until(lambda: outage.outcomes() == (0, {}))


def test_a_pod_that_becomes_the_only_one_during_the_checks_is_not_evicted(outage, monkeypatch):
    outage.deploy("web", replicas=2)
    outage.restore("web")
    await_origin(outage, "web")
    obstacle = Assessor.obstacle

    async def scaled_down_meanwhile(self, item, family, *, asks_again=False):
        found = await obstacle(self, item, family, asks_again=asks_again)
        if asks_again:
            cost = {"controller.kubernetes.io/pod-deletion-cost": "1"}
            outage.lab.request("PATCH", item.path, {"metadata": {"annotations": cost}})
            outage.lab.kubectl("scale", "deployment/web", "-n", outage.namespace, "--replicas=1")
            until(lambda: list(outage.uids()) == [item.uid])
        return found

    monkeypatch.setattr(Assessor, "obstacle", scaled_down_meanwhile)
    assert outage.outcomes("--yes") == (0, {"web": ("OnePod", 0)})


def whole_pod(**metadata):
    item = pod("a.io/app:1")
    return WholePod(json.dumps(item | {"metadata": item["metadata"] | {"uid": "u"} | metadata}).encode())


@pytest.mark.parametrize(
    ("controller", "other", "expected"),
    [
        ({"kind": "ReplicaSet", "spec": {"replicas": 2}}, {}, False),
        ({"kind": "StatefulSet", "spec": {"replicas": 1}}, {}, True),
        ({"kind": "DaemonSet", "status": {"desiredNumberScheduled": 1}}, {}, True),
        ({"kind": "Custom"}, {}, False),
        ({"kind": "Custom"}, {"deletionTimestamp": "2026-01-01T00:00:00Z"}, True),
    ],
)
def test_a_second_pod_counts_only_if_it_stays(controller, other, expected):
    assert has_one_pod(controller, [whole_pod(), whole_pod(**other)]) is expected


def rolling(**update):
    return {"type": "RollingUpdate", "rollingUpdate": update}


@pytest.mark.parametrize(
    ("kind", "spec", "action", "goes_down"),
    [
        (
            "Deployment",
            {"strategy": rolling(maxSurge="25%", maxUnavailable="25%")},
            "rollout restart deployment/a",
            False,
        ),
        ("Deployment", {"strategy": rolling(maxSurge=1, maxUnavailable=1)}, "rollout restart deployment/a", True),
        ("Deployment", {"strategy": {"type": "Recreate"}}, "rollout restart deployment/a", True),
        ("Deployment", {"strategy": rolling(maxSurge=1), "paused": True}, "delete pod p", True),
        ("DaemonSet", {"updateStrategy": rolling(maxSurge=0, maxUnavailable=1)}, "rollout restart daemonset/a", True),
        ("DaemonSet", {"updateStrategy": rolling(maxSurge=1, maxUnavailable=0)}, "rollout restart daemonset/a", False),
        ("StatefulSet", {"updateStrategy": rolling(partition=0)}, "rollout restart statefulset/a", True),
        ("StatefulSet", {"updateStrategy": rolling(partition=1)}, "delete pod p", True),
        ("StatefulSet", {"updateStrategy": {"type": "OnDelete"}}, "delete pod p", True),
        ("ReplicaSet", {}, "delete pod p", True),
    ],
)
def test_the_advice_fits_the_controller_and_names_the_cluster(kind, spec, action, goes_down):
    controller = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec}
    advice = restart_advice(whole_pod(), controller, Target(context="prod"))
    assert " ".join(advice.command) == f"kubectl {action} -n default --context=prod"
    assert ("It is down" in advice.message) is goes_down


def test_a_newer_pod_of_the_same_name_is_not_evicted(outage, monkeypatch):
    outage.deploy("db", kind="StatefulSet", replicas=2)
    outage.restore("db")
    await_origin(outage, "db")
    request_eviction, newer = Evictor._request_eviction, {}

    def replaced_first(self, item, *, is_dry_run):
        if not is_dry_run:
            outage.lab.request("DELETE", item.path)
            until(lambda: [each["status"]["phase"] for each in outage.pods()] == ["Running"] * 2)
            newer[item.name] = outage.lab.request("GET", item.path)["metadata"]["uid"]
        return request_eviction(self, item, is_dry_run=is_dry_run)

    monkeypatch.setattr(Evictor, "_request_eviction", replaced_first)
    assert outage.outcomes("--yes") == (0, {"db": ("done", 0)})
    assert outage.uids().keys() == set(newer.values())


@pytest.mark.parametrize(
    ("flags", "message"), [(("-l", "app=("), "not a label selector"), (("-n", "typo"), "no namespace typo")]
)
def test_a_typo_is_not_taken_for_a_cluster_without_fallbacks(controlled, flags, message):
    ran = controlled.run("failback", "--yes", *flags)
    assert (ran.code, message in ran.err) == (2, True)


def test_a_selector_that_matches_no_pod_says_nothing_of_the_others(controlled):
    ran = controlled.run("failback", "-l", "app=typo")
    assert ran.out == "No selected pod runs on a fallback.\n"
    assert "No pod has the labels app=typo" in ran.err


@pytest.mark.parametrize("flag", ["-n", "-l"])
def test_an_empty_filter_does_not_stand_for_everything(flag):
    assert kuik("failback", "--yes", flag, "").code == 2
