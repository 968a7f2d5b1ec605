"""The faults on the virtual clock. Each is a context manager that lasts as long as the fault."""

import asyncio
import contextlib

from tests.chaos.tenants import NAMESPACES, OUTSIDER, SECRET_NAME
from tests.chaos.virtual.registries import WEB_PAGE
from tests.chaos.virtual.world import FOREIGN_TAG, PRIVATE_HOST, split
from tests.support import images
from tests.support.limits import RequestRate
from tests.support.objects import failing_to_pull, pod, running


@contextlib.asynccontextmanager
async def _changed(registry, breaks, **attributes):
    before = {name: getattr(registry, name) for name in attributes}
    vars(registry).update(attributes)
    registry.breaks |= breaks
    yield
    vars(registry).update(before)
    registry.breaks -= breaks


def _fails(answer):
    return lambda world, registry: _changed(registry, {"probes"}, fault=lambda *_: answer)


def _fails_on(verb, fragment, status):
    def fault(method, path):
        return status if method == verb and fragment in path else None

    return lambda world, registry: _changed(registry, {"pulls"}, fault=fault)


def _flip_blobs(method, path, answer):
    status, headers, body = answer
    return (status, headers, body[::-1]) if method == "GET" and "/blobs/" in path else answer


def _shows_a_web_page(world, registry):
    return _changed(registry, {"probes"}, alter=lambda *_: WEB_PAGE, limits=[])


def _is_flaky(world, registry):
    return _changed(registry, set(), is_flaky=True, fault=lambda *_: world.dice.choice((None, None, "down", 503)))


def _is_slow(world, registry):
    return _changed(registry, set(), is_flaky=True, delay=lambda path: world.dice.uniform(0, 4))


def _limits_bursts(world, registry):
    # The rate comes first, so that a request which it refuses costs no quota.
    return _changed(registry, set(), is_flaky=True, limits=[RequestRate(2), *registry.limits])


def _fills_up(world, registry):
    return _changed(registry, set(), fault=lambda method, _: 507 if method in ("POST", "PATCH", "PUT") else None)


def _an_image_of(world, registry):
    """One that runs, unless no namespace could pull any."""
    images = sorted(each for each in world.published if world.network[split(each)[0]] is registry)
    return world.dice.choice([each for each in images if each in world.running] or images)


@contextlib.asynccontextmanager
async def _deletes_a_tag(world, registry):
    origin = _an_image_of(world, registry)
    _, path, tag = split(origin)
    registry.tags[path].pop(tag, None)
    yield
    world.restore(origin)


@contextlib.asynccontextmanager
async def _moves_a_tag(world, registry):
    origin = _an_image_of(world, registry)
    world.publish(origin)
    if world.dice.random() < 0.5:
        await world.start_pod(origin, may_use_cache=False)
    if world.dice.random() < 0.5:
        world.drop_old_versions(origin)
    yield


@contextlib.asynccontextmanager
async def _moves_a_tag_before_its_copy(world, registry):
    origin = await world.add_image(split(_an_image_of(world, registry))[0])
    world.publish(origin)
    world.drop_old_versions(origin)
    yield


@contextlib.asynccontextmanager
async def _withdraws_images(world, registry):
    """One's tag and another's content go for good, and so do their pods."""
    host = split(_an_image_of(world, registry))[0]
    nameless, replaced = await world.add_image(host), await world.add_image(host)
    yield
    _, path, tag = split(nameless)
    del registry.tags[path][tag]
    world.publish(replaced)
    world.drop_old_versions(replaced)
    world.drop_image(nameless)
    world.drop_image(replaced)


@contextlib.asynccontextmanager
async def _origin_loses_a_blob(world, registry):
    origin = _an_image_of(world, registry)
    child = world.dice.choice(world.published[origin][-1].children)
    del registry.blobs[split(origin)[1]][world.dice.choice(list(child.blobs))]
    yield
    world.restore(origin)


@contextlib.asynccontextmanager
async def _corrupts_blobs(world, registry):
    """Only a copy reads whole blobs, so a new image starts to run just before."""
    await world.add_image(split(_an_image_of(world, registry))[0])
    async with _changed(registry, {"content"}, alter=_flip_blobs):
        yield


