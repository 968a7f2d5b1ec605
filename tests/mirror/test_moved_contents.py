"""`MOVED` needs the earlier mirror to have been read, and all that it holds to be somewhere else."""

from asyncio import sleep

import pytest

from tests.mirror.test_moved import APP, IN_NESTED, IN_V1, IN_V2, NESTED, V1, V2, from_v2, move, obstacles
from tests.support import images
from tests.support.objects import alternative, basic, mirror, node, pod, selector, workload
from tests.support.old_kuik import old
from tests.support.simulation import ADAPTIVE

pytestmark = pytest.mark.looptime
LAST = "a.io/gone/last:1"
SERVICE = "registry.kuik-system.svc:5000"


@pytest.fixture(autouse=True)
def adaptive(sim):
    sim.configure(ADAPTIVE)


async def causes(sim):
    return [each[0] for each in await obstacles(sim)]


def fail(sim, fragment, fault):
    sim.registries["old.test"].fault = lambda _, path: fault if fragment in path else None


@pytest.mark.parametrize("fault", [500, 429, 403, "down"])
@pytest.mark.parametrize("fragment", ["team/app/tags/list", "team/app/manifests"])
async def test_one_repository_that_fails_withholds_it_and_hides_no_other(sim, publish, fragment, fault):
    publish(f"old.test/o/{LAST}")
    publish(APP, IN_V1)
    await sim.run(mirror(copyFrom=[V1]), pod(APP))
    sim.api.put("cachedimages", old("CachedImage", sourceImage=APP))
    fail(sim, fragment, fault)
    assert await causes(sim) == ["LastCopy", "Unknown"]


@pytest.mark.parametrize(("fragment", "fault"), [("", "down"), ("", 401), ("_catalog", 503), ("_catalog", 429)])
async def test_it_is_withheld_while_the_earlier_mirror_cannot_be_read(sim, publish, fragment, fault):
    publish(APP, IN_NESTED)
    await sim.run(mirror(copyFrom=[NESTED]), pod(APP))
    fail(sim, fragment, fault)
    assert await causes(sim) == ["Unknown"]


async def test_a_refused_login_is_not_taken_for_a_missing_catalog(sim, publish):
    publish(IN_NESTED)
    sim.registries["old.test"].login = basic("s3cret")
    await sim.run(mirror(copyFrom=[NESTED]))
    assert await causes(sim) == ["Unknown"]


@pytest.mark.parametrize("entry", [V2 | {"path": "old.test/typo"}, NESTED | {"clusterID": "typo"}])
async def test_an_entry_that_leads_to_no_image_withholds_it(sim, publish, entry):
    publish(APP, IN_V2, IN_NESTED)
    await sim.run(mirror(copyFrom=[entry]), from_v2())
    assert await causes(sim) == ["Unknown"]


@pytest.mark.parametrize("status", [401, 403, 404, 405, 501])
async def test_a_registry_without_a_catalog_can_be_left_with_a_note(sim, publish, status):
    publish(APP, IN_NESTED)
    await sim.run(mirror(copyFrom=[NESTED], includeImages=["a.io/**"]), pod(APP, "b.io/never/mirrored:1"))
    sim.registries["old.test"].fault = lambda _, path: (
        status if "_catalog" in path else 401 if "never" in path else None
    )
    found = await move(sim)
    assert found["isMoved"]
    assert found["unlisted"] == ["old.test/o"]


async def test_v1s_service_is_judged_by_its_cached_images(sim, publish):
    publish(APP, f"{SERVICE}/{APP}")
    publish(f"{SERVICE}/{LAST}")
    entry = {"path": SERVICE, "layout": "EnixV1"}
    await sim.run(mirror(copyFrom=[entry], images=[APP]))
    sim.registries[SERVICE].fault = lambda *_: "down"
    assert await causes(sim) == ["Unknown"]
    sim.api.put("cachedimages", old("CachedImage", "used", sourceImage=APP))
    sim.api.put("cachedimages", old("CachedImage", "last", sourceImage=LAST))
    assert await obstacles(sim) == [("LastCopy", LAST)]
    sim.registries[SERVICE].fault = lambda *_: None
    sim.apply(mirror(copyFrom=[entry], images=[APP, LAST]))
    await sleep(15)
    sim.registries[SERVICE].fault = lambda *_: "down"
    assert await obstacles(sim) == []
    sim.api.forbidden.add(("cachedimages", None))
    assert await obstacles(sim) == [("Unknown", f"{SERVICE}: you may not list the CachedImages")]


