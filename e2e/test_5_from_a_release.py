"""The upgrade from an earlier release's own image and chart, and the way back."""

import os
import re

import pytest

from e2e import layers
from e2e.cluster import CHART, RELEASE, until
from tests.support.objects import conditions

pytestmark = pytest.mark.skipif("E2E_RELEASE_CHART" not in os.environ, reason="RELEASE names no commit")
# --reuse-values keeps the default of the first release, which was false.
RIGHTS = ("--set", "rbac.trackWorkloads=true")


@pytest.mark.parametrize("version", [3, 4])
def test_an_upgrade_and_a_rollback_in_an_outage_route_every_pod_and_touch_no_tag(cluster, version):
    def tags_of_own_pods():
        return {pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in cluster.own_pods()}

    def stored():
        return {tag: destination.remote.digest(path, tag) for tag in destination.remote.tags(path)}

    def await_a_scan_and_a_copy(tag):
        """Shows that the new leader works: it has looked at every copy, and makes one more."""
        healthy.remote.push(f"app:{tag}", layers.sleeper())
        cluster.create(cluster.waiting_pod(f"{healthy.host}/app:{tag}"))
        until(lambda: cluster.status(resource)["selfChecked"] >= leader_since())
        until(lambda: f"{tag}_{cluster.cluster_id}" in destination.remote.tags(path_of(healthy)))

    def leader_since():
        assert until(cluster.leader) in {pod["metadata"]["name"] for pod in cluster.own_pods()}
        return cluster.lease()["acquireTime"].partition(".")[0]

    def path_of(registry):
        return f"m/{registry.host.replace(':', '_')}/app"

    cluster.uninstall()
    cluster.kubectl("delete", "crd", *(f"image{kind}s.kuik.enix.io" for kind in ("alternative", "mirror", "monitor")))
    old_image = {"repository": os.environ["E2E_IMAGE"], "tag": "release"}
    cluster.install(os.environ["E2E_RELEASE_CHART"], version, image=old_image)
    origin, healthy, destination = cluster.registry(), cluster.registry(), cluster.registry()
    digests = [origin.remote.push(f"app:{tag}", layers.sleeper()).digest for tag in ("1", "2", "3")]
    tagged, pinned, unused = f"{origin.host}/app:1", f"{origin.host}/app@{digests[1]}", f"{origin.host}/app:3"
    resource, path, short_lived = cluster.mirror(destination), path_of(origin), cluster.waiting_pod(unused)
    cluster.create(resource, cluster.waiting_pod(tagged), cluster.waiting_pod(pinned), short_lived)
    cluster.await_copies(resource, 3)
    cluster.delete(short_lived)
    (pending,) = until(lambda: cluster.status(resource).get("pendingDeletion"))
    origin.child.stop()
    copy = f"{destination.host}/{path}:1_{cluster.cluster_id}"
    until(lambda: cluster.image_for(tagged) == copy)
    before, requests_before = stored(), len(destination.requests())

    with cluster.stream_of_pods(tagged) as got:
        cluster.helm(
            "upgrade", RELEASE, CHART, "--reuse-values", "--set-string", "image.tag=1", *RIGHTS, version=version
        )
        cluster.await_rollout()
        assert tags_of_own_pods() == {"1"}
        until(lambda: "driftPolicy" not in cluster.get(resource)["spec"])
        await_a_scan_and_a_copy("upgraded")
        assert cluster.run(cluster.pod(pinned)) == f"{destination.host}/{path}@{digests[1]}"
        cluster.helm("rollback", RELEASE, version=version)
        cluster.await_rollout()
        assert tags_of_own_pods() == {"release"}
        await_a_scan_and_a_copy("rolled-back")

    assert set(got) == {copy}
    assert len(got) > 100
    assert cluster.run(cluster.pod(tagged)) == copy
    assert stored() == before
    writes = [each for each in destination.requests()[requests_before:] if re.match("(PUT|DELETE) .*/manifests/", each)]
    assert [each.rpartition("/")[2] for each in writes] == [
        f"{tag}_{cluster.cluster_id}" for tag in ("upgraded", "rolled-back")
    ]
    assert cluster.status(resource)["pendingDeletion"] == [pending]
    assert conditions(cluster.status(resource))["Ready"] == "IsReady"
