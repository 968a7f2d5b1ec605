import asyncio
import json

import pytest

from kuik.cli.context.inputs import bare_pod
from tests.support import images
from tests.support.commands import dump, kuik, saved
from tests.support.front import answer
from tests.support.lab import path_of, until
from tests.support.limits import PullQuota, put_in_front
from tests.support.objects import (
    CLUSTER_ID,
    alternative,
    auth,
    copy_of,
    docker_config,
    mirror,
    monitor,
    node,
    pod,
    pull_secret,
    running,
    workload,
)
from tests.support.registries import PASSWORD, Crane, Distribution

HOLDS = "kuik.enix.io/preflight"


@pytest.fixture
def preflight(tmp_path):
    def run(*arguments, manifests, resources=None):
        files = ("-f", saved(tmp_path, *resources or [monitor()]), "--cluster-id", CLUSTER_ID)
        return kuik("preflight", "-", "-o", "json", *files, *arguments, stdin=dump(*manifests))

    return run


def test_missing_and_could_not_answer_are_different_results(preflight, registries, push):
    good, absent = push(f"{registries[0].host}/pre/good:1", images.multi_arch()), f"{registries[0].host}/pre/absent:1"
    ran = preflight(manifests=[workload(kind, good) for kind in ("Deployment", "CronJob")])
    assert (ran.code, ran.json["images"][0]["workloads"]) == (0, ["default/Deployment/web", "default/CronJob/web"])
    assert preflight(manifests=[pod(good, absent)]).code == 1
    assert preflight(manifests=[pod(good, "127.0.0.1:1/app")]).code == 3
    assert preflight(manifests=[pod(absent)], resources=[mirror(path="127.0.0.1:1/m")]).code == 3
    assert [preflight(manifests=manifests).code for manifests in ([], [pod("Not Valid")], [pod(None)])] == [2, 1, 1]


@pytest.mark.parametrize(("text", "advice"), [("ko://example.com/app", "`ko resolve`"), ("a.io/a:${TAG}", "variable")])
def test_an_image_that_is_still_to_be_filled_in_is_one_finding_that_says_so(preflight, registries, push, text, advice):
    good = push(f"{registries[0].host}/pre/good:1", images.image())
    found = preflight(manifests=[pod(good, text)]).json["images"]
    assert [each["result"] for each in found] == ["pullable", "missing"]
    assert advice in found[1]["message"]


def test_the_image_that_istio_fills_in_is_listed_and_not_checked(preflight):
    gateway = pod("auto")
    gateway["spec"]["containers"][0]["name"] = "istio-proxy"
    ran = preflight("--mirrored", manifests=[gateway])
    assert (ran.code, ran.json["images"]) == (0, [])
    assert "was left out: auto" in ran.err


def test_the_whole_image_is_checked_or_the_platforms_asked_for(preflight, registries, push):
    built = images.multi_arch()
    lost = built.children[1].blobs.popitem()[0]
    broken = push(f"{registries[0].host}/pre/broken:1", built)
    ran = preflight(manifests=[pod(broken)])
    assert (ran.code, f"lacks the blob {lost}" in ran.json["images"][0]["message"]) == (1, True)
    path = f"{registries[1].host}/pre"
    push(copy_of(broken, path), images.multi_arch())
    assert preflight(manifests=[pod(broken)], resources=[mirror(path=path)]).json["images"][0]["result"] == "incomplete"
    assert preflight(manifests=[pod(broken)], resources=[mirror(path=path, rewritePolicy="Always")]).code == 0
    single = push(f"{registries[0].host}/pre/single:1", images.image())
    for platform, code in (("linux/amd64", 0), ("linux/arm64", 1), ("linux/s390x", 1)):
        assert [preflight("--platform", platform, manifests=[pod(each)]).code for each in (broken, single)] == [
            code
        ] * 2


def test_mirrored_asks_as_if_the_origin_were_gone(preflight, registries, push):
    path, built = f"{registries[1].host}/pre", images.image()
    image = push(f"{registries[0].host}/pre/mirrored:1", built)
    options = {"manifests": [pod(image)], "resources": [mirror(path=path)]}
    assert (preflight(**options).code, preflight("--mirrored", **options).code) == (0, 1)
    copy = push(copy_of(image, path), built)
    assert preflight("--mirrored", **options).json["images"][0]["source"] == copy


def test_a_pull_secret_in_the_manifests_counts_before_it_is_applied(preflight, sandbox):
    registry = Distribution(sandbox, htpasswd=True)
    registry.remote.push("app:1", images.image())
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    manifests = [workload("Job", f"{registry.host}/app:1"), pull_secret("own", {registry.host: PASSWORD}, "default")]
    assert preflight(manifests=manifests).code == 3
    assert preflight(manifests=[*manifests, account | {"imagePullSecrets": [{"name": "own"}]}]).code == 0


