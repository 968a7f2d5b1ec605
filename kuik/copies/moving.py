"""Whether a new copy takes the place of an earlier mirror's image, going by the copy's verdict."""

from collections.abc import Set as AbstractSet
from typing import NamedTuple

from kuik.copies.content import children_in
from kuik.images.platforms import ATTESTATION
from kuik.registry.manifests import Manifest
from kuik.registry.trimming import source_digest_of
from kuik.resources.copies import Cause, CopyContent, CopyVerdict, Unprotected


class ImageDigests(NamedTuple):
    """The digests under which others may have an earlier mirror's image."""

    whole: tuple[str, ...]
    """Its own, and that of the index which kuik trimmed it from."""
    platforms: tuple[str, ...] = ()
    """Those of its children that can run. No other source has an index from which platforms were dropped."""

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> "ImageDigests":
        children = tuple(child.digest for child in manifest.children if child.platform != ATTESTATION)
        return cls((manifest.digest, source_digest_of(manifest)), children)

    @classmethod
    def of_content(cls, content: CopyContent) -> "ImageDigests":
        return cls((content.digest, content.source_digest))

    def parts_outside(self, kept: AbstractSet[str]) -> tuple[str, ...]:
        """The parts that are not among some digests. An image without children is its own only part."""
        if not kept.isdisjoint(self.whole):
            return ()
        return tuple(each for each in self.platforms or self.whole[:1] if each not in kept)


def serves_pods(verdict: CopyVerdict, content: CopyContent | None) -> bool:
    """Whether pods can get a copy. It may still lack a version or a platform, which `kept_digests` shows."""
    if content is None:
        return False
    is_pullable = verdict.is_protected or verdict.reason in (Unprotected.OUTDATED, Unprotected.NEEDED_TO_START)
    return is_pullable or verdict.is_only_about_platforms(content)


def kept_digests(verdict: CopyVerdict, content: CopyContent | None) -> frozenset[str]:
    """The digests that a copy stands in for. A trimmed index counts as the full one if no node or pod needs more."""
    if content is None or not serves_pods(verdict, content):
        return frozenset()
    damaged = {child.digest for child in children_in(content.damaged)}
    if damaged:
        return frozenset(content.children) - damaged
    kept = frozenset((content.digest, *content.children))
    lacks_platforms = verdict.cause == Cause.PLATFORM_MISSING or verdict.missing_platforms or content.unserved
    return kept if lacks_platforms else kept | {content.source_digest}
