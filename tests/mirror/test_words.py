"""Every command gives an image the same one of the six words."""

import re
from asyncio import sleep

import pytest

from kuik.cli.context.inputs import NamedPod
from kuik.cli.doctor.resources import copies
from kuik.cli.explain import page as explain_page
from kuik.cli.explain.explanation import explain
from kuik.cli.images import page as images_page
from kuik.cli.images.listing import list_images
from kuik.cli.preflight import command as preflight_command
from kuik.cli.preflight.availability import PullChecker, pulls_in
from kuik.cli.states import Word
from kuik.cli.status import page as status_page
from kuik.cli.status.assessment import assess
from kuik.resources.templates import pod_in
from tests.support import images
from tests.support.objects import failing_to_pull, mirror, pod, rewritten_pod, running
from tests.support.simulation import ADAPTIVE, PACE

pytestmark = pytest.mark.looptime
APP = "a.io/app:1"
PATH = "m/a.io/app"
COPY = f"mirror.test/{PATH}:1_test-1"
STATE = rf"(?:{'|'.join(Word)})(?: \(\w+\))?"


def quietly(*_):
    pass


def state_in(lines, pattern):
    found = re.search(pattern.format(state=f"({STATE})"), "\n".join(lines), re.MULTILINE)
    return found and found[1]


async def protection(sim, verify=False):
    """What each command that speaks of protection prints for the one image."""
    async with sim.snapshot(trusts_records=not verify) as snapshot:
        options = status_page.PageOptions(False, {"kuik": [], "kubectl": []})
        status = list(status_page.page(await assess(snapshot, (), quietly), options))
        listing = images_page.page(await list_images(snapshot, (), quietly, asks_sources=False))
        (check,) = copies(snapshot, snapshot.catalog.mirrors[0])
    header, row = (re.split("  +", line) for line in status if line.startswith(("REGISTRY ", "a.io ")))
    (column,) = (name.lower() for name, count in zip(header[2:], row[2:], strict=True) if count == "1")
    return {
        "status": state_in(status, "^  {state}: ") or column,
        "status table": column,
        "images": state_in(listing, "^  {state}[;,]"),
        "doctor": state_in([check.message], "1 {state}$"),
    }


async def availability(sim, source):
    """What each command that asks a source prints for it."""
    template = pod_in(pod(APP) | {"apiVersion": "v1", "kind": "Pod"})
    async with sim.snapshot() as snapshot:
        explained = await explain(snapshot, "default", template, None, probe=True)
        pulls, _ = await pulls_in(snapshot, [NamedPod("default/Pod/p", "default", template)])
        checked = await PullChecker(snapshot, (), mirrored=source == COPY).check(pulls, quietly)
    return {
        "explain": state_in(explain_page.page(explained, is_probed=True), f"^{source} .*?  {{state}}  "),
        "preflight": state_in(preflight_command._page([], checked), f"^{APP} +{{state}}  "),
    }


def everywhere(said):
    (word,) = set(said.values())
    return word


async def with_a_copy(sim, publish):
    sim.configure(ADAPTIVE)
    built = publish(APP)
    await sim.run(mirror(driftPolicy="Ignore"), running(pod(APP), built.digest))
    return built


async def test_protected_and_available(sim, publish):
    await with_a_copy(sim, publish)
    assert everywhere(await protection(sim)) == "protected"
    assert everywhere(await availability(sim, COPY)) == "available"


async def test_outdated(sim, publish):
    await with_a_copy(sim, publish)
    sim.apply(running(pod(APP), publish(APP).digest, "2027-01-01T00:00:00Z"))
    await sleep(30)
    assert everywhere(await protection(sim)) == "outdated"
    assert everywhere(await availability(sim, COPY)) == "outdated"


@pytest.mark.parametrize("damage", ["a lost tag", "a lost blob", "a blob with other bytes"])
async def test_broken(sim, publish, destination, damage):
    built = await with_a_copy(sim, publish)
    sim.registries["a.io"].fault = lambda *_: 503
    digest, content = list(built.blobs.items())[-1]
    if damage == "a lost tag":
        destination.tags[PATH].clear()
        destination.manifests[PATH].clear()
    elif damage == "a lost blob":
        del destination.blobs[PATH][digest]
    else:
        destination.blobs[PATH][digest] = content[::-1]
    message = f"unexpected commit digest {images.digest(content[::-1])}, expected {digest}"
    sim.apply(failing_to_pull(rewritten_pod(APP, COPY, name="cold"), message))
    await sleep(10)
    sim.delete_pod("cold")
    await sleep(10)
    assert everywhere(await protection(sim)) == "broken"
    assert everywhere(await availability(sim, COPY)) == "broken"


async def test_preflight_looks_past_a_lost_copy_as_the_webhook_does(sim, publish, destination):
    sim.configure(PACE + "webhook: {availabilityCheck: {demoteKnownFailures: false}}")
    publish(APP)
    await sim.run(mirror("a"), mirror("b", "other.test/m"), pod(APP), seconds=60)
    sim.registries["a.io"].fault = lambda *_: "down"
    destination.tags.clear()
    destination.manifests.clear()
    await sleep(200)
    template = pod_in(pod(APP) | {"apiVersion": "v1", "kind": "Pod"})
    async with sim.snapshot() as snapshot:
        pulls, _ = await pulls_in(snapshot, [NamedPod("default/Pod/p", "default", template)])
        (checked,) = await PullChecker(snapshot, (), mirrored=False).check(pulls, quietly)
    assert checked.source == await sim.image_for(APP) == f"other.test/{PATH}:1_test-1"


async def test_unknown_from_this_machine(sim, publish, destination):
    await with_a_copy(sim, publish)
    await sim.stop()
    destination.fault = lambda method, path, *_: 503 if "/manifests/" in str(path) else None
    said = await protection(sim, verify=True)
    del said["doctor"]  # It has no --verify.
    assert everywhere(said) == "unknown"


async def test_waiting_and_an_origin_that_becomes_unavailable(sim, publish):
    sim.configure("")
    publish(APP)
    await sim.run(mirror(), pod(APP))
    said = await protection(sim)
    assert said.pop("images") is None  # It lists only what the mirror has.
    assert everywhere(said) == "waiting"
    sim.registries["a.io"].fault = lambda *_: "down"
    assert everywhere(await availability(sim, APP)) == "unavailable (Unreachable)"


async def test_not_protected_with_its_reason(sim, publish, destination):
    await with_a_copy(sim, publish)
    destination.fault = lambda *_: "down"
    await sim.restart()
    await sleep(120)
    said = await protection(sim)
    assert said.pop("status table") == "not protected"
    assert everywhere(said) == "not protected (DestinationDown)"
