"""The bundled registry with the reconciler, the webhook and the syncer, each with the chart's rights."""

import base64
import json

import pytest

from tests.support import images, objects
from tests.support.bundled import S3_LOGIN, BundledRegistry, Seaweed, SmallDisk, pulls
from tests.support.chart import ACCESS_KINDS, kubeconfig_of
from tests.support.commands import dump
from tests.support.images import Remote
from tests.support.lab import FAST, path_of, until
from tests.support.objects import auth, conditions, mirror, pod, pull_secret, running
from tests.support.registries import PASSWORD, TEAM_PASSWORD, Distribution, TokenServer

MIB = 2**20
BUNDLED = mirror("bundled")
ADAPTIVE = FAST.replace("copy: {interval: 5s}, ", "")


class World:
    def __init__(self, lab, sandbox):
        self.lab = lab
        self.tokens = TokenServer()
        self.tokens.users[TEAM_PASSWORD] = {"pull"}
        self.public = Distribution(sandbox)
        self.private = Distribution(sandbox, tokens=self.tokens)

    def install(self, *flags, cluster_id=objects.CLUSTER_ID, folder=None, environment=None, **spec):
        lab = self.lab
        lab.choose_id(cluster_id)
        self.store = BundledRegistry(
            lab, *flags, folder=folder, environment=environment, kubeconfig=kubeconfig_of(lab, "registry")
        )
        self.store.announce(ADAPTIVE, **spec)
        self.start_reconciler()
        until(lambda: lab.get(BUNDLED))

    def start_reconciler(self):
        self.reconciler = self.lab.reconciler(kubeconfig=kubeconfig_of(self.lab, "reconciler"))

    def team(self, password):
        namespace = self.lab.namespace()
        self.lab.create(pull_secret("own", {self.private.host: password}, namespace))
        return namespace

    def create_running(self, item, digest):
        created = self.lab.create(item)
        status = running(created, digest)["status"]
        self.lab.request("PATCH", f"{path_of(item)}/{item['metadata']['name']}/status", {"status": status})
        return created

    def record(self, image):
        return next((each for each in self.lab.records() if each.get("origin") == image), {})

    def name_of(self, image):
        return objects.copy_of(image, "").removeprefix("/").replace(objects.CLUSTER_ID, self.lab.cluster_id)

    def can_pull(self, namespace, image, built):
        return pulls(self.store.as_namespace(namespace), self.name_of(image), built)


@pytest.fixture
def world(lab, sandbox, chart_parts):
    chart_parts(*ACCESS_KINDS, bundledRegistry={"enabled": True})
    made = World(lab, sandbox)
    yield made
    made.tokens.close()


def injected_client(world, namespace):
    """A client with the login that the syncer has put in a namespace."""
    secret = world.lab.get(pull_secret("kuik-inject-imagemirror-bundled", {}, namespace))
    auths = json.loads(base64.b64decode(secret["data"][".dockerconfigjson"]))["auths"] if secret else {}
    if login := auths.get(world.store.host):
        return Remote(world.store.url, (login["username"], login["password"]), world.store.ca)
    return None


