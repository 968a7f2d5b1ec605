"""Looks at the clusters and the destination once a fault has ended."""

import base64
import itertools
import shutil
import time
from operator import attrgetter
from pathlib import Path

from aiohttp import web

from kuik.cli.demo.processes import fetch
from kuik.cli.demo.programs import SandboxError
from tests.chaos import rules
from tests.chaos.clusters import INTERVAL
from tests.support.lab import logs
from tests.support.objects import conditions, pull_secret
from tests.support.programs import program

REROUTE_TIMEOUT = 30


def stored_tags(world):
    destination = world.destination
    return {f"{destination.host}/{path}:{tag}" for path in destination.repositories() for tag in destination.tags(path)}


def differences(world):
    """What is not yet as it should be."""
    expected = world.archived | {cluster.copy_of(origin) for cluster in world.clusters for origin in cluster.wanted}
    tenancy = world.tenancy
    expected |= set(map(tenancy.copy_of, tenancy.copied))
    stored = stored_tags(world)
    yield from (f"{tag} is missing" for tag in expected - stored)
    yield from (f"{tag} is still there" for tag in stored - expected)
    destination = world.destination
    destination.lost_blobs -= {each for each in destination.lost_blobs if destination.registry.has_blob(*each)}
    yield from (f"{path} still lacks {blob}" for path, blob in destination.lost_blobs)
    for tag in stored & expected:
        if not world.was_published(_digest(world, tag)):
            yield f"{tag} is no copy of an origin"
    for image in tenancy.copied:
        if _digest(world, tenancy.copy_of(image)) != world.digests[image]:
            yield f"{tenancy.copy_of(image)} has not followed its tag"
    yield from tenancy.lasting_access()
    for cluster in world.clusters:
        for origin in cluster.wanted:
            if _digest(world, cluster.copy_of(origin)) != world.digests[origin]:
                yield f"{cluster.copy_of(origin)} has not followed its tag"
        yield from (f"{cluster.id}: {each}" for each in _differences_in(cluster))


def _digest(world, tag):
    return world.destination.registry.remote.digest(*tag.partition("/")[2].split(":"))


def _differences_in(cluster):
    lab, count = cluster.lab, len(cluster.wanted)
    for role, process in cluster.processes.items():
        if not fetch(f"{process.health_url}/readyz"):
            yield f"{role} is not ready"
            return
    if not cluster.leader():
        yield "no reconciler leads"
    mirror, monitor = lab.status(cluster.mirror), lab.status(cluster.monitor)
    copies = count + len(cluster.world.tenancy.images) if cluster.is_bundled else count
    for name, status, kind, expected in (("mirror", mirror, "copy", copies), ("monitor", monitor, "origin", count)):
        counts = status.get("images", {}).get(kind, {})
        if (counts.get("tracked"), counts.get("available")) != (expected, expected):
            yield f"the {name} counts {counts}"
        if conditions(status) != {"Ready": "IsReady"}:
            yield f"the {name} has the conditions {conditions(status)}"
    if mirror.get("pendingDeletion") or mirror.get("failedImageCopies"):
        yield "the mirror still lists deletions or failures"
    injected = lab.get(pull_secret("kuik-inject-imagemirror-busy", {}, "default"))
    if cluster.mirror["spec"].get("rewritePolicy") == "Always":
        login = base64.b64decode(injected["data"][".dockerconfigjson"]).decode() if injected else ""
        if f'"{cluster.world.destination.password}"' not in login:
            yield "the injected Secret lacks the password"
        if cluster.image_for(cluster.wanted[0]) != cluster.copy_of(cluster.wanted[0]):
            yield "the webhook does not route"


def settle(world):
    """Waits for convergence, and returns all that went wrong since the last call."""
    started = time.monotonic()
    while (left := list(differences(world))) and time.monotonic() - started < world.patience:
        world.check_harness()
        time.sleep(0.5)
    found = [f"did not converge: {each}" for each in left]
    found += [] if left else [*_falsely_protected(world), *_not_rerouted(world)]
    world.destination.audit()
    found += world.tenancy.leaks()
    found += [*_invalid_tags(world), *_bursts(world), *_crashes(world), *world.violations]
    world.violations.clear()
    return found


def _falsely_protected(world):
    """Whatever a mirror calls available, crane pulls whole, with a node's login and the digest that the pods run."""
    for cluster in world.clusters:
        if cluster.lab.status(cluster.mirror)["images"]["copy"]["unavailable"]:
            continue
        login = cluster.node_secret()["data"][".dockerconfigjson"]
        config = world.sandbox.write("node/config.json", base64.b64decode(login).decode())
        crane = (Path(shutil.which("env")), f"DOCKER_CONFIG={config.parent}", program("crane"), "--insecure")
        for origin in cluster.wanted:
            copy = cluster.copy_of(origin)
            try:
                world.sandbox.run(*crane, "validate", "--remote", copy)
                if world.sandbox.run(*crane, "digest", copy).strip() != world.digests[origin]:
                    yield f"{cluster.id}: {copy} is called protected, and is not what the pods run"
            except SandboxError as error:
                yield f"{cluster.id}: {copy} is called protected, and a node cannot pull it: {error}"


def _not_rerouted(world):
    """With the origins down for the webhooks, every wanted image must lead to its copy."""

    async def down(request):
        return None if world.reconciler_of(request) else web.Response(status=503)

    def astray():
        return [
            f"{cluster.id}: {image} is not rerouted while its origin is down"
            for cluster in world.clusters
            for image in cluster.wanted
            if cluster.image_for(image) != cluster.copy_of(image)
        ]

    for origin in world.origins:
        origin.fault = down
    deadline = time.monotonic() + REROUTE_TIMEOUT
    while (found := astray()) and time.monotonic() < deadline:
        time.sleep(0.3)  # Until the cached verdicts have expired.
    for origin in world.origins:
        origin.fault = None
    return found


def _invalid_tags(world):
    destination = world.destination
    for tag in stored_tags(world):
        try:
            world.sandbox.run(
                "crane",
                "validate",
                "--insecure",
                "--remote",
                tag.replace(destination.host, destination.registry.host, 1),
            )
        except SandboxError as error:
            yield f"{tag} does not validate: {error}"


def _bursts(world):
    """In Fixed mode, a host gets one check and one copy in each interval. The origins count the copies at once."""
    fixed = [each for each in world.clusters if not each.is_adaptive]
    for cluster, origin in itertools.product(fixed, filter(attrgetter("shows_pace"), world.origins)):
        reads = origin.reads[cluster.id]
        if not reads:
            yield f"no read of {cluster.id} was seen, so its pace is unchecked"
        # A copy shows by its blobs. There may be none so far, where the other cluster stored them first.
        copies = [each.start for each in reads if each.is_copy]
        if rules.is_too_fast(copies, INTERVAL):
            yield f"{cluster.id} was faster than the copy pace of {origin.host}: {copies}"
            reads.clear()
        if rules.is_too_fast(rules.paced_starts(reads), INTERVAL, at_once=2):
            yield f"{cluster.id} was faster than the pace of {origin.host}: {reads}"
            reads.clear()


def _crashes(world):
    for cluster in world.clusters:
        for process in list(cluster.lab.processes):
            text = process.child.log.read_text()
            if text.endswith("\n"):
                yield from (f"{cluster.id}: {line['traceback']}" for line in logs(process) if "traceback" in line)
            if "s3cret" in text:
                yield f"{cluster.id}: {process.child.name} logged a password"
            if process not in cluster.processes.values():
                cluster.lab.processes.remove(process)
