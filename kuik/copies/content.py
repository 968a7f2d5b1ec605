"""Describes the image behind a tag, and says which nodes could pull it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from kuik.images.platforms import ATTESTATION, Platform, platforms_in, pulled_on
from kuik.images.reference import short_digest
from kuik.registry.manifests import Descriptor, Manifest
from kuik.registry.trimming import TrimRecord, UnservedChild, format_child, is_assembled, parse_child, trim_of
from kuik.resources.copies import CopyContent

_MAX_PLATFORMS = 64


def content_of(
    manifest: Manifest,
    manifests: Mapping[str, Manifest],
    platforms: Iterable[Platform | None],
    *,
    damaged: Iterable[Descriptor] = (),
    is_whole_at_source: bool = False,
) -> CopyContent:
    """Describes an image from its manifests.

    `is_whole_at_source` is for a source that is itself a trimmed copy, which is then all that there is to have.
    """
    trim = None if is_whole_at_source else trim_of(manifest)
    sizes = {blob.digest: blob.size for each in manifests.values() for blob in each.blobs}
    sizes |= {each.digest: len(each.body) for each in (manifest, *manifests.values())}
    return CopyContent(
        digest=manifest.digest,
        upstream_digest=trim.upstream_digest if trim else "",
        children=tuple(child.digest for child in manifest.children),
        platforms=platform_names(platforms),
        trimmed_to=platform_names(trim.platforms) if trim else (),
        unserved=tuple(format_child(*child) for child in trim.unserved) if trim else (),
        damaged=tuple(format_child(child.digest, child.platform) for child in damaged),
        may_lack_platforms=is_assembled(manifest),
        size=sum(sizes.values()),
        parts=" ".join(f"{short_digest(digest)}:{size}" for digest, size in sorted(sizes.items())),
    )


def shared_size(copies: Iterable[tuple[str, str]]) -> int:
    """Adds up copies, each given by its name and its `parts`. A registry stores a blob once, so it counts once."""
    by_host: dict[str, set[str]] = defaultdict(set)
    for name, parts in copies:
        by_host[name.partition("/")[0]].update(parts.split())
    return sum(int(part.partition(":")[2]) for parts in by_host.values() for part in parts)


def platform_names(platforms: Iterable[Platform | None]) -> tuple[str, ...]:
    """The distinct platforms that a node could have, as text."""
    named = platforms_in(str(each) for each in platforms if each and each != ATTESTATION)
    return tuple(sorted(set(map(str, named))))[:_MAX_PLATFORMS]


def trim_in(content: CopyContent | None) -> TrimRecord | None:
    """What a copy was made without, if it is a trimmed index."""
    if content is None or not content.upstream_digest:
        return None
    kept = _parsed(content.platforms) if content.unserved else ()
    return TrimRecord(content.upstream_digest, _parsed(content.trimmed_to), children_in(content.unserved), kept)


def children_in(texts: Iterable[str]) -> tuple[UnservedChild, ...]:
    return tuple(map(parse_child, texts))


def runnable_digests(content: CopyContent) -> tuple[str, ...]:
    """The digests of an image's platforms: its children, or its own."""
    return content.children or (content.digest,)


def missing_platforms(content: CopyContent, nodes: Sequence[Platform]) -> list[Platform]:
    """The platforms of the nodes that could not pull a copy, although they could, or may, pull its origin."""
    if not (content.upstream_digest or content.damaged or content.may_lack_platforms):
        return []
    return [node for node in nodes if _is_missing(content, node)]


def _is_missing(content: CopyContent, node: Platform) -> bool:
    listed = _parsed(content.platforms)
    broken = [child.platform for child in children_in((*content.unserved, *content.damaged))]
    if any(each in broken for each in pulled_on(node, [*listed, *broken])):
        return True
    trim = trim_in(content)
    if not (trim.lacks([node]) if trim else content.may_lack_platforms and not pulled_on(node, listed)):
        return False
    if content.origin_platforms:
        return not set(pulled_on(node, _parsed(content.origin_platforms))) <= set(listed)
    # Few images are for both Linux and Windows, and one Windows node must not withdraw every trimmed copy.
    return any(each.os == node.os for each in listed)


def lacks_a_runnable_child(content: CopyContent) -> bool:
    """Whether a child that some node might pull is unserved or damaged."""
    return any(child.platform != ATTESTATION for child in children_in((*content.unserved, *content.damaged)))


def is_of_use(content: CopyContent, nodes: Sequence[Platform]) -> bool:
    """Whether some node could still pull a damaged copy. With no node known, any platform counts."""
    damaged = {child.platform for child in children_in(content.damaged)}
    listed = _parsed(content.platforms)
    pulled = [each for node in nodes for each in pulled_on(node, listed)] if nodes else listed
    return bool(damaged) and any(each not in damaged for each in pulled)


@lru_cache(maxsize=256)
def _parsed(platforms: tuple[str, ...]) -> tuple[Platform, ...]:
    return platforms_in(platforms)
