"""Decides how much is known of an earlier mirror's contents, from what it has answered. No I/O happens here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from kuik.copies.moving import ImageDigests
from kuik.images.reference import Reference
from kuik.registry.errors import CheckReason, RegistryError
from kuik.resources.earlier_mirror import EarlierMirror

_NOT_IMPLEMENTED = 501


class ListingResult(Enum):
    """How much is known of an earlier mirror's images. Only the first two allow MOVED."""

    COMPLETE = auto()
    NO_CATALOG = auto()
    """Only the images that something names are known."""
    UNKNOWN = auto()


class EarlierImage(NamedTuple):
    """An image that an earlier mirror has, or is said to have."""

    origins: frozenset[Reference]
    """Those that it may stand for."""
    digests: ImageDigests | None
    """None if it could not be read, and no record has them."""


@dataclass
class EarlierAnswers:
    """What an earlier mirror, and the resources of Enix's release, have answered."""

    repositories: set[str] = field(default_factory=set)
    """The paths that its catalog lists."""
    tags: dict[Reference, list[str]] = field(default_factory=dict)
    """Those of each repository below the earlier mirror's path."""
    catalog_error: RegistryError | None = None
    errors: dict[Reference, RegistryError] = field(default_factory=dict)
    """By the repository whose tags, or the image whose manifest, could not be read."""
    read: set[Reference] = field(default_factory=set)
    """The images that it has served."""
    unlisted_kinds: list[str] = field(default_factory=list)
    """The kinds of Enix's that may not be listed."""


def is_out_of_reach(earlier: EarlierMirror, answers: EarlierAnswers) -> bool:
    """Whether it is v1's own Service, and gives no answer here. Its CachedImages then list what it holds."""
    error = answers.catalog_error
    return not earlier.serves_nodes and error is not None and error.reason is CheckReason.UNREACHABLE


def judge_listing(
    earlier: EarlierMirror, answers: EarlierAnswers, images: Mapping[Reference, EarlierImage]
) -> tuple[ListingResult, str]:
    """Returns how much is known, and the reason if it could not be told."""
    is_complete = answers.catalog_error is None and all(each.path in answers.repositories for each in images)
    if answers.unlisted_kinds and not is_complete:
        return ListingResult.UNKNOWN, f"you may not list the {answers.unlisted_kinds[0]}s"
    if not is_out_of_reach(earlier, answers):
        reason = _why_unread(answers)
    else:
        reason = "" if images else "this machine does not reach it, and there is no CachedImage"
    if reason:
        return ListingResult.UNKNOWN, reason
    return ListingResult.COMPLETE if is_complete else ListingResult.NO_CATALOG, ""


def _why_unread(answers: EarlierAnswers) -> str:
    """Says why a registry's answers leave open what it has. Empty if they do not.

    Many registries refuse their catalog, and each repository that they lack, as they would a wrong login.
    Only an image that was served tells the two apart, and shows that the entry's path is right.
    """
    if answers.catalog_error and _may_pass(answers.catalog_error):
        return answers.catalog_error.message
    for name, error in answers.errors.items():
        if name.path in answers.repositories or error.reason is not CheckReason.UNAUTHORIZED:
            return error.message
    has_been_emptied = bool(answers.tags) and not any(answers.tags.values())
    if answers.read or has_been_emptied:
        return ""
    refusal = next(iter(answers.errors.values()), answers.catalog_error)
    reason = "no image was found there, so check the entry's path, layout, clusterID and auth"
    return f"{reason} ({refusal.message})" if refusal else reason


def _may_pass(error: RegistryError) -> bool:
    """Whether a catalog that has failed like this may still exist."""
    return error.status != _NOT_IMPLEMENTED and (error.is_overload or error.reason is CheckReason.QUOTA_EXCEEDED)
