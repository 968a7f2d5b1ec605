"""A real API server, reconciler and registries. Only the kubelets are stand-ins: e2e has the real ones."""

import itertools
import json
import signal
import subprocess
import sys
import tracemalloc

import pytest

from kuik.resources.pods import DRILL_LABEL
from tests.support import images
from tests.support.kubelets import Kubelets
from tests.support.lab import path_of, until
from tests.support.objects import auth, copy_of, failing_to_pull, mirror, pod, pull_secret, rewritten_pod, running
from tests.support.registries import PASSWORD, Distribution

OWN_IMAGE = "127.0.0.1:1/kuik:1"
_numbers = itertools.count()


class Scene:
    """A mirror, a pod of kuik's own, and an image that its origin does not have."""

    def __init__(self, lab, origin, destination, folder):
        self.lab, self.origin, self.destination = lab, origin, destination
        self.kubelets = Kubelets(lab, folder)
        self.path = f"{destination.host}/m"
        self.image = f"{origin.host}/gone-{next(_numbers)}:1"
        self.copy = copy_of(self.image, self.path)
        self.repository, self.tag = self.copy.partition("/")[2].split(":")
        lab.choose_id()
        self.mirror = lab.create(mirror(path=self.path, excludeImages=["**/kuik"]))
        labels = {"app.kubernetes.io/component": "reconciler"}
        own = pod(OWN_IMAGE, name="own", namespace="kuik-system", labels=labels, secrets=["kuik-login"])
        own["spec"]["containers"][0] |= {"name": "reconciler", "args": ["--cluster-resource-namespace=kuik-system"]}
        self.start(own, images.digest(b""))

    def start(self, item, digest, **reported):
        self.lab.create(item)
        status = {"status": running(item, digest, **reported)["status"]}
        self.lab.request("PATCH", f"{path_of(item)}/{item['metadata']['name']}/status", status)

    def run_on(self, node, built, image=None):
        item = pod(image or self.image, name=f"p-{next(_numbers)}", nodeName=node, terminationGracePeriodSeconds=0)
        self.start(item, built.digest)

    def node(self, name, built, child=None, **more):
        """A node that runs the image, and has one child of its index."""
        contents = [built] if child is None else [built, built.children[child]]
        self.kubelets.add(name, *contents, architecture=contents[-1].platform["architecture"], **more)
        self.run_on(name, built)

    def recover(self, *arguments, **options):
        ran = self.lab.run("recover", *arguments, **options)
        assert self.kubelets.helpers() == []
        return ran

    def report(self, *flags, image=None):
        ran = self.recover(image or self.image, "-o", "json", *flags)
        (report,) = ran.json["images"]
        assert ran.code == {"failed": 1, "unknown": 3}.get(report["result"], 0)
        return report

    def refusal(self, *flags, image=None):
        """The message of a run that has written nothing."""
        report = self.report(*flags, image=image)
        assert report["result"] == "failed"
        assert not [each for each in self.destination.requests() if f"POST /v2/{self.repository}/" in each]
        assert self.destination.remote.tags(self.repository) == set()
        assert "annotations" not in self.lab.get(self.mirror)["metadata"]
        return report["message"]

    def validate(self):
        self.lab.sandbox.run("crane", "validate", "--remote", self.copy)


@pytest.fixture(scope="module")
def destination(shared_sandbox):
    return Distribution(shared_sandbox)


@pytest.fixture
def scene(lab, registries, destination, tmp_path, monkeypatch):
    monkeypatch.setattr("kuik.cli.recover.helper_pods.POLL_INTERVAL", 0.02)
    monkeypatch.setattr("kuik.cli.context.pushing.POLL_INTERVAL", 0.05)
    scene = Scene(lab, registries[0], destination, tmp_path)
    yield scene
    scene.kubelets.close()


def last_layer(built):
    return json.loads(built.body)["layers"][-1]["digest"]


