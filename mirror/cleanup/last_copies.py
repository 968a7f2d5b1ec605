"""For `cleanup.keepLastCopy`: asks the sources whether they serve the copies that are due for deletion."""

import contextlib
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kuik.config.live import LiveConfig
from kuik.copies.deletion import combined_answer
from kuik.copying.questions import ask_for_copy
from kuik.credentials.route import Route
from kuik.images.naming import copy_key
from kuik.images.reference import Reference
from kuik.registry.errors import RegistryError
from kuik.registry.http.messages import RequestHook
from kuik.registry.manifests import Manifest
from kuik.registry.repository import Repository
from kuik.registry.tree import read_tree
from kuik.registry.trimming import source_digest_of
from kuik.resources.copies import SourceAnswer
from kuik.runtime.backoff import doubling
from kuik.runtime.clock import Clock
from kuik.runtime.tasks import TaskOwner
from mirror.pacing.check_queue import CheckQueue
from mirror.pacing.sources import PacedSources
from mirror.pacing.windows import Operation, Pacer
from mirror.records.store import RecordStore

ANSWER_LIFETIME = 600.0
LONGEST_BACKOFF = 86_400.0
LONGEST_BACKOFF_IN_DOUBT = 900.0


class DueCopy(NamedTuple):
    """A copy that would be deleted if a source had it."""

    origin: Reference | None
    """None where it is not known, so that no source can be asked."""
    digest: str
    """As its source had it. Empty where the destination does not say, and no record does."""
    is_placeholder: bool = False
    """No image is behind the tag, so it needs no source."""


class LastCopyQuestions(NamedTuple):
    """Asks one source for one copy. The manifests are read at the destination, so that it costs no pull."""

    open_destination: Callable[[Reference, RequestHook], Awaitable[Repository]]
    sources: PacedSources
    config: LiveConfig

    async def ask(self, stored: Reference, digest: str, route: Route) -> SourceAnswer:
        manifests: Mapping[str, Manifest] = {}
        with self.sources.reader() as reader:
            with contextlib.suppress(RegistryError):
                destination = await self.open_destination(stored, reader.memory)
                top = await destination.find_manifest(stored.tag)
                if top and source_digest_of(top) == digest:
                    manifests = (await read_tree(destination, top)).manifests
            timeout = self.config.current.host(route.reference.host).check_timeout
            return await ask_for_copy(reader, route, digest, timeout, manifests)


@dataclass(slots=True)
class _Inquiry:
    """How far the sources of one copy have been asked."""

    copy: DueCopy
    answers: list[SourceAnswer] = field(default_factory=list)
    """Of the present round."""
    failed_rounds: int = 0
    served_at: float = -math.inf


class LastCopies:
    """Knows which due copies a source has just served, and which must be kept. Their records get the answer."""

    def __init__(
        self,
        questions: LastCopyQuestions,
        routes_of: Callable[[Reference, Reference], list[Route]],
        records: RecordStore,
        pacer: Pacer,
        on_answer: Callable[[], None],
        clock: Clock,
        tasks: TaskOwner,
    ) -> None:
        """`routes_of` gets a tag and its origin."""
        self.newly_served: set[str] = set()
        """The repositories that a sweep should visit again."""
        self._questions = questions
        self._routes_of = routes_of
        self._records = records
        self._on_answer = on_answer
        self._clock = clock
        self._queue = CheckQueue(self._check, (Operation.CHECK,), pacer, tasks, in_batches=True)
        self._inquiries: dict[str, dict[Reference, _Inquiry]] = {}

    @property
    def kept(self) -> int:
        return sum(each.failed_rounds > 0 for inquiries in self._inquiries.values() for each in inquiries.values())

    def served_tags(self, repository: str) -> frozenset[str]:
        inquiries = self._inquiries.get(repository, {})
        return frozenset(stored.tag for stored, inquiry in inquiries.items() if self._is_served(inquiry))

    def is_waiting(self, repository: str) -> bool:
        """Whether some sources have yet to be asked for the first time."""
        return any(
            not each.failed_rounds and not self._is_served(each)
            for each in self._inquiries.get(repository, {}).values()
        )

    def set_due(self, repository: str, due: Mapping[Reference, DueCopy]) -> None:
        """Takes in the copies that a sweep has found due. An answer about another digest no longer counts."""
        self.newly_served.discard(repository)
        before = self._inquiries.pop(repository, {})
        for stored in before.keys() - due.keys():
            self._queue.remove(stored)
        for stored, copy in due.items():
            known = before.get(stored)
            if known and known.copy == copy and (known.served_at == -math.inf or self._is_served(known)):
                self._inquiries.setdefault(repository, {})[stored] = known
            else:
                self._inquiries.setdefault(repository, {})[stored] = _Inquiry(copy)
                self._ask(stored, self._inquiries[repository][stored])

    def clear(self) -> None:
        self._queue.clear()
        self._inquiries.clear()
        self.newly_served.clear()

    def _is_served(self, inquiry: _Inquiry) -> bool:
        return inquiry.copy.is_placeholder or self._clock.monotonic() - inquiry.served_at < ANSWER_LIFETIME

    def _next_route(self, stored: Reference, inquiry: _Inquiry) -> Route | None:
        copy = inquiry.copy
        routes = self._routes_of(stored, copy.origin) if copy.origin and copy.digest else []
        return next(iter(routes[len(inquiry.answers) :]), None)

    def _ask(self, stored: Reference, inquiry: _Inquiry, not_before: float = 0.0) -> None:
        if inquiry.copy.is_placeholder:
            return
        if route := self._next_route(stored, inquiry):
            self._queue.add(stored, route.reference.host, not_before)
        else:
            inquiry.failed_rounds = 1
            self._records.change(copy_key(stored), source_answer=SourceAnswer.COULD_NOT_TELL)

    async def _check(self, stored: Reference) -> None:
        inquiry = self._inquiries.get(stored.repository, {}).get(stored)
        if inquiry is None:
            return
        if route := self._next_route(stored, inquiry):
            inquiry.answers.append(await self._questions.ask(stored, inquiry.copy.digest, route))
        if self._inquiries.get(stored.repository, {}).get(stored) is not inquiry:
            return
        answer = combined_answer(inquiry.answers)
        if answer is not SourceAnswer.HAS_IT and self._next_route(stored, inquiry):
            self._ask(stored, inquiry)
            return
        now = self._clock.monotonic()
        inquiry.answers.clear()
        self._records.change(copy_key(stored), source_answer=answer)
        if answer is SourceAnswer.HAS_IT:
            inquiry.served_at = now
            inquiry.failed_rounds = 0
            self.newly_served.add(stored.repository)
        else:
            inquiry.failed_rounds += 1
            longest = LONGEST_BACKOFF if answer is SourceAnswer.LACKS_IT else LONGEST_BACKOFF_IN_DOUBT
            self._ask(stored, inquiry, now + doubling(5, inquiry.failed_rounds, longest))
        self._on_answer()
