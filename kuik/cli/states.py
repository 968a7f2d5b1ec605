"""The words in which every command describes an image. No I/O happens here."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

import msgspec

from kuik.registry.errors import CheckReason
from kuik.resources.copies import Cause, CopyVerdict, Unprotected
from kuik.routing.probing.probe import Verdict


class Word(StrEnum):
    """The six words of docs/concepts.md, and the two negations that come with a reason."""

    PROTECTED = "protected"
    AVAILABLE = "available"
    WAITING = "waiting"
    OUTDATED = "outdated"
    BROKEN = "broken"
    UNKNOWN = "unknown"
    NOT_PROTECTED = "not protected"
    UNAVAILABLE = "unavailable"


class ImageState(msgspec.Struct, frozen=True):
    """The word for an image, with the reason for a negation."""

    word: Word
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.word} ({self.reason})" if self.reason else self.word


_WORDS_OF_COPIES = {
    "": Word.PROTECTED,
    Unprotected.WAITING: Word.WAITING,
    Unprotected.OUTDATED: Word.OUTDATED,
    Unprotected.BROKEN: Word.BROKEN,
    Unprotected.UNKNOWN: Word.UNKNOWN,
}


def state_of_copy(verdict: CopyVerdict) -> ImageState:
    """Says whether a mirror's copy protects its image."""
    word = _WORDS_OF_COPIES.get(verdict.reason)
    if word is Word.WAITING and verdict.cause == Cause.NO_SOURCE:
        return ImageState(Word.NOT_PROTECTED, verdict.cause)  # No copy is on its way.
    return ImageState(word) if word else ImageState(Word.NOT_PROTECTED, verdict.reason)


def state_of_source(answer: Verdict, *, lacks_access: bool = False) -> ImageState:
    """Says whether a new node could pull from one source. With `lacks_access`, only this user may have been refused."""
    if answer.has_other_content:
        return ImageState(Word.OUTDATED)
    if answer.reason is None:
        return ImageState(Word.AVAILABLE)
    if answer.reason is CheckReason.BROKEN:
        return ImageState(Word.BROKEN)
    if answer.lacks_platform:
        return ImageState(Word.UNAVAILABLE, Cause.PLATFORM_MISSING)
    return ImageState(Word.UNKNOWN) if lacks_access else ImageState(Word.UNAVAILABLE, answer.reason)


def count_words(states: Iterable[ImageState]) -> dict[Word, int]:
    """Counts each word that occurs, in the order of `Word`."""
    counts = Counter(each.word for each in states)
    return {word: counts[word] for word in Word if counts[word]}
