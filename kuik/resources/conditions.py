"""Conditions, derived in one place from what is wrong now."""

from collections.abc import Iterable
from typing import NamedTuple

from kuik.resources.status import Condition

READY = "Ready"
DESTINATION_UNREACHABLE = "DestinationUnreachable"
NODES_CANNOT_PULL = "NodesCannotPull"
DELETE_UNSUPPORTED = "RegistryDeleteUnsupported"
DELETE_UNAUTHORIZED = "RegistryDeleteUnauthorized"


class Problem(NamedTuple):
    """Something that is wrong, as a condition's type, reason and message.

    With the type `Ready`, it is a reason for not being ready.
    """

    type: str
    reason: str
    message: str


def derive_conditions(
    problems: Iterable[Problem], previous: Iterable[Condition], generation: int, now: str
) -> tuple[Condition, ...]:
    """Turns problems into conditions.

    The first problem of each type wins. A condition keeps its time for as long as its status stays.
    """
    first: dict[str, Problem] = {}
    for problem in problems:
        first.setdefault(problem.type, problem)
    not_ready = first.pop(READY, None)
    rows = [(not_ready, "False") if not_ready else (Problem(READY, "IsReady", "All is well"), "True")]
    rows += [(problem, "True") for problem in sorted(first.values())]
    since = {(condition.type, condition.status): condition.last_transition_time for condition in previous}
    return tuple(
        Condition(
            type=problem.type,
            status=status,
            reason=problem.reason,
            message=problem.message,
            observed_generation=generation,
            last_transition_time=since.get((problem.type, status)) or now,
        )
        for problem, status in rows
    )