def test_the_platforms_of_several_nodes_become_a_copy_that_the_reconciler_keeps(scene, lab):
    built = images.attested("amd64", "arm64", "s390x")
    scene.node("a1", built, 0)
    scene.node("a2", built, 0)
    scene.node("a3", built, 0)
    scene.node("b1", built, 1, ready="False")
    scene.kubelets.blob("a1", last_layer(built.children[0])).write_bytes(b"rot")
    # Without pacing, the reconciler finds out at once that the image is gone.
    lab.config.write_text("registries: {default: {copy: {mode: Adaptive}}}")
    lab.reconciler()
    until(lambda: lab.events("ImageUnrecoverable"))
    assert f"`kuik recover {scene.image}`" in lab.events("ImageUnrecoverable")[0]["note"]
    assert "linux/arm64 cannot be read, unless --platform leaves it out: node b1: it is not" in scene.refusal()

    first = scene.report("--platform", "linux/amd64/v1")
    assert (first["result"], first["platforms"]) == ("recovered", ["linux/amd64"])
    assert first["message"] == "nodes of linux/arm64 cannot start it"
    assert {each["spec"]["nodeName"] for each in scene.kubelets.seen.values()} == {"a1", "a2"}

    lab.request("PATCH", "/api/v1/nodes/b1/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    # Its reservation would end before that of the first run, and must still wake the reconciler.
    ran = scene.recover("--all", "--timeout=5m")
    assert (ran.code, ran.out.splitlines()[0]) == (0, f"recovered: {scene.image}")
    assert "linux/amd64, linux/arm64" in ran.out
    assert first["readers"] == [f"anyone who can reach {scene.destination.host}, with no login"]
    assert "will be readable by anyone" in ran.err
    assert max(map(len, ran.out.splitlines())) <= 100
    scene.validate()
    until(lambda: lab.status(scene.mirror)["images"]["copy"]["available"] == 1)
    assert "failedImageCopies" not in lab.status(scene.mirror)
    assert "pendingDeletion" not in lab.status(scene.mirror)
    assert scene.report()["result"] == "present"
    assert scene.recover("--all").out.startswith("Nothing to recover")

    stored = scene.destination.remote.digest(scene.repository, scene.tag)
    scene.destination.lose_blob(scene.repository, last_layer(built.children[1]))
    assert scene.report()["digest"] == stored
    scene.validate()


def test_a_large_blob_streams_and_goes_on_from_another_node_when_its_node_is_lost(scene, lab):
    size = 24 * 1024 * 1024
    built = images.image(images.layer(size, compression=0))
    scene.node("a1", built)
    scene.node("a2", built)
    scene.kubelets.bytes_until_loss["a1"] = size // 8
    lab.reconciler()
    scene.recover("absent.test/warm-up:1")
    tracemalloc.start()
    try:
        report = scene.report()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (report["digest"], report["nodes"]) == (built.digest, ["a1", "a2"])
    assert peak < size / 2
    scene.validate()

    pinned = images.index(images.image())
    scene.kubelets.add("a3", pinned, *pinned.children)
    scene.run_on("a3", pinned, f"{scene.image}@{pinned.digest}")
    assert scene.report(image=f"{scene.image}@{pinned.digest}")["digest"] == pinned.digest


def test_what_the_nodes_lack_is_named_and_nothing_is_written(scene):
    built = images.attested("amd64", "arm64")
    scene.node("a1", built, 0)
    pinned = f"{scene.image}@{built.digest}"
    scene.run_on("a1", built, pinned)
    assert "cannot be trimmed, and no node has linux/arm64, its attestations" in scene.refusal(image=pinned)
    layer = last_layer(built.children[0])
    scene.kubelets.blob("a1", layer).write_bytes(bytes(len(built.children[0].blobs[layer])))
    assert f"node a1: the blob {layer} is corrupt" in scene.refusal()
    scene.kubelets.blob("a1", layer).unlink()
    assert "discard_unpacked_layers" in scene.refusal()
    scene.kubelets.bytes_until_loss["a1"] = 0
    assert "node a1: its helper pod cannot be reached" in scene.refusal()
    scene.lab.request("DELETE", "/api/v1/nodes/a1")
    assert scene.refusal() == "node a1: it is gone from the cluster"


def test_a_tag_is_neither_chosen_nor_moved_on_one_pods_word(scene, monkeypatch):
    built, other = images.image(), images.image()
    scene.node("a1", built)
    scene.node("a2", other)
    assert "choose with --digest" in scene.refusal()
    monkeypatch.setattr("kuik.cli.recover.recovery.RECORD_TIMEOUT", 0.1)
    assert "did not record its copy" in scene.report("--digest", built.digest)["message"]
    assert scene.destination.remote.tags(scene.repository) == set()
    for each in (other, built):
        scene.origin.remote.push(scene.image.partition("/")[2], each)
    assert scene.report("--digest", built.digest)["result"] == "available"
    assert scene.recover("--all", "-o", "json").json == {"images": []}
    scene.destination.remote.push(f"{scene.repository}:{scene.tag}", built)
    assert "never moved" in scene.report("--digest", other.digest)["message"]
    assert scene.destination.remote.digest(scene.repository, scene.tag) == built.digest


@pytest.mark.parametrize("is_copied", [True, False])
def test_all_stores_what_runs_once_the_origin_has_moved_its_tag_and_dropped_that(scene, is_copied):
    ran, newer = images.image(), images.image()
    scene.node("a1", ran)
    scene.origin.remote.push(scene.image.partition("/")[2], newer)
    if is_copied:
        scene.destination.remote.push(f"{scene.repository}:{scene.tag}", newer)
    scene.lab.config.write_text("registries: {default: {copy: {interval: 1h}, check: {interval: 1h}}}")
    scene.lab.reconciler()

    def exposed():
        return [
            each["cause"]
            for each in scene.lab.run("status", "-o", "json").json["exposed"]
            if each["image"] == scene.image
        ]

    until(lambda: exposed() == ["OnlyOnNodes"])
    until(lambda: scene.lab.records())
    reports = {each["image"]: each["result"] for each in scene.recover("--all", "-o", "json").json["images"]}
    assert reports[scene.image] == "recovered"
    assert scene.destination.remote.digest(scene.repository, scene.tag) == ran.digest
    anchor = f"{newer.digest.replace(':', '-')}_{scene.tag.rpartition('_')[2]}"
    assert (anchor in scene.destination.remote.tags(scene.repository)) is is_copied
    until(lambda: exposed() == [])


@pytest.mark.parametrize("case", ["another tag", "another repository", "a restart that cannot pull"])
def test_an_image_whose_report_is_in_doubt_is_read_once_the_user_names_the_digest(scene, monkeypatch, case):
    built = images.image()
    reported = {
        "another tag": {"image": f"{scene.image}.0"},
        "another repository": {"image": "a.test/same:1", "imageID": f"a.test/same@{built.digest}"},
        "a restart that cannot pull": {"state": {"waiting": {"reason": "ImagePullBackOff"}}},
    }
    scene.kubelets.add("a1", built)
    item = pod(scene.image, name="doubted", nodeName="a1", terminationGracePeriodSeconds=0)
    scene.start(item, built.digest, **reported[case])
    # The status of a pod whose spec has never changed is about no other image.
    scene.lab.replace({"kind": "Pod", "metadata": item["metadata"], "spec": {"activeDeadlineSeconds": 1000}})
    assert f"under two: choose with --digest among {built.digest}" in scene.refusal()
    monkeypatch.setattr("kuik.cli.recover.recovery.RECORD_TIMEOUT", 0.1)
    assert "did not record its copy" in scene.report("--digest", built.digest)["message"]


def test_all_leaves_an_image_whose_source_only_does_not_answer_here(scene):
    scene.run_on("a1", images.image(), "127.0.0.1:1/app:1")
    ran = scene.recover("--all")
    assert (ran.code, "a source may still have it" in ran.out) == (3, True)
    assert "no pod has the image" in scene.recover(scene.image).err
    assert "did you mean 127.0.0.1:1/app:1?" in scene.recover("127.0.0.1:1/app").err
    assert "no mirror wants" in scene.recover(OWN_IMAGE).err


def test_the_helper_has_no_privilege_and_falls_back_on_the_copy_of_kuiks_image(scene, lab):
    lab.create(pull_secret("mirror-login", {}))
    lab.request("PATCH", f"{path_of(scene.mirror)}/prod", {"spec": {"excludeImages": None}})
    lab.replace(mirror(path=scene.path, destination={"pull": auth("mirror-login")}))
    scene.node("a1", images.image())
    scene.kubelets.status_of = lambda helper: failing_to_pull(helper)["status"]
    assert "--helper-image" in scene.refusal("--timeout", "5m")
    own, copy = (each["spec"] for each in scene.kubelets.seen.values())
    (container,) = own["containers"]
    assert (container["image"], own["imagePullSecrets"]) == (OWN_IMAGE, [{"name": "kuik-login"}])
    assert copy["containers"][0]["image"] == copy_of(OWN_IMAGE, scene.path)
    assert copy["imagePullSecrets"] == [{"name": "mirror-login"}]
    assert (own["activeDeadlineSeconds"], own["automountServiceAccountToken"]) == (300, False)
    assert [each["readOnly"] for each in container["volumeMounts"]] == [True]
    assert "ports" not in container
    # Apart from its hostPath, it meets the strictest standard.
    strict = lab.namespace(**{"pod-security.kubernetes.io/enforce": "restricted"})
    without_volume = own | {"volumes": [{"name": "blobs", "emptyDir": {}}]}
    assert lab.create(pod(namespace=strict) | {"spec": without_volume})
    ran = scene.recover(scene.image, "--helper-namespace", strict)
    assert (ran.code, "Pod Security forbids" in ran.err) == (2, True)
    assert scene.recover(scene.image, "--helper-namespace", "absent").code == 2


def test_a_user_who_could_not_delete_the_helper_does_not_get_one(scene, lab):
    scene.node("a1", images.image())
    lab.grant("operator", {"*": "get list", "pods pods/exec": "create"})
    kubeconfig = lab.write_kubeconfig("operator", lab.token_for("operator"))
    ran = until(lambda: (ran := scene.recover(scene.image, kubeconfig=kubeconfig)).err.count("may not") and ran)
    assert ran.code == 3
    assert "you may not delete pods in the namespace kuik-system" in ran.err
    assert scene.kubelets.seen == {}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_helper(scene, lab, number):
    scene.node("a1", images.image())
    scene.kubelets.status_of = lambda _: {"phase": "Pending"}
    command = [sys.executable, "-m", "kuik", "recover", scene.image, f"--kubeconfig={lab.kubeconfig}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=lab.sandbox.environment) as process:
        until(scene.kubelets.helpers)
        process.send_signal(number)
        assert f"stopped by {number.name}" in process.stderr.read()
    assert process.returncode == 128 + number
    assert scene.kubelets.helpers() == []


def test_the_timeout_leaves_no_helper_and_one_of_a_killed_command_is_removed(scene, lab):
    scene.node("a1", images.image())
    scene.kubelets.status_of = lambda helper: {"phase": "Failed" if helper["metadata"]["name"] == "old" else "Pending"}
    old = lab.create(pod(OWN_IMAGE, name="old", namespace="kuik-system", labels={"kuik.enix.io/recover": "helper"}))
    until(lambda: lab.status(old)["phase"] == "Failed")
    assert scene.report("--timeout", "1s")["message"] == "it was not recovered within --timeout"


def test_the_nodes_do_not_undo_the_refusal_of_a_private_image(scene, lab, sandbox):
    origin = Distribution(sandbox, htpasswd=True)
    built = origin.remote.push("app:1", images.image())
    scene.image = f"{origin.host}/app:1"
    scene.repository = copy_of(scene.image, "m").partition(":")[0]
    scene.kubelets.add("a1", built)
    lab.create(pull_secret("own", {origin.host: PASSWORD}, "default"))
    scene.start(pod(scene.image, nodeName="a1", secrets=["own"], terminationGracePeriodSeconds=0), built.digest)
    lab.reconciler()
    until(lambda: any(each.get("reason") == "Private" for each in lab.records()))
    origin.child.stop()
    assert "privateImages: Share" in scene.refusal()


@pytest.mark.parametrize("login", ["the pod's", "the node's"])
def test_all_gives_no_new_readers_to_an_image_that_may_be_private(scene, lab, sandbox, login):
    built = images.image()
    scene.kubelets.add("a1", built)
    if login == "the pod's":
        lab.create(pull_secret("own", {scene.origin.host: PASSWORD}, "default"))
    else:
        scene.image = f"{Distribution(sandbox, htpasswd=True).host}/app:1"
        scene.repository = copy_of(scene.image, "m").partition(":")[0]
    secrets = ["own"] if login == "the pod's" else []
    scene.start(pod(scene.image, nodeName="a1", secrets=secrets, terminationGracePeriodSeconds=0), built.digest)
    lab.config.write_text("registries: {default: {copy: {mode: Adaptive}}}")
    lab.reconciler()
    until(lambda: any(each.get("reason") == "CopyFailed" for each in lab.records()))
    assert "may be private, and the destination answers without a login: name" in scene.refusal(image="--all")
    assert scene.report()["result"] == "recovered"


@pytest.mark.parametrize("command", ["recover", "failback"])
def test_a_pod_of_a_drill_says_nothing_of_what_runs(scene, monkeypatch, command):
    monkeypatch.setattr("kuik.cli.recover.recovery.RECORD_TIMEOUT", 0.1)
    scene.node("a1", images.image())
    drilled = rewritten_pod(scene.image, scene.copy, name="drilled", labels={DRILL_LABEL: "1"}, nodeName="a1")
    scene.start(drilled, images.digest(b"what the copy had"))
    if command == "recover":
        assert "did not record its copy" in scene.report()["message"]
    else:
        assert scene.lab.run("failback").out == "No pod runs on a fallback.\n"
