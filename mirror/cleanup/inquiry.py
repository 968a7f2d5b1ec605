"""How far the sources have been asked about a copy that is due for deletion. No I/O happens here."""

import math
from typing import NamedTuple

from kuik.images.reference import Reference
from kuik.resources.copies import SourceAnswer


class DueCopy(NamedTuple):
    """A copy that would be deleted if a source had it."""

    origin: Reference | None
    """None where it is not known, so that no source can be asked."""
    digest: str
    """As its source had it. Empty where the destination does not say, and no record does."""
    is_placeholder: bool = False
    """No image is behind the tag, so it needs no source."""


class Inquiry(NamedTuple):
    """What the sources of one copy have said. A round asks each of them once, until one has the copy."""

    copy: DueCopy
    next_host: str = ""
    """That of the source to ask next, if one is to be asked."""
    answers: tuple[SourceAnswer, ...] = ()
    """Of the present round."""
    last_answer: SourceAnswer | None = None
    """What the last round came to."""
    failed_rounds: int = 0
    served_at: float = -math.inf
