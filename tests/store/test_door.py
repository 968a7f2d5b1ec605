"""Who can read and write what, asked of the real process with a plain HTTP client and with crane."""

import pytest

from kuik.cli.demo.programs import SandboxError
from tests.support import images, objects
from tests.support.bundled import SECRET, BundledRegistry, pulls
from tests.support.images import ACCEPT, Remote
from tests.support.lab import until

TAG = f"1_{objects.CLUSTER_ID}"


def answer_to(remote, path, method="GET", **more):
    answer = remote.http.request(method, f"{remote.url}/v2/{path}", headers=ACCEPT, **more)
    return answer.status_code, answer.text


def parts_of(built):
    for each in built.everything():
        yield f"manifests/{each.digest}"
        yield from (f"blobs/{digest}" for digest in each.blobs)


def test_a_private_image_looks_like_one_that_is_not_there(store):
    """Even beside a public image in the same repository."""
    public = store.push("app:public", images.multi_arch())
    private = store.push("app:private", images.multi_arch(), "billing")
    ungranted = store.remote.push("app:ungranted", images.image())
    wrong_password = Remote(store.url, ("namespace-billing", "guess"), store.ca)
    for caller in (store.as_namespace(""), store.as_namespace("shop"), wrong_password):
        assert pulls(caller, "app:public", public)
        for path in ("manifests/private", "manifests/ungranted", *parts_of(private), *parts_of(ungranted)):
            for method in ("GET", "HEAD"):
                missing = f"{path.partition('/')[0]}/{images.digest(b'missing')}"
                assert answer_to(caller, f"app/{path}", method) == answer_to(caller, f"app/{missing}", method)
                assert answer_to(caller, f"app/{path}", method)[0] in (401, 404)
        assert "private" not in caller.tags("app")
    assert pulls(store.as_namespace("billing"), "app:private", private)
    assert store.as_namespace("billing").tags("app") == {"public", "private"}
    assert store.as_namespace("shop").tags("app") == {"public"}
    assert store.remote.tags("app") == {"public", "private", "ungranted"}


def test_no_other_path_leads_to_a_private_image(store):
    private = store.push("secret:1", images.image(), "billing")
    store.push("open:1", images.image())
    blob = next(iter(private.blobs))
    paths = (
        f"open/blobs/{blob}",
        f"open/manifests/{private.digest}",
        "open/..%2Fsecret/manifests/1",
        "open/manifests/..%2F..%2Fsecret%2Fmanifests%2F1",
        "open/%2E%2E/secret/tags/list",
        "/secret/manifests/1",
        "_catalog",
        "open/_kuik/repositories",
        f"secret/_kuik/access/1/{private.digest}",
        "open/manifests/kuik-note",
        "kuik-store/tags/list",
        f"secret/referrers/{private.digest}",
    )
    for caller in (store.as_namespace(""), store.as_namespace("shop")):
        assert {path: status for path in paths if (status := answer_to(caller, path)[0]) not in (401, 403, 404)} == {}


def test_only_kuik_writes(store):
    built = store.push("app:1", images.image(), "billing")
    blob = next(iter(built.blobs))
    writes = [
        ("POST", "app/blobs/uploads/"),
        ("POST", f"mine/blobs/uploads/?mount={blob}&from=app"),
        ("PUT", "app/manifests/2"),
        ("DELETE", "app/manifests/1"),
        ("DELETE", f"app/manifests/{built.digest}"),
        ("DELETE", f"app/blobs/{blob}"),
        ("PUT", f"app/_kuik/access/1/{built.digest}"),
    ]
    for namespace, status in (("", 401), ("billing", 403), ("kuik", 403)):
        assert {answer_to(store.as_namespace(namespace), path, verb, data=built.body)[0] for verb, path in writes} == {
            status
        }
    assert answer_to(store.remote, "app/manifests/kuik-note", "PUT", data=built.body)[0] == 404
    assert answer_to(store.remote, f"app/blobs/{blob}", "DELETE")[0] == 405
    store.validate("app:1")