def test_copy_pushes_once_the_repository_is_recorded_and_the_copy_is_swept_when_no_pod_comes(lab, sandbox, crane):
    destination, built = Distribution(sandbox, htpasswd=True), crane.remote.push("app:1", images.multi_arch())
    image, path = f"{crane.host}/app:1", f"{destination.host}/m"
    repository, tag = copy_of(image, path).partition("/")[2].split(":")
    lab.config.write_text("mirror: {destinationScan: {interval: 5s}}\nregistries: {default: {copy: {interval: 1h}}}")
    lab.choose_id()
    lab.create(pull_secret("login", {destination.host: PASSWORD}))
    subject = lab.create(
        mirror(path=path, destination={"manage": auth("login"), "pull": auth("login")}, cleanup={"retention": "10s"})
    )

    def copy(timeout):
        flags = ("--copy", "--mirrored", "--timeout", timeout, "--hold", "1s", "-o", "json")
        return lab.run("preflight", "-", *flags, stdin=dump(workload("Deployment", image)))

    ran = copy("1s")
    assert (ran.code, "did not record" in ran.json["copies"][0]["message"]) == (1, True)
    assert destination.remote.tags(repository) == set()

    lab.reconciler()
    ran = copy("20s")
    assert (ran.code, ran.json["copies"][0]["result"]) == (0, "copied")
    assert destination.remote.digest(repository, tag) == built.digest
    assert list(json.loads(lab.get(subject)["metadata"]["annotations"][HOLDS])) == [image]
    until(lambda: lab.status(subject).get("images", {}).get("copy", {}).get("available") == 1)
    assert "pendingDeletion" not in lab.status(subject)

    lost = next(iter(built.children[0].blobs))
    destination.lose_blob(repository, lost)
    crane.remote.push("app:1", images.multi_arch())
    assert (copy("20s").json["copies"][0]["result"], destination.has_blob(repository, lost)) == ("copied", True)
    assert destination.remote.digest(repository, tag) == built.digest

    destination.remote.push("private:1", built)
    login = sandbox.write("user/config.json", docker_config({destination.host: PASSWORD})).parent
    private = dump(pod(f"{destination.host}/private:1"))
    ran = lab.run("preflight", "-", "--copy", "-o", "json", stdin=private, DOCKER_CONFIG=str(login))
    assert (ran.code, ran.json["copies"][0]["result"]) == (3, "failed")
    until(lambda: not destination.remote.tags(repository))


async def test_copy_spends_a_quota_without_headers_on_whole_images(lab, crane, distribution, front):
    source = await front(crane)
    quota = PullQuota(20)
    put_in_front(source, lambda *request: ({"Retry-After": "3600"}, quota(*request)[1]))
    for number in range(5):
        crane.remote.push(f"app{number}:1", images.of_platforms(5))
    lab.config.write_text("registries: {default: {copy: {interval: 1h}}}")
    lab.choose_id()
    lab.create(mirror(path=f"{distribution.host}/m"))
    await asyncio.to_thread(lab.reconciler)
    manifests = dump(pod(*(f"{source.host}/app{number}:1" for number in range(5))))
    ran = await asyncio.to_thread(lab.run, "preflight", "-", "--copy", "-o", "json", stdin=manifests)
    assert [each["result"] for each in ran.json["copies"]].count("copied") == 3


async def test_copy_spends_a_quota_on_whole_images_and_on_no_manifest_twice(lab, crane, distribution, front):
    source = await front(crane)
    quota = put_in_front(source, PullQuota(20))
    for number in range(5):
        crane.remote.push(f"app{number}:1", images.of_platforms(5))
    lab.config.write_text("registries: {default: {copy: {interval: 1h}}}")
    lab.choose_id()
    for name in ("one", "two"):
        lab.create(mirror(name, f"{distribution.host}/{name}"))
    await asyncio.to_thread(lab.reconciler)

    async def copy(count):
        manifests = dump(pod(*(f"{source.host}/app{number}:1" for number in range(count))))
        ran = await asyncio.to_thread(lab.run, "preflight", "-", "--copy", "-o", "json", stdin=manifests)
        return {each["image"] for each in ran.json["copies"] if each["result"] != "failed"}

    assert len(await copy(1)) == 1
    assert len(quota.paid) == 6
    assert len(await copy(5)) == 3


def test_a_blob_of_the_wrong_size_is_a_finding(preflight, registries, push):
    whole = images.image()
    document = json.loads(whole.body)
    document["layers"][0]["size"] += 1
    push(f"{registries[0].host}/pre/size:0", whole)
    ran = preflight(manifests=[pod(push(f"{registries[0].host}/pre/size:1", images.manifest(document)))])
    assert (ran.code, "with a size of" in ran.json["images"][0]["message"]) == (1, True)


