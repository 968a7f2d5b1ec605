"""Writes the report of `kuik images` for people."""

from collections.abc import Iterator

from kuik.cli.images.report import ImagesReport, ListedImage, ListedMirror, ListingTotals
from kuik.cli.layout import counted, paragraph, shortened
from kuik.cli.states import Word
from kuik.documents.text import format_size


def page(report: ImagesReport) -> Iterator[str]:
    if report.old_verdicts:
        yield from (*paragraph(f"THE VERDICTS ARE OLD: {report.old_verdicts}."), "")
    if not report.mirrors:
        yield "There is no ImageMirror, so nothing is copied."
    for number, mirror in enumerate(report.mirrors):
        if number:
            yield ""
        yield from _mirror(mirror)
    if len(report.mirrors) > 1:
        yield ""
        yield from paragraph(f"All mirrors: {_totals(report.totals)}")


def _mirror(mirror: ListedMirror) -> Iterator[str]:
    yield from paragraph(f"{mirror.mirror} at {mirror.path}")
    yield ""
    for image in mirror.images:
        yield from paragraph(image.origin or "(origin unknown)")
        yield from paragraph(image.copy, 2)
        yield from paragraph("; ".join(_facts(image)), 2)
        yield from paragraph(image.message, 2)
    if mirror.images:
        yield ""
    if mirror.unread:
        count = "1 repository" if len(mirror.unread) == 1 else f"{len(mirror.unread)} repositories"
        yield from paragraph(f"The totals leave out {count} that could not be read: {mirror.unread[0].message}")
    if mirror.not_copied:
        yield f"There is no copy of {counted(mirror.not_copied, 'image')} in use: see `kuik status`."
    if any(image.last_copy and not image.pods and not image.due_for_deletion for image in mirror.images):
        yield "A last copy stays when it is unused. To delete one, see `kuik prune`."
    yield from paragraph(f"Total: {_totals(mirror.totals)}")


def _facts(image: ListedImage) -> Iterator[str]:
    marks = {
        "tag moved upstream": image.drifted,
        "LAST COPY": image.last_copy,
        f"due for deletion after {image.delete_after}": image.due_for_deletion,
    }
    yield ", ".join((str(image.image_state), *(mark for mark, holds in marks.items() if holds)))
    yield counted(image.pods, "pod") + (f", {image.pods_on_copy} on the copy" if image.pods_on_copy else "")
    if image.digest:
        yield format_size(image.size or 0)
        yield shortened(image.digest)
        yield ", ".join(image.platforms) or "no platform"


def _totals(totals: ListingTotals) -> str:
    marks = {
        "last copy" if totals.last_copies == 1 else "last copies": totals.last_copies,
        "due for deletion": totals.due_for_deletion,
    }
    counts = [*totals.image_states.items(), *marks.items()]
    states = [f"{count} {state}" for state, count in counts if count] or [f"0 {Word.PROTECTED}"]
    sizes = (
        f"{format_size(totals.size)} with each blob counted once ({format_size(totals.size_unshared)} without sharing)"
    )
    return f"{counted(totals.images, 'image')} in {sizes}. {', '.join(states)}."
