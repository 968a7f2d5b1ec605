"""Turns what an image needs into work. It is level-triggered: a missed wake-up costs time until the next scan."""

import math
from dataclasses import dataclass
from functools import partial

from kuik.images.reference import Reference
from kuik.runtime.clock import Clock
from kuik.runtime.turnstile import Slices
from mirror.checks.questions import ImageQuestions
from mirror.checks.queue import CheckQueue
from mirror.checks.schedule import CheckKind
from mirror.imagemirror.actions import Action, earliest_copy, next_action
from mirror.imagemirror.copy_queue import CopyQueue
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.verifier import Verifier
from mirror.reporting.reporter import Reporter

# A timer can fire a hair early.
_TIMER_SLACK = 0.01


@dataclass(eq=False)
class ImageReconciler:
    """Asks `next_action` and `next_check` about each image that has changed, and hands it to the right queues."""

    _images: MirroredImages
    _verifier: Verifier
    _copies: CopyQueue
    _checks: CheckQueue
    _questions: ImageQuestions
    _clock: Clock
    _reporter: Reporter

    def __post_init__(self) -> None:
        kinds = (kind for kind in CheckKind if kind is not CheckKind.LAST_COPY)
        self._asks = {kind: partial(self._questions.ask, kind) for kind in kinds}

    async def run(self) -> None:
        slices = Slices()
        while True:
            self.reconcile(await self._images.changes.get())
            await slices.pause_if_due()

    def reconcile(self, origin: Reference) -> None:
        image = self._images.get(origin)
        now = self._clock.monotonic()
        action = next_action(image, self._images.spec, now) if image else Action.NOTHING
        copy_at = earliest_copy(image, self._images.mirror) if image else 0.0
        if action is Action.VERIFY:
            self._verifier.add(origin)  # A copy that waits keeps its place meanwhile.
        elif image and action is not Action.NOTHING and copy_at <= now:
            self._copies.add(image)
        else:
            self._copies.remove(origin)
        if image and (ahead := [moment for moment in (image.lookups.due_at, copy_at) if now < moment < math.inf]):
            self._images.changes.add_after(origin, min(ahead) - now + _TIMER_SLACK)
        for kind, ask in self._asks.items():
            self._checks.plan(kind, origin, image, ask)
        self._reporter.status_changed()
