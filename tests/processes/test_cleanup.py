"""Cleanup on CNCF distribution 2.8, which refuses to delete a tag."""

import pytest

from tests.support import images
from tests.support.lab import Lab, until
from tests.support.objects import conditions, mirror, pod


@pytest.fixture
def setting(lab, sandbox, crane, distribution):
    class Setting:
        path = f"m/127.0.0.1_{crane.port}/app"

        def mirror(self, **spec):
            return mirror(path=f"{distribution.host}/m", cleanup={"retention": "10s"}, **spec)

        def tags(self):
            return distribution.remote.tags(self.path)

        def pulls(self, suffix):
            return "PASS" in sandbox.run("crane", "validate", "--remote", f"{distribution.host}/{self.path}{suffix}")

        def uploads(self):
            return [line for line in distribution.requests() if line.startswith("POST")]

    lab.choose_id("one")
    return Setting()


def test_two_clusters_share_blobs_and_each_cleans_up_only_its_own_tags(lab, sandbox, setting, crane, distribution):
    built = crane.remote.push("app:1", images.multi_arch())
    crane.remote.push("app:sibling", built)
    first, sibling = pod(f"{crane.host}/app:1"), pod(f"{crane.host}/app:sibling", name="sibling")
    for item in (setting.mirror(), first, sibling):
        lab.create(item)
    lab.reconciler()
    second = Lab(sandbox)
    second.choose_id("two")
    until(lambda: setting.tags() == {"1_one", "sibling_one"})
    uploads = setting.uploads()
    for item in (setting.mirror(), first, sibling):
        second.create(item)
    second.reconciler()
    until(lambda: setting.tags() == {"1_one", "sibling_one", "1_two", "sibling_two"})
    assert setting.uploads() == uploads
    lab.delete(first)
    second.delete(sibling)
    until(lambda: lab.events("ImageDeleted") and second.events("ImageDeleted"))
    assert setting.tags() == {"sibling_one", "1_two"}
    assert f"DELETE /v2/{setting.path}/manifests/1_one" in distribution.requests()
    assert setting.pulls(":sibling_one") and setting.pulls(":1_two")


def test_a_pinned_copy_survives_sync_and_garbage_collection_and_an_index_is_repaired(lab, setting, crane, distribution):
    old, resource = crane.remote.push("app:stable", images.image()), setting.mirror(driftPolicy="Sync")
    for item in (resource, pod(f"{crane.host}/app:stable", f"{crane.host}/app:stable@{old.digest}")):
        lab.create(item)
    lab.reconciler()
    until(lambda: len(setting.tags()) == 2)
    new = crane.remote.push("app:stable", images.multi_arch())
    until(lambda: lab.events("ImageResynced"))
    assert distribution.remote.digest(setting.path, "stable_one") == new.digest
    distribution.collect_garbage()
    assert setting.pulls(f":stable_one@{old.digest}")
    until(lambda: lab.events("ImageRecopied"))
    assert setting.pulls(":stable_one")
    until(lambda: conditions(lab.status(resource)) == {"Ready": "IsReady"})


def test_a_mirror_deleted_and_created_again_loses_no_tag_and_copies_nothing_twice(lab, setting, crane, distribution):
    crane.remote.push("app:1", images.multi_arch())
    resource, image = setting.mirror(rewritePolicy="Always"), f"{crane.host}/app:1"
    lab.create(resource)
    lab.create(pod(image))
    lab.reconciler()
    lab.webhook()
    until(lambda: lab.image_for(image) != image)
    lab.create(pod(image, name="on-the-copy"))
    writes = [line for line in distribution.requests() if not line.startswith(("GET", "HEAD"))]
    lab.delete(resource)
    until(lambda: conditions(lab.status(resource)).get("DeletionBlocked") == "PodsRunningCopies")
    assert lab.image_for(image) == image
    lab.delete(pod(name="on-the-copy"))
    until(lambda: lab.get(resource) is None)
    crane.child.stop()
    lab.create(resource)
    assert until(lambda: lab.status(resource).get("selfChecked"))
    assert (lab.status(resource)["images"]["copy"]["available"], setting.pulls(":1_one")) == (1, True)
    assert [line for line in distribution.requests() if not line.startswith(("GET", "HEAD"))] == writes