def test_each_namespace_gets_what_it_could_pull_anyway_also_in_a_rebuilt_cluster(lab, world):
    tool = world.public.remote.push("tool:1", images.multi_arch())
    app = world.private.remote.push("app:1", images.image())
    public, private = f"{world.public.host}/tool:1", f"{world.private.host}/app:1"
    billing, later, shop = world.team(PASSWORD), world.team(TEAM_PASSWORD), lab.namespace()
    lab.create(pod(public, private, namespace=billing, secrets=["own"]))
    world.install()
    lab.webhook(kubeconfig=kubeconfig_of(lab, "webhook"))
    lab.spawn("secret-syncer", kubeconfig=kubeconfig_of(lab, "secret-syncer"))
    until(lambda: world.record(public).get("protected") and world.record(private).get("protected"))
    until(lambda: conditions(lab.status(BUNDLED)).get("Ready") == "IsReady")
    assert world.can_pull("", public, tool)
    assert pulls(until(lambda: injected_client(world, billing)), world.name_of(private), app)
    assert not pulls(until(lambda: injected_client(world, shop)), world.name_of(private), app)
    assert not world.can_pull(later, private, app)
    lab.create(pod(private, namespace=later, secrets=["own"]))
    until(lambda: world.can_pull(later, private, app))
    for flags in ((), ("--verify",)):
        status = until(lambda flags=flags: (each := lab.run("status", *flags)).code == 0 and each)
        assert "The bundled registry has" in status.out

    world.public.child.stop()
    world.private.child.stop()
    until(lambda: lab.image_for(private, namespace=billing, secrets=["own"]).startswith(world.store.host))
    assert lab.image_for(public, namespace=shop).startswith(world.store.host)
    assert lab.image_for(private, namespace=shop) == private

    lab.reset()
    world.install(cluster_id="rebuilt", folder=world.store.folder)
    lab.create(pod(private, namespace=billing))
    until(lambda: world.record(private).get("protected"))
    assert world.record(private)["readers"] == sorted((billing, later))
    assert world.can_pull(later, private, app)
    assert not world.can_pull(shop, private, app)
    # No pod uses this one any more, and cleanup must still come to know it.
    until(lambda: world.record(public).get("unusedSince"))
    assert world.can_pull("", public, tool)


def test_access_ends_when_the_origin_refuses_and_at_no_other_time(lab, world):
    old, new = (world.private.remote.push(f"app:{tag}", images.image()) for tag in ("old", "new"))
    unused, used = (f"{world.private.host}/app:{tag}" for tag in ("old", "new"))
    billing, shop = world.team(PASSWORD), world.team(TEAM_PASSWORD)
    world.create_running(pod(used, namespace=billing, secrets=["own"]), new.digest)
    gone = [
        lab.create(pod(image, name=f"p{n}", namespace=shop, secrets=["own"])) for n, image in enumerate((unused, used))
    ]
    world.install(cleanup={"enabled": False, "retention": "10s"})
    until(
        lambda: (
            world.can_pull(shop, unused, old) and world.can_pull(shop, used, new) and world.can_pull(billing, used, new)
        )
    )
    for each in gone:
        lab.delete(each)

    def check_again():
        """A new leader checks every private image at once."""
        world.reconciler.child.stop()
        world.start_reconciler()

    # The image is deleted at its origin, and only one Secret is still good there.
    world.private.remote.delete("app", new.digest)
    del world.tokens.users[TEAM_PASSWORD]
    check_again()
    until(lambda: not world.can_pull(shop, used, new))
    assert not world.can_pull(shop, unused, old)
    assert world.can_pull(billing, used, new)

    # That its pod has run the image does not keep a namespace a reader.
    del world.tokens.users[PASSWORD]
    check_again()
    until(lambda: not world.can_pull(billing, used, new))
    until(lambda: world.record(used).get("reason") == "Private")
    world.tokens.users[PASSWORD] = {"pull"}
    world.private.remote.push("app:new", new)
    until(lambda: world.can_pull(billing, used, new))
    assert not world.can_pull(shop, used, new)


def test_a_full_volume_is_reported_and_copies_go_on_once_it_grows(lab, world):
    disk = SmallDisk(lab.sandbox, 12)
    built = world.public.remote.push("big:1", images.image(images.layer(10 * MIB)))
    image = f"{world.public.host}/big:1"
    lab.create(pod(image))
    world.install(folder=disk.folder)
    until(lambda: conditions(lab.status(BUNDLED)).get("Ready") == "DestinationFull")
    assert "bundledRegistry.storage.size" in lab.status(BUNDLED)["conditions"][0]["message"]
    until(lambda: "insufficient storage" in str(world.record(image).get("mirrors")))
    disk.resize(32)
    until(lambda: world.record(image).get("protected"), 40)
    assert world.can_pull("", image, built)
    until(lambda: lab.status(BUNDLED)["storage"]["usedBytes"] > 10 * MIB)
    until(lambda: conditions(lab.status(BUNDLED)).get("Ready") == "IsReady")