def test_signatures_and_anchors_have_the_readers_of_their_image(store):
    built = store.push("app:1", images.multi_arch(), "billing")
    signed = f"app:{built.children[0].digest.replace(':', '-')}.sig"
    anchor = f"app:{built.digest.replace(':', '-')}_{objects.CLUSTER_ID}"
    signature = store.remote.push(signed, images.image())
    store.remote.push(anchor, built)
    store.push("app:other", images.image(), "shop")
    assert pulls(store.as_namespace("billing"), signed, signature)
    assert pulls(store.as_namespace("billing"), anchor, built)
    assert store.as_namespace("shop").tags("app") == {"other"}
    assert {answer_to(store.as_namespace("shop"), f"app/{path}")[0] for path in parts_of(signature)} == {404}


def test_kuik_learns_the_readers_of_content_that_another_tag_leads_to(store):
    built = store.push("app:1", images.multi_arch(), "billing")
    store.push("app:2", images.image(), "shop")
    known = store.remote.http.get(f"{store.url}/v2/app/_kuik/access/anchor/{built.children[0].digest}").json()
    assert known == {"access": {"readers": ["billing"], "secrets": []}}


def test_crane_pulls_a_public_image_without_a_login(store, lab):
    store.push("open:1", images.multi_arch())
    store.push("secret:1", images.image(), "billing")
    lab.sandbox.write("config.json", "{}")
    lab.sandbox.run("crane", "validate", "--insecure", "--remote", f"{store.host}/open:1")
    assert lab.sandbox.run("crane", "ls", "--insecure", f"{store.host}/open") == "1"
    with pytest.raises(SandboxError, match="UNAUTHORIZED"):
        lab.sandbox.run("crane", "manifest", "--insecure", f"{store.host}/secret:1")


def test_ranges_pages_and_limits(store):
    built = images.image()
    for tag in "abc":
        store.push(f"app:{tag}", built)
    digest, blob = next(iter(built.blobs.items()))
    http = store.as_namespace("").http
    assert http.get(f"{store.url}/v2/app/blobs/{digest}", headers={"Range": "bytes=3-9"}).content == blob[3:10]
    first = http.get(f"{store.url}/v2/app/tags/list?n=2")
    assert first.json()["tags"] == ["a", "b"]
    assert http.get(store.url + first.links["next"]["url"]).json()["tags"] == ["c"]
    assert answer_to(store.remote, "app/manifests/big", "PUT", data=b" " * (4 * 2**20 + 1))[0] == 413
    assert answer_to(store.remote, "app/manifests/junk", "PUT", data=b"{}")[0] == 400
    assert answer_to(store.remote, f"{'a' * 300}/tags/list")[0] == 404


def test_a_rebuilt_cluster_finds_the_copies_and_their_readers_on_the_old_volume(store, lab):
    private = store.push(f"app:{TAG}", images.image(), "billing")
    old_login = store.as_namespace("billing").http.auth
    lab.reset()
    lab.choose_id("rebuilt")
    rebuilt = BundledRegistry(lab, folder=store.folder)
    assert pulls(rebuilt.as_namespace("billing"), "app:1_rebuilt", private)
    assert not pulls(rebuilt.as_namespace("shop"), "app:1_rebuilt", private)
    assert not pulls(Remote(rebuilt.url, old_login, rebuilt.ca), "app:1_rebuilt", private)
    rebuilt.push("app:2_rebuilt", images.image())
    assert rebuilt.remote.tags("app") == {"1_rebuilt", "2_rebuilt"}


def test_deleting_the_secret_changes_every_password(store, lab):
    private = store.push("app:1", images.image(), "billing")
    old_login = store.as_namespace("billing").http.auth
    lab.delete(SECRET)
    until(lambda: lab.get(SECRET))
    store.read_keys()
    until(lambda: _succeeds(lambda: pulls(store.as_namespace("billing"), "app:1", private)))
    assert not pulls(Remote(store.url, old_login, store.ca), "app:1", private)


def _succeeds(check):
    try:
        return check()
    except OSError:
        return False
