"""Compares what a candidate has with what the newest pods of its image run."""

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

from kuik.images.reference import short_digest
from kuik.resources.copies import RunningContent
from kuik.routing.candidates import Candidate
from kuik.routing.hints import CopyHints


class ContentMatch(IntEnum):
    """How a candidate's content relates to the pods', from good to bad."""

    SAME = 0
    """Or not known to differ."""
    OTHER = 1
    """It goes behind every candidate that has what the newest pods run."""
    DOWNGRADE = 2
    """No live pod runs it either, so it is not offered."""


class ExpectedContent(NamedTuple):
    """What one mirror's record says that the newest pods run."""

    copy: CopyHints
    running: RunningContent

    @property
    def newest(self) -> list[str]:
        return [short_digest(each) for each in self.running.newest] or self.copy.digests.split()

    def match_of_copy(self) -> ContentMatch:
        is_outdated = self.running.newest and self.copy.digests
        return self._of_other(self.copy.digests.split()) if is_outdated else ContentMatch.SAME

    def match_of(self, alternative: Candidate, digest: str, contents: Collection[str]) -> ContentMatch:
        """Compares a tag that points at `digest`. `contents` are the digests in its manifest, if that was read."""
        names = {short_digest(each) for each in (digest, *contents)}
        is_one_platform = not self.running.newest and self.copy.has(digest)
        if is_one_platform or not names.isdisjoint(self.newest):
            return ContentMatch.SAME
        if any(each.startswith(f"{alternative.text}@") for each in self.running.pulled):
            # Its tag has moved on from what the pods run. Those of an `Always` one may get updates from nowhere else.
            return ContentMatch.SAME if alternative.policy == "Always" else ContentMatch.OTHER
        return self._of_other(names)

    def _of_other(self, names: Collection[str]) -> ContentMatch:
        is_tolerated = any(short_digest(each) in names for each in self.running.tolerated)
        return ContentMatch.DOWNGRADE if self.running.is_required and not is_tolerated else ContentMatch.OTHER


def why_withheld(expected: ExpectedContent) -> str:
    return (
        f"not offered: the newest pods run sha256:{expected.newest[0]}…, and no live pod runs what it has. "
        "driftPolicy: Warn on the mirror would allow it"
    )
