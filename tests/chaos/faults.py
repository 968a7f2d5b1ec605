"""The faults. Each lasts while its function runs, and returns whether it struck anything."""

import signal
import threading
import time

from aiohttp import web

from kuik.cli.demo.processes import wait_until
from kuik.cluster.lease import LEASE_DURATION
from kuik.resources.kinds import KINDS
from tests.chaos.gates import on_loop, refuse, reset, stall
from tests.chaos.registries import QUOTA_WINDOW

TRIGGER_PATIENCE = 40


def _kill(cluster, role, seconds):
    cluster.processes[role].child.stop(signal.SIGKILL)
    time.sleep(seconds)
    cluster.start(role)
    return True


def kill(role):
    return lambda cluster, random: _kill(cluster, role or cluster.leader(), random.uniform(0, 4))


def kill_between_steps(is_first_step, most_steps):
    """The registry has carried out a step, and the reconciler dies before it hears so."""

    def fault(cluster, random):
        steps, last_step, victims, struck = [], random.randint(1, most_steps), [], threading.Event()

        def after_write(process, request):
            if steps or is_first_step(request):
                steps.append(request.method)
            if len(steps) == last_step and not victims:
                victims.append(process)
                process.child.popen.kill()
                struck.set()

        cluster.world.destination.on_write[cluster.id] = after_write
        struck.wait(TRIGGER_PATIENCE)
        del cluster.world.destination.on_write[cluster.id]
        return bool(victims) and _kill(cluster, cluster.role_of(victims[0]), 0)

    return fault


def freeze_leader(cluster, random):
    leader = cluster.processes[cluster.leader()].child.popen
    leader.send_signal(signal.SIGSTOP)
    time.sleep(LEASE_DURATION + random.uniform(3, 12))
    leader.send_signal(signal.SIGCONT)
    return True


def restart_api_server(cluster, random):
    with cluster.api_is_up:
        cluster.lab.apiserver.stop()
        time.sleep(random.uniform(0, 5))
        cluster.lab.start_apiserver()
        wait_until("the resources are served", lambda: all(cluster.lab.answers(kind.api_path) for kind in KINDS))
    return True


def _for_a_while(gate, fault, seconds, *, drop=False):
    before, gate.fault = gate.hits, fault
    if drop:
        gate.drop_connections()
    time.sleep(seconds)
    gate.fault = None
    return gate.hits > before


def throttle_api(cluster, random):
    fault = refuse(429, '{"kind":"Status","code":429,"message":"too many requests"}')
    return _for_a_while(cluster.gate, fault, random.uniform(4, 20), drop=random.random() < 0.5)


def cut_api_off(cluster, random):
    return _for_a_while(cluster.gate, stall(cluster.gate), random.uniform(120, 150), drop=True)


def expire_watches(cluster, _):
    before = cluster.gate.hits
    cluster.gate.expire_watches()
    return cluster.gate.hits > before


def change_config(cluster, random):
    for write in (lambda: cluster.lab.config.write_text("registries: [oops"), lambda: cluster.configure(6)):
        write()
        time.sleep(random.uniform(2, 5))
    cluster.configure()
    return True


def jump_clock(offset):
    """Half of the time the standby takes over meanwhile, and reads the stored times with the clock that jumped."""

    def fault(cluster, random):
        leader = cluster.leader()
        cluster.clock.write_text(offset)
        time.sleep(3)
        hands_over = random.random() < 0.5
        if hands_over:
            cluster.processes[leader].child.stop(signal.SIGTERM)
        time.sleep(random.uniform(8, 14))
        cluster.clock.write_text("+0")
        if hands_over:
            cluster.start(leader)
        return True

    return fault


def registry_fault(make):
    return lambda gate, random: _for_a_while(gate, make(gate, random), random.uniform(6, 15))


def reset_some(_, random):
    async def fault(request):
        return await reset(request) if random.random() < 0.5 else None

    return fault


def drip(gate, random):
    before, gate.drips = gate.hits, True
    time.sleep(random.uniform(6, 15))
    gate.drips = False
    return gate.hits > before


def lose_data(destination, _):
    destination.world.data_losses += 1
    destination.lose_data()
    destination.world.data_losses += 1
    return True


def lose_layer(destination, random):
    """The manifests stay, so only a check of each blob can notice."""
    world = destination.world
    path = random.choice(sorted(world.archived)).partition("/")[2].partition(":")[0]
    blob = random.choice(world.archived_blobs)
    destination.registry.lose_blob(path, blob)
    destination.lost_blobs.add((path, blob))
    return True


