"""`kuik status` as an operator reads it during an outage."""

import json
import subprocess
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuik.cli.context.pull_errors import cause_of
from kuik.cli.layout import command_lines
from kuik.resources.pods import ContainerStateWaiting
from kuik.routing.records import IN_TEMPLATE
from tests.support import images
from tests.support.commands import dump, kuik, saved
from tests.support.objects import (
    CLUSTER_ID,
    DIGEST,
    copy_of,
    failing_to_pull,
    mirror,
    pod,
    rewritten_pod,
    running,
    workload,
)
from tests.support.registries import Distribution

DEAD = "127.0.0.1:1"
REFUSED = "failed to do request: dial tcp 127.0.0.1:1: connect: connection refused"


def status(*arguments, objects):
    return kuik("status", "-f", "-", "--cluster-id", CLUSTER_ID, *arguments, stdin=dump(*objects))


def owned(item, kind="StatefulSet", name="db"):
    item["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "u", "controller": True}
    ]
    return item


@pytest.fixture
def copied(registries, push):
    """A mirror, and an image whose origin is dead and whose copy is there."""
    path, image = f"{registries[1].host}/page", f"{DEAD}/copied:1"
    return mirror(path=path), image, push(copy_of(image, path), images.image())


def test_what_fails_comes_first_then_fallbacks_then_what_is_not_protected(copied):
    resource, image, copy = copied
    stuck = [failing_to_pull(owned(pod(image, name=f"db-{number}")), REFUSED) for number in range(2)]
    new = running(pod(f"{DEAD}/new:1", name="new"), DIGEST)
    ran = status("--context=prod", objects=[resource, *stuck, rewritten_pod(image, copy), new])
    assert ran.code == 1
    assert ran.out.startswith(f"""\
FAILING NOW: 2 pods cannot pull an image

  {DEAD} does not answer. A new pod would start from another source.
    {image}
      default/StatefulSet/db (2 pods)
  Next: kubectl delete pod -n default db-0 db-1 --context=prod

ON A FALLBACK: 1 pod

  {DEAD} does not answer.
    {image}
      default/Pod/p (from {copy.partition("/")[0]})
  Next: kuik status --without {DEAD} --without {copy.partition("/")[0]} --context=prod

NOT PROTECTED: 1 of 2 images would or may fail without their registry

  waiting: These cannot be copied until {DEAD} answers again. Do not drain the nodes that have
  them.
    {DEAD}/new:1
      default/Pod/new
  Next: kuik recover --all --context=prod
""")
    assert "need about" not in ran.out


def test_recovery_is_not_advised_for_an_image_that_no_node_has(copied):
    ran = status(objects=[copied[0], failing_to_pull(pod(f"{DEAD}/new:1"), REFUSED)])
    assert "answers again, and no node runs them" in ran.out
    assert "kuik recover" not in ran.out


def test_a_stuck_pod_is_a_finding_although_its_image_is_protected(copied):
    resource, image, copy = copied
    ran = status("-o", "json", objects=[resource, failing_to_pull(pod(image), "Back-off pulling image")])
    (found,) = ran.json["failing"]
    assert ran.code == 1
    assert ran.json["exposed"] == []
    assert found["cause"] == "Unreachable"
    assert found["newPodGets"] == copy


def failing(*objects):
    return status("-o", "json", objects=objects).json["failing"]


def in_template(item):
    item["metadata"]["annotations"][IN_TEMPLATE] = json.dumps({"c0": item["spec"]["containers"][0]["image"]})
    return owned(item)


def running_to_its_end(item):
    item["spec"]["restartPolicy"] = "Never"
    return owned(item, "Workflow")


IRREPLACEABLE = {
    "a bare pod": lambda item: item,
    "a Job": lambda item: owned(item, "Job"),
    "a static pod": lambda item: owned(item, "Node"),
    "a step of a workflow": running_to_its_end,
    "an image in the template": in_template,
}


