"""A short life of a cluster, in which the real processes store one of everything."""

import asyncio
import copy
import time
from functools import partial

import looptime

from kuik.cluster.identity import read_identity
from kuik.images.reference import parse_reference
from kuik.registry.placeholder import placeholder_for
from kuik.resources.reservations import with_reservations
from tests.release.stores.registries import dump_registries, fixed_image, fixed_index
from tests.release.stores.wall_clock import wall_clock_from
from tests.release.values import without
from tests.support.images import Built
from tests.support.objects import CLUSTER_ID, alternative, auth, mirror, monitor, pod, pull_secret, selector
from tests.support.simulation import PACE, Simulation

CONFIG = PACE + "rescue: {enabled: true}\n"
START = 1_767_225_600  # The first second of 2026.
_KINDS = ("Namespace", "ConfigMap", "Secret", "ImageAlternative", "ImageMirror", "ImageMonitor", "ImageCopy", "Pod")
_PINNED = fixed_index("pinned")
_NAMES = {
    "plain": "a.test/team/app:1.0",
    "long-tag": "a.test/team/app:" + "v1234567" * 16,
    "port": "a.test:5000/app:1",
    "ipv6": "[2001:db8::1]:5000/app:1",
    "docker-hub": "docker.io/library/nginx:latest",
}
_PINS = {"tag-and-pin": f"a.test/pinned:1@{_PINNED.digest}", "pin": f"a.test/bare@{_PINNED.digest}"}


def played():
    """The objects and the registries at its end, and the time then."""
    with asyncio.Runner(loop_factory=partial(looptime.new_event_loop, noop_cycles=0)) as runner:
        return runner.run(_play())


async def _play():
    sim = Simulation()
    with wall_clock_from(START):
        try:
            await _install(sim)
            await _run_and_copy(sim)
            await _get_into_trouble(sim)
        finally:
            await sim.close()
        objects = [item | {"kind": kind} for kind in _KINDS for item in _by_name(sim, kind)]
        return {
            "time": int(time.time()),
            "objects": without({"resourceVersion"}, objects),
            "registries": dump_registries(sim.registries),
        }


async def _install(sim):
    sim.configure(CONFIG)
    sim.api.put("namespaces", {"metadata": {"name": "kube-system", "uid": "uid-of-kube-system"}})
    sim.identity = await read_identity(sim.api, "kuik-system", create=True, initial=CLUSTER_ID)
    holds = with_reservations("", {parse_reference("a.test/held:1"): START + 86_400}, START)
    copies = mirror(
        "copies",
        destination={"pull": auth("reader"), "manage": auth("writer")},
        driftPolicy="Warn",
        platforms={"mode": "List", "list": ["linux/amd64"]},
        excludeImages=["b.test/**", "c.test/**", "d.test/**", "e.test/**", "f.test/**", "g.test/**"],
    )
    copies["metadata"]["annotations"] = {"kuik.enix.io/preflight": holds}
    resources = [
        copies,
        alternative("b.test", {"repositoryGroup": "c.test"} | auth("reader"), "d.test", name="others"),
        alternative("e.test", {"repositoryGroup": "f.test"} | auth("reader"), name="long-name." * 25 + "end"),
        monitor("watch", monitorAlternatives=True),
        _flat("flat-a", "24h"),
        _flat("flat-b", "48h"),
    ]
    for number, resource in enumerate(resources):
        resource["metadata"]["uid"] = f"uid-{number}"
    sim.apply(pull_secret("reader", dict.fromkeys(("mirror.test", "c.test", "f.test", "old.test"), "reads")))
    sim.apply(pull_secret("writer", {"mirror.test": "writes"}))
    sim.apply(*resources)
    await sim.start()
    await sim.start_syncer()


def _flat(name, retention):
    """Two of them share a repository and differ in retention, which makes each record its own tags."""
    return mirror(
        name,
        "mirror.test/flat",
        {"layout": "Flat"},
        podSelector=selector(mirror=name),
        cleanup={"retention": retention},
        copyFrom=[{"path": "old.test/m", "clusterID": "old"} | auth("reader")],
    )


async def _run_and_copy(sim):
    _publish(sim, fixed_index("app"), *_NAMES.values())
    _publish(sim, _PINNED, "a.test/pinned:1", "a.test/bare")
    _publish(sim, fixed_image("single"), "a.test/moved:1", "a.test/gone:1", "a.test/unused:1", "a.test/held:1")
    _publish(sim, fixed_image("single"), "c.test/lib:1", "d.test/tool:1", "f.test/lib:1")
    _publish(sim, fixed_index("flat"), "g.test/team/app:a", "g.test/team/app:b")
    # Only the earlier mirror has this one.
    _publish(sim, fixed_image("earlier"), "old.test/m/g.test/team/app:earlier_old")
    for tag, name in (("a", "flat-a"), ("b", "flat-b"), ("earlier", "flat-a")):
        await _create(sim, pod(f"g.test/team/app:{tag}", name=f"flat-{tag}", labels={"mirror": name}))
    for name, image in (_NAMES | _PINS).items():
        await _create(sim, pod(image, name=name))
    for name in ("moved", "gone", "unused", "absent"):
        await _create(sim, pod(f"a.test/{name}:1", name=name))
    await asyncio.sleep(250)


async def _get_into_trouble(sim):
    placeholder = placeholder_for(CLUSTER_ID)
    _publish(sim, Built(placeholder.body, placeholder.media_type), f"mirror.test/m/a.test/deleted:1_{CLUSTER_ID}")
    _publish(sim, fixed_image("single"), f"mirror.test/m/a.test/moved:orphan_{CLUSTER_ID}")
    _publish(sim, fixed_image("newer"), "a.test/moved:1")
    sim.registries["a.test"].tags["gone"].clear()
    sim.delete_pod("unused")
    await _create(sim, pod("a.test/gone:1", "b.test/lib:1", "e.test/lib:1", name="rewritten"))
    await _create(sim, pod("b.test/absent:1", name="exhausted"))
    await _create(sim, _replaced(await sim.admit(pod("a.test/gone:1", "b.test/lib:1", name="conceded"))))
    sim.apply(_replaced(await sim.admit(pod("a.test/gone:1", "b.test/lib:1", name="stale"))))
    sim.apply(_stuck(pod("b.test/tool:1", name="rescued")))
    await asyncio.sleep(300)


def _by_name(sim, kind):
    plural = kind.lower().replace("copy", "copie") + "s"
    return sorted(sim.api.list(plural), key=lambda item: item["metadata"]["name"])


def _publish(sim, built, *references):
    for reference in references:
        host, _, name = reference.partition("/")
        sim.registries[host].push(name, built)


async def _create(sim, subject):
    sim.apply(await sim.admit(subject))


def _replaced(subject):
    """As another webhook or a later edit leaves it."""
    changed = copy.deepcopy(subject)
    for container in changed["spec"]["containers"]:
        container["image"] = _NAMES["plain"]
    return changed


def _stuck(subject):
    """As the kubelet reports a pull that fails."""
    image = subject["spec"]["containers"][0]["image"]
    waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}
    return subject | {"status": {"containerStatuses": [{"name": "c0", "image": image, "state": {"waiting": waiting}}]}}