def half_dead(method, fragment, status):
    """Requests of one kind fail, and a probe's HEAD still gets through."""

    async def fault(request):
        return web.Response(status=status) if request.method == method and fragment in request.path else None

    return registry_fault(lambda *_: fault)


async def web_page(request):
    await request.content.read()
    return web.Response(text="<html>Back soon</html>", content_type="text/html")


def _wanted_images(origin):
    """Not the archived one, which keeps its first content."""
    wanted = {image for cluster in origin.world.clusters for image in cluster.wanted if image.startswith(origin.host)}
    return sorted(wanted - {next(iter(origin.world.digests))})


def _a_wanted_image(origin, random):
    return random.choice(_wanted_images(origin))


def move_tag(origin, random):
    origin.world.publish(origin, _a_wanted_image(origin, random).partition("/")[2])
    return True


def origin_loses_layer(origin, random):
    image = _a_wanted_image(origin, random)
    built, name = origin.world.published[image][origin.world.digests[image]], image.partition("/")[2]
    origin.registry.lose_blob(name.partition(":")[0], list(built.children[0].blobs)[-1])
    time.sleep(random.uniform(6, 15))
    origin.registry.remote.push(name, built)
    return True


def spend_quota(origin, random):
    """The tags move too, since kuik keeps the manifests that it has read and would need no others."""
    metered = origin.world.origins[0]
    on_loop(metered.spend_down_to_reserve())
    for image in _wanted_images(metered):
        origin.world.publish(metered, image.partition("/")[2])
    time.sleep(QUOTA_WINDOW)
    return True


def rotate_password(destination, random):
    destination.password = f"s3cret-{random.randrange(10**6)}"
    for cluster in destination.world.clusters:
        time.sleep(random.uniform(0, 5))
        cluster.store_password(cluster.replace)
    return True


def rotate_ca(origin, random):
    origin = origin.world.origins[1]
    origin.tls = origin.new_trust()
    origin.drop_connections()
    for cluster in origin.world.clusters:
        time.sleep(random.uniform(0, 5))
        cluster.store_ca(cluster.replace)
    return True


CUT_OFF = "API server cut off for minutes"
AT_A_STEP = {
    "kill -9 between the steps of a copy": kill_between_steps(lambda request: request.method == "POST", 8),
    "kill -9 between the steps of a deletion": kill_between_steps(lambda request: request.method == "DELETE", 5),
}
# These test nothing unless images are being copied, and the copies start with the round.
AT_ONCE = {*AT_A_STEP, "origin drips"}
WITHOUT_RESTART = {
    "API server throttles with 429": throttle_api,
    "watches expire": expire_watches,
    "config changes": change_config,
}
OF_A_CLUSTER = {
    "kill -9 of the webhook": kill("webhook"),
    "kill -9 of the syncer": kill("syncer"),
    "kill -9 of the leader": kill(None),
    **AT_A_STEP,
    "leader frozen past its Lease": freeze_leader,
    "API server restarts": restart_api_server,
    CUT_OFF: cut_api_off,
    **WITHOUT_RESTART,
    "clock jumps a week ahead": jump_clock("+7d"),
    "clock jumps a week back": jump_clock("-7d"),
}
_OF_A_REGISTRY = {
    "resets": registry_fault(reset_some),
    "stalls": registry_fault(lambda gate, _: stall(gate)),
    "drips": drip,
    "answers with a web page": registry_fault(lambda *_: web_page),
    "fails on blobs alone": half_dead("GET", "/blobs/", 503),
    "answers HEAD and refuses GET": half_dead("GET", "/manifests/", 429),
    "answers 5xx": registry_fault(lambda _, random: refuse(random.choice((500, 502, 503)), "injected")),
}
OF_AN_ORIGIN = {f"origin {name}": fault for name, fault in _OF_A_REGISTRY.items()} | {
    "origin's CA changes": rotate_ca,
    "origin moves a tag": move_tag,
    "origin loses a layer": origin_loses_layer,
    "nodes spend the quota": spend_quota,
}
OF_THE_DESTINATION = {f"destination {name}": fault for name, fault in _OF_A_REGISTRY.items()} | {
    "destination fills up": registry_fault(lambda *_: refuse(507, "no space left", ("POST", "PATCH", "PUT"))),
    "destination loses its data": lose_data,
    "destination loses a layer": lose_layer,
    "destination's password changes": rotate_password,
}
