"""What `kuik prune` reports."""

from collections.abc import Iterable
from enum import StrEnum

from kuik.cli.reports import JsonReport
from kuik.cli.states import Word
from kuik.copies.content import shared_size
from kuik.resources.copies import CopyRecord


class CopyKind(StrEnum):
    """Why a mirror has a tag."""

    LAST_COPY = "lastCopy"
    ORPHAN = "orphan"
    ANCHOR = "anchor"
    """It keeps content that a tag has left."""
    COPY = "copy"


class PruneState(StrEnum):
    """What has become of a copy."""

    PRUNABLE = "prunable"
    NEEDED = "needed"
    KEPT = "kept"
    """Nothing needs it, and something else forbids its deletion."""
    DELETED = "deleted"
    REFUSED = "refused"
    """Its registry refuses deletions."""
    PENDING = "pending"
    """The wait ended before the reconciler had deleted it."""


class ListedCopy(JsonReport, kw_only=True):
    """One tag at a destination. None stands for "not known"."""

    origin: str | None
    copy: str
    mirrors: list[str]
    kind: CopyKind
    at_sources: Word | None
    """Whether a source has it, if cleanup has asked."""
    digest: str | None
    size: int | None
    unused_since: str | None
    state: PruneState = PruneState.PRUNABLE
    needed_by: list[str] = []
    message: str = ""


class PruneTotal(JsonReport):
    """The sum of some copies."""

    copies: int
    size: int
    """With each blob of a registry counted once."""


class PruneReport(JsonReport, kw_only=True):
    """Everything that `kuik prune` reports."""

    copies: list[ListedCopy]
    prunable: PruneTotal
    deleted: PruneTotal
    has_reconciler: bool


def total_of(records: Iterable[CopyRecord]) -> PruneTotal:
    listed = list(records)
    return PruneTotal(len(listed), shared_size((each.copy, each.content.parts) for each in listed if each.content))