@contextlib.asynccontextmanager
async def _nodes_spend_the_quota(world, _):
    leave = world.dice.choice((0, 10, 41))
    while world.quota.remaining() > leave:
        world.spend_quota()
    yield


def _loses(table, how_many):
    """One entry of a copy's blobs, manifests or tags goes, or those of every copy."""

    @contextlib.asynccontextmanager
    async def fault(world, destination):
        for origin in world.dice.sample(sorted(world.running), min(how_many, len(world.running))):
            entries = getattr(destination, table)[world.copy_path(origin)]
            if ours := [name for name in entries if name != FOREIGN_TAG]:
                del entries[world.dice.choice(ours)]
        yield

    return fault


@contextlib.asynccontextmanager
async def _loses_its_storage(world, destination):
    destination.lose_storage()
    yield


def _drops_reads(world, registry):
    """An ingress that now and then finds no registry behind it."""

    def fault(method, _):
        return 404 if method in ("GET", "HEAD") and world.dice.random() < 0.1 else None

    return _changed(registry, set(), is_flaky=True, fault=fault)


@contextlib.asynccontextmanager
async def _an_arm64_node_joins(world, _):
    name = world.add_node("arm64")
    yield
    world.remove_node(name)


@contextlib.asynccontextmanager
async def _records_are_lost(world, _):
    world.sim.lose_records()
    if world.dice.random() < 0.5:
        world.has_lost_records = True
        await world.sim.restart()
    yield


@contextlib.asynccontextmanager
async def _reconciler_dies(world, _):
    world.is_blind = True
    await world.sim.stop()
    yield
    await world.sim.start()
    world.is_blind = False


@contextlib.asynccontextmanager
async def _reconciler_restarts(world, _):
    await world.sim.restart()
    yield


@contextlib.asynccontextmanager
async def _api_is_cut_off(world, _):
    world.is_blind = True
    world.sim.api.cut()
    yield
    world.sim.api.cut(down=False)
    world.is_blind = False


@contextlib.asynccontextmanager
async def _a_pod_steers(world, _):
    """It names a shared tag with the digest of other content in the same repository."""
    origin = world.dice.choice(sorted(world.running.keys() - world.tenants.private))
    namespace = world.dice.choice(world.selected)
    host, path, _ = split(origin)
    other = world.network[host].push(f"{path}:other", images.multi_arch())
    item = pod(f"{origin}@{other.digest}", name="steers", namespace=namespace)
    world.sim.apply(running(item, other.digest, "2100-01-01T00:00:00Z"))
    yield
    world.sim.delete_pod("steers", namespace)


async def _roll_out_private_content(world):
    """What a namespace has just lost the right to shows best in content that it never could read."""
    for origin in sorted(world.tenants.private & world.running.keys()):
        if world.dice.random() < 0.5:
            world.publish(origin)
            await world.start_pod(origin, may_use_cache=False)


async def _start_what_cannot_be_copied(world):
    """Returns a new image that has lost its blobs since its first pod started."""
    origin = await world.add_image(PRIVATE_HOST)
    world.network[PRIVATE_HOST].blobs[split(origin)[1]].clear()
    await asyncio.sleep(30)
    return origin


def _loses_its_login(deletes_the_secret):
    """Half of the time, and always if no other namespace has one, it gets a new login afterwards."""

    @contextlib.asynccontextmanager
    async def fault(world, _):
        tenants = world.tenants
        uncopied = await _start_what_cannot_be_copied(world) if world.dice.random() < 0.3 else None
        namespace = world.dice.choice([each for each in world.selected if tenants.has_login(each)])
        tenants.revoke(namespace)
        world.on_event(f"revoked: {namespace}")
        if deletes_the_secret:
            world.sim.api.delete("secrets", SECRET_NAME, namespace)
            del tenants.passwords[namespace]
        if uncopied:
            world.publish(uncopied)
            await world.start_pod(uncopied, may_use_cache=False)
        await _roll_out_private_content(world)
        yield
        if world.dice.random() < 0.5 or not any(map(tenants.has_login, world.selected)):
            world.give_login(namespace)

    return fault


