"""Keeps a status within what etcd stores. Lists are oldest first, so the newest entries are cut."""

from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import fields, replace

from kuik.resources.conditions import Problem
from kuik.resources.status import Checks, Status

LIST_CAPACITY = 500
NEAR_CAPACITY = 400
# etcd takes 1.5 MiB. The rest is for the spec, the metadata and the conditions.
MAX_STATUS_BYTES = 1_000_000

PROBLEM_LISTS = (
    "activeFallbacks",
    "noAlternatives",
    "partialImages",
    "concededRewrites",
    "staleRewrites",
    "driftedImages",
    "outdatedImages",
    "unavailableAlternatives",
    "failedImageCopies",
    "unavailableImages",
    "brokenImages",
    "failedPulls",
    "refusedEarlierCopies",
)
_FIRST_TO_SHRINK = ("ownTags", "pendingDeletion", "retainedImages", "repositories")

S = TypeVar("S", bound=Status)


@cache
def _attributes_of(kind: type[Status]) -> dict[str, str]:
    """The attribute behind each field of the JSON. msgspec takes long to work that out."""
    return {each.encode_name: each.name for each in fields(kind)}


def problem_lists(status: Status) -> dict[str, tuple[Any, ...]]:
    attributes = _attributes_of(type(status))
    return {name: getattr(status, attribute) for name, attribute in attributes.items() if name in PROBLEM_LISTS}


def fit_status(status: S) -> S:
    attributes = _attributes_of(type(status))
    uncut = {name: getattr(status, attributes[name]) for name in _FIRST_TO_SHRINK + PROBLEM_LISTS if name in attributes}
    kept = {name: entries[:LIST_CAPACITY] if name in PROBLEM_LISTS else entries for name, entries in uncut.items()}
    status = replace(status, **{attributes[name]: entries for name, entries in kept.items()})
    excess = len(msgspec.json.encode(status)) - MAX_STATUS_BYTES
    for name, entries in kept.items():
        kept[name], excess = _shrink(entries, excess)
    changes: dict[str, Any] = {attributes[name]: entries for name, entries in kept.items()}
    truncated = {name: len(uncut[name]) - len(entries) for name, entries in kept.items()}
    if excess > 0 and (checks := getattr(status, "checks", None)):
        cycles, _ = _shrink(checks.registries, excess)
        changes["checks"] = Checks(registries=cycles)
        truncated["checks"] = len(checks.registries) - len(cycles)
    return replace(status, truncated={name: count for name, count in truncated.items() if count}, **changes)


def _shrink(entries: tuple[Any, ...], excess: int) -> tuple[tuple[Any, ...], int]:
    count = len(entries)
    while count and excess > 0:
        count -= 1
        excess -= len(msgspec.json.encode(entries[count])) + 1
    return entries[:count], excess


def capacity_problems(fitted: Status) -> list[Problem]:
    if fitted.truncated:
        names = ", ".join(fitted.truncated)
        return [Problem("ListCapacityPressure", "ListTruncated", f"Entries are left out of {names}: see truncated")]
    if full := [name for name, entries in problem_lists(fitted).items() if len(entries) >= NEAR_CAPACITY]:
        message = f"Near the limit of {LIST_CAPACITY} entries: {', '.join(full)}"
        return [Problem("ListCapacityPressure", "ListNearCapacity", message)]
    return []
