"""Checks a mirror's destination every 30 seconds."""

import asyncio
from collections.abc import Iterable
from dataclasses import InitVar, dataclass

from kuik.copies.bundled_nodes import NodeProblem
from kuik.credentials.access import RegistryAccess
from kuik.registry.errors import CheckReason
from kuik.registry.pullable import ManifestCache
from kuik.resources.conditions import NODES_CANNOT_PULL, READY, Problem
from kuik.resources.status import Condition
from kuik.routing.probing.destination import (
    FULL,
    ONLY_FOR_PUSHES,
    REASONS,
    DestinationCheck,
    DestinationProblem,
    DestinationState,
    problem_with_pushes,
)
from kuik.runtime.clock import Clock
from kuik.runtime.tasks import Signal
from mirror.bundled.reach import RegistryReach
from mirror.cleanup.problems import CleanupProblems
from mirror.cleanup.recorded import RecordedRepositories
from mirror.failed_pulls import FailedPulls
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.wakeups import Wakeups

INTERVAL = 30.0
INTERVAL_WITH_A_PROBLEM = 10.0
SECOND_OPINION_AFTER = 5.0
SHORTEST_INTERVAL = 1.0


@dataclass(eq=False)
class DestinationHealth:
    """Knows what is wrong with a mirror's destination, and clears the failures that it caused when that is over."""

    _images: MirroredImages
    _recorded: RecordedRepositories
    _access: RegistryAccess
    _reach: RegistryReach
    _failed_pulls: FailedPulls
    _cleanup: CleanupProblems
    _wakeups: Wakeups
    _clock: Clock
    conditions: InitVar[Iterable[Condition]]

    def __post_init__(self, conditions: Iterable[Condition]) -> None:
        self.has_checked = asyncio.Event()
        self._state = DestinationState()
        self._saved = [Problem(READY, each.reason, each.message) for each in conditions if each.reason in REASONS]
        self._manifests = ManifestCache()
        self._due = Signal()
        self._has_new_settings = False
        self._sample = 0
        """Which copy is read. It changes after each problem, so that one bad copy is not taken for an outage."""

    @property
    def problems(self) -> list[Problem]:
        if self._saved:
            return self._saved
        # A registry with room for the trial push may still have none for an image.
        full = (each.message for each in self._images.failures().values() if each.push_problem == FULL)
        manage = self._state.manage or next(
            (problem_with_pushes(FULL, cause, self._images.mirror) for cause in full), None
        )
        problems = [each for each in (manage, self._state.pull) if each]
        # Forwarders are not ready while the registry is down, which is then the one thing to say.
        if (nodes := self._node_problem()) and all(each.reason in ONLY_FOR_PUSHES for each in problems):
            problems.insert(
                0, DestinationProblem(NODES_CANNOT_PULL, nodes.cause, nodes.fix or "If it lasts, run `kuik doctor`")
            )
        return [each.condition for each in problems]

    @property
    def problem_for_nodes(self) -> str:
        """The reason for which nodes cannot pull from the destination, if there is one."""
        reasons = [each.reason for each in self._saved] or [each.reason for each in self._state if each]
        reasons += [NODES_CANNOT_PULL] if self._node_problem() else []
        return next((reason for reason in reasons if reason not in ONLY_FOR_PUSHES), "")

    def _node_problem(self) -> NodeProblem | None:
        return self._reach.problem if self._images.mirror.is_bundled else None

    def settings_changed(self) -> None:
        self._has_new_settings = True
        self._due.wake()

    def check_soon(self) -> None:
        self._due.wake()

    def request_failed(self) -> None:
        if not any(self._state):
            self._due.wake()

    async def run(self) -> None:
        while True:
            started = self._clock.monotonic()
            await self._update()
            await asyncio.sleep(SHORTEST_INTERVAL)
            interval = INTERVAL_WITH_A_PROBLEM if self.problems else INTERVAL
            await self._due.wait(max(started + interval - self._clock.monotonic(), 0))

    async def _update(self) -> None:
        was_settled = self.has_checked.is_set() and not any(self._state) and not self._has_new_settings
        self._has_new_settings = False
        state = await self._check()
        if was_settled and any(state):
            # One lost request is no outage.
            await asyncio.sleep(SECOND_OPINION_AFTER)
            state = await self._check()
        has_recovered = (bool(self._saved or self._state.manage) and not state.manage) or (
            any(self._state) and not any(state)
        )
        has_changed = bool(self._saved) or state != self._state
        self._state = state
        self._saved = []
        self.has_checked.set()
        if has_changed:
            self._images.set_destination_problem(self.problem_for_nodes)
            self._wakeups.status.wake()
        if has_recovered:
            self._images.forget_destination_failures()
            self._cleanup.clear_failures()
            self._failed_pulls.check_again(self._images.mirror.key)
            self._wakeups.destination_recovered()

    async def _check(self) -> DestinationState:
        """Reads one copy if there is any. A push is only tried while copies are refused, as it may leave traces."""
        images = self._images
        is_refused = any(
            each.at_destination and each.reason == CheckReason.UNAUTHORIZED for each in self._images.failures().values()
        )
        stored = [image for image in images if image.is_stored]
        copies = [image for image in stored if not image.problem] or stored
        sample = copies[self._sample % len(copies)] if copies else None
        pods = () if images.mirror.pull_auth else {use.pull_secrets for each in images for use in each.usage.live_uses}

        def look_up_sample() -> None:
            if sample:
                images.request_lookup(sample.origin)

        check = DestinationCheck(
            self._access,
            images.spec.config,
            images.mirror,
            sample.name.stored.repository if sample else next(iter(self._recorded.names), ""),
            sample.name.stored.tag if sample else "",
            sorted(pods),
            self._manifests,
            on_missing=look_up_sample,
        )
        state = await check.run(push=is_refused and images.spec.may_write)
        self._sample += any(state)
        unpushed = next(
            (each for each in images.to_report.values() if each.failure and each.failure.push_problem), None
        )
        if unpushed and not state.manage and images.spec.may_write:
            trial = check._replace(repository=unpushed.name.stored.repository)
            return state._replace(manage=await trial.of_pushes(images.cluster_id))
        return state
