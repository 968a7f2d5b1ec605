"""Writes the report of `kuik prune` for people."""

from collections.abc import Iterator

from kuik.cli.layout import counted, paragraph, shortened
from kuik.cli.prune.report import CopyKind, ListedCopy, PruneReport, PruneState, PruneTotal
from kuik.cli.prune.selection import PruneChoice
from kuik.cli.states import Word
from kuik.documents.durations import format_duration
from kuik.documents.text import format_size
from kuik.documents.timestamps import parse_time

_KINDS = {
    CopyKind.LAST_COPY: "last copy",
    CopyKind.ORPHAN: "orphan",
    CopyKind.ANCHOR: "former content of a tag",
    CopyKind.COPY: "copy",
}
_AT_SOURCES: dict[Word | None, str] = {
    Word.UNAVAILABLE: ", no source has it",
    Word.UNKNOWN: ", unknown whether a source has it",
}
_STATES = {PruneState.DELETED: "Deleted", PruneState.PENDING: "NOT DELETED YET"}


def page(report: PruneReport, choice: PruneChoice, now: float, *, deletes: bool) -> Iterator[str]:
    if not report.has_reconciler:
        outcome = "nothing was requested" if deletes else "this list may be old"
        yield from (*paragraph(f"NO RECONCILER IS AT WORK, so {outcome}. See `kuik doctor`."), "")
    if not report.copies:
        subject = f"a copy of {choice.image}" if choice.image else "an orphan, or a last copy past its retention"
        age = f" that has been unused for {format_duration(choice.older_than)}" if choice.older_than else ""
        yield from paragraph(f"No mirror has {subject}{age}.")
        return
    for copy in report.copies:
        yield from paragraph(copy.origin or "(origin unknown)")
        yield from paragraph(copy.copy, 2)
        yield from paragraph("; ".join(_facts(copy, now)), 2)
        if copy.state is not PruneState.PRUNABLE:
            yield from paragraph(". ".join(filter(None, (_STATES.get(copy.state, "STAYS"), copy.message))) + ".", 2)
    yield ""
    yield from paragraph(" ".join(_summary(report, deletes)))


def _facts(copy: ListedCopy, now: float) -> Iterator[str]:
    yield _KINDS[copy.kind] + _AT_SOURCES.get(copy.at_sources, "")
    if copy.digest:
        yield format_size(copy.size or 0)
        yield shortened(copy.digest)
    if (since := parse_time(copy.unused_since or "")) is not None:
        yield f"unused for {_age(now - since)}"


def _age(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return counted(int(seconds // length), unit)
    return counted(max(int(seconds), 0), "second")


def _summary(report: PruneReport, deletes: bool) -> Iterator[str]:
    if deletes:
        yield f"Deleted {_total(report.deleted)}."
    else:
        yield f"Total: {_total(report.prunable)} can be deleted."
    if left := len(report.copies) - (report.deleted if deletes else report.prunable).copies:
        yield f"That leaves {counted(left, 'tag')}."
    if report.deleted.copies:
        yield "The space is free after the registry's garbage collection."
    elif report.prunable.copies and not deletes:
        yield "Add --yes to do so. That cannot be undone."


def _total(total: PruneTotal) -> str:
    return f"{counted(total.copies, 'tag')} of {format_size(total.size)}"