def test_copies_move_to_it_and_from_it(lab, world, sandbox):
    before, after = Distribution(sandbox), Distribution(sandbox, htpasswd=True)
    built = images.multi_arch()
    image = f"{world.public.host}/deleted:1"
    before.remote.push(objects.copy_of(image, "m"), built)
    lab.create(pod(image))
    world.install(copyFrom=[{"path": f"{before.host}/m"}])
    until(lambda: world.record(image).get("protected"))
    assert world.can_pull("", image, built)

    before.child.stop()
    lab.create(pull_secret("after", {after.host: PASSWORD}))
    earlier = {"path": world.store.host} | auth("kuik-bundled-registry")
    lab.create(
        mirror(path=f"{after.host}/m", destination={"manage": auth("after"), "pull": auth("after")}, copyFrom=[earlier])
    )
    until(lambda: pulls(after.remote, objects.copy_of(image, "m"), built))


def test_its_mirror_follows_the_values_and_goes_with_the_registry(lab, world):
    world.install(rewritePolicy="OnFailure", trackWorkloads=False, platforms={"list": ["linux/arm64"]})
    assert lab.get(BUNDLED)["spec"]["platforms"] == {"mode": "Auto", "list": ["linux/arm64"]}
    first = lab.get(BUNDLED)["metadata"]["uid"]
    lab.replace({**BUNDLED, "spec": {"trackWorkloads": True}})
    until(lambda: lab.get(BUNDLED)["spec"]["trackWorkloads"] is False)
    lab.delete(BUNDLED)
    until(lambda: (made := lab.get(BUNDLED)) and made["metadata"]["uid"] != first)
    world.store.announce(ADAPTIVE, excludeImages=["nvcr.io/**"])
    until(lambda: lab.get(BUNDLED)["spec"].keys() == {"destination", "platforms", "excludeImages"})
    lab.config.write_text(FAST)
    until(lambda: lab.get(BUNDLED) is None)

    own = lab.create(mirror("bundled", f"{world.public.host}/m"))
    world.store.announce(ADAPTIVE)
    until(lambda: "another ImageMirror is named bundled" in world.reconciler.child.log.read_text())
    assert lab.get(BUNDLED)["spec"] == own["spec"]


def test_preflight_copies_ahead_for_the_namespace_of_the_manifest(lab, world):
    built = world.private.remote.push("app:1", images.image())
    image = f"{world.private.host}/app:1"
    billing = world.team(PASSWORD)
    world.install()
    result = lab.run(
        "preflight", "-", "--copy", "-o", "json", stdin=dump(pod(image, namespace=billing, secrets=["own"]))
    )
    assert result.json["copies"][0]["result"] in ("copied", "present")
    assert world.can_pull(billing, image, built)
    assert not world.can_pull("default", image, built)


def test_on_s3_a_copy_is_made_deleted_and_collected(lab, world, sandbox):
    built = {tag: world.public.remote.push(f"app:{tag}", images.multi_arch()) for tag in ("kept", "unused")}
    kept, unused = (f"{world.public.host}/app:{tag}" for tag in built)
    lab.create(pod(kept))
    leaving = lab.create(pod(unused, name="leaving"))
    world.install(*Seaweed(sandbox).flags, environment=S3_LOGIN, cleanup={"retention": "10s"})
    until(lambda: world.record(kept).get("protected") and world.record(unused).get("protected"))
    lab.delete(leaving)
    path = world.name_of(unused).partition(":")[0]
    config = next(iter(built["unused"].children[0].blobs))
    until(lambda: world.store.remote.http.head(f"{world.store.url}/v2/{path}/blobs/{config}").status_code == 404)
    assert world.can_pull("", kept, built["kept"])
    assert "storage" not in lab.status(BUNDLED)