@pytest.mark.parametrize("shape", IRREPLACEABLE.values(), ids=IRREPLACEABLE)
def test_it_suggests_neither_deletion_nor_failback_where_no_fresh_pod_would_come(registries, push, shape):
    resource = mirror(path=f"{registries[1].host}/page")
    image = push(f"{registries[0].host}/page/irreplaceable:1", images.image())
    copy = copy_of(image, f"{registries[1].host}/page")
    stuck = failing_to_pull(shape(rewritten_pod(image, copy, name="stuck")), REFUSED)
    replica = owned(rewritten_pod(image, copy, name="replica"), name="web")
    report = status("-o", "json", objects=[resource, stuck, replica, shape(rewritten_pod(image, copy))]).json
    assert [each["next"] for each in report["failing"]] == [["kuik", "explain", "pod/stuck", "-n", "default"]]
    assert {each["pods"][0]: each["next"][1] for each in report["fallbacks"]} == {
        "default/p": "explain",
        "default/replica": "failback",
    }


@pytest.mark.parametrize(("has_source", "program"), [(True, "kubectl"), (False, "kuik")])
def test_a_pod_is_not_to_be_deleted_while_another_of_its_images_has_no_source(copied, push, has_source, program):
    resource, image, copy = copied
    sidecar = f"{copy.partition('/')[0]}/page/sidecar-{program}:1"
    if has_source:
        push(sidecar, images.image())
    item = running(owned(pod(image, sidecar)), DIGEST)
    item["status"]["containerStatuses"][0] = failing_to_pull(pod(image), REFUSED)["status"]["containerStatuses"][0]
    (found,) = failing(resource, item)
    assert found["next"][0] == program


@pytest.mark.parametrize("is_on", [True, False])
def test_rescue_is_suggested_only_while_it_is_off(copied, tmp_path, is_on):
    resource, image, _ = copied
    config = saved(tmp_path, {"rescue": {"enabled": is_on}})
    ran = status("--config", config, objects=[resource, failing_to_pull(pod(image), REFUSED)])
    assert ("rescue.enabled" in ran.out) is not is_on


def test_the_commands_that_are_left_out_are_counted_and_all_lists_them(copied):
    resource, image, _ = copied
    objects = [resource, *(failing_to_pull(owned(pod(image, namespace=f"n{each}")), REFUSED) for each in range(7))]
    assert "and 2 more commands, which --all lists" in status(objects=objects).out
    assert status("--all", objects=objects).out.count("kubectl delete pod") == 7


@pytest.mark.parametrize("version", [":1", f"@{DIGEST}"])
def test_an_image_points_to_recover_only_when_a_node_has_pulled_it(registries, version):
    image = f"{registries[0].host}/page/deleted{version}"
    gone = {"failedImageCopies": [{"ref": image, "reason": "SourceNotFound"}]}
    resource = mirror(path=f"{registries[1].host}/page") | {"status": gone}
    stuck = failing_to_pull(owned(pod(image, name="new")), f"{image}: not found")
    # Its image was changed in place, so this is about the one before.
    stuck["status"]["containerStatuses"][0] |= {"image": "a.io/old:1", "imageID": f"a.io/old@{DIGEST}"}
    alone = status("-o", "json", objects=[resource, stuck]).json
    beside = status("-o", "json", objects=[resource, stuck, running(pod(image), DIGEST)]).json
    assert alone["failing"][0]["next"][:2] == ["kuik", "explain"]
    assert alone["exposed"][0]["next"][:2] == ["kuik", "explain"]
    assert beside["failing"][0]["next"] == ["kuik", "recover", image]
    assert beside["exposed"][0]["next"] == ["kuik", "recover", "--all"]


def test_a_mirror_that_this_machine_cannot_reach_is_not_said_to_lack_the_image(registries):
    image = f"{registries[0].host}/page/deleted:1"
    stuck = failing_to_pull(owned(pod(image, name="new")), f"{image}: not found")
    (found,) = failing(mirror(path=f"{DEAD}/m"), stuck, running(pod(image), DIGEST))
    assert found["summary"].endswith(f"Another source, {DEAD}, could not be asked from here.")


