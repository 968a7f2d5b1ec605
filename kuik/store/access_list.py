"""Who may read the images of one repository. It is stored beside them, so its fields are only ever added to."""

import re
from collections.abc import Container

import msgspec
from msgspec.structs import replace

from kuik.registry.bundled_api import EVERY_NAMESPACE, ImageAccess, KnownAccess

_NAMED_AFTER_DIGEST = re.compile(r"(sha256)-([0-9a-f]{64})(?:[._].*)?")


class AccessEntry(msgspec.Struct, frozen=True):
    """An image that a tag points at, or did."""

    tag: str
    digest: str
    access: ImageAccess


class AccessList(msgspec.Struct, frozen=True):
    """The entries of a repository, newest first. What none of them leads to is for kuik alone."""

    entries: tuple[AccessEntry, ...] = ()

    def access_to(self, tag: str, digest: str) -> ImageAccess | None:
        return next((each.access for each in self.entries if (each.tag, each.digest) == (tag, digest)), None)

    def known_access(self, tag: str, digest: str, images_with_it: Container[str]) -> KnownAccess:
        """`images_with_it` are the digests of the entries that lead to `digest`."""
        if own := self.access_to(tag, digest):
            return KnownAccess(own, is_of_tag=True)
        others = [each.access for each in self.entries if each.digest in images_with_it]
        readers = frozenset(name for each in others for name in each.readers)
        secrets = frozenset(name for each in others for name in each.secrets)
        return KnownAccess(ImageAccess(any(each.is_public for each in others), readers, secrets=secrets))

    def open_to(self, namespace: str) -> list[AccessEntry]:
        return [each for each in self.entries if each.access.admits(namespace)]

    def changed(self, tag: str, digest: str, change: ImageAccess) -> "AccessList":
        """Applies a change to one image, and what it takes away to the others too.

        Origins grant access by repository, and nobody asks them about an image that has no pod. What it gives is for
        this image alone: an owner may delete an old image before making a repository public.
        """
        old = self.access_to(tag, digest)
        new = change.applied_to(old)
        if new == old:
            return self
        before = old or next((each.access for each in self.entries if each.tag == tag), ImageAccess())
        refused = new.former_readers - before.former_readers
        unshared = frozenset() if new.is_public else {EVERY_NAMESPACE} - new.readers
        was_public = old is not None and old.is_public

        def narrowed(entry: AccessEntry) -> AccessEntry:
            if entry.access.is_public:
                is_closed_too = entry.tag == tag or (entry.digest == digest and was_public)
                return AccessEntry(entry.tag, entry.digest, new) if is_closed_too else entry
            lost = entry.access.readers & refused
            readers = entry.access.readers - lost - unshared
            access = replace(entry.access, readers=readers, former_readers=entry.access.former_readers | lost)
            return AccessEntry(entry.tag, entry.digest, access)

        others = (narrowed(each) for each in self.entries if (each.tag, each.digest) != (tag, digest))
        return AccessList((AccessEntry(tag, digest, new), *others))

    def without(self, digests: Container[str]) -> "AccessList":
        return AccessList(tuple(each for each in self.entries if each.digest not in digests))


def digest_named_by(tag: str) -> str:
    """The image that an anchor keeps, or that a signature is for. Such a tag has the readers of that image."""
    match = _NAMED_AFTER_DIGEST.fullmatch(tag)
    return f"{match[1]}:{match[2]}" if match else ""
