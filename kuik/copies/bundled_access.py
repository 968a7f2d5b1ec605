"""Decides whom the bundled registry lets read a copy. It keeps that beside the image, so it may know more readers."""

from collections.abc import Iterable

from msgspec.structs import replace

from kuik.copies.image import ImageT, KnownImage, Privacy
from kuik.copies.privacy import MAX_READERS, shares_all, with_readers, without_readers
from kuik.documents.text import some_of
from kuik.registry.bundled_api import EVERY_NAMESPACE, ImageAccess, KnownAccess, namespace_of, updated_secrets
from kuik.resources.model import Mirror


def access_change(image: KnownImage, mirror: Mirror) -> ImageAccess:
    """What to tell the registry of an image. One that is not known to be public is private."""
    privacy = image.privacy
    if privacy.needs_login is False:
        return ImageAccess(is_public=True)
    readers = privacy.readers | {EVERY_NAMESPACE} if shares_all(mirror) else privacy.readers
    return ImageAccess(readers=readers, former_readers=privacy.former_readers, secrets=privacy.secrets)


def describe_access(image: KnownImage, mirror: Mirror) -> str:
    """Says who can read an image's copy, or will."""
    access = access_change(image, mirror)
    if access.is_public or shares_all(mirror):
        return "every namespace"
    known = f"the namespaces {some_of(sorted(access.readers))}" if access.readers else "no namespace"
    return f"{known}, and by those that its origin lets in"


def is_access_outdated(image: KnownImage, mirror: Mirror) -> bool:
    """Whether the registry is known to let others read a copy than it should."""
    return image.granted is not None and access_change(image, mirror).applied_to(image.granted) != image.granted


def with_granted(image: ImageT, known: KnownAccess) -> ImageT:
    """The image with what the registry says of it. In a rebuilt cluster, that is all until the origin answers."""
    privacy = image.privacy
    if privacy.needs_login is None:
        privacy = privacy._replace(needs_login=not known.access.is_public)
    if privacy.needs_login and image.granted is None:
        # The record may be new, and a refused namespace may still run the image.
        privacy = without_readers(privacy, known.access.former_readers)
        privacy = privacy._replace(secrets=updated_secrets(known.access.secrets, privacy.secrets))
    if privacy.needs_login:
        privacy = with_readers(privacy, known.access.readers - {EVERY_NAMESPACE})
    return replace(image, granted=known.access if known.is_of_tag else ImageAccess(), privacy=privacy)


def with_tag_moved(image: ImageT, mirror: Mirror) -> ImageT:
    """The image for other content of its tag. A namespace that could read the old may have lost its Secret since."""
    if not mirror.is_bundled:
        return image
    return replace(image, granted=None, privacy=image.privacy._replace(needs_login=None, readers=frozenset()))


def past_and_present_readers(privacy: Privacy) -> frozenset[str]:
    """The namespaces that may read an image, or could read it or its tag's earlier content."""
    return privacy.readers | privacy.former_readers | set(map(namespace_of, privacy.secrets))


def with_reader_secrets(privacy: Privacy, in_use: Iterable[str]) -> Privacy:
    """Notes the pull Secrets that past and present readers use now, in place of those that they used before."""
    namespaces = past_and_present_readers(privacy)
    current = frozenset(name for name in in_use if namespace_of(name) in namespaces)
    secrets = updated_secrets(privacy.secrets, current)
    return privacy._replace(secrets=frozenset(sorted(secrets)[: 2 * MAX_READERS]))
