"""Whether a glob or a selector can match anything at all."""

import itertools
import re
from collections.abc import Callable

from kuik.images.globs import ImageGlobs
from kuik.images.reference import Reference, reference_or_none
from kuik.resources.selectors import Requirement, Selector

_FOR_ONE_STAR = ("a", "a.a", "1", "", "library")
_FOR_TWO_STARS = (*_FOR_ONE_STAR, "a.a/a", "a.a/", "/a", "a/a", "a/", "/a/a", "/")
_MOST_STARS = 3
# A text without a tag means `latest`, which may be the one tag that is not eligible.
_OTHER_TAG = "0"


def can_match_an_image(pattern: str, is_eligible: Callable[[Reference], bool] = lambda _: True) -> bool:
    """Whether any eligible reference matches a glob. It finds out by trying texts in place of the stars."""
    if "@" in pattern or "://" in pattern:
        return False
    parts = re.split(r"(\*+)", pattern)
    if len(parts) // 2 > _MOST_STARS:
        return True
    glob = ImageGlobs([pattern])
    choices = [_FOR_ONE_STAR if part == "*" else _FOR_TWO_STARS if "*" in part else (part,) for part in parts]
    for filled in itertools.product(*choices):
        text = "".join(filled)
        images = filter(None, map(reference_or_none, (text, _lower_name(text), f"{text.lower()}:{_OTHER_TAG}")))
        if any(glob.first_match(image) and is_eligible(image) for image in images):
            return True
    return False


def _lower_name(text: str) -> str:
    name, colon, tag = text.rpartition(":")
    return name.lower() + colon + tag if colon and "/" not in tag else text.lower()


def can_match_labels(selector: Selector) -> bool:
    """Whether any labels match a selector. None do if it selects no more than "has this key, and lacks it" does."""
    for key in selector.keys:
        impossible = (Requirement(key=key, operator="Exists"), Requirement(key=key, operator="DoesNotExist"))
        if Selector(match_expressions=impossible).includes(selector):
            return False
    return True
