"""Tells apart the origins that have one name in an earlier mirror which drops the host."""

from kuik.copies.choice import known_digests_of
from kuik.copies.image import KnownImage
from kuik.images.reference import Reference
from kuik.inventory.running import PulledFrom
from kuik.registry.digest_match import KnownDigests, NameUse
from kuik.resources.earlier_mirror import EarlierMirror
from kuik.resources.model import Mirror


class Namesakes:
    """The images of all mirrors that copy from such a mirror, by the path and tag that make up their name there."""

    def __init__(self) -> None:
        self._images: dict[tuple[str, str], dict[tuple[str, Reference], tuple[KnownImage, Mirror]]] = {}

    def note(self, image: KnownImage, mirror: Mirror) -> None:
        origin = image.origin
        if mirror.shared_names(origin):
            self._images.setdefault((origin.path, origin.tag), {})[mirror.key, origin] = image, mirror
        else:
            self.forget(origin, mirror)

    def forget(self, origin: Reference, mirror: Mirror) -> None:
        if images := self._images.get((origin.path, origin.tag)):
            images.pop((mirror.key, origin), None)
            if not images:
                del self._images[origin.path, origin.tag]

    def known_digests_at(
        self, name: Reference, image: KnownImage, mirror: Mirror, earlier: EarlierMirror
    ) -> KnownDigests:
        """Returns what any mirror knows of whose image an earlier mirror has under a name."""
        known_digests = known_digests_of(image, mirror)
        if not earlier.drops_host:
            return known_digests
        origin = image.origin
        images = self._images.get((origin.path, origin.tag), {}) | {(mirror.key, origin): (image, mirror)}
        uses: dict[Reference, NameUse] = {origin: NameUse()}
        refusals: dict[str, str] = {}
        for other, its_mirror in images.values():
            if str(name) not in its_mirror.shared_names(other.origin):
                continue
            uses[other.origin] = uses.get(other.origin, NameUse()).joined_with(_use_of(name, other))
            if other.origin == origin:
                refusals |= {each.digest: each.message for each in other.refusals if each.ref == str(name)}
        own = uses.pop(origin)
        namesakes = {str(other): use for other, use in uses.items()}
        return known_digests._replace(use=own, namesakes=namesakes, refusals=refusals)


def _use_of(name: Reference, image: KnownImage) -> NameUse:
    run = {each.digest for each in image.pod_digests if each.pulled_from is not PulledFrom.DOUBTFUL}
    own = {each.digest for each in image.earlier or () if each.is_at_origin}
    own.update(each.digest for each in image.pod_digests if each.pulled_from is PulledFrom.ORIGIN)
    if copy := image.copy:
        # A copy from there that its origin has not confirmed may be another origin's image.
        (run if copy.may_lack_platforms else own).update(copy.digests)
    is_named = any(str(name) in use.running for use in image.usage.live_uses)
    return NameUse(frozenset(own), frozenset(run), is_named)
