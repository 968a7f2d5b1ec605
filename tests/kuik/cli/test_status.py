import pytest

from tests.support import images
from tests.support.commands import dump, kuik
from tests.support.objects import CLUSTER_ID, DIGEST, copy_of, mirror, pod, rewritten_pod, running, workload


def status(*arguments, objects):
    return kuik("status", "-f", "-", "--cluster-id", CLUSTER_ID, "-o", "json", *arguments, stdin=dump(*objects))


def test_counts_what_has_a_second_source_what_waits_and_what_has_none(registries, push):
    origin, path = registries[0].host, f"{registries[1].host}/status"
    safe, gone = push(f"{origin}/status/safe:1", images.image()), f"{origin}/status/gone:1"
    for image in (safe, gone):
        push(copy_of(image, path), images.image())
    failed = {"failedImageCopies": [{"ref": f"{origin}/status/failed:1", "reason": "SourceNotFound"}]}
    objects = [
        mirror(path=path, excludeImages=["**/excluded"]) | {"status": failed},
        rewritten_pod(gone, copy_of(gone, path)),
        workload("Deployment", safe, *(f"{origin}/status/{name}:1" for name in ("new", "newer", "excluded", "failed"))),
    ]
    ran = status(objects=objects)
    counts = {"images": 5, "covered": 2, "waiting": 2, "waitSeconds": 360, "none": 1, "unknown": 0}
    counts["imageStates"] = {"protected": 2, "waiting": 2, "not protected": 1}
    wait = {"waitReason": "Interval", "waitCause": "copy.interval allows one image in 3m0s", "advice": ""}
    assert (ran.code, ran.json["registries"]) == (1, [{"registry": origin} | counts | wait])
    assert [(each["state"], *each["workloads"]) for each in ran.json["exposed"]] == [
        (state, "default/Deployment/web") for state in ("none", "waiting", "waiting")
    ]
    assert status(objects=objects[:2]).code == 0

    ran = status("--without", registries[1].host, objects=[*objects[:2], pod(safe, name="fine")])
    assert (ran.code, [each["image"] for each in ran.json["exposed"]]) == (1, [gone])


def test_a_mirror_that_does_not_answer_is_not_taken_for_an_empty_one():
    ran = status(objects=[mirror(path="127.0.0.1:1/m"), pod("a.io/app:1")])
    assert (ran.code, ran.json["exposed"][0]["state"]) == (3, "unknown")


def test_pods_are_named_by_their_controller(lab):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d4c", "uid": "u", "controller": True}
    for name in ("a", "b"):
        replica = pod("nginx", name=name, labels={"pod-template-hash": "5d4c"})
        replica["metadata"]["ownerReferences"] = [owner]
        lab.create(replica)
    ran = lab.run("status", "--without", "docker.io")
    assert ran.code == 1
    assert "    docker.io/library/nginx:latest\n      default/Deployment/web\n" in ran.out


@pytest.mark.parametrize(("policy", "state"), [("Ignore", "none"), ("FollowPods", "waiting")])
def test_a_copy_that_lacks_what_the_pods_run_protects_nothing(registries, push, policy, state):
    path, new = f"{registries[1].host}/outdated", images.image()
    image = push(f"{registries[0].host}/status/outdated:1", new)
    push(copy_of(image, path), images.image())
    resource = mirror(path=path, driftPolicy=policy)
    (exposed,) = status(objects=[resource, running(pod(image), new.digest)]).json["exposed"]
    assert (exposed["state"], new.digest in exposed["reason"]) == (state, True)
    (exposed,) = status(objects=[resource, running(pod(image), DIGEST)]).json["exposed"]
    assert exposed["cause"] == "OnlyOnNodes"
    assert exposed["next"] == ["kuik", "recover", "--all"]


def test_a_copy_that_lost_a_layer_is_broken_and_does_not_win(registries, push):
    path, image, built = f"{registries[1].host}/broken", "127.0.0.1:1/app:1", images.image()
    lost, _ = built.blobs.popitem()
    push(copy_of(image, path), built)
    (exposed,) = status(objects=[mirror(path=path), pod(image)]).json["exposed"]
    assert (exposed["state"], lost in exposed["reason"]) == ("waiting", True)
    ran = kuik("explain", image, "-f", "-", "--cluster-id", CLUSTER_ID, "-o", "json", stdin=dump(mirror(path=path)))
    assert (ran.code, ran.json["winner"], ran.json["candidates"][1]["verdict"]) == (1, None, "Incomplete")


def test_a_wait_comes_with_its_cause_and_over_an_hour_with_advice(registries, tmp_path):
    path = f"{registries[1].host}/backlog"
    pods = [pod(*(f"127.0.0.1:1/app:{number}" for number in range(21)))]
    (fixed,) = status(objects=[mirror(path=path), *pods]).json["registries"]
    assert (fixed["waitSeconds"], "copy.mode: Adaptive" in fixed["advice"]) == (21 * 180, True)

    (config := tmp_path / "config.yaml").write_text("registries: {default: {copy: {mode: Adaptive}}}")
    (adaptive,) = status("--config", config, objects=[mirror(path=path), *pods]).json["registries"]
    assert (adaptive["waitSeconds"], adaptive["waitReason"], adaptive["advice"]) == (60, "Concurrency", "")

    backlog = {
        "registry": "127.0.0.1:1",
        "images": 21,
        "reason": "QuotaReserve",
        "message": "the quota is low",
        "estimatedWait": "7h",
    }
    stdin = dump(mirror(path=path) | {"status": {"copyBacklog": [backlog]}}, *pods)
    shown = kuik("status", "-f", "-", "--cluster-id", CLUSTER_ID, "--config", config, stdin=stdin).out
    assert "Copies from 127.0.0.1:1 need about 7h0m0s, since the quota is low." in shown
