import json

import pytest

from kuik.cli.context.host_failures import MAX_FAILURES_IN_A_ROW
from kuik.images.naming import copy_name, origin_of_copy
from kuik.images.reference import parse_reference
from kuik.registry.placeholder import EMPTY_BLOB, placeholder_for
from tests.support import images
from tests.support.commands import dump, kuik
from tests.support.lab import until
from tests.support.objects import (
    CLUSTER_ID,
    DIGEST,
    alternative,
    auth,
    copy_of,
    mirror,
    pod,
    pull_secret,
    rewritten_pod,
    running,
)
from tests.support.registries import PASSWORD, Distribution

SINCE = "2026-01-01T00:00:00Z"


def listing(*arguments, objects):
    return kuik("images", "-f", "-", "--cluster-id", CLUSTER_ID, *arguments, stdin=dump(*objects))


def held(*arguments, objects):
    """The exit code, and the first mirror's images by the last part of their repository."""
    ran = listing("-o", "json", *arguments, objects=objects)
    return ran.code, {each["copy"].split("/")[-1].partition(":")[0]: each for each in ran.json["mirrors"][0]["images"]}


def recording(resource, *copies, **status):
    return resource | {"status": {"repositories": [each.rpartition(":")[0] for each in copies]} | status}


def test_each_column_and_state_of_a_copy(registries, push):
    origin, path = f"{registries[0].host}/held", f"{registries[1].host}/held"
    names = ("fine", "broken", "outdated", "last", "elsewhere", "due", "kept")
    built = {name: images.image() for name in names} | {"fine": images.attested("amd64", "arm64")}
    lost, _ = built["broken"].blobs.popitem()
    copies = {name: push(copy_of(f"{origin}/{name}:1", path), built[name]) for name in names}
    for name in ("fine", "broken", "outdated", "due"):
        push(f"{origin}/{name}:1", built[name])
    push(f"{origin}-too/elsewhere:1", built["elsewhere"])
    newer = images.image()
    push(f"{origin}/outdated:1", newer)
    repository = copies["fine"].rpartition(":")[0]
    push(f"{repository}:1_another-cluster", images.image())
    placeholder = placeholder_for(CLUSTER_ID)
    deleting = images.Built(placeholder.body, placeholder.media_type, {images.digest(EMPTY_BLOB): EMPTY_BLOB})
    push(f"{repository}:0_{CLUSTER_ID}", deleting)
    pending = [{"ref": copies[name], "origin": f"{origin}/{name}:1", "unusedSince": SINCE} for name in ("due", "kept")]
    pending.append({"ref": copies["elsewhere"], "unusedSince": SINCE})  # An orphan, whose name tells its origin.
    resource = mirror(path=path, cleanup={"retention": "24h", "keepLastCopy": True})
    objects = [
        recording(resource, *copies.values(), pendingDeletion=pending),
        alternative(origin, f"{origin}-too"),
        pod(f"{origin}/fine:1", f"{origin}/fine:1", f"{origin}/last:1", f"{origin}/new:1", name="a"),
        rewritten_pod(f"{origin}/fine:1", copies["fine"], name="b"),
        running(pod(f"{origin}/outdated:1", name="c"), newer.digest),
    ]

    code, found = held(objects=objects)
    flags = ("whole", "outdated", "lastCopy", "dueForDeletion")
    assert code == 1
    assert {name: (each["pods"], *filter(each.get, flags)) for name, each in found.items()} == {
        "fine": (2, "whole"),
        "broken": (0,),
        "outdated": (1, "whole", "outdated"),
        "last": (1, "whole", "lastCopy"),
        "elsewhere": (0, "whole", "dueForDeletion"),
        "due": (0, "whole", "dueForDeletion"),
        "kept": (0, "whole", "lastCopy"),
    }
    assert {name: (each["origin"], each["copy"], each["digest"]) for name, each in found.items()} == {
        name: (f"{origin}/{name}:1", copies[name], built[name].digest) for name in names
    }
    assert (found["fine"]["platforms"], found["last"]["platforms"]) == (["linux/amd64", "linux/arm64"], ["linux/amd64"])
    parts = {
        key: part
        for each in built["fine"].everything()
        for key, part in (each.blobs | {each.digest: each.body}).items()
    }
    assert (found["fine"]["size"], found["fine"]["podsOnCopy"]) == (sum(map(len, parts.values())), 1)
    assert (found["broken"]["whole"], lost in found["broken"]["message"]) == (False, True)
    assert found["due"]["deleteAfter"] == "2026-01-02T00:00:00Z"

    text = listing(objects=objects).out
    assert max(map(len, text.splitlines())) <= 100
    assert "There is no copy of 1 image in use" in text
    assert "To delete one, see `kuik prune`" in text
    assert " ".join(text.split()).endswith("5 protected, 1 outdated, 1 broken, 2 last copies, 2 due for deletion.")
    assert {each["lastCopy"] for each in held("--no-sources", objects=objects)[1].values()} == {None}


