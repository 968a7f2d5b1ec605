"""An index with fewer children. It is the one manifest that kuik writes itself, so it says what it was made from."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from kuik.images.platforms import ATTESTATION, Platform, platforms_in, pulled_on, runnable_on
from kuik.images.reference import is_digest
from kuik.registry.manifests import OCI_INDEX, Manifest, parse_manifest, with_usual_keys

UPSTREAM_DIGEST = "kuik.enix.io/upstream-digest"
PLATFORMS = "kuik.enix.io/platforms"
UNSERVED = "kuik.enix.io/unserved"
ASSEMBLED = "kuik.enix.io/assembled"
_MAX_NAMED = 3
_ATTESTED = "vnd.docker.reference.digest"


class UnservedChild(NamedTuple):
    """A child that an index lists, and its registry does not serve."""

    digest: str
    platform: Platform | None

    def __str__(self) -> str:
        kind = "the attestation" if self.platform == ATTESTATION else str(self.platform or "") or "the manifest"
        return f"{kind} ({self.digest})"


class TrimRecord(NamedTuple):
    """What a trimmed index records of itself: the digest of the full index, and what was left out of it."""

    upstream_digest: str
    platforms: tuple[Platform, ...]
    """Those that were asked for. Empty stands for all."""
    unserved: tuple[UnservedChild, ...] = ()
    kept: tuple[Platform | None, ...] = ()
    """The platform of each child that it has."""

    def lacks(self, wanted: Sequence[Platform]) -> bool:
        """Whether a wanted platform is not among those that the index was trimmed to. An empty `wanted` means all."""
        if not self.platforms:
            return False
        return not wanted or not all(
            any(kept.admits(each) and (each.variant or not kept.variant) for kept in self.platforms) for each in wanted
        )

    def unserved_on(self, nodes: Sequence[Platform]) -> list[UnservedChild]:
        """The unserved children that these nodes would pull. With no node known, that is all but the attestations."""
        missing = [child for child in self.unserved if child.platform != ATTESTATION]
        if not nodes or not missing:
            return missing
        offered = [*self.kept, *(child.platform for child in missing)]
        pulled = [platform for node in nodes for platform in pulled_on(node, offered)]
        return [child for child in missing if child.platform in pulled]


def _annotations(item: Any) -> dict[str, Any]:
    found = item.get("annotations")
    return found if isinstance(found, dict) else {}


def trim_of(manifest: Manifest) -> TrimRecord | None:
    if not manifest.children or UPSTREAM_DIGEST.encode() not in manifest.body:
        return None
    try:
        notes = _annotations(json.loads(manifest.body))
        upstream = str(notes[UPSTREAM_DIGEST])
        platforms = tuple(map(Platform.parse, str(notes[PLATFORMS]).split(","))) if PLATFORMS in notes else ()
        unserved = tuple(map(parse_child, str(notes[UNSERVED]).split(","))) if UNSERVED in notes else ()
    except (KeyError, ValueError, RecursionError):
        return None
    if not is_digest(upstream) or not (platforms or unserved):
        return None
    kept = tuple(child.platform for child in manifest.children) if unserved else ()
    return TrimRecord(upstream, platforms, unserved, kept)


def parse_child(text: str) -> UnservedChild:
    platform, _, digest = text.partition("@")
    if not is_digest(digest):
        raise ValueError(f"{digest!r} is not a digest")
    return UnservedChild(digest, Platform.parse(platform) if platform else None)


def format_child(digest: str, platform: Platform | None) -> str:
    # An index can call its platforms anything, and the text must parse again.
    return f"{''.join(map(str, platforms_in([str(platform or '')])))}@{digest}"


def assembled(images: Mapping[Platform, Manifest]) -> Manifest:
    """Makes an index of one image for each platform, in place of an index that can no longer be found."""
    entries = [
        {
            "mediaType": image.media_type,
            "digest": image.digest,
            "size": len(image.body),
            "platform": {key: value for key, value in asdict(platform).items() if value},
        }
        for platform, image in sorted(images.items(), key=lambda item: str(item[0]))
    ]
    document = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries, "annotations": {ASSEMBLED: "true"}}
    return parse_manifest(json.dumps(document).encode(), OCI_INDEX, "", "the assembled index")


def is_assembled(manifest: Manifest) -> bool:
    return bool(manifest.children) and f'"{ASSEMBLED}"'.encode() in manifest.body


def source_digest_of(manifest: Manifest) -> str:
    """The digest that a copy has at its source."""
    trim = trim_of(manifest)
    return trim.upstream_digest if trim else manifest.digest


def describe_unserved(children: Sequence[UnservedChild]) -> str:
    more = f" and {len(children) - _MAX_NAMED} more" if len(children) > _MAX_NAMED else ""
    return f"copied without {', '.join(map(str, children[:_MAX_NAMED]))}{more}, which its source does not serve"


def trimmed(index: Manifest, platforms: Sequence[Platform], unserved: Collection[str] = ()) -> Manifest:
    """Returns the index with only these platforms, or with all, and without the children that have these digests.

    It is the same object when there is nothing to take out. `platforms` is ignored when the index has none of them.
    """
    offered = [child.platform for child in index.children]
    pulled = [runnable_on(platform, offered) for platform in platforms]
    wanted = {child.digest for child in index.children if any(each.admits(child.platform) for each in pulled)}
    if not wanted and not unserved:
        return index
    document = json.loads(with_usual_keys(index.body).decode(errors="replace"))
    entries = [each for each in document["manifests"] if not wanted or _own_and_attested(each) & wanted]
    notes = {UPSTREAM_DIGEST: index.digest}
    if len(entries) < len(document["manifests"]):
        notes[PLATFORMS] = ",".join(sorted(set(map(str, platforms))))
    elif not unserved:
        return index
    if unserved:
        entries = [each for each in entries if _own_and_attested(each).isdisjoint(unserved)]
        notes[UNSERVED] = ",".join(
            format_child(child.digest, child.platform) for child in index.children if child.digest in unserved
        )
    # The source may itself be a trimmed copy.
    others = {name: value for name, value in _annotations(document).items() if name not in (PLATFORMS, UNSERVED)}
    body = json.dumps(document | {"manifests": entries, "annotations": others | notes}).encode()
    return parse_manifest(body, index.media_type, "", "the trimmed index")


def _own_and_attested(entry: Any) -> set[str]:
    """The digest of an index's entry, and that of the image which it attests."""
    return {entry["digest"], str(_annotations(entry).get(_ATTESTED))}