@contextlib.asynccontextmanager
async def _gains_a_login(world, _):
    candidates = [each for each in NAMESPACES if each != OUTSIDER]
    world.give_login(
        world.dice.choice([each for each in candidates if not world.tenants.has_login(each)] or candidates)
    )
    yield


@contextlib.asynccontextmanager
async def _names_a_private_image(world, _):
    """A pod of a namespace without the login names it by tag or by digest, and waits."""
    namespace = world.dice.choice([each for each in NAMESPACES if not world.tenants.has_login(each)])
    origin = _an_image_of(world, world.network[PRIVATE_HOST])
    image = origin
    if world.dice.random() < 0.5:
        image = f"{origin}@{world.published[origin][-1].digest}"
        world.pinned.add(origin)
    world.users[origin].add(namespace)
    admitted = await world.sim.admit(pod(image, name="pries", namespace=namespace, secrets=[SECRET_NAME]))
    world.sim.apply(failing_to_pull(admitted))
    yield
    world.sim.delete_pod("pries", namespace)


@contextlib.asynccontextmanager
async def _turns_private(world, _):
    origin = _an_image_of(world, world.network[PRIVATE_HOST])
    public = sorted(each for each in world.running.keys() - world.tenants.private if split(each)[0] == PRIVATE_HOST)
    origin = world.dice.choice(public or [origin])
    world.tenants.private.add(origin)
    world.on_event(f"now private: {origin}")
    await _roll_out_private_content(world)
    yield


@contextlib.asynccontextmanager
async def _turns_public(world, _):
    """Its owner may first replace the private content."""
    origin = _an_image_of(world, world.network[PRIVATE_HOST])
    if world.dice.random() < 0.5:
        world.publish(origin)
        world.drop_old_versions(origin)
    world.tenants.private.discard(origin)
    world.on_event(f"now public: {origin}")
    world.note_readers()
    yield


_OF_A_REGISTRY = {
    "is down": _fails("down"),
    "hangs": _fails("hang"),
    "answers 5xx": _fails(503),
    "answers 429 with a long wait": _fails((429, {"Retry-After": "120"})),
    "answers with a web page": _shows_a_web_page,
    "fails on blobs alone": _fails_on("GET", "/blobs/", 503),
    "answers HEAD and refuses GET": _fails_on("GET", "/manifests/", 429),
    "is flaky": _is_flaky,
    "is slow": _is_slow,
    "limits bursts": _limits_bursts,
}
OF_AN_ORIGIN = {f"origin {name}": fault for name, fault in _OF_A_REGISTRY.items()} | {
    "origin corrupts blobs": _corrupts_blobs,
    "origin deletes a tag": _deletes_a_tag,
    "origin moves a tag": _moves_a_tag,
    "origin moves a tag before its copy": _moves_a_tag_before_its_copy,
    "origin withdraws two images": _withdraws_images,
    "origin loses a blob": _origin_loses_a_blob,
    "nodes spend the quota": _nodes_spend_the_quota,
}
OF_THE_DESTINATION = {f"destination {name}": fault for name, fault in _OF_A_REGISTRY.items()} | {
    "destination fills up": _fills_up,
    "destination loses a blob": _loses("blobs", 1),
    "destination loses a blob of each copy": _loses("blobs", 99),
    "destination loses a manifest": _loses("manifests", 1),
    "destination loses its tags": _loses("tags", 99),
    "destination loses its storage": _loses_its_storage,
    "destination answers some reads with 404": _drops_reads,
}
OF_THE_CLUSTER = {
    "reconciler dies": _reconciler_dies,
    "reconciler restarts": _reconciler_restarts,
    "API server is cut off": _api_is_cut_off,
    "a pod steers a shared tag": _a_pod_steers,
    "an arm64 node joins": _an_arm64_node_joins,
    "records are lost": _records_are_lost,
}
OF_THE_TENANTS = {
    "origin refuses a namespace's login": _loses_its_login(deletes_the_secret=False),
    "a namespace deletes its login": _loses_its_login(deletes_the_secret=True),
    "a namespace gains the login": _gains_a_login,
    "a namespace without it names the image": _names_a_private_image,
    "an image turns private": _turns_private,
    "an image turns public": _turns_public,
}