def test_the_error_of_an_image_volume_is_not_blamed_on_the_container_that_mounts_it(registries, push):
    app, model = push(f"{registries[0].host}/page/app:1", images.image()), f"{DEAD}/model:1"
    item = pod(app, volumes=[{"name": "model", "image": {"reference": model}}])
    (found,) = failing(failing_to_pull(item, f'Back-off pulling image "{model}"'))
    assert found["image"] == model
    assert found["cause"] == "Unreachable"


def test_an_origin_that_only_nodes_can_read_is_not_said_to_answer_again(sandbox, tmp_path):
    private = Distribution(sandbox, htpasswd=True)
    image = f"{private.host}/app:1"
    config = saved(tmp_path, {"registries": {private.host: {"nodeCredentials": True}}})
    objects = [mirror(path=f"{DEAD}/m"), owned(rewritten_pod(image, copy_of(image, f"{DEAD}/m")))]
    (fallback,) = status("--config", config, "-o", "json", objects=objects).json["fallbacks"]
    assert fallback["summary"].startswith("Only nodes can read")


def test_a_fallback_whose_origin_is_back_points_to_failback_and_is_no_finding(registries, push):
    path, built = f"{registries[1].host}/page", images.image()
    image = push(f"{registries[0].host}/page/back:1", built)
    copy = push(copy_of(image, path), built)
    always = rewritten_pod(image, copy, policy="Always", name="always")
    ran = status("-o", "json", objects=[mirror(path=path), owned(rewritten_pod(image, copy)), always])
    (fallback,) = ran.json["fallbacks"]
    assert ran.code == 0
    assert fallback["pods"] == ["default/p"]
    assert fallback["next"] == ["kuik", "failback"]


