"""For `cleanup.keepLastCopy`: asks the sources whether they serve the copies that are due for deletion."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

from kuik.config.live import LiveConfig
from kuik.copies.deletion import combined_answer, sources_to_ask
from kuik.copies.records import recorded_uses
from kuik.copying.questions import ask_for_copy
from kuik.credentials.route import Route
from kuik.images.naming import copy_key
from kuik.images.reference import Reference
from kuik.inventory.facts import use_without_pod
from kuik.inventory.inventory import Inventory
from kuik.inventory.routes import copy_routes
from kuik.registry.errors import RegistryError
from kuik.registry.manifests import Manifest
from kuik.registry.tree import read_tree
from kuik.registry.trimming import source_digest_of
from kuik.resources.copies import SourceAnswer
from kuik.runtime.clock import Clock
from mirror.checks.queue import CheckQueue
from mirror.checks.schedule import CheckKind
from mirror.cleanup.inquiry import DueCopy, Inquiry
from mirror.imagemirror.destination import MirrorDestination
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.wakeups import Wakeups
from mirror.pacing.sources import PacedSources
from mirror.records.store import RecordStore

ANSWER_LIFETIME = 600.0


@dataclass(eq=False)
class LastCopyQuestions:
    """Asks the sources of a copy for it. The manifests are read at the destination, so that it costs no pull."""

    _images: MirroredImages
    _destination: MirrorDestination
    _inventory: Inventory
    _sources: PacedSources
    _config: LiveConfig

    def routes_of(self, stored: Reference, copy: DueCopy) -> list[Route]:
        """The sources to ask, with the logins that the copy's pods had."""
        if copy.origin is None or not copy.digest:
            return []
        catalog = self._inventory.catalog
        use = use_without_pod(catalog, self._images.mirror, copy.origin)
        record = self._images.records.get(stored)
        return sources_to_ask(copy_routes(recorded_uses(use, record) if record else [use]), stored, catalog)

    async def ask(self, stored: Reference, digest: str, route: Route) -> SourceAnswer:
        manifests: Mapping[str, Manifest] = {}
        with self._sources.reader() as reader:
            with contextlib.suppress(RegistryError):
                destination = await self._destination.open_repository(stored, reader.memory)
                top = await destination.find_manifest(stored.tag)
                if top and source_digest_of(top) == digest:
                    manifests = (await read_tree(destination, top)).manifests
            timeout = self._config.current.host(route.reference.host).check_timeout
            return await ask_for_copy(reader, route, digest, timeout, manifests)


@dataclass(eq=False)
class LastCopies:
    """Knows which due copies a source has just served, and which must be kept. Their records get the answer."""

    _questions: LastCopyQuestions
    _checks: CheckQueue
    _records: RecordStore
    _wakeups: Wakeups
    _clock: Clock

    def __post_init__(self) -> None:
        self.newly_served: set[str] = set()
        """The repositories that a sweep should visit again."""
        self._inquiries: dict[str, dict[Reference, Inquiry]] = {}

    @property
    def kept(self) -> int:
        return sum(each.failed_rounds > 0 for inquiries in self._inquiries.values() for each in inquiries.values())

    def served_tags(self, repository: str) -> frozenset[str]:
        inquiries = self._inquiries.get(repository, {})
        return frozenset(stored.tag for stored, inquiry in inquiries.items() if self._is_served(inquiry))

    def is_waiting(self, repository: str) -> bool:
        """Whether some sources have yet to be asked for the first time."""
        inquiries = self._inquiries.get(repository, {}).values()
        return any(not each.failed_rounds and not self._is_served(each) for each in inquiries)

    def set_due(self, repository: str, due: Mapping[Reference, DueCopy]) -> None:
        """Takes in the copies that a sweep has found due. An answer about another digest no longer counts."""
        self.newly_served.discard(repository)
        before = self._inquiries.pop(repository, {})
        for stored in before.keys() - due.keys():
            self._checks.plan(CheckKind.LAST_COPY, stored, None, self._check)
        for stored, copy in due.items():
            known = before.get(stored)
            if known and known.copy == copy and (known.served_at == -math.inf or self._is_served(known)):
                self._set(stored, known)
            else:
                self._set(stored, Inquiry(copy) if copy.is_placeholder else self._to_ask_next(stored, Inquiry(copy)))

    def clear(self) -> None:
        for repository in list(self._inquiries):
            self.set_due(repository, {})

    def _is_served(self, inquiry: Inquiry) -> bool:
        return inquiry.copy.is_placeholder or self._clock.monotonic() - inquiry.served_at < ANSWER_LIFETIME

    def _next_route(self, stored: Reference, inquiry: Inquiry) -> Route | None:
        return next(iter(self._questions.routes_of(stored, inquiry.copy)[len(inquiry.answers) :]), None)

    def _to_ask_next(self, stored: Reference, inquiry: Inquiry) -> Inquiry:
        """The inquiry with the host of its next source. A copy without any source is kept."""
        if route := self._next_route(stored, inquiry):
            return inquiry._replace(next_host=route.reference.host)
        self._records.change(copy_key(stored), source_answer=SourceAnswer.UNKNOWN)
        return Inquiry(inquiry.copy, failed_rounds=1)

    def _set(self, stored: Reference, inquiry: Inquiry) -> None:
        self._inquiries.setdefault(stored.repository, {})[stored] = inquiry
        self._checks.plan(CheckKind.LAST_COPY, stored, inquiry, self._check)

    async def _check(self, stored: Reference) -> None:
        inquiry = asked = self._inquiries[stored.repository][stored]
        if route := self._next_route(stored, asked):
            inquiry = asked._replace(
                answers=(*asked.answers, await self._questions.ask(stored, asked.copy.digest, route))
            )
        if self._inquiries.get(stored.repository, {}).get(stored) is not asked:
            return
        answer = combined_answer(inquiry.answers)
        if answer is not SourceAnswer.AVAILABLE and self._next_route(stored, inquiry):
            self._set(stored, self._to_ask_next(stored, inquiry))
            return
        self._records.change(copy_key(stored), source_answer=answer)
        if answer is SourceAnswer.AVAILABLE:
            self._set(stored, Inquiry(inquiry.copy, served_at=self._clock.monotonic()))
            self.newly_served.add(stored.repository)
        else:
            again = Inquiry(inquiry.copy, last_answer=answer, failed_rounds=inquiry.failed_rounds + 1)
            self._set(stored, self._to_ask_next(stored, again))
        self._wakeups.cleanup_may_go_on()