def test_totals_count_a_shared_blob_once_also_across_mirrors(registries, push):
    base = images.layer(5000)
    built = [images.image(base, images.layer()) for _ in range(3)]
    paths = [f"{registries[1].host}/totals-{name}" for name in "aab"]
    copies = [push(copy_of(f"a.test/app{n}:1", paths[n]), built[n]) for n in range(3)]
    objects = [recording(mirror("a", paths[0]), *copies[:2]), recording(mirror("b", paths[2]), copies[2])]
    sizes = [len(each.body) + sum(map(len, each.blobs.values())) for each in built]
    ran = listing("--no-sources", "-o", "json", objects=objects)
    assert ran.code == 0
    assert ran.json["mirrors"][0]["totals"]["size"] == sizes[0] + sizes[1] - len(base)
    assert (ran.json["totals"]["size"], ran.json["totals"]["sizeUnshared"]) == (sum(sizes) - 2 * len(base), sum(sizes))
    assert listing("b", "--no-sources", "-o", "json", objects=objects).json["totals"]["images"] == 1
    ran = listing("c", objects=objects)
    assert (ran.code, ran.err) == (2, "Error: no ImageMirror is called c: take one of a, b\n")


def test_a_source_that_is_down_proves_no_last_copy(registries, push):
    path = f"{registries[1].host}/down"
    copy = push(copy_of("127.0.0.1:1/app:1", path), images.image())
    ran = listing("-o", "json", objects=[recording(mirror(path=path), copy)])
    assert (ran.code, ran.json["mirrors"][0]["images"][0]["lastCopy"]) == (0, None)
    assert "127.0.0.1:1 could not be asked" in ran.err


@pytest.mark.parametrize("name", ["prod", "ImageMirror/prod", "imagemirror.kuik.enix.io/prod"])
def test_a_mirror_is_named_as_kuik_or_kubectl_prints_it(name):
    assert listing(name, objects=[mirror()]).out.startswith("ImageMirror/prod at")


def test_a_mirror_that_is_down_is_not_empty_and_is_given_up_on():
    pods = pod(*(f"a.test/app{number}:1" for number in range(10 * MAX_FAILURES_IN_A_ROW)))
    ran = listing("-o", "json", objects=[mirror(path="127.0.0.1:1/m"), pods])
    (found,) = ran.json["mirrors"]
    assert (ran.code, len(found["unread"]), found["notCopied"]) == (3, 10 * MAX_FAILURES_IN_A_ROW, 0)
    assert sum("was not asked" in each["message"] for each in found["unread"]) > 5 * MAX_FAILURES_IN_A_ROW


def test_a_verdict_goes_by_the_login_of_a_node_and_a_missing_right_is_named(lab, sandbox):
    private = Distribution(sandbox, htpasswd=True)
    private.remote.push(copy_of("a.test/app:1", "m"), images.image())
    lab.choose_id()
    lab.create(pull_secret("private", {private.host: PASSWORD}))
    lab.create(pod("a.test/app:1"))
    lab.create(mirror("both", f"{private.host}/m", {"manage": auth("private"), "pull": auth("private")}))
    lab.create(mirror("no-pull", f"{private.host}/m", {"manage": auth("private")}))
    ran = lab.run("images", "--verify", "--no-sources", "-o", "json")
    assert (ran.code, [each["images"][0]["whole"] for each in ran.json["mirrors"]]) == (1, [True, False])

    lab.grant("lister", {"imagemirrors imagealternatives imagemonitors configmaps namespaces": "get list"})
    kubeconfig = lab.write_kubeconfig("lister", lab.token_for("lister"))
    until(
        lambda: (
            "you may not list pods across the cluster" in lab.run("images", "--no-sources", kubeconfig=kubeconfig).err
        )
    )
    for command in (["status"], ["recover", "--all"]):
        assert "you may not list pods across the cluster" in lab.run(*command, kubeconfig=kubeconfig).err
    lab.grant("lister", {"pods": "list"})
    ran = until(lambda: (got := lab.run("images", "--no-sources", "-o", "json", kubeconfig=kubeconfig)).out and got)
    assert (ran.code, "no login" in json.dumps(ran.json["mirrors"][0]["unread"])) == (3, True)


@pytest.mark.parametrize(
    ("origin", "is_readable"),
    [
        ("docker.io/library/nginx:1_2", True),
        ("a.test:5000/team/app:1", True),
        (f"a.test/app@{DIGEST}", True),
        ("a.test/app:" + "v" * 128, False),
        ("[::1]:5000/app:1", False),
    ],
)
def test_an_origin_is_read_from_a_name_or_not_at_all(origin, is_readable):
    image = parse_reference(origin)
    stored = copy_name(image, "m.test/m", CLUSTER_ID).stored
    assert origin_of_copy(stored, "m.test/m", CLUSTER_ID) == (image if is_readable else None)