@pytest.mark.parametrize("path", ["mirror.test/m", "old.test/o"])
async def test_a_tag_of_v1_may_have_an_underscore(sim, publish, path):
    origin = "a.io/temurin:17.0.9_9-jre"
    publish(f"old.test/o/{origin}")
    await sim.run(mirror(path=path, copyFrom=[V1]))
    assert await obstacles(sim) == [("LastCopy", origin)]


async def test_another_clusters_copy_in_a_path_that_v2_shares_is_not_v2s(sim, publish):
    publish(APP, IN_V2, "old.test/o/b.io/tool:1_other-cluster")
    await sim.run(mirror(path="old.test/o", copyFrom=[V2]), pod(APP))
    assert await obstacles(sim) == []


async def test_the_earlier_mirror_is_not_its_own_other_source(sim, publish):
    publish(IN_V1)
    through_it = alternative({"repositoryGroup": "a.io/team"}, {"repositoryGroup": "old.test/o/a.io/team"})
    await sim.run(mirror(copyFrom=[V1]), through_it)
    assert await obstacles(sim) == [("LastCopy", APP, f"ImageAlternative/{through_it['metadata']['name']}")]


@pytest.mark.parametrize("verify", [False, True])
async def test_a_platform_that_a_node_has_and_the_copy_lacks_is_a_last_copy(sim, publish, verify):
    whole = f"a.io/team/app@{publish(IN_NESTED, built=images.multi_arch()).digest}"
    only_amd64 = mirror(copyFrom=[NESTED], platforms={"mode": "List", "list": ["linux/amd64"]})
    await sim.run(node("first", "amd64"), only_amd64, pod(APP), seconds=100)
    assert await obstacles(sim, verify=verify) == []
    sim.apply(node("second", "arm64"))
    await sleep(100)
    assert await obstacles(sim, verify=verify) == [("LastCopy", whole, "default/Pod/p")]
    sim.apply(only_amd64 | {"spec": only_amd64["spec"] | {"images": [whole]}})
    await sleep(300)
    assert await obstacles(sim, verify=verify) == []


async def test_a_platform_that_the_earlier_mirror_lacks_too_is_no_obstacle(sim, publish):
    publish(IN_V1, built=images.index(images.multi_arch().children[0]))
    await sim.run(node("first", "amd64"), node("second", "arm64"), mirror(copyFrom=[V1]), pod(APP), seconds=100)
    assert await obstacles(sim) == []


async def test_a_source_must_have_each_platform(sim, publish):
    first, second, third = images.of_platforms(3).children
    in_v1 = publish(IN_V1, built=images.index(first, second))
    publish(APP, built=images.index(first, third))
    await sim.run(mirror(copyFrom=[V1]))
    assert await obstacles(sim) == [("LastCopy", f"a.io/team/app@{in_v1.digest}")]


async def test_a_workload_that_no_mirror_selects_is_looked_for_without_a_catalog(sim, publish):
    built = publish(IN_V2)
    fail(sim, "_catalog", 403)
    await sim.run(mirror(copyFrom=[V2], podSelector=selector(team="none")), workload("CronJob", APP))
    assert await obstacles(sim) == [("LastCopy", APP, "default/CronJob/web")]
    publish(APP, built=built)
    assert await obstacles(sim) == []


async def test_a_pod_with_no_known_origin_shows_that_a_registry_without_a_catalog_answers(sim, publish):
    publish(IN_V2)
    fail(sim, "_catalog", 403)
    await sim.run(mirror(copyFrom=[V2]), pod(IN_V2))
    assert await causes(sim) == ["OriginUnknown"]
