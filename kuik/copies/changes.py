"""How an image's facts change with what the destination and the earlier mirrors turn out to have."""

from collections.abc import Sequence

from msgspec.structs import replace

from kuik.copies.choice import source_of
from kuik.copies.content import is_of_use
from kuik.copies.image import CopyState, EarlierCopy, ImageT
from kuik.images.platforms import Platform
from kuik.registry.errors import CheckReason
from kuik.resources.copies import CopyContent
from kuik.resources.status import Failure, RefusedCopy


def with_found(image: ImageT, content: CopyContent, why_broken: str, nodes: Sequence[Platform], now: str) -> ImageT:
    """The image once a look-up has found its tag. A copy that some node can pull counts as stored."""
    if content.digest != image.last_digest:
        image = with_completion(replace(image, drift=None), can_be_completed=False)
    state = image.state if image.is_stored else CopyState.STORED
    if not why_broken:
        return replace(image, copy=content, state=state, problem=None)
    broken = with_problem(replace(image, copy=content), CheckReason.BROKEN, why_broken, now)
    if is_of_use(content, nodes):
        return replace(broken, copy=content, state=state)
    return replace(broken, state=CopyState.LOST)


def with_absent(image: ImageT, now: str) -> ImageT:
    """The image once a look-up has found no tag."""
    if image.copy is None:
        return replace(image, state=CopyState.NOT_COPIED)
    image = with_problem(image, CheckReason.NOT_FOUND, f"{image.name.stored} is gone", now)
    return replace(image, state=CopyState.LOST, suspect_blobs=frozenset())


def with_problem(image: ImageT, reason: CheckReason, message: str, now: str) -> ImageT:
    """The image with something wrong in all of its copy."""
    since = (image.problem and image.problem.since) or now
    problem = Failure(ref=str(image.origin), reason=reason.value, message=message, since=since)
    return replace(image, problem=problem, copy=image.copy and replace(image.copy, damaged=()))


def with_copy(image: ImageT, content: CopyContent) -> ImageT:
    """The image once its tag points at what a source has."""
    state = CopyState.LACKS_REFERRERS
    return replace(image, state=state, copy=content, problem=None, suspect_blobs=frozenset(), drift=None)


def with_completion(image: ImageT, *, can_be_completed: bool) -> ImageT:
    """The image once it is known whether a source serves what its copy was made without."""
    if can_be_completed and image.is_stored:
        return replace(image, state=CopyState.CAN_BE_COMPLETED)
    # Its signatures may have been waiting too.
    return replace(image, state=CopyState.LACKS_REFERRERS) if image.state is CopyState.CAN_BE_COMPLETED else image


def with_earlier_copy(image: ImageT, copy: EarlierCopy) -> ImageT:
    """The image with what is now known of one of its earlier copies."""
    source = source_of(copy.route)
    if image.earlier is None:
        return image
    return with_earlier_copies(image, tuple(copy if source_of(old.route) == source else old for old in image.earlier))


def with_earlier_copies(image: ImageT, copies: tuple[EarlierCopy, ...]) -> ImageT:
    """The image with what its earlier mirrors have. A refusal stays while its mirror does not answer."""
    unanswered = {str(each.route.reference) for each in copies if not each.digest}
    refusals = [each for each in image.refusals if each.ref in unanswered]
    for each in copies:
        if objection := each.objection:
            digest = each.digest if objection.is_certain else ""
            name = str(each.route.reference)
            refusals.append(RefusedCopy(ref=name, origin=str(image.origin), digest=digest, message=objection.message))
    return replace(image, earlier=copies, refusals=tuple(refusals))


def with_all_platforms(image: ImageT) -> ImageT:
    """The image once its origin has shown that the copy has every platform that there is."""
    return replace(image, copy=image.copy and replace(image.copy, may_lack_platforms=False))