def test_a_pod_on_a_mirror_that_is_being_deleted_still_counts_without_that_mirror(copied):
    resource, image, copy = copied
    resource["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    ran = status("--without", copy.partition("/")[0], "-o", "json", objects=[resource, rewritten_pod(image, copy)])
    assert [each["image"] for each in ran.json["exposed"]] == [image]


def test_kuiks_own_image_is_not_counted_and_its_neighbours_are():
    own = pod("a.io/kuik:1", namespace="kuik-system", labels={"app.kubernetes.io/component": "webhook"})
    own["spec"]["containers"][0]["name"] = "webhook"
    alone = status("-o", "json", objects=[own])
    assert alone.code == 0
    assert alone.json["ownImages"] == ["a.io/kuik:1"]
    assert status(objects=[own, pod("a.io/dns:1", name="dns", namespace="kuik-system")]).code == 1
    assert status(objects=[failing_to_pull(own, "no space left on device")]).code == 1


def test_one_cause_is_said_once_and_everything_fits_100_columns():
    host = "123456789012.dkr-ecr-fips.us-gov-west-1.on.aws." + "long-" * 10 + "example"
    names = [f"{host}/{'team/' * 12}app:{number}@{DIGEST}" for number in range(12)]
    objects = [pod(name, name=f"{'long-' * 30}{number}") for number, name in enumerate(names)]
    ran = status(objects=objects)
    assert max(map(len, ran.out.splitlines())) <= 100
    assert ran.out.count("offers another source") == 1
    assert "and 2 more images, which --all lists" in ran.out
    assert status("--all", objects=objects).out.count("default/Pod/") == 12


@pytest.mark.parametrize(("tracks", "state"), [(False, "none"), (True, "waiting")])
def test_workloads_without_a_pod_are_included(lab, registries, tracks, state):
    namespace = lab.namespace()
    lab.choose_id()
    lab.create(mirror(path=f"{registries[1].host}/idle", trackWorkloads=tracks))
    at_zero = workload("Deployment", f"{DEAD}/zero:1", namespace=namespace)
    at_zero["spec"]["replicas"] = 0
    items = [at_zero, workload("CronJob", f"{DEAD}/monthly:1", namespace=namespace)]
    for item in items:
        lab.create(item)
    try:
        exposed = lab.run("status", "--without", DEAD, "-o", "json").json["exposed"]
    finally:
        for item in items:
            lab.delete(item)
    assert [(each["state"], *each["idleWorkloads"]) for each in exposed] == [
        (state, f"{namespace}/CronJob/web"),
        (state, f"{namespace}/Deployment/web"),
    ]


def test_a_cron_job_whose_job_runs_is_not_said_to_have_no_pod():
    cron_jobs = [workload("CronJob", "a.io/app:1", name=name) for name in ("busy", "idle")]
    step = owned(pod("a.io/app:1"), "Job", "busy-29451840")
    (exposed,) = status("-o", "json", objects=[*cron_jobs, step]).json["exposed"]
    assert exposed["idleWorkloads"] == ["default/CronJob/idle"]


def test_watch_follows_a_mirror_until_it_is_full(registries, push, tmp_path, monkeypatch):
    path, names = f"{registries[1].host}/watch", [f"{DEAD}/watched:{number}" for number in range(2)]
    push(copy_of(names[0], path), images.image())
    lines = []

    def copy_after_the_first_round(line, errors):
        lines.append(line)
        if len(lines) == 1:
            thread = threading.Thread(target=push, args=(copy_of(names[1], path), images.image()))
            thread.start()
            thread.join()

    monkeypatch.setattr("kuik.cli.status.watch.say", copy_after_the_first_round)
    monkeypatch.setattr("kuik.cli.status.watch.PAUSE", 0)
    ran = kuik("status", "--watch", "-f", saved(tmp_path, mirror(path=path), pod(*names)), "--cluster-id", CLUSTER_ID)
    assert lines == [
        f"{DEAD} [############------------] 1/2 about 3m0s left",
        "  since copy.interval allows one image in 3m0s",
        f"{DEAD} [########################] 2/2 done",
    ]
    assert ran.code == 0
    assert "PROTECTED: every image" in ran.out
    assert status("--watch", objects=[]).code == 2


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ('failed to resolve reference "a.io/denied:1": a.io/denied:1: not found', "ManifestNotFound"),
        ("unexpected status code https://a.io/v2/app/manifests/1: 429 Too Many Requests", "QuotaExceeded"),
        ("pull access denied, repository does not exist or may require authorization", "Unauthorized"),
        ("failed to authorize: failed to fetch oauth token: unexpected status: 503 Service Unavailable", "Unreachable"),
        ("dial tcp: lookup a.io: no such host", "NameNotResolved"),
        ("failed to authorize: dial tcp: lookup a.io on 10.0.0.1:53: write: permission denied", "NameNotResolved"),
        ("http: server gave HTTP response to HTTPS client", "PlainHttp"),
        ("tls: failed to verify certificate: x509: certificate signed by unknown authority", "UntrustedCertificate"),
        ("no match for platform in manifest: not found", "PlatformMissing"),
        ("could not fetch content descriptor sha256:ab (application/x) from remote: not found", "Incomplete"),
        ("write /var/lib/containerd/x: no space left on device", "DiskFull"),
        ('Back-off pulling image "timeout:1"', "Unknown"),
    ],
)
def test_the_cause_is_read_from_the_kubelets_message(message, cause):
    assert cause_of(ContainerStateWaiting("ErrImagePull", message)) == cause


@settings(max_examples=25, deadline=None)
@given(st.lists(st.text("ab/-", min_size=1, max_size=300) | st.text("a $'\"\\;", max_size=20), min_size=1, max_size=9))
def test_a_shell_reads_a_wrapped_command_as_the_same_words(words):
    lines = command_lines(["printf", r"%s\n", *words], lead="  ")
    printed = subprocess.run(["sh", "-c", "\n".join(lines)], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == words
    assert max(map(len, lines)) <= 100
