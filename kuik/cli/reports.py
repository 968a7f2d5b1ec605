"""What all reports are built with. Programs read them as JSON, so fields are added and never changed."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import msgspec

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class JsonReport(msgspec.Struct, kw_only=True, rename="camel"):
    """The base of the structs that commands print as JSON, with camelCase keys."""


def grouped(items: Iterable[T], key_of: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups items by a key, in the order in which the keys first occur."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key_of(item), []).append(item)
    return groups
