"""Decides which content a copy is made of, and from which sources. The reconciler and the commands ask here."""

from typing import NamedTuple

from kuik.copies.content import runnable_digests
from kuik.copies.image import CopyState, EarlierCopy, KnownImage
from kuik.copies.left_behind import digests_to_look_for
from kuik.copies.pod_digests import believed_digests, digest_to_follow, is_believed
from kuik.credentials.route import Route
from kuik.inventory.routes import copy_routes
from kuik.inventory.running import PulledFrom
from kuik.registry.digest_match import KnownDigests
from kuik.resources.model import Mirror
from kuik.resources.status import RefusedCopy


class WantedContent(NamedTuple):
    """The digests to try before the tag."""

    kept: str = ""
    """What the copy had."""
    running: tuple[str, ...] = ()
    """What pods run, newest first. The others are only for the platforms that the first lacks."""
    is_exact: bool = False
    """A source that lacks these has nothing to offer, whatever its tag points at."""

    @property
    def newest(self) -> str:
        return self.running[0] if self.running else ""


def follows_tag(image: KnownImage, mirror: Mirror) -> bool:
    """Whether the next copy takes what the origin's tag points at now.

    One that only adds a missing child does not, as its source may be behind the origin.
    """
    only_completes = image.state is CopyState.CAN_BE_COMPLETED and image.drift is None
    return mirror.drift_policy == "Sync" and not only_completes


def wanted_content(image: KnownImage, mirror: Mirror) -> WantedContent:
    """Returns the digests to read in place of the origin's tag, so that a repair does not change the content."""
    if follows_tag(image, mirror) or image.origin.digest:
        return WantedContent()
    running = believed_digests(image)
    copy = image.stored_copy
    if copy is None:
        return WantedContent(image.copy.source_digest if image.copy else "", running)
    if digest := digest_to_follow(image, mirror):
        return WantedContent(running=tuple(dict.fromkeys((digest, *running))), is_exact=True)
    if copy.may_lack_platforms:
        return WantedContent(running=tuple(dict.fromkeys((*runnable_digests(copy), *running))), is_exact=True)
    # What nodes can pull is not given up for other content.
    return WantedContent(copy.source_digest, is_exact=True)


def digests_known_as_origins(image: KnownImage, mirror: Mirror) -> WantedContent:
    """Returns the digests that are known to be the origin's for this image, without asking the origin."""
    if image.origin.digest:
        return WantedContent(kept=image.origin.digest)
    wanted = wanted_content(image, mirror)
    pulled = tuple(each.digest for each in image.pod_digests if each.pulled_from is PulledFrom.ORIGIN)
    return WantedContent(wanted.kept, () if wanted.is_exact else pulled)


def known_digests_of(image: KnownImage, mirror: Mirror) -> KnownDigests:
    known = digests_known_as_origins(image, mirror)
    return KnownDigests(known.kept, version_to_move(image, mirror), known.newest)


def version_to_move(image: KnownImage, mirror: Mirror) -> str:
    """The digest that pods run and that an earlier mirror should give, if it has it.

    A mirror that follows tags also starts with what pods have not pulled from the origin, so that it gets an anchor.
    """
    if not follows_tag(image, mirror) or image.copy or image.origin.digest:
        return wanted_content(image, mirror).newest
    newest = next(filter(is_believed, image.pod_digests), None)
    return newest.digest if newest and newest.pulled_from is PulledFrom.TRUSTED else ""


def first_route(image: KnownImage) -> Route:
    """The origin, or the alternative that stands in for one that is marked unavailable."""
    return copy_routes(image.usage.uses)[0]


def routes_for(image: KnownImage) -> list[Route]:
    """The sources that may give what an image needs, in order."""
    routes = copy_routes(image.usage.uses)
    if image.is_stored and (image.drift or image.outdated):
        # Only the first source may move a tag. Another one may have an old image, or other content.
        routes = routes[:1]
    if image.state is CopyState.LACKS_REFERRERS:
        # A digest proves the image, and not its signatures.
        routes = [route for route in routes if not route.needs_proof]
    earlier = earlier_copies_of_use(image)
    first = [each.route for each in earlier if each.goes_first and not image.is_stored]
    return [*first, *routes, *(each.route for each in earlier if each.route not in first)]


def earlier_copies_of_use(image: KnownImage) -> list[EarlierCopy]:
    """The earlier copies that may give what an image lacks: itself or its signatures. None of them moves a tag."""
    if not image.is_stored:
        return list(image.earlier or ())
    is_changing = image.drift or image.outdated or (image.copy and image.copy.upstream_digest)
    if image.state is CopyState.LACKS_REFERRERS and not is_changing:
        return [each for each in image.earlier or () if not each.route.needs_proof]
    return []


def is_to_move(image: KnownImage, mirror: Mirror) -> bool:
    """Whether an image may still need an earlier mirror."""
    if not mirror.earlier_mirrors:
        return False
    is_unasked = image.earlier is None and not image.is_stored
    return is_unasked or bool(earlier_copies_of_use(image) or digests_to_look_for(image))


def refused_copies(image: KnownImage) -> tuple[RefusedCopy, ...]:
    """The refusals that a status lists: those of an image that has no copy."""
    return () if image.is_stored else image.refusals


def earlier_copy_at(image: KnownImage, route: Route) -> EarlierCopy | None:
    return next((each for each in image.earlier or () if source_of(each.route) == source_of(route)), None)


def source_of(route: Route) -> Route:
    """Returns a route without its pods, so that it stays equal while pods come and go."""
    return route._replace(pods=(), selectors_met=frozenset())
