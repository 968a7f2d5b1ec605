import json

import msgspec
import pytest

from kuik.cli.recover.decisions import NotRecoverable, StartedContainer, believed_digest, digest_to_recover
from kuik.cli.recover.helper_spec import blobs_folder, start_failure
from kuik.cli.recover.survey import node_facts
from kuik.images.reference import parse_reference
from kuik.inventory.live_pods import live_pod
from kuik.resources.nodes import read_node
from kuik.resources.pods import Pod
from tests.support.commands import kuik
from tests.support.objects import DIGEST, alternative, catalog, copy_of, mirror, pod, rewritten_pod, running, selector

IMAGE = "quay.io/team/app:1"
OTHER = "sha256:" + "b" * 64
STORE = "/var/lib/containerd/io.containerd.content.v1.content"


@pytest.mark.parametrize(
    ("item", "is_believed"),
    [
        pytest.param(pod(IMAGE), True, id="pulled from the origin"),
        pytest.param(rewritten_pod(IMAGE, "all.test/team/app:1"), True, id="an alternative of every pod"),
        pytest.param(rewritten_pod(IMAGE, copy_of(IMAGE, "mirror.test/m")), True, id="the mirror's own copy"),
        pytest.param(rewritten_pod(IMAGE, "tenant.test/team/app:1"), False, id="a tenant's alternative"),
        pytest.param(rewritten_pod(IMAGE, copy_of(IMAGE, "tenant.test/m")), False, id="a tenant's mirror"),
        pytest.param(rewritten_pod(IMAGE, "elsewhere.test/app:1"), False, id="a forged record"),
        pytest.param(pod(f"{IMAGE}@{DIGEST}"), False, id="a digest of the pod's choosing"),
    ],
)
def test_only_a_digest_from_where_the_mirror_would_copy_is_believed(item, is_believed):
    tenant = {"namespaceSelector": selector(tenant="a")}
    resources = catalog(
        mirror(),
        mirror("own", "tenant.test/m", **tenant),
        alternative("quay.io", "all.test"),
        alternative("quay.io", "tenant.test", name="own", **tenant),
    )
    (container,) = live_pod(msgspec.convert(running(item, DIGEST), Pod)).workload.containers
    believed = believed_digest(resources.scope({"tenant": "a"}, {}), resources.policies["ImageMirror/prod"], container)
    assert believed == (DIGEST if is_believed else "")


def choose(digests, chosen="", image=IMAGE):
    return digest_to_recover(
        parse_reference(image), [StartedContainer("n", "shop/Pod/p", each) for each in digests], chosen
    )


def test_the_digest_is_the_one_that_pods_agree_on_or_the_user_picks_or_the_image_pins():
    assert choose([DIGEST, "", DIGEST]) == DIGEST
    assert choose([DIGEST, OTHER], OTHER) == OTHER
    assert choose([""], image=f"{IMAGE}@{OTHER}") == OTHER


@pytest.mark.parametrize(
    ("digests", "chosen", "message"),
    [
        ([], "", "no node has started it"),
        ([""], DIGEST, "no kubelet reports a digest"),
        ([DIGEST, DIGEST, OTHER], "", f"different content.*--digest among {DIGEST} in shop/Pod/p, {OTHER}"),
        ([DIGEST], OTHER, f"no pod runs {OTHER}"),
    ],
)
def test_no_digest_is_guessed(digests, chosen, message):
    with pytest.raises(NotRecoverable, match=message):
        choose(digests, chosen)


@pytest.mark.parametrize("given", ["/var/lib/containerd/", STORE, f"{STORE}/blobs"])
def test_only_the_blobs_are_mounted(given):
    assert blobs_folder(given) == f"{STORE}/blobs"


@pytest.mark.parametrize(
    ("status", "warnings", "expected"),
    [
        ({"phase": "Pending"}, ["network is not ready"], None),
        ({"phase": "Pending"}, ["MountVolume.SetUp failed: hostPath type check failed: x"], "--content-dir"),
        ({"phase": "Failed", "reason": "OutOfpods"}, [], "OutOfpods"),
        ({"containerStatuses": [{"state": {"waiting": {"reason": "ContainerCreating"}}}]}, [], None),
        ({"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}, [], "--helper-image"),
        ({"containerStatuses": [{"state": {"waiting": {"reason": "CreateContainerError"}}}]}, [], "CreateContainer"),
    ],
)
def test_a_helper_that_will_not_start_is_not_waited_for(status, warnings, expected):
    failure = start_failure({"status": status}, warnings, STORE)
    assert expected in failure.message if expected else failure is None


@pytest.mark.parametrize(("system", "runtime"), [("linux", "cri-o://1.31"), ("windows", "containerd://2.1")])
def test_only_containerd_on_linux_is_read(system, runtime):
    info = {"operatingSystem": system, "architecture": "amd64", "containerRuntimeVersion": runtime}
    status = {"nodeInfo": info, "conditions": [{"type": "Ready", "status": "True"}]}
    node = read_node(json.dumps({"metadata": {"name": "n"}, "status": status}))
    assert "only containerd on Linux" in node_facts(node).problem


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "name one image"),
        ((IMAGE, "--all"), "name one image"),
        (("Not Valid",), "bad repository"),
        (("--all", "--digest", DIGEST), "one tag"),
        ((IMAGE, "--digest", "abc"), "is no digest"),
        ((IMAGE, "--content-dir", "/var/../etc"), "absolute path"),
        ((IMAGE, "--content-dir", "containerd"), "absolute path"),
        ((IMAGE, "--helper-namespace", "a/b"), "not the name of a namespace"),
        ((IMAGE, "--timeout", "48h"), "at most 24h"),
        ((IMAGE, "--cluster-id", "other"), "its own ID"),
    ],
)
def test_wrong_usage_is_refused_before_the_cluster_is_asked(arguments, message):
    ran = kuik("recover", *arguments)
    assert ran.code == 2
    assert message in ran.err
