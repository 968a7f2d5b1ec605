"""Decides who may read a private image, and to whom its copy is offered. kuik never widens who can read one."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from kuik.config.schema import Config, HostSettings
from kuik.copies.image import ImageT, KnownImage, Privacy
from kuik.images.paths import is_below
from kuik.inventory.users import ImageUser
from kuik.resources.copies import CopyContent, CopyRecord, MirrorEntry, Sharing
from kuik.resources.model import Mirror

MAX_READERS = 2000
WAYS_OUT = (
    "Give its namespace a mirror of its own, with its own path and login; or set privateImages: Share if all "
    "readers of the mirror are one team; or add the image to excludeImages"
)
PRIVATE_IMAGES_EXPOSED = "PrivateImagesExposed"
"""The condition of a mirror that has a copy which it would not make."""
DECISION = (
    "kuik offers them only to namespaces that may read them, but others can still pull them by name. Set "
    "privateImages: Share if all readers of the mirror are one team. Otherwise give each team a mirror of its own, "
    "add the images to excludeImages here, and delete the copies with `kuik prune IMAGE --yes`"
)


def shares_all(mirror: Mirror) -> bool:
    return mirror.spec.private_images == "Share"


def is_private_and_on_offer(record: CopyRecord, mirrors: Iterable[Mirror]) -> bool:
    """Whether a mirror could send pods to a private image, at its destination or at an earlier mirror."""
    return bool(record.needs_login) and any(
        is_below(record.copy, each.path_key) and (record.content or each.earlier_mirrors) for each in mirrors
    )


def picked_by_fallback_auth(users: Iterable[ImageUser], repository: str, config: Config) -> set[str]:
    """The namespaces that a `fallbackAuth` entry for a repository selects. One without a selector is kuik's alone."""
    entries = ((user.namespace, config.fallback_for(repository, user.selectors_met)) for user in users)
    return {namespace for namespace, entry in entries if entry and entry.restriction}


def privacy_in(record: CopyRecord, sharing: Sharing | None) -> Privacy:
    readers = frozenset(record.readers)
    return Privacy(
        record.needs_login, readers, sharing, frozenset(record.former_readers), frozenset(record.reader_secrets)
    )


def privacy_fields(privacy: Privacy) -> dict[str, Any]:
    """The fields of a record that `privacy_in` reads."""
    return {
        "needs_login": privacy.needs_login,
        "readers": tuple(sorted(privacy.readers)),
        "former_readers": tuple(sorted(privacy.former_readers)),
        "reader_secrets": tuple(sorted(privacy.secrets)),
    }


def with_readers(privacy: Privacy, namespaces: Iterable[str]) -> Privacy:
    more = sorted(set(namespaces) - privacy.readers - privacy.former_readers)[: MAX_READERS - len(privacy.readers)]
    return privacy._replace(readers=privacy.readers.union(more)) if more else privacy


def without_readers(privacy: Privacy, namespaces: Iterable[str]) -> Privacy:
    lost = frozenset(namespaces)
    return privacy._replace(readers=privacy.readers - lost, former_readers=privacy.former_readers | lost)


def with_users(
    image: ImageT, users: tuple[ImageUser, ...], config: Config, mirror: Mirror, content: CopyContent | None
) -> ImageT:
    """A private image with the namespaces that use it, and as readers those that need no question to its source.

    The bundled registry has readers for each content of a tag. A tag may have been public before or after `content`,
    so having run other content proves nothing, unless nodes have a login of their own.
    """
    is_open_to_nodes = bool(config.host(image.origin.host).node_credentials)
    any_run_counts = not mirror.is_bundled or is_open_to_nodes or (content is not None and content.may_lack_platforms)
    readers = picked_by_fallback_auth(users, image.origin.repository, config)
    for user in users:
        if any(any_run_counts or (content and content.has(digest)) for digest in user.digests_run):
            readers.add(user.namespace)
    return replace(image, users=users, privacy=with_readers(image.privacy, readers))


def with_runs_of(content: CopyContent, users: tuple[ImageUser, ...], origin: HostSettings) -> tuple[ImageUser, ...]:
    """Keeps only the runs that show a right to some content. With a login on the nodes, every run does."""
    if origin.node_credentials:
        return users
    return tuple(each._replace(digests_run=frozenset(filter(content.has, each.digests_run))) for each in users)


def with_privacy(image: ImageT, privacy: Privacy) -> ImageT:
    """The image with what a check has found. Readers that were noted meanwhile stay."""
    return replace(image, privacy=with_readers(privacy, image.privacy.readers) if privacy.needs_login else privacy)


def sharing_under(sharing: Sharing | None, needs_login: bool | None, mirror: Mirror) -> Sharing | None:
    """How a copy is shared now. A check counts only while the mirror gives the same namespaces the same login."""
    if not needs_login or shares_all(mirror):
        return None
    if mirror.is_bundled:
        return Sharing(only_for_readers=True)
    sharing = sharing or Sharing()
    return replace(sharing, only_for_readers=sharing.cleared_for != mirror.audience)


def objection_to(record: CopyRecord, entry: MirrorEntry, mirror: Mirror, *, can_be_checked: bool) -> str:
    """Says who can read a stored copy, and could not read its source. Empty if nobody is known to."""
    if mirror.is_bundled or entry.sharing is None or not entry.sharing.only_for_readers:
        return ""
    is_explained = can_be_checked or mirror.only_namespace in record.readers
    return entry.sharing.objection or ("" if is_explained else "the mirror has other readers than when it was copied")


def privacy_of_repository(image: KnownImage, records: Iterable[CopyRecord], mirror: Mirror) -> Privacy | None:
    """What the private copies of its repository say about an image that no source has been asked about.

    The bundled registry has each image's own readers, so nothing is guessed there.
    """
    private = [each for each in records if each.needs_login and not mirror.is_bundled]
    telling = [each for each in private if each.content and each.content.has(image.origin.digest)] or private
    if not telling:
        return None
    sharing = next((entry.sharing for each in telling for entry in each.entries_of(mirror.name)), None)
    return with_readers(Privacy(True, sharing=sharing), (name for each in telling for name in each.readers))


def users_without_access(image: KnownImage) -> list[str]:
    """The namespaces that use an image, and are not offered its copy."""
    users = image.users if image.is_only_for_readers else ()
    return sorted({user.namespace for user in users} - image.privacy.readers)