def test_the_images_of_custom_resources_are_checked_and_those_in_arguments_are_listed(preflight, registries):
    absent = f"{registries[0].host}/pre/absent"
    step = {"image": f"{absent}:2", "args": [f"--helper={absent}:3"]}
    others = [{"image": "$(params.builder)"}, {"image": absent, "tag": "4"}]
    spec = {"image": f"{absent}:1", "steps": [step, *others], "disk": {"image": "ubuntu-jammy"}}
    manifests = [{"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "x"}, "spec": spec}]
    ran = preflight(manifests=manifests)
    assert (ran.code, [each["image"] for each in ran.json["images"]]) == (1, [f"{absent}:1", f"{absent}:2"])
    assert f"was left out: {absent}:3." in ran.err
    assert preflight("--no-custom-resources", manifests=manifests).json["images"] == []


def test_a_task_whose_images_are_parameters_does_not_pass_in_silence(preflight, registries, tmp_path):
    absent = f"{registries[0].host}/pre/absent"
    spec = {
        "params": [{"name": "builder", "default": f"{absent}:1"}],
        "steps": [{"image": "$(params.builder)"}, {"image": "ko://example.com/step"}],
        "sidecars": [{"image": f"{absent}:2"}, {"image": f"{absent}:3", "imagePullPolicy": "Never"}],
    }
    rules = saved(tmp_path, {"r": {"path": "spec.steps.image", "image": "route"}}, name="rules.yaml")
    for flags in ((), ("--rules", rules)):
        ran = preflight(*flags, manifests=[{"apiVersion": "tekton.dev/v1", "kind": "Task", "spec": spec}])
        assert [each["image"] for each in ran.json["images"]] == [f"{absent}:2", "ko://example.com/step"]
        assert "was left out: $(params.builder)" in ran.err
        assert f"was left out: {absent}:1." in ran.err


def test_a_custom_resources_images_are_pulled_with_its_own_secrets():
    item = {"spec": {"image": "a.io/app:1", "imagePullSecrets": [{"name": "login"}, "odd"]}}
    assert list(bare_pod(item, "a.io/app:1").spec.pull_secret_names) == ["login"]


def test_it_passes_and_copies_what_the_nodes_can_pull(lab, sandbox, crane):
    destination, built = Distribution(sandbox), crane.remote.push("app:1", images.multi_arch())
    crane.remote.delete("app", built.children[1].digest)
    lab.config.write_text("registries: {default: {copy: {interval: 1h}}}")
    lab.choose_id()
    lab.create(mirror(path=f"{destination.host}/m"))
    lab.create(node("first", "amd64"))
    lab.reconciler()

    def preflight(*flags):
        return lab.run("preflight", "-", *flags, "-o", "json", stdin=dump(pod(f"{crane.host}/app:1")))

    assert preflight().code == 0
    ran = preflight("--copy", "--mirrored")
    assert (ran.code, "without linux/arm64" in ran.json["copies"][0]["message"]) == (0, True)
    until(lambda: "content" in lab.records()[0])
    lab.create(node("second", "arm64"))
    assert [preflight(*flags).json["images"][0]["result"] for flags in ([], ["--mirrored"])] == ["incomplete"] * 2


@pytest.fixture
def ahead(lab, crane, sandbox):
    """A mirror whose reconciler would not copy for an hour. It gives its destination and runs `preflight --copy`."""
    destination = Crane(sandbox)
    lab.config.write_text("registries: {default: {copy: {interval: 1h}}}")
    lab.choose_id()

    def copy(image, **spec):
        lab.create(mirror(path=f"{destination.host}/m", **spec))
        lab.reconciler()
        ran = lab.run("preflight", "-", "--copy", "-o", "json", stdin=dump(pod(image)))
        path, _, tag = copy_of(image, "m").partition(":")
        return ran.code, destination.remote.digest(path, tag)

    return copy


def test_copy_takes_the_digest_that_pods_run(lab, crane, ahead):
    ran = crane.remote.push("app:1", images.multi_arch())
    crane.remote.push("app:1", images.multi_arch())
    item = running(pod(f"{crane.host}/app:1"), ran.digest)
    lab.create(item)
    lab.request("PATCH", f"{path_of(item)}/p/status", {"status": item["status"]})
    assert ahead(f"{crane.host}/app:1") == (0, ran.digest)


async def test_signatures_that_fail_bring_in_no_other_content(lab, crane, front, ahead):
    origin = await front(crane)
    own = crane.remote.push("app:1", images.image())
    crane.remote.push("other/app:1", images.image())
    origin.on("GET", "/referrers/", answer(403))
    lab.create(alternative({"repository": f"{origin.host}/app"}, {"repository": f"{crane.host}/other/app"}))
    _, digest = await asyncio.to_thread(ahead, f"{origin.host}/app:1", copyReferrers=True)
    assert digest == own.digest
