"""Decides which checks a copy needs at its sources, and when. These functions are given the time and do no I/O."""

from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from kuik.copies.choice import first_route
from kuik.copies.content import missing_platforms
from kuik.copies.image import PodDigest
from kuik.copies.pod_digests import digest_in_doubt, digest_to_follow, newer_than_copy
from kuik.copies.privacy import shares_all
from kuik.resources.copies import SourceAnswer
from kuik.resources.model import Mirror
from kuik.runtime.backoff import doubling
from mirror.cleanup.inquiry import Inquiry
from mirror.imagemirror.actions import EffectiveSpec
from mirror.imagemirror.image import MirroredImage, Stage

MINUTE = 60.0
HOUR = 3600.0
DAY = 86_400.0
# In the bundled registry, a check is what ends a namespace's access. These count its origin's check windows.
BUNDLED_PRIVATE_WINDOWS = 5
BUNDLED_PUBLIC_WINDOWS = 60


class CheckKind(Enum):
    """What a check asks a source."""

    DRIFT = auto()
    """Has the tag moved?"""
    REFERRERS = auto()
    """Has the image got signatures that the copy lacks?"""
    DIGEST = auto()
    """Does it have the digest that pods run and the copy lacks? A pod's word alone proves nothing."""
    COMPLETION = auto()
    """Does it now serve a child or a platform that the copy was made without?"""
    PRIVACY = auto()
    """Who may read the image?"""
    LAST_COPY = auto()
    """Does it have a copy that is due for deletion?"""


class PlannedCheck(NamedTuple):
    """One question to a source, with how far the asking has got."""

    host: str
    facts: Hashable = None
    """What the answer depends on. When that changes, the check starts afresh."""
    first_retry: float = 0.0
    longest_retry: float = 0.0
    """The wait doubles between these two for as long as the question stays open."""
    is_answered: bool = False
    answer_lifetime: float = 0.0
    is_urgent: bool = False
    """The verdict waits for it, so its first try may also take a window that is meant for a copy."""
    tries: int = 0
    """Since the facts changed, or since the last answer."""
    since: float = 0.0
    """When the last of these three happened."""

    @property
    def due_at(self) -> float:
        if self.is_answered:
            return self.since + self.answer_lifetime
        return self.since + doubling(self.first_retry, self.tries, self.longest_retry) if self.tries else 0.0

    def started(self, now: float) -> "PlannedCheck":
        return self._replace(is_answered=False, tries=self.tries + 1, since=now)

    def answered(self, now: float) -> "PlannedCheck":
        return self._replace(is_answered=True, tries=0, since=now)


def next_check(
    kind: CheckKind, subject: MirroredImage | Inquiry, spec: EffectiveSpec, last: PlannedCheck | None, now: float
) -> PlannedCheck | None:
    """Returns the check of one kind that a copy needs, if any. `last` is the one that waits in the queue."""
    check = _needed(kind, subject, spec, is_new=last is None)
    if check is None:
        return None
    if last is None or last.facts != check.facts:
        return check._replace(since=now)
    return check._replace(is_answered=last.is_answered, tries=last.tries, since=last.since)


def _needed(
    kind: CheckKind, subject: MirroredImage | Inquiry, spec: EffectiveSpec, *, is_new: bool
) -> PlannedCheck | None:
    if isinstance(subject, Inquiry):
        return _for_last_copy(subject)
    mirror = spec.mirror
    if kind is CheckKind.DRIFT and mirror.watches_drift and subject.copy and not subject.origin.digest:
        return PlannedCheck(_host_of(subject), (subject.last_digest, subject.revision))
    if kind is CheckKind.REFERRERS and mirror.spec.copy_referrers and subject.copy:
        return PlannedCheck(_host_of(subject))
    if kind is CheckKind.DIGEST and (asked := digest_to_ask_about(subject, mirror)):
        return _for_digest(subject, asked, is_new=is_new)
    if kind is CheckKind.COMPLETION and _is_partial(subject, spec):
        # A digest that pods have come to run may be of the platform that the copy lacks.
        digests = (subject.last_digest, *(each.digest for each in subject.pod_digests))
        return PlannedCheck(_host_of(subject), digests, MINUTE, 6 * HOUR)
    if kind is CheckKind.PRIVACY and may_be_private(subject, spec):
        return _for_privacy(subject, spec, is_new=is_new)
    return None


