"""The one queue of a mirror's checks. Each waits for its time, and then for a window of its host."""

import random
from collections.abc import Awaitable, Callable

from kuik.images.reference import Reference
from kuik.runtime.clock import Clock
from kuik.runtime.tasks import TaskOwner, for_each
from mirror.checks.schedule import CheckKind, PlannedCheck, next_check
from mirror.cleanup.inquiry import Inquiry
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.pacing.cycles import CheckCycles
from mirror.pacing.schedule import Lane, Operation
from mirror.pacing.series import Work
from mirror.pacing.windows import Pacer

BATCHED = (CheckKind.PRIVACY, CheckKind.LAST_COPY)
"""One window serves all that are due of these kinds, a few at a time, for up to BATCH_SECONDS."""
BATCH_SECONDS = 30.0
BATCH_AT_ONCE = 4

Ask = Callable[[Reference], Awaitable[bool | None]]
"""Runs a check. It returns true if the question need not be asked again for the answer's lifetime."""


class CheckQueue:
    """Keeps the checks that `next_check` asks for. On each host their kinds take turns, the longest overdue first.

    The checks for drift go in the order of `cycles` instead, which the status shows and a restart keeps.
    """

    def __init__(
        self, images: MirroredImages, cycles: CheckCycles, pacer: Pacer, clock: Clock, tasks: TaskOwner
    ) -> None:
        self.cycles = cycles
        self._images = images
        self._pacer = pacer
        self._now = clock.monotonic
        self._tasks = tasks
        self._checks: dict[tuple[CheckKind, Reference], PlannedCheck] = {}
        self._waiting: dict[str, dict[CheckKind, dict[Reference, Ask]]] = {}
        """By host, and then by kind in the order of their turns."""

    def plan(self, kind: CheckKind, name: Reference, subject: MirroredImage | Inquiry | None, ask: Ask) -> None:
        """Queues a copy's check, changes it or drops it, as the copy's facts now ask."""
        last = self._checks.get((kind, name))
        check = next_check(kind, subject, self._images.spec, last, self._now()) if subject else None
        if last and (check is None or check.host != last.host):
            self._remove(kind, name)
        if check is None:
            return
        self._checks[kind, name] = check
        self._waiting.setdefault(check.host, {}).setdefault(kind, {})[name] = ask
        self._pacer.join(check.host, Operation.CHECK, self)
        if check.is_urgent:
            self._pacer.join(check.host, Operation.COPY, self)
        if kind is CheckKind.DRIFT:
            self.cycles.add(str(name), check.host)
            if last is None or last.facts != check.facts:
                self.cycles.mark_read(str(name))

    def is_waiting(self, host: str, operation: Operation) -> bool:
        kinds = self._waiting.get(host, {})
        return bool(kinds) if operation is Operation.CHECK else CheckKind.DIGEST in kinds

    def take(self, host: str, operation: Operation, lane: Lane) -> Work | None:
        kinds = self._waiting.get(host, {}) if lane is Lane.FIRST else {}
        for kind in list(kinds):
            if work := self._start(kind, host, operation):
                kinds[kind] = kinds.pop(kind)
                return work
        return None

    def _remove(self, kind: CheckKind, name: Reference) -> None:
        host = self._checks.pop((kind, name)).host
        kinds = self._waiting[host]
        del kinds[kind][name]
        if not kinds[kind]:
            del kinds[kind]
        if not kinds:
            del self._waiting[host]
        if kind is CheckKind.DRIFT:
            self.cycles.discard(str(name))

    def _start(self, kind: CheckKind, host: str, operation: Operation) -> Work | None:
        if operation is Operation.COPY and kind is not CheckKind.DIGEST:
            return None
        if kind is CheckKind.DRIFT:
            return self.cycles.take(host, operation, Lane.FIRST)
        due = [name for name in self._waiting[host][kind] if self._is_due(kind, name, operation)]
        # Those that have had no turn yet come in a new order each time, so that restarts starve no image.
        due.sort(key=lambda name: (self._checks[kind, name].due_at, random.random()))
        return Work(self._tasks.spawn("check", self._run(kind, due if kind in BATCHED else due[:1]))) if due else None

    def _is_due(self, kind: CheckKind, name: Reference, operation: Operation) -> bool:
        check = self._checks.get((kind, name))
        if check is None or check.due_at > self._now():
            return False
        return operation is Operation.CHECK or (check.is_urgent and not check.tries)

    async def _run(self, kind: CheckKind, names: list[Reference]) -> None:
        ends_at = self._now() + BATCH_SECONDS

        async def run(name: Reference) -> None:
            if self._now() >= ends_at or not self._is_due(kind, name, Operation.CHECK):
                return
            check = self._checks[kind, name] = self._checks[kind, name].started(self._now())
            is_answered = await self._waiting[check.host][kind][name](name)
            current = self._checks.get((kind, name))
            if is_answered and current and (current.facts, current.tries) == (check.facts, check.tries):
                self._checks[kind, name] = current.answered(self._now())

        await for_each(names, run, at_once=min(BATCH_AT_ONCE, len(names)))
