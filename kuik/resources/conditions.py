"""Conditions, derived in one place from what is wrong now."""

from collections.abc import Iterable
from typing import NamedTuple

from kuik.resources.status import Condition

READY = "Ready"


class Trouble(NamedTuple):
    """A condition of trouble, or with the type `Ready` a reason for not being ready."""

    type: str
    reason: str
    message: str


def derive_conditions(
    troubles: Iterable[Trouble], previous: Iterable[Condition], generation: int, now: str
) -> tuple[Condition, ...]:
    """The first trouble of each type wins. A condition keeps its time for as long as its status stays."""
    first: dict[str, Trouble] = {}
    for trouble in troubles:
        first.setdefault(trouble.type, trouble)
    not_ready = first.pop(READY, None)
    rows = [(not_ready, "False") if not_ready else (Trouble(READY, "IsReady", "All is well"), "True")]
    rows += [(trouble, "True") for trouble in sorted(first.values())]
    since = {(condition.type, condition.status): condition.last_transition_time for condition in previous}
    return tuple(
        Condition(
            type=trouble.type,
            status=status,
            reason=trouble.reason,
            message=trouble.message,
            observed_generation=generation,
            last_transition_time=since.get((trouble.type, status)) or now,
        )
        for trouble, status in rows
    )
