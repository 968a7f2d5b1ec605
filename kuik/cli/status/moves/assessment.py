"""Sums up each mirror's move. It has moved only when nothing would be lost with its earlier mirrors."""

from collections import defaultdict

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.status.moves.check import MoveCheck
from kuik.cli.status.moves.listing import ListingResult
from kuik.cli.status.moves.needs import ImageNeeds
from kuik.cli.status.moves.obstacles import FoundObstacles, ObstacleCause, cause_of_unserved
from kuik.cli.status.report import MoveReport
from kuik.cli.status.usage import ClusterUsage
from kuik.images.reference import reference_or_none
from kuik.resources.model import Mirror
from kuik.resources.status import MirrorStatus, images_to_move


async def moves_of(snapshot: ClusterSnapshot, usage: ClusterUsage) -> list[MoveReport]:
    await usage.needs.add_templates()
    return [
        await _move_of(snapshot, usage, resource.policy, resource.status)
        for resource in snapshot.resources
        if isinstance(resource.policy, Mirror) and isinstance(resource.status, MirrorStatus)
        if resource.policy.earlier_mirrors
    ]


async def _move_of(snapshot: ClusterSnapshot, usage: ClusterUsage, mirror: Mirror, status: MirrorStatus) -> MoveReport:
    needs = usage.needs
    to_move = images_to_move(status)
    found = FoundObstacles()
    _add_recorded(snapshot, needs, mirror, found)
    for kind in needs.unlisted_kinds:
        found.add(ObstacleCause.UNKNOWN, f"the {kind}s, which you may not list")
    if snapshot.old_verdicts and to_move == 0:
        found.add(ObstacleCause.UNKNOWN, "the copies, whose verdicts may be old")
    entries = [each for each in mirror.earlier_mirrors if not each.is_destination(snapshot.identity.id)]
    checks = [MoveCheck(snapshot, usage, mirror, each, found) for each in entries]
    unlisted = []
    for earlier, check in zip(entries, checks, strict=True):
        await check.check_pods_and_mirrors()
        # This reads every image that is there, so it waits until the reconciler has done its part.
        if to_move == 0 and await check.check_contents() is ListingResult.NO_CATALOG:
            unlisted.append(earlier.path)
    obstacles = found.report()
    return MoveReport(
        mirror=mirror.key,
        earlier_mirrors=[each.path for each in mirror.earlier_mirrors],
        to_move=to_move,
        refused=len(status.refused_earlier_copies),
        workloads=sorted({name for check in checks for name in check.running_workloads()}),
        is_moved=to_move == 0 and not obstacles,
        obstacles=obstacles,
        unlisted=unlisted,
    )


def _add_recorded(snapshot: ClusterSnapshot, needs: ImageNeeds, mirror: Mirror, found: FoundObstacles) -> None:
    """Names the images that the reconciler has found at an earlier mirror, and has not moved."""
    users: dict[str, set[str]] = defaultdict(set)
    for need, workloads in needs.workloads.items():
        users[str(need.origin)].update(workloads)
    for _, entry in snapshot.records.of_mirror(mirror):
        if entry.earlier_copies:
            cause = ObstacleCause.REFUSED if entry.refused_copies else cause_of_unserved([entry.verdict])
            found.add(cause, entry.origin, users[entry.origin])
        if origin := reference_or_none(entry.origin):
            for digest in entry.left_behind:
                found.add(ObstacleCause.OTHER_VERSION, f"{origin.repository}@{digest}", needs.running[origin, digest])
