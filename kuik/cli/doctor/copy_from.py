"""Whether the earlier mirrors of `spec.copyFrom` can be read."""

import contextlib
from collections.abc import AsyncIterator
from itertools import islice

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.workloads import running_pulls
from kuik.cli.doctor.checks import Check
from kuik.cli.doctor.cold_start import is_service
from kuik.cluster.api import ApiError
from kuik.credentials.route import Route
from kuik.images.hosts import split_port
from kuik.images.reference import Reference
from kuik.inventory.facts import ImageUse
from kuik.inventory.routes import earlier_routes
from kuik.registry.errors import CheckReason
from kuik.resources.earlier_mirror import EarlierMirror
from kuik.resources.model import Mirror, Resource
from kuik.resources.status import images_to_move
from kuik.routing.probing.destination import TIMEOUT
from kuik.routing.probing.probe import Probe, Verdict, run_probe

MAX_SAMPLES = 20
_ABSENT_IMAGE = Reference("docker.io", "kuik/health", "kuik-health-check")
_Uses = dict[Reference, list[ImageUse]]


async def earlier_mirrors(snapshot: ClusterSnapshot, resource: Resource, mirror: Mirror) -> AsyncIterator[Check]:
    """Asks each earlier mirror for the images that the mirror wants, as the reconciler would, until it has one."""
    if not mirror.earlier_mirrors:
        return
    wanted = await _wanted_images(snapshot, mirror)
    uses = wanted or {_ABSENT_IMAGE: [ImageUse((), selectors_met=snapshot.order.selectors_met_by(mirror))]}
    routes = [each for origin in uses for each in earlier_routes(mirror, origin, snapshot.identity.id, uses[origin])]
    has_moved = images_to_move(resource.status) == 0
    for earlier in mirror.earlier_mirrors:
        name = f"copyFrom {mirror.key}"
        if earlier.is_destination(snapshot.identity.id):
            message = f"{earlier.path} is the destination itself, with this cluster's ID"
            yield Check(name, "warning", message, "Give the entry the clusterID that ends the old tags, or remove it")
            continue
        samples = [route for owner, route in routes if owner is earlier]
        route, verdict = await _first_answer(snapshot, samples)
        if route and verdict.is_available:
            yield Check(name, "ok", f"{earlier.path} can be read, and has {route.reference}")
        elif verdict.reason is CheckReason.UNREACHABLE and await is_service(snapshot, split_port(earlier.host)[0]):
            yield Check(name, "skipped", f"{earlier.host} is a Service, which this machine does not reach")
        elif route:
            yield _unreadable(snapshot, name, earlier, verdict, has_moved=has_moved)
        elif wanted:
            such_as = f", such as {samples[0].reference}" if samples else ""
            message = f"{earlier.path} has none of the {len(wanted)} images that were tried{such_as}"
            yield Check(name, "warning", message, "Check the entry's path, layout, clusterID and auth")
        else:
            yield Check(name, "ok", f"{earlier.path} answers, and no image is wanted of it yet")


async def _wanted_images(snapshot: ClusterSnapshot, mirror: Mirror) -> _Uses:
    """Some of the origins that a mirror wants. Those that pods run from another source come first."""
    listed = ImageUse((), selectors_met=snapshot.order.selectors_met_by(mirror))
    uses = {origin: [listed] for origin in mirror.listed_images.values() if origin}
    rewritten: _Uses = {}
    with contextlib.suppress(ApiError):
        async for container, pull in running_pulls(snapshot):
            if mirror in pull.scope.mirrors_of(pull.origin):
                use = ImageUse((), pull.secrets, selectors_met=pull.scope.selectors_met)
                (uses if container.image == pull.origin else rewritten).setdefault(pull.origin, [use])
    return dict(islice((rewritten | uses).items(), MAX_SAMPLES))


async def _first_answer(snapshot: ClusterSnapshot, routes: list[Route]) -> tuple[Route | None, Verdict]:
    """Returns the first route that has its image, or else one that fails for another cause than its absence."""
    access = snapshot.cluster_access
    failed: tuple[Route | None, Verdict] = None, Verdict(CheckReason.NOT_FOUND)
    for route in routes:
        probe = Probe(route.reference, route.insecure, TIMEOUT)
        verdict = await run_probe(access, probe, access.credentials_for(route))
        if verdict.reason in (None, CheckReason.UNREACHABLE):
            return route, verdict
        # Some registries refuse a repository that they lack, so a later image may still be there.
        if verdict.reason is not CheckReason.NOT_FOUND:
            failed = route, verdict
    return failed


def _unreadable(
    snapshot: ClusterSnapshot, name: str, earlier: EarlierMirror, verdict: Verdict, *, has_moved: bool
) -> Check:
    message = f"{earlier.path} cannot be read: {verdict.message}"
    if has_moved:
        return Check(
            name, "warning", message, "No image in use is left to move. If it is gone for good, remove the entry"
        )
    if verdict.reason is not CheckReason.UNAUTHORIZED:
        fix = f"See that {earlier.host} is up, and check the entry's path and insecure. This was tried from here"
        return Check(name, "failed", message, fix)
    if snapshot.may_lack_login(earlier.auth) and not verdict.had_credential:
        return Check(name, "skipped", f"{earlier.host} answers, and its credential cannot be tried from here")
    return Check(name, "failed", message, "Give the entry an auth that may pull, or renew its password")
