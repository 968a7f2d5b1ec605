"""Finds all that would be lost, or could not start, if the earlier mirrors were switched off."""

from collections import defaultdict

from kuik.cli.context.concurrency import PROBES_AT_ONCE
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.verdicts import Verdicts
from kuik.cli.reports import grouped
from kuik.cli.status.moves.completeness import EarlierImage, ListingResult, judge_listing
from kuik.cli.status.moves.contents import EarlierContents
from kuik.cli.status.moves.named_images import ImageNeed, ImageNeeds
from kuik.cli.status.moves.obstacles import FoundObstacles, ObstacleCause, cause_of_unprotected
from kuik.cli.status.moves.remaining import RemainingSources
from kuik.cli.status.report import MoveReport
from kuik.cli.status.usage import ClusterUsage
from kuik.images.reference import Reference, reference_or_none
from kuik.resources.earlier_mirror import EarlierMirror
from kuik.resources.model import Mirror
from kuik.resources.status import MirrorStatus, images_to_move
from kuik.runtime.tasks import for_each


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
            cause = ObstacleCause.REFUSED if entry.refused_copies else cause_of_unprotected([entry.verdict])
            found.add(cause, entry.origin, users[entry.origin])
        if origin := reference_or_none(entry.origin):
            for digest in entry.left_behind:
                found.add(ObstacleCause.OTHER_VERSION, f"{origin.repository}@{digest}", needs.running[origin, digest])


class MoveCheck:
    """Checks one entry of a mirror's `copyFrom`, and adds what it finds to the obstacles of the mirror's move."""

    def __init__(
        self,
        snapshot: ClusterSnapshot,
        usage: ClusterUsage,
        mirror: Mirror,
        earlier: EarlierMirror,
        found: FoundObstacles,
    ) -> None:
        self._snapshot = snapshot
        self._needs = usage.needs
        self._mirror = mirror
        self._earlier = earlier
        self._found = found
        self._remaining = RemainingSources(snapshot, Verdicts(snapshot, usage.images), mirror, earlier)
        self._needs_by_origin = grouped(self._needs.workloads, lambda need: need.origin)

    def running_workloads(self) -> set[str]:
        """The workloads whose pods still name the earlier mirror."""
        return {name for need, pods in self._needs.pods.items() if self._names_it(need) for name in pods.values()}

    async def check_pods_and_mirrors(self) -> None:
        """Looks at the pods, templates and revisions that name it, and at the other mirrors that move from there."""
        await for_each(filter(self._names_it, self._needs.workloads), self._check_user, at_once=PROBES_AT_ONCE)
        for resource in self._snapshot.resources:
            is_other = resource.policy in self._remaining.moving and resource.key != self._mirror.key
            if is_other and images_to_move(resource.status) != 0:
                self._found.add(ObstacleCause.OTHER_MIRROR, resource.key)

    async def check_contents(self) -> ListingResult:
        """Looks at all that the earlier mirror has, for images that are needed and for last copies."""
        recorded = (reference_or_none(each.origin) for each in self._snapshot.records.by_copy.values())
        contents = EarlierContents(self._snapshot, self._mirror, self._earlier)
        images = await contents.images({*filter(None, recorded), *self._needs_by_origin})

        async def check(name: Reference) -> None:
            await self._check_if_needed(images[name])
            await self._check_if_last(name, images[name])

        await for_each(images, check, at_once=PROBES_AT_ONCE)
        listing, reason = judge_listing(self._earlier, contents.answers, images)
        if listing is ListingResult.UNKNOWN:
            self._found.add(ObstacleCause.UNKNOWN, f"{self._earlier.path}: {reason}")
        return listing

    def _names_it(self, need: ImageNeed) -> bool:
        """Whether a pod or a template names the earlier mirror, and not a new copy in a path that both share."""
        is_new_copy = self._remaining.is_their_copy(need.image, need.origin)
        return need.names(self._earlier, self._snapshot.identity.id) and not is_new_copy

    async def _check_user(self, need: ImageNeed) -> None:
        """Checks that a pod which names the earlier mirror could be replaced by one that does not."""
        if need.is_in_template:
            # The webhook leaves a recorded rewrite alone, and routes any other name like an origin.
            routing = [each for each in need.scope.mirrors_of(need.origin) if each.spec.rewrite_policy != "None"]
            is_routed = need.is_routed and need.origin == need.image
            if not is_routed or not await self._remaining.serve_pods(routing, need.origin):
                self._found.add(ObstacleCause.IN_TEMPLATE, need.image, self._needs.workloads[need])
        elif need.origin == need.image:
            self._found.add(ObstacleCause.ORIGIN_UNKNOWN, need.image, self._needs.pods[need])
        else:
            await self._require_copy(need)

    async def _check_if_needed(self, image: EarlierImage) -> None:
        """Checks that an image has a new copy for each workload that a moving mirror selects."""
        for origin in image.origins:
            for need in self._needs_by_origin.get(origin, ()):
                if any(each in self._remaining.moving for each in need.scope.mirrors_of(origin)):
                    await self._require_copy(need)

    async def _require_copy(self, need: ImageNeed) -> None:
        """An image that no mirror takes will never have a copy. It is an obstacle only as a last copy."""
        if self._found.has(need.origin, [ObstacleCause.REFUSED]):
            return
        mirrors = need.scope.mirrors_of(need.origin)
        copies = await self._remaining.copies_of(mirrors, need.origin)
        if copies and not await self._remaining.serve_pods(mirrors, need.origin):
            cause = cause_of_unprotected(each.verdict for each in copies)
            self._found.add(cause, need.origin, self._needs.workloads[need])

    async def _check_if_last(self, name: Reference, image: EarlierImage) -> None:
        if any(map(self._found.has, (name, *image.origins))) or await self._remaining.is_elsewhere(name, image):
            return
        if not image.origins:
            self._found.add(ObstacleCause.UNKNOWN_IMAGE, name)
        for origin in image.origins:
            users = [each for need in self._needs_by_origin.get(origin, ()) for each in self._needs.workloads[need]]
            users += self._remaining.alternatives_that_go(origin)
            self._found.add(ObstacleCause.LAST_COPY, await self._remaining.name_to_list(name, origin, image), users)