def digest_to_ask_about(image: MirroredImage, mirror: Mirror) -> PodDigest | None:
    """The digest whose answer decides an image's verdict. A copy that is about to follow one asks for itself."""
    if not image.is_stored or digest_to_follow(image, mirror):
        return None
    # An answer that has a digest passed over grows old too: the origin's tag may go back to it.
    # With Sync, the checks for drift keep watch on that.
    is_watched = mirror.drift_policy == "Sync"
    passed_over = (each for each in newer_than_copy(image) if not (is_watched and each.answer))
    return digest_in_doubt(image) or next(passed_over, None)


def may_be_private(image: MirroredImage, spec: EffectiveSpec) -> bool:
    """Whether a check could change who may read a copy. Without a login, no source can show that it is private."""
    if not image.is_stored or (shares_all(spec.mirror) and not spec.mirror.is_bundled):
        return False
    if spec.mirror.is_bundled and image.granted is None:
        return False  # The registry says first whom the origin has refused.
    if image.privacy.needs_login:
        return True
    route = first_route(image)
    return bool(route.auth or route.pods or spec.config.fallback_for(route.reference.repository, route.selectors_met))


def _is_partial(image: MirroredImage, spec: EffectiveSpec) -> bool:
    if (copy := image.stored_copy) is None:
        return False
    return bool(missing_platforms(copy, spec.nodes or ()) if copy.may_lack_platforms else copy.unserved)


def _for_digest(image: MirroredImage, asked: PodDigest, *, is_new: bool) -> PlannedCheck:
    digests = (asked.digest, *(each.digest for each in image.pod_digests if each.is_running))
    if asked.answer is None:
        return PlannedCheck(_host_of(image), digests, MINUTE, MINUTE, is_urgent=True)
    # The answer that a new check finds is a copy's, or the last leader's.
    return PlannedCheck(_host_of(image), digests, MINUTE, 15 * MINUTE, is_answered=is_new, answer_lifetime=MINUTE)


def _for_privacy(image: MirroredImage, spec: EffectiveSpec, *, is_new: bool) -> PlannedCheck:
    host = _host_of(image)
    privacy = image.privacy
    lifetime = HOUR if privacy.needs_login else DAY
    if spec.mirror.is_bundled:
        windows = BUNDLED_PRIVATE_WINDOWS if privacy.needs_login else BUNDLED_PUBLIC_WINDOWS
        lifetime = min(lifetime, windows * spec.config.host(host).check_interval)
    check = PlannedCheck(host, None, 30, min(15 * MINUTE, lifetime), is_answered=True, answer_lifetime=lifetime)
    if privacy.needs_login is False:
        return check
    is_open = privacy.needs_login is None or image.is_only_for_readers
    facts = spec.grants, spec.mirror.audience, privacy.former_readers, first_route(image).pods if is_open else ()
    # A copy that has just been made has just been checked.
    return check._replace(facts=facts, is_answered=is_new and image.stage is Stage.COPYING)


def _for_last_copy(inquiry: Inquiry) -> PlannedCheck | None:
    """Asks the sources one after the other, and waits longer after each round in which none had the copy."""
    if not inquiry.next_host:
        return None
    check = PlannedCheck(inquiry.next_host, inquiry, MINUTE, 15 * MINUTE)
    if inquiry.answers or not inquiry.failed_rounds:
        return check
    longest = DAY if inquiry.last_answer is SourceAnswer.UNAVAILABLE else 15 * MINUTE
    return check._replace(is_answered=True, answer_lifetime=doubling(5, inquiry.failed_rounds, longest))


def _host_of(image: MirroredImage) -> str:
    return first_route(image).reference.host
