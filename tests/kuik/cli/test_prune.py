"""`kuik prune` as a user runs it. The flow's other cases are in tests/mirror/test_prune.py."""

import subprocess

import pytest

from kuik.cli.prune.selection import parse_image
from kuik.resources.model import PRUNE
from tests.support import images
from tests.support.commands import kuik
from tests.support.lab import until
from tests.support.objects import copy_of, mirror, pod, workload
from tests.support.programs import program


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("nginx", "docker.io/library/nginx"),
        ("nginx:latest", "docker.io/library/nginx:latest"),
        ("a.io:5000/app", "a.io:5000/app"),
        (f"a.io/app@sha256:{'a' * 64}", f"a.io/app@sha256:{'a' * 64}"),
    ],
)
def test_a_name_alone_is_the_whole_repository(text, image):
    assert str(parse_image(text)) == image


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--older-than", "30d"], "write 720h"),
        (["--older-than", ""], "is not a duration"),
        ([""], "it is empty"),
        (["https://a.io/app"], "has a scheme"),
    ],
)
def test_bad_input_names_the_fix(arguments, advice):
    ran = kuik("prune", "--yes", *arguments)
    assert ran.code == 2
    assert advice in ran.err


def is_served(reference):
    return subprocess.run([program("crane"), "manifest", reference], capture_output=True, check=False).returncode == 0


def test_it_withdraws_an_image_from_a_real_registry(lab, sandbox, crane, distribution):
    built = crane.remote.push("app:1", images.multi_arch())
    crane.remote.push("app:2", images.index(built.children[0]))
    withdrawn = f"{crane.host}/app:1"
    kept = f"{crane.host}/app:2"
    path = f"{distribution.host}/m"
    copy = copy_of(withdrawn, path)
    lab.choose_id()
    subject = lab.create(mirror(path=path, trackWorkloads=False))
    assert lab.run("prune", "--yes").code == 3
    user = lab.create(pod(withdrawn, kept))
    job = lab.create(workload("CronJob", kept, name="pruned"))
    lab.reconciler()
    until(lambda: sum("content" in each for each in lab.records()) == 2)
    lab.delete(user)
    until(lambda: all("unusedSince" in each for each in lab.records()))

    refused = lab.run("prune", kept, "--yes")
    lab.delete(job)
    assert refused.code == 1
    assert "STAYS. It is needed by default/CronJob/pruned." in refused.out
    assert lab.run("prune", f"{crane.host}/typo:1", "--yes").code == 1
    assert lab.run("prune").out == "No mirror has an orphan, or a last copy past its retention.\n"
    assert "Add --yes" in lab.run("prune", withdrawn).out
    assert is_served(copy)

    rights = {"imagealternatives imagemirrors imagemonitors imagecopies configmaps leases namespaces": "get list"}
    lab.grant("pruner", rights | {"pods deployments statefulsets daemonsets jobs cronjobs replicasets": "list"})
    kubeconfig = lab.write_kubeconfig("pruner", lab.token_for("pruner"))
    assert "you may not list controllerrevisions" in lab.run("prune", withdrawn, kubeconfig=kubeconfig).err
    lab.grant("pruner", {"controllerrevisions": "list"})
    until(lambda: "you may not patch imagemirrors" in lab.run("prune", withdrawn, "--yes", kubeconfig=kubeconfig).err)

    ran = lab.run("prune", withdrawn, "--yes", "-o", "json")
    assert ran.code == 0
    assert [(each["copy"], each["state"]) for each in ran.json["copies"]] == [(copy, "deleted")]
    assert not is_served(copy)
    assert not is_served(f"{copy.rpartition(':')[0]}@{built.digest}")
    assert "PASS" in sandbox.run("crane", "validate", "--remote", copy_of(kept, path))
    assert PRUNE not in lab.get(subject)["metadata"].get("annotations", {})
