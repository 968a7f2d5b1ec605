"""Label selectors in the text form of `kubectl -l`."""

import re

from msgspec.structs import replace

from kuik.resources.selectors import Requirement, check_labels

MAX_LENGTH = 4096
_OPPOSITES = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}
_COMMA = re.compile(r",(?![^()]*\))")
_WORD = r"[^\s=!(),<>]"
_PRESENCE = re.compile(rf"(!?)\s*({_WORD}+)")
_EQUALITY = re.compile(rf"({_WORD}+)\s*(==|=|!=)\s*({_WORD}*)")
_SET = re.compile(rf"({_WORD}+)\s+(in|notin)\s*\(([^()]*)\)")


def parse_selector(text: str) -> list[Requirement]:
    """Returns the requirements that must all be met. Raises ValueError for text that is no selector."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"this has {len(text)} characters, and the limit is {MAX_LENGTH}: shorten it")
    requirements = [_requirement(part.strip()) for part in _COMMA.split(text)]
    for each in requirements:
        check_labels([each.key], each.values)
    return requirements


def _requirement(text: str) -> Requirement:
    if match := _PRESENCE.fullmatch(text):
        return Requirement(key=match[2], operator="DoesNotExist" if match[1] else "Exists")
    if match := _EQUALITY.fullmatch(text):
        return Requirement(key=match[1], operator="NotIn" if match[2] == "!=" else "In", values=(match[3],))
    if match := _SET.fullmatch(text):
        values = tuple(value.strip() for value in match[3].split(","))
        return Requirement(key=match[1], operator="In" if match[2] == "in" else "NotIn", values=values)
    raise ValueError(f"{text!r} is not a label selector: write key, !key, key=value or key in (a, b)")


def opposite(requirement: Requirement) -> Requirement:
    """The requirement that is met exactly when this one is not."""
    return replace(requirement, operator=_OPPOSITES[requirement.operator])


def any_of(selectors: list[list[Requirement]]) -> list[Requirement] | None:
    """Returns one selector for the pods that meet any of several, or None if there is no such selector."""
    if len(selectors) == 1:
        return selectors[0]
    key = selectors[0][0].key
    if any(len(each) > 1 or each[0].key != key or each[0].operator != "In" for each in selectors):
        return None
    values = dict.fromkeys(value for (each,) in selectors for value in each.values)
    return [Requirement(key=key, operator="In", values=tuple(values))]
