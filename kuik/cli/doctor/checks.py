"""The result of one check, and the report of all."""

from collections.abc import AsyncIterator, Sequence
from typing import Literal, NamedTuple

from kuik.cli.reports import JsonReport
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


class CheckReport(JsonReport):
    """One row of `kuik doctor`'s report."""

    name: str
    state: CheckState
    message: str
    fix: str


def report_of(checks: Sequence[Check]) -> list[CheckReport]:
    """Returns the rows to show. A check that fails only because another does is skipped, so each cause stands once."""
    failures = [each for each in checks if each.state == "failed"]
    explained = {name for each in failures for name in each.explains}
    rows = []
    for each in checks:
        if each.name in explained and each.state not in ("ok", "skipped") and not each.has_own_cause:
            each = Check(each.name, "skipped", "it follows from another failure")
        rows.append(CheckReport(name=each.name, state=each.state, message=each.message, fix=each.fix))
    return rows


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
