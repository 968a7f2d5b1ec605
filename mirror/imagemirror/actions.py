"""Decides what an image needs next, and how to get it. These functions are given the time and do no I/O."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from kuik.config.schema import Config
from kuik.copies.audience import Grant
from kuik.copies.bundled_access import is_access_outdated
from kuik.copies.bundled_needs import StartupNeeds
from kuik.copies.choice import routes_for, source_of
from kuik.copies.content import trim_in
from kuik.copies.image import CopyState, KnownImage
from kuik.copies.pod_digests import digest_to_follow
from kuik.copies.verdict import Surroundings
from kuik.credentials.route import Route
from kuik.images.platforms import Platform
from kuik.inventory.routes import copy_routes
from kuik.resources.model import Mirror
from kuik.runtime.backoff import doubling
from mirror.imagemirror.image import Attempts, MirroredImage, QuotaWait, Stage
from mirror.pacing.schedule import Lane

FIRST_RETURN_WAIT = 30.0
LONGEST_RETURN_WAIT = 86_400.0


class Action(Enum):
    """What an image needs."""

    VERIFY = auto()
    COPY = auto()
    COPY_REFERRERS = auto()
    NOTHING = auto()


@dataclass(frozen=True)
class EffectiveSpec:
    """A mirror's spec, as it applies in this cluster."""

    mirror: Mirror
    owns_cluster_id: bool
    awaits_nodes: bool = False
    """The nodes have not been listed yet, so the platforms to copy are not known."""
    nodes: tuple[Platform, ...] | None = ()
    """The platforms of the nodes, in any mode. None while they are not known."""
    destination_problem: str = ""
    """The reason for which nodes cannot pull from the destination, if there is one."""
    config: Config = field(default_factory=Config)
    grants: tuple[Grant, ...] = ()
    needs: StartupNeeds = field(default_factory=StartupNeeds)

    @cached_property
    def surroundings(self) -> Surroundings:
        return Surroundings(self.mirror, self.nodes, self.destination_problem, self.needs)

    @property
    def may_write(self) -> bool:
        return self.owns_cluster_id and not self.mirror.deleting

    @property
    def sweeps(self) -> bool:
        return self.may_write and self.mirror.spec.cleanup.enabled


def next_action(image: MirroredImage, spec: EffectiveSpec, now: float) -> Action:
    """What to start for an image now."""
    if _is_lookup_due(image, spec, now) and _is_idle_and_wanted(image, spec, now):
        return Action.VERIFY
    return copy_to_start(image, spec, now)


def _is_lookup_due(image: MirroredImage, spec: EffectiveSpec, now: float) -> bool:
    """A look-up also tells the bundled registry who may read a copy. One that has failed waits for its time."""
    may_tell = image.is_stored and spec.owns_cluster_id and not image.lookups.failures
    is_unsettled = spec.mirror.is_bundled and (image.granted is None or is_access_outdated(image, spec.mirror))
    return image.lookups.due_at <= now or (may_tell and is_unsettled)


def copy_to_start(image: MirroredImage, spec: EffectiveSpec, now: float) -> Action:
    """Like `next_action`, but ignores a look-up that is due, since every copy begins with a look-up."""
    if spec.may_write and not spec.awaits_nodes and _is_idle_and_wanted(image, spec, now):
        return needed_copy(image, spec.mirror)
    return Action.NOTHING


def _is_idle_and_wanted(image: MirroredImage, spec: EffectiveSpec, now: float) -> bool:
    return image.stage is not Stage.COPYING and image.usage.is_wanted(spec.mirror.retention, now)


def needed_copy(image: KnownImage, mirror: Mirror) -> Action:
    """What the destination is known to lack. Nothing is copied on a guess, as that could move an existing tag."""
    if image.state is CopyState.UNKNOWN:
        return Action.NOTHING
    copy = image.stored_copy
    if copy is None or copy.damaged or image.state is CopyState.CAN_BE_COMPLETED or _lacks_platforms(image, mirror):
        return Action.COPY
    if image.drift and mirror.drift_policy == "Sync":
        return Action.COPY
    if digest_to_follow(image, mirror):
        return Action.COPY
    is_against_rule = image.is_only_for_readers and not mirror.is_bundled
    if image.state is CopyState.LACKS_REFERRERS and mirror.spec.copy_referrers and not is_against_rule:
        return Action.COPY_REFERRERS
    return Action.NOTHING


def _lacks_platforms(image: KnownImage, mirror: Mirror) -> bool:
    trim = trim_in(image.copy)
    return trim is not None and trim.lacks(mirror.platforms_for(image.origin))


def is_return(image: KnownImage, digest: str) -> bool:
    """Whether the image's tag has had a digest before."""
    return any(each.has(digest) for each in image.anchors)


def earliest_copy(image: MirroredImage, mirror: Mirror) -> float:
    """When a copy may start. Each return to a former digest waits longer, so that nodes' caches cause no flapping."""
    not_before = image.attempts.not_before
    if image.is_stored and image.outdated and is_return(image, digest_to_follow(image, mirror)):
        wait = doubling(FIRST_RETURN_WAIT, image.returns + 1, LONGEST_RETURN_WAIT)
        return max(not_before, image.outdated.since.monotonic + wait)
    return not_before


def untried_routes(image: MirroredImage) -> list[Route]:
    """The sources that the present round of attempts has yet to try, in order."""
    tried = {source_of(each.route) for each in image.attempts.errors}
    return [route for route in routes_for(image) if source_of(route) not in tried]


def next_route(image: MirroredImage) -> tuple[Route, QuotaWait | None]:
    """The source to copy from, and what it waits for.

    It is the first untried one that is not known to wait. If all do, it is the one that was asked longest ago.
    """
    routes = untried_routes(image) or copy_routes(image.usage.uses)[:1]
    waits = {wait.route: wait for wait in image.attempts.waits}
    if free := [route for route in routes if route not in waits]:
        return free[0], None
    return next((route, wait) for route, wait in waits.items() if route in routes)


def after_wait(attempts: Attempts, wait: QuotaWait) -> Attempts:
    """The attempts after a source was postponed. If it was not the first time, the others get another try."""
    others = tuple(each for each in attempts.waits if source_of(each.route) != source_of(wait.route))
    is_repeated = source_of(wait.route) in {source_of(each.route) for each in attempts.waits}
    errors = () if is_repeated else attempts.errors
    return attempts._replace(waits=(*others, wait), errors=errors)


def lane_of(image: MirroredImage) -> Lane:
    """The lane in which a copy waits. A failure from before a restart is a retry, so it cannot crowd out new images."""
    if image.attempts.failed_rounds:
        return Lane.RETRY
    is_lost = image.state is CopyState.LOST or image.problem is not None
    if image.failure and not is_lost:
        return Lane.RETRY
    if not any(use.running for use in image.usage.live_uses):
        return Lane.WITHOUT_POD
    return Lane.MISSING if is_lost else Lane.FIRST
