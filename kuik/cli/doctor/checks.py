"""The result of one check, and the report of all."""

from collections.abc import AsyncIterator, Sequence
from typing import Literal, NamedTuple

from kuik.cluster.api import ApiError

CheckState = Literal["ok", "skipped", "warning", "unknown", "failed"]


class Check(NamedTuple):
    """What was checked, the result, and how to fix it."""

    name: str
    state: CheckState
    message: str
    fix: str = ""
    explains: tuple[str, ...] = ()
    """The names of the checks that cannot pass while this one fails."""
    has_own_cause: bool = False
    """No other failure explains this one."""


def state_of_replicas(ready: int, wanted: int) -> CheckState:
    return "failed" if not ready else "warning" if ready < wanted else "ok"


def rows_of(checks: Sequence[Check]) -> list[Check]:
    """Returns the rows to show. A check that fails only because another does is skipped, so each cause stands once."""
    explained = {name for each in checks if each.state == "failed" for name in each.explains}

    def row_of(check: Check) -> Check:
        follows = check.name in explained and check.state not in ("ok", "skipped") and not check.has_own_cause
        return Check(check.name, "skipped", "it follows from another failure") if follows else check

    return list(map(row_of, checks))


async def gather(name: str, checks: AsyncIterator[Check]) -> list[Check]:
    """Collects a group of checks. An API error adds one `unknown` check, and keeps the others."""
    found = []
    try:
        async for each in checks:
            found.append(each)
    except ApiError as error:
        fix = "Run it as a user who may do that" if error.status == 403 else "Check the API server, and try again"
        found.append(Check(name, "unknown", str(error), fix))
    return found
