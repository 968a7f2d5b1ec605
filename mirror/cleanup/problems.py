"""What stands in the way of a mirror's cleanup."""

from collections.abc import Iterable

from kuik.images.reference import Reference
from kuik.registry.deletion import DeletionUnsupported
from kuik.registry.errors import CheckReason, RegistryError
from kuik.resources.conditions import DELETE_UNAUTHORIZED, DELETE_UNSUPPORTED, READY, Problem
from kuik.resources.status import Condition
from kuik.runtime.backoff import doubling

_FAILING = "CleanupFailing"
FAILED_SWEEPS_TO_REPORT = 3


class CleanupProblems:
    """Remembers failed deletions and what a deleted mirror waits for, for the status and for the next try."""

    def __init__(self, saved: Iterable[Condition]) -> None:
        refusals = (each for each in saved if each.reason in (DELETE_UNSUPPORTED, DELETE_UNAUTHORIZED, _FAILING))
        self.refusal = next((Problem(READY, each.reason, each.message) for each in refusals), None)
        """Set while the destination refuses deletions, or sweeps keep failing."""
        self.retry_at = 0.0
        """No deletion is tried before this."""
        self.last_error = ""
        self.deletion_blocked: Problem | None = None
        self.next_sweep_at = 0.0
        """When the repositories whose sweep failed are tried again."""
        self._failed_sweeps = 0
        self._refusals = 0
        self._failed_at: dict[Reference, float] = {}

    def for_status(self) -> list[Problem]:
        return [problem for problem in (self.refusal, self.deletion_blocked) if problem]

    def turn_of(self, reference: Reference) -> tuple[float, str]:
        """A sort key that puts the tags and repositories that failed last, so that they hold up no others."""
        return self._failed_at.get(reference, 0.0), str(reference)

    def record_failure(self, stored: Reference, error: RegistryError, now: float) -> bool:
        """Records a deletion that failed, and returns whether that is news."""
        is_news = stored not in self._failed_at
        self.last_error = str(error)
        self._failed_at[stored] = now
        self._failed_at[Reference(stored.host, stored.path)] = now
        if refusal := _refusal_in(error):
            is_news = self.refusal is None
            self.refusal = refusal
            self._refusals += 1
            self.retry_at = now + doubling(10, self._refusals, 3600)
        return is_news

    def record_failed_sweep(self, now: float) -> None:
        self._failed_sweeps += 1
        self.next_sweep_at = now + doubling(10, self._failed_sweeps, 3600)
        if self._failed_sweeps >= FAILED_SWEEPS_TO_REPORT and (self.refusal is None or self.refusal.reason == _FAILING):
            advice = "See that the manage credential can list and delete tags, or set cleanup.enabled: false"
            self.refusal = Problem(READY, _FAILING, f"{advice}. {self.last_error}")

    def record_success(self, stored: Reference) -> None:
        self._failed_at.pop(stored, None)
        self._end_refusal()

    def clear_failures(self) -> None:
        self._failed_at.clear()
        self._failed_sweeps = 0
        self._end_refusal()

    def _end_refusal(self) -> None:
        self.refusal = None
        self._refusals = 0
        self.retry_at = 0.0


def _refusal_in(error: RegistryError) -> Problem | None:
    otherwise = f"or set cleanup.enabled: false. {error}"
    if isinstance(error, DeletionUnsupported):
        return Problem(READY, DELETE_UNSUPPORTED, f"Allow deletions and mutable tags there, {otherwise}")
    if error.reason is CheckReason.UNAUTHORIZED:
        return Problem(READY, DELETE_UNAUTHORIZED, f"Give the manage credential the right to delete, {otherwise}")
    return None
