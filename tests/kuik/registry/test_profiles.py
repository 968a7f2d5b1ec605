"""One contract, on the model of each registry."""

import asyncio
from functools import partial

import pytest

from kuik.images.naming import copy_name
from kuik.images.reference import parse_reference
from kuik.registry.copying import CopyTarget, SourceImage
from kuik.registry.deletion import DeletionUnsupported, delete_image, delete_tag
from kuik.registry.errors import RegistryError, Side, copy_reason
from kuik.registry.http.messages import RequestHook
from kuik.registry.placeholder import placeholder_for
from kuik.registry.pullable import Depth, PullCheck
from tests.support import images, profiles
from tests.support.containerd import Containerd
from tests.support.front import answer

ORIGIN = parse_reference("a.io/team/app:1")
LARGE_LAYER = images.layer(1_500_000, compression=0)


@pytest.fixture
async def model(distribution, front):
    async def start(profile):
        return profile(await front(distribution), distribution, await front())

    return start


def with_attestation(image):
    """An index whose attestation names its subject, and comes first."""
    return images.index(images.referrer(image), image)


def sign(registry, path, built):
    """Adds a cosign tag, and a referrer with its fallback tag. Returns both tags."""
    tag = built.digest.replace(":", "-")
    registry.remote.push(f"{path}:{tag}.sig", images.image())
    registry.remote.push(f"{path}:{tag}", images.index(images.referrer(built)))
    return {tag, f"{tag}.sig"}


@pytest.mark.cluster
@pytest.mark.parametrize("profile", profiles.PROFILES, ids=lambda profile: profile.name)
async def test_the_contract(kuik, crane, distribution, model, profile):
    built = crane.remote.push("app:1", with_attestation(images.image(LARGE_LAYER)))
    signatures = sign(crane, "app", built)
    front = (await model(profile)).front
    path = copy_name(ORIGIN, f"{front.host}/{profile.path}", "one", is_flat=profile.is_flat).stored.path
    origin = kuik.repository(crane.host, side=Side.SOURCE)
    source = SourceImage(origin, await origin.get_manifest("1"))
    repository = kuik.repository(front.host, path, side=Side.DESTINATION)
    first, second = (CopyTarget(kuik.copier, repository, tag) for tag in ("1_one", "2_one"))

    await first.copy_image(source)
    assert distribution.remote.digest(path, "1_one") == built.digest
    uploads = len(front.requests("POST"))
    await second.copy_image(source)
    assert len(front.requests("POST")) == uploads

    assert await first.copy_referrers(origin, source.manifest) == 2
    assert await first.copy_referrers(origin, source.manifest) == 0
    assert set(await repository.list_tags()) == {"1_one", "2_one", *signatures}

    # As the source of another mirror, it gives the same signatures, and no others.
    onward = CopyTarget(kuik.copier, kuik.repository(crane.host, "onward", side=Side.DESTINATION), "1")
    as_source = kuik.repository(front.host, path, side=Side.SOURCE)
    await onward.copy_image(SourceImage(as_source, source.manifest))
    assert await onward.copy_referrers(as_source, source.manifest) == 2
    assert not as_source.throttle.is_slowed

    as_node = kuik.repository(front.host, path)
    await PullCheck(Depth.FIRST_BYTES).follow(as_node, "1_one", await as_node.head_manifest("1_one"))
    assert (await first.find_copy(ORIGIN, "one")).why_broken == ""

    deletion = delete_tag(repository, "1_one", placeholder_for("one"), RequestHook())
    if profile.deletes:
        await deletion
    else:
        with pytest.raises(DeletionUnsupported):
            await deletion
    assert distribution.remote.digest(path, "1_one") == (None if profile.deletes else built.digest)
    assert (await second.find_copy(ORIGIN, "one"))[:2] == (source.manifest, "")


async def test_harbor_works_again_at_once_after_an_upgrade(kuik, distribution, model):
    built = distribution.remote.push("app:1", images.image())
    harbor = await model(profiles.Harbor)
    for _ in range(3):
        assert (await kuik.repository(harbor.front.host).head_manifest("1")).digest == built.digest
        harbor.upgrade()


@pytest.mark.parametrize("profile", [profiles.Harbor, profiles.Quay])
async def test_a_full_storage_quota_is_a_rejected_push(kuik, crane, model, profile):
    crane.remote.push("app:1", images.image())
    registry = await model(profile)
    registry.fill_storage()
    with pytest.raises(RegistryError) as failure:
        await kuik.copy(crane, registry.front)
    assert copy_reason(failure.value) == "PushRejected"


