"""Who can read what `kuik recover --all` stores. A registry stands in for the nodes' content stores."""

from asyncio import sleep
from types import SimpleNamespace
from unittest import mock

import pytest

from kuik.cli.recover import recovery
from kuik.cli.recover.survey import PodSurvey
from kuik.cluster.api import ApiError
from kuik.images.reference import parse_reference
from kuik.registry.auth.credential import ANONYMOUS
from tests.mirror.test_bundled import IMAGE, STORED, install
from tests.support import images
from tests.support.objects import basic, mirror, node, pod, pull_secret, running
from tests.support.simulation import ADAPTIVE

pytestmark = pytest.mark.looptime
REFUSAL = "it may be private, and the destination answers without a login: name the image to recover it anyway"


def on_a_node(sim, image, started="2026-01-01T00:00:00Z", built=None, **more):
    built = sim.registries["node.test"].push("app:1", built or images.image())
    return running(pod(image, nodeName="a", **more), built.digest, started=started)


async def recover_all(sim):
    async with sim.snapshot() as snapshot:
        stand_in = snapshot.cluster_access.repository(parse_reference("node.test/app"), False, [ANONYMOUS])
        with (
            mock.patch.object(recovery, "NodeStore", lambda *_: SimpleNamespace(repository=stand_in, used={"a"})),
            mock.patch.object(recovery, "gather_image", lambda _, digest, *_p, **_k: stand_in.get_manifest(digest)),
        ):
            survey = PodSurvey(snapshot, None)
            await survey.read()
            options = recovery.RecoveryOptions(None, "", (), 1800)
            return await recovery.recover(snapshot, survey, mock.AsyncMock(), options, None)


async def in_an_outage(sim, host, pods):
    sim.configure(ADAPTIVE)
    sim.registries[host].fault = lambda *_: "down"
    await sim.run(mirror(), node("a", "amd64"), pull_secret("own", {"a.io": "s3cret"}, "default"), *pods, seconds=100)


async def test_an_image_for_which_nobody_has_a_login_is_stored(sim):
    await in_an_outage(sim, "b.io", [on_a_node(sim, "b.io/app:1", secrets=["own"])])
    assert [each.result for each in await recover_all(sim)] == ["recovered"]


async def test_a_pods_login_counts_although_the_origin_is_too_slow_to_be_asked(sim):
    pods = [on_a_node(sim, f"a.io/app{number}:1", name=f"p{number}", secrets=["own"]) for number in range(40)]
    await in_an_outage(sim, "a.io", pods)
    sim.registries["a.io"].fault = lambda *_: "hang"
    reports = await recover_all(sim)
    assert REFUSAL in {each.message for each in reports}
    assert "recovered" not in {each.result for each in reports}


async def test_a_secret_that_the_user_cannot_read_may_have_a_login(sim):
    await in_an_outage(sim, "a.io", [on_a_node(sim, "a.io/app:1", secrets=["own"])])
    await sim.stop()
    request = sim.api.request

    async def without_secrets(method, path, *arguments, **more):
        if "default/secrets" in path:
            raise ApiError(403, "secrets is forbidden")
        return await request(method, path, *arguments, **more)

    sim.api.request = without_secrets
    assert [each.message for each in await recover_all(sim)] == [REFUSAL]


async def test_nodes_may_have_a_login_for_a_clouds_registry(sim):
    host = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
    await in_an_outage(sim, host, [on_a_node(sim, f"{host}/app:1")])
    assert [each.message for each in await recover_all(sim)] == [REFUSAL]


async def turn_private_and_drop_what_runs(sim):
    await sim.stop()
    sim.delete_pod()
    origin = sim.registries["origin.test"]
    origin.login = basic("s3cret")
    origin.push("app:1", images.image())
    newer = on_a_node(sim, IMAGE, "2026-06-01T00:00:00Z", namespace="billing", secrets=["own"])
    await sim.run(pull_secret("own", {"origin.test": "s3cret"}, "billing"), newer, seconds=100)
    assert sim.record(IMAGE)["reason"] == "Outdated"


async def test_new_content_of_a_tag_that_was_public_gets_no_new_readers(sim, publish):
    sim.configure(ADAPTIVE)
    sim.apply(pull_secret("own", {"origin.test": "s3cret"}, "default"))
    await sim.run(mirror(), node("a", "amd64"), on_a_node(sim, IMAGE, built=publish(IMAGE)), seconds=60)
    assert sim.record(IMAGE)["needsLogin"] is False
    await turn_private_and_drop_what_runs(sim)
    assert [each.message for each in await recover_all(sim)] == [REFUSAL]


async def test_the_bundled_registry_opens_new_content_only_to_those_who_run_it(sim, publish):
    store = await install(sim, on_a_node(sim, IMAGE, built=publish(IMAGE)))
    await sleep(100)
    assert store.may_read("", STORED)
    await turn_private_and_drop_what_runs(sim)
    (report,) = (each for each in await recover_all(sim) if each.image == IMAGE)
    assert report.result == "recovered"
    assert report.readers == ["the namespaces billing, and by those that its origin lets in"]
    assert [each for each in ("", "default", "billing") if store.may_read(each, STORED)] == ["billing"]
