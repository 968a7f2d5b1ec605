"""Tells people how far a move has got, and what to do about each obstacle."""

from collections.abc import Iterator
from itertools import groupby

from kuik.cli.layout import counted, paragraph
from kuik.cli.status.moves.obstacles import ObstacleCause
from kuik.cli.status.report import MoveReport
from kuik.documents.text import printable, some_of

_ADVICE = {
    ObstacleCause.NOT_COPIED: "Needed, and not yet served by a new copy. `kuik images` says why. "
    "If it lacks one, list that in spec.images, or set trackWorkloads:",
    ObstacleCause.PRIVATE: "Needed, and private: they are not copied for all who need them. "
    "Set privateImages: Share if all readers of the mirror may have them:",
    ObstacleCause.REFUSED: "Needed, and what has their name there may be another origin's image, so they wait for "
    "their own origin. If that is gone, give the workload another image, or list these in excludeImages:",
    ObstacleCause.OTHER_VERSION: "Pods run a version that only the earlier mirror has, and the copy is another. "
    "To keep it, list it in spec.images. Then recreate the pods:",
    ObstacleCause.ORIGIN_UNKNOWN: "Pods run these from there, and neither an annotation nor a template says what they "
    "stand for. List each origin in spec.images, and recreate the pods under that name:",
    ObstacleCause.IN_TEMPLATE: "Templates name the earlier mirror itself. "
    "Put the origin there, or delete the old revision:",
    ObstacleCause.LAST_COPY: "No other source is known to have these with all their platforms. "
    "List them in spec.images, or delete them there:",
    ObstacleCause.UNKNOWN_IMAGE: "Nothing tells the origin of these, so they may be last copies. "
    "List each origin in spec.images, or delete them there:",
    ObstacleCause.OTHER_MIRROR: "These have yet to finish their move from the same place:",
    ObstacleCause.UNKNOWN: "Unknown, since they could not be checked. Mend the cause, and ask again. "
    "Nothing more can move from an earlier mirror that is empty or gone for good: remove it from copyFrom.",
}


def move_lines(move: MoveReport, shown: int | None) -> Iterator[str]:
    """`shown` is how many obstacles of one cause are listed, or None for all."""
    yield from paragraph(_headline(move))
    if move.refused:
        advice = "Its status.refusedEarlierCopies says why."
        yield from paragraph(f"Not taken, as they may be another origin's: {move.refused}. {advice}", indent=2)
    for cause, group in groupby(move.obstacles, key=lambda each: each.cause):
        obstacles = list(group)
        yield from paragraph(_ADVICE[ObstacleCause(cause)], indent=2)
        for each in obstacles[:shown]:
            yield f"    {printable(each.subject, 2000)}"
            if each.needed_by:
                yield from paragraph(some_of(each.needed_by, 3 if shown else len(each.needed_by)), indent=6)
        if shown and len(obstacles) > shown:
            yield f"    and {len(obstacles) - shown} more, which --all lists"
    if move.unlisted:
        consequence = "Only those were checked that a workload, a revision, a record or a resource of Enix's names."
        yield from paragraph(f"The images of {', '.join(move.unlisted)} cannot be listed. {consequence}", indent=2)
    if move.workloads:
        advice = "Recreate their pods before it is switched off."
        yield from paragraph(f"Still running from there: {some_of(move.workloads)}. {advice}", indent=2)


def _headline(move: MoveReport) -> str:
    paths = ", ".join(move.earlier_mirrors)
    if move.is_moved:
        return f"MOVED: {move.mirror} has no image left to move from {paths}."
    if move.to_move is None:
        return f"MOVING: {move.mirror} has not yet counted the images to move from {paths}."
    if move.to_move:
        return f"MOVING: {move.mirror} has {counted(move.to_move, 'image')} to move from {paths}."
    return f"MOVING: {move.mirror} cannot yet do without {paths}."
