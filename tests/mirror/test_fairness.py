"""No pod, source or destination holds up the rest."""

import json
from asyncio import sleep

import pytest

from kuik.credentials.keyring import MAX_LOGINS
from mirror.pacing import memory
from tests.support import images
from tests.support.objects import basic, mirror, pod, pull_secret, sharing_mirror
from tests.support.simulation import ADAPTIVE, PACE

pytestmark = pytest.mark.looptime
MODES = pytest.mark.parametrize("pace", [PACE, ADAPTIVE], ids=["Fixed", "Adaptive"])
JUNK = [f"a.io/junk:{number}" for number in range(500)]


@pytest.mark.parametrize("namespace", ["other", "default"])
async def test_a_pod_of_500_missing_tags_takes_turns_with_the_others(sim, publish_apps, namespace):
    sim.namespace("other")
    await sim.run(mirror(), pod(*JUNK))
    sim.apply(pod(*publish_apps(3), name="q", namespace=namespace))
    await sleep(80)
    assert sim.copied() == 3


async def test_naming_an_image_first_does_not_hold_it_back(sim, publish_apps):
    sim.namespace("other")
    apps = publish_apps(1)
    await sim.run(mirror(), pod(*JUNK[:50], *apps))
    sim.apply(pod(*apps, namespace="other"))
    await sleep(30)
    assert sim.copied() == 1


async def test_images_with_live_pods_go_first(sim, publish_apps, destination):
    *listed, gone, live = publish_apps(5)
    await sim.run(mirror(images=listed), pod(gone, name="gone"), seconds=2)
    sim.delete_pod("gone")
    sim.apply(pod(live))
    await sleep(10)
    assert destination.all_tags() == {"m/a.io/app4:1_test-1"}
    await sleep(45)
    assert sim.copied() == 5


async def test_junk_names_get_only_so_many_records_and_no_repository(sim, publish_apps, monkeypatch):
    monkeypatch.setattr("mirror.records.writer.MAX_UNCOPIED", 10)
    sim.configure(ADAPTIVE)
    junk = [f"a.io/{'x' * 200}{number}:1" for number in range(30)]
    await sim.run(mirror(), pod(*junk), pod(*(name + "0" for name in junk), name="gone"), seconds=5)
    sim.delete_pod("gone")
    await sleep(3)
    await sim.restart()
    sim.apply(pod(*publish_apps(1), name="q"))
    await sleep(15)
    assert sim.status()["repositories"] == ["mirror.test/m/a.io/app0"]
    assert len(sim.records()) < 20
    assert sim.record("a.io/app0:1")["protected"]
    assert sim.copied() == 1


async def test_a_repository_is_recorded_when_a_copy_is_found_there(sim, destination):
    destination.push("m/a.io/app:1_test-1", images.image())
    await sim.run(mirror(), pod("a.io/app:1"), seconds=5)
    assert sim.status()["repositories"] == ["mirror.test/m/a.io/app"]


@MODES
async def test_a_source_that_drips_a_shared_layer_holds_up_no_other_host(sim, publish, pace):
    sim.configure(pace)
    shared = images.layer(1_000_000)
    publish("slow.io/app:1", built=images.image(shared))
    sim.registries["slow.io"].piece_delay = lambda path: 30 if "blobs" in path else 0
    await sim.run(mirror(), pod("slow.io/app:1"))
    for name in "abc":
        publish(f"a.io/{name}:1", built=images.image(shared, images.layer()))
    sim.apply(pod(*(f"a.io/{name}:1" for name in "abc"), name="q"))
    await sleep(35)
    assert sim.copied() == 3


@MODES
@pytest.mark.parametrize("methods", [("GET", "HEAD", "POST", "PUT"), ("PUT",)], ids=["wholly", "on uploads"])
async def test_a_frozen_destination_does_not_stop_the_other_mirror(sim, publish_apps, pace, methods):
    sim.configure(pace)
    await sim.run(mirror("frozen", "frozen.test/m"), mirror(), pod(*publish_apps(8)), seconds=9)
    sim.registries["frozen.test"].fault = lambda method, _: "hang" if method in methods else None
    await sleep(100 if pace == PACE else 20)
    assert sim.copied() == 8


async def test_a_secret_with_3000_logins_gets_16_tries_and_crowds_out_no_other(sim, publish):
    source = sim.registries["a.io"]
    source.login = basic("right")
    sim.namespace("zoo")
    path = "a" * 200
    publish(f"a.io/{path}:1")
    hosts = ["a.io", *(f"{'*' * stars}.io" for stars in range(1, 15))]
    logins = {f"{host}/{path[:length]}": f"{host}{length}" for host in hosts for length in range(200)}
    await sim.run(
        sharing_mirror(), pull_secret("many", logins, "default"), pod(f"a.io/{path}:1", secrets=["many"]), seconds=19
    )
    assert MAX_LOGINS <= source.count("GET") <= MAX_LOGINS + 2
    sim.apply(pull_secret("one", {"a.io": "right"}, "zoo"), pod(f"a.io/{path}:1", namespace="zoo", secrets=["one"]))
    await sleep(20)
    assert sim.copied() == 1


async def test_very_large_manifests_are_read_by_one_copy_of_a_namespace_at_a_time(
    sim, publish, publish_apps, monkeypatch
):
    monkeypatch.setattr(memory, "FREE_BYTES", 10_000)
    sim.configure(ADAPTIVE)
    hosts = [f"h{number}.io" for number in range(6)]
    for host in hosts:
        small = images.image()
        padded = json.loads(small.body) | {"annotations": {"padding": "x" * 20_000}}
        publish(f"{host}/app:1", built=images.manifest(padded, small.blobs.values()))
        sim.registries[host].delay = lambda path: 5 if "blobs" in path else 0
    await sim.run(mirror(), pod(*(f"{host}/app:1" for host in hosts), *publish_apps(3)), seconds=13)
    assert sum(sim.registries[host].count("GET", "blobs") > 0 for host in hosts) == 1
    assert sim.copied() == 3
    await sleep(40)
    assert sim.copied() == 9


async def test_a_large_pod_counts_like_any_other_through_quick_changes(sim):
    def names(first):
        return [f"a.io/app:{number}" for number in range(first, first + 20)]

    await sim.run(mirror(), pod(*names(0)), seconds=3)
    sim.apply(pod(*names(10)), pod(*names(100), name="short"))
    sim.delete_pod("short")
    await sleep(3)
    counts = sim.status()["images"]["copy"]
    assert (counts["standby"], counts["retained"]) == (20, 30)
    assert sim.status()["pods"]["tracked"] == 1
