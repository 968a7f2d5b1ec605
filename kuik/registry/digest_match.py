"""Judges whether an earlier mirror's image is the one that is wanted of its origin. No I/O happens here."""

from collections.abc import Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

from kuik.images.platforms import ATTESTATION
from kuik.registry.manifests import Manifest
from kuik.registry.trimming import source_digest_of
from kuik.resources.earlier_mirror import EarlierMirror


class DigestMatch(Enum):
    """How an earlier mirror's image compares with the one that is wanted, which decides when it is read."""

    WANTED = auto()
    """It has the very digest that is wanted, so it is read before the origin."""
    UNCONFIRMED = auto()
    """It is there, and the origin has yet to be asked about it."""
    FALLBACK = auto()
    """It serves when the other sources fail."""
    REFUSED = auto()
    """It is another origin's, or may be."""
    NO_ANSWER = auto()


class NameUse(NamedTuple):
    """What ties one origin to the image that has its name in Enix's v2."""

    served: frozenset[str] = frozenset()
    """The digests that the origin itself has served."""
    running: frozenset[str] = frozenset()
    """The digests that its pods run, or are given."""
    is_named_by_pod: bool = False
    """One of its pods has that name as its image."""

    def joined_with(self, other: "NameUse") -> "NameUse":
        return NameUse(
            self.served | other.served, self.running | other.running, self.is_named_by_pod or other.is_named_by_pod
        )


class Objection(NamedTuple):
    """Why an earlier mirror's image is refused."""

    message: str
    is_certain: bool = True
    """False if it only waits for more to be known."""


class KnownDigests(NamedTuple):
    """The digests that are known for an image without asking its origin."""

    exact: str = ""
    """The digest that it is pinned to, or that its lost copy had."""
    running: str = ""
    """What its pods run, from whichever source."""
    from_origin: str = ""
    """What a pod has pulled from the origin itself."""
    use: NameUse = NameUse()
    namesakes: Mapping[str, NameUse] = MappingProxyType({})
    """The other origins that have the same name in Enix's v2."""
    refusals: Mapping[str, str] = MappingProxyType({})
    """The digests under that name that some mirror has refused for this origin, each with the reason."""


class OriginView(NamedTuple):
    """What the origin says about an earlier mirror's image. It is empty when the origin does not answer."""

    tag_digest: str = ""
    is_index: bool = False
    has_image: bool = False
    has_part: bool = False
    """It has the one platform that the earlier mirror kept of an index."""


def digests_of(manifest: Manifest) -> frozenset[str]:
    """Every digest by which an image is known, with that of the index which kuik trimmed it from."""
    return manifest.digests | {source_digest_of(manifest)}


def is_proven(manifest: Manifest, earlier: EarlierMirror, known_digests: KnownDigests) -> bool:
    """Whether an image is the wanted one, whatever the origin says.

    Enix's copies usually have one platform, and v2's may be another origin's. So a pod that runs one proves nothing.
    """
    if known_digests.exact:
        return known_digests.exact in digests_of(manifest)
    is_whole_from_origin = known_digests.running == known_digests.from_origin and bool(manifest.children)
    return known_digests.running in digests_of(manifest) and (is_whole_from_origin or not earlier.drops_platforms)


def digest_match_of(
    manifest: Manifest, earlier: EarlierMirror, known_digests: KnownDigests, origin: OriginView
) -> DigestMatch:
    if is_proven(manifest, earlier, known_digests) or _is_confirmed(manifest, known_digests, origin):
        return DigestMatch.WANTED
    return DigestMatch.REFUSED if objection_to(manifest, earlier, known_digests, origin) else DigestMatch.FALLBACK


def _is_confirmed(manifest: Manifest, known_digests: KnownDigests, origin: OriginView) -> bool:
    if known_digests.exact:
        return False
    if not known_digests.running:
        return origin.tag_digest in (manifest.digest, source_digest_of(manifest))
    is_origins = origin.has_image or known_digests.running == known_digests.from_origin
    loses_platforms = origin.is_index and not manifest.children
    return known_digests.running in manifest.digests and is_origins and not loses_platforms


def objection_to(
    manifest: Manifest, earlier: EarlierMirror, known_digests: KnownDigests, origin: OriginView
) -> Objection | None:
    """Says why an image is not taken for the origin's, where the earlier mirror's names leave that open.

    What an origin has served weighs most, then what its pods run, and last what its tag points at now.
    """
    pulled = [digest for digest in (known_digests.exact, known_digests.from_origin) if digest]
    known = [origin.tag_digest, *pulled] if origin.tag_digest else pulled
    if not earlier.drops_host or origin.has_image or origin.has_part or not manifest.digests.isdisjoint(known):
        return None
    for namesake, use in known_digests.namesakes.items():
        if not manifest.digests.isdisjoint(use.served):
            return Objection(f"it is the image of {namesake}, which has the same name there")
    is_run = not manifest.digests.isdisjoint(known_digests.use.running)
    if is_run and not pulled:
        return None
    is_used = is_run or known_digests.use.is_named_by_pod
    # Cutting an index down to one platform changes its digest, so another digest alone says nothing.
    may_be_cut_down = only_platform_of(manifest) and not origin.tag_digest and (is_used or not known_digests.namesakes)
    if known and not may_be_cut_down:
        return Objection(f"it has {manifest.digest}, and the origin's image is {known[0]}")
    return None if is_used else _objection_to_unused(manifest, known_digests)


def _objection_to_unused(manifest: Manifest, known_digests: KnownDigests) -> Objection | None:
    """Judges an image that neither the origin nor its pods vouch for."""
    for namesake, use in known_digests.namesakes.items():
        if use.is_named_by_pod or not manifest.digests.isdisjoint(use.running):
            return Objection(f"it is what the pods of {namesake} run, which has the same name there")
    if message := known_digests.refusals.get(manifest.digest):
        return Objection(message)
    for namesake, use in known_digests.namesakes.items():
        if not use.served and not use.running:
            return Objection(f"it may be the image of {namesake}, which has the same name there", is_certain=False)
    return None


def only_platform_of(manifest: Manifest) -> str:
    """The digest of an index's child, if it has only one that can run."""
    children = [child.digest for child in manifest.children if child.platform != ATTESTATION]
    return children[0] if len(children) == 1 else ""
