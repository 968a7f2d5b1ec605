"""The reasons for which an earlier mirror must stay."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

from kuik.cli.status.report import MoveObstacle
from kuik.resources.copies import CopyVerdict, Unprotected


class ObstacleCause(StrEnum):
    """Why an earlier mirror cannot go. The page lists them in this order."""

    NOT_COPIED = "NotCopied"
    PRIVATE = "Private"
    REFUSED = "Refused"
    OTHER_VERSION = "OtherVersion"
    ORIGIN_UNKNOWN = "OriginUnknown"
    IN_TEMPLATE = "InTemplate"
    LAST_COPY = "LastCopy"
    UNKNOWN_IMAGE = "UnknownImage"
    OTHER_MIRROR = "OtherMirror"
    UNKNOWN = "Unknown"


def cause_of_unprotected(verdicts: Iterable[CopyVerdict]) -> ObstacleCause:
    """Why no new copy serves an image that is needed. Waiting does not help one that is private."""
    is_private = any(each.reason == Unprotected.PRIVATE for each in verdicts)
    return ObstacleCause.PRIVATE if is_private else ObstacleCause.NOT_COPIED


class FoundObstacles:
    """Collects the obstacles of one move, each once, with all that need it."""

    def __init__(self) -> None:
        self._needed_by: dict[tuple[ObstacleCause, str], set[str]] = defaultdict(set)

    def add(self, cause: ObstacleCause, subject: object, needed_by: Iterable[str] = ()) -> None:
        self._needed_by[cause, str(subject)].update(needed_by)

    def has(self, subject: object, causes: Iterable[ObstacleCause] = ObstacleCause) -> bool:
        return any((cause, str(subject)) in self._needed_by for cause in causes)

    def report(self) -> list[MoveObstacle]:
        order = list(ObstacleCause)
        found = sorted(self._needed_by, key=lambda each: (order.index(each[0]), each[1]))
        return [MoveObstacle(cause.value, subject, sorted(self._needed_by[cause, subject])) for cause, subject in found]
