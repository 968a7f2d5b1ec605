"""Checks who can read each stored copy that may be private: those of an earlier release, and all as logins change."""

import contextlib
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from kuik.copies.choice import first_route
from kuik.copies.privacy import shares_all, with_privacy
from kuik.images.reference import Reference
from kuik.registry.errors import RegistryError
from kuik.runtime.backoff import doubling
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import TaskOwner
from mirror.imagemirror.actions import EffectiveSpec
from mirror.imagemirror.destination import MirrorDestination
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.outcomes import log_fields
from mirror.pacing.check_queue import CheckQueue
from mirror.pacing.sources import PacedSources
from mirror.pacing.windows import Operation, Pacer

PRIVATE_INTERVAL = 3600.0
PUBLIC_INTERVAL = 86_400.0
# In the bundled registry, a check is what ends a namespace's access. These count its origin's check windows.
BUNDLED_PRIVATE_WINDOWS = 5
BUNDLED_PUBLIC_WINDOWS = 60
FIRST_RETRY = 30.0
LONGEST_RETRY = 900.0

log = Logger("mirror")


class _NextCheck(NamedTuple):
    """When a copy is checked next."""

    doubt: Hashable
    due_at: float
    failures: int = 0


def is_to_watch(image: MirroredImage, spec: EffectiveSpec) -> bool:
    """Whether a check could change anything. Without a login, no source can show that an image is private."""
    if not image.is_stored or (shares_all(spec.mirror) and not spec.mirror.is_bundled):
        return False
    if spec.mirror.is_bundled and image.granted is None:
        return False  # The registry says first whom the origin has refused.
    if image.privacy.needs_login:
        return True
    route = first_route(image)
    return bool(route.auth or route.pods or spec.config.fallback_for(route.reference.repository, route.selectors_met))


def doubt_about(image: MirroredImage, spec: EffectiveSpec) -> Hashable:
    """What may change the answer of a check, so that the next one is due at once."""
    if image.privacy.needs_login is False:
        return None
    is_open = image.privacy.needs_login is None or image.is_only_for_readers
    return spec.grants, spec.mirror.audience, image.privacy.former_readers, first_route(image).pods if is_open else ()


class PrivacyWatch:
    """Keeps what is known of each copy's readers current."""

    def __init__(
        self,
        images: MirroredImages,
        destination: MirrorDestination,
        sources: PacedSources,
        pacer: Pacer,
        clock: Clock,
        tasks: TaskOwner,
    ) -> None:
        self.queue = CheckQueue(self._check, (Operation.CHECK,), pacer, tasks, in_batches=True)
        self._images = images
        self._destination = destination
        self._sources = sources
        self._clock = clock
        self._next: dict[Reference, _NextCheck] = {}

    def follow(self, origin: Reference) -> None:
        """Queues an image's check or drops it, as its facts now ask."""
        image = self._images.get(origin)
        if image is None or not is_to_watch(image, self._images.spec):
            self.queue.remove(origin)
            self._next.pop(origin, None)
            return
        doubt = doubt_about(image, self._images.spec)
        if origin not in self._next or self._next[origin].doubt != doubt:
            # A copy that has just been made has just been checked.
            is_checked = doubt is None or (image.is_being_copied and origin not in self._next)
            self._next[origin] = _NextCheck(doubt, self._next_regular_check(image) if is_checked else 0.0)
        self.queue.add(origin, first_route(image).reference.host, self._next[origin].due_at)

    def _next_regular_check(self, image: MirroredImage) -> float:
        spec = self._images.spec
        interval = PRIVATE_INTERVAL if image.privacy.needs_login else PUBLIC_INTERVAL
        if spec.mirror.is_bundled:
            windows = BUNDLED_PRIVATE_WINDOWS if image.privacy.needs_login else BUNDLED_PUBLIC_WINDOWS
            interval = min(interval, windows * spec.config.host(first_route(image).reference.host).check_interval)
        return self._clock.monotonic() + interval

    async def _check(self, origin: Reference) -> None:
        image = self._images.get(origin)
        if image is None or image.copy is None or origin not in self._next:
            return
        check = self._next[origin]
        retry_at = self._clock.monotonic() + doubling(FIRST_RETRY, check.failures + 1, LONGEST_RETRY)
        retry_at = min(retry_at, self._next_regular_check(image))
        check = self._next[origin] = check._replace(due_at=retry_at, failures=check.failures + 1)
        self.follow(origin)
        try:
            with self._sources.reader() as reader:
                privacy, is_complete = await self._destination.privacy_check(image, reader).of_copy(image, image.copy)
        except RegistryError as error:
            log.debug(
                "could not check who may read a copy", error=str(error), **log_fields(origin, self._images.mirror.key)
            )
            return
        if is_complete and self._next.get(origin) == check:
            self._next[origin] = _NextCheck(check.doubt, self._next_regular_check(image))
        if self._images.is_unchanged(image):
            self._images.update(origin, partial(with_privacy, privacy=privacy))
            self._images.records.access_narrowed(image, privacy)
            if (current := self._images.get(origin)) and current.is_being_copied:
                # A look-up would tell the registry, but none runs during a copy. The copy's end tries again.
                with contextlib.suppress(RegistryError):
                    await self._destination.settle_access(origin)