@pytest.mark.parametrize("status", [408, 499, 502])
async def test_a_body_that_takes_too_long_goes_in_chunks(kuik, crane, distribution, model, status):
    built = crane.remote.push("app:1", images.image(LARGE_LAYER))
    traefik = await model(profiles.Traefik)
    traefik.status = status
    await kuik.copy(crane, traefik.front)
    assert distribution.remote.digest("copy", "1") == built.digest


async def test_a_tag_that_outlives_its_manifest_is_reported(kuik, distribution, model):
    built = distribution.remote.push("app:1", images.image())
    repository = kuik.repository((await model(profiles.Nexus)).front.host, side=Side.DESTINATION)
    with pytest.raises(DeletionUnsupported, match="keeps a tag"):
        await delete_image(repository, "1", built.digest, RequestHook())
    assert await repository.has_manifest(built.digest)


@pytest.mark.parametrize("profile", [profiles.GitLab, profiles.DockerHub])
async def test_the_nested_layout_is_too_deep(kuik, crane, model, profile):
    crane.remote.push("app:1", images.image())
    front = (await model(profile)).front
    with pytest.raises(RegistryError, match="403"):
        await kuik.copy(crane, front, to=copy_name(ORIGIN, f"{front.host}/{profile.path}", "one").stored.path)


async def test_on_artifactory_the_placeholder_takes_no_tag_of_an_index_that_shares_a_child(kuik, distribution, front):
    shared = distribution.remote.push("app:1", images.multi_arch())
    distribution.remote.push("app:2", images.index(shared.children[0], images.image(architecture="arm64")))
    distribution.remote.push("app:3", images.multi_arch())
    artifactory = await front(distribution)
    for tag in "123":
        artifactory.on("DELETE", f"/manifests/{tag}", answer(405, X_Artifactory_Id="a"))
    repository = kuik.repository(artifactory.host, side=Side.DESTINATION)
    with pytest.raises(DeletionUnsupported, match="take platforms from 2"):
        await delete_tag(repository, "1", placeholder_for("one"), RequestHook())
    await delete_tag(repository, "3", placeholder_for("one"), RequestHook())
    for unreadable in "21":
        artifactory.on("GET", f"/manifests/{unreadable}", answer(404))
        with pytest.raises(RegistryError, match="404"):
            await delete_tag(repository, "1", placeholder_for("one"), RequestHook())
    assert distribution.remote.tags("app") == {"1", "2"}


async def test_zot_needs_docker2s2(kuik, crane, distribution, model):
    built = crane.remote.push("app:1", images.image(docker=True))
    zot = await model(profiles.Zot)
    with pytest.raises(RegistryError, match="415") as failure:
        await kuik.copy(crane, zot.front)
    assert copy_reason(failure.value) == "PushRejected"
    zot.has_docker2s2 = True
    await kuik.copy(crane, zot.front)
    assert distribution.remote.digest("copy", "1") == built.digest


async def test_azure_with_abac_ignores_the_old_roles(kuik, crane, model):
    crane.remote.push("app:1", images.image())
    azure = await model(profiles.Azure)
    azure.role = "AcrPush"
    with pytest.raises(RegistryError, match="401"):
        await kuik.copy(crane, azure.front)


@pytest.mark.cluster
async def test_containerd_pulls_what_is_copied_of_a_red_hat_image(kuik, sandbox, distribution, model):
    built = distribution.remote.push("app:1", images.attested("amd64"))
    red_hat = (await model(profiles.RedHat)).front
    origin = kuik.repository(red_hat.host, side=Side.SOURCE)
    target = CopyTarget(kuik.copier, kuik.repository(distribution.host, "copy", side=Side.DESTINATION), "1")
    copy = await target.copy_image(SourceImage(origin, await origin.get_manifest("1")), may_be_partial=True)
    assert [child.digest for child in copy.children] == [built.children[0].digest]

    containerd = Containerd(sandbox)
    for namespace, image in {"origin": f"{red_hat.host}/app:1", "copy": f"{distribution.host}/copy:1"}.items():
        ctr = partial(asyncio.to_thread, containerd.ctr, "--namespace", namespace, "content")
        await ctr("fetch", "--plain-http", "--platform", "linux/amd64", image)
        assert built.children[0].blobs.keys() <= set((await ctr("ls", "-q")).split())
