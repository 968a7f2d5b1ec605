"""Finds out who will be able to read a recovered image. No origin is there to say whether it is private."""

from msgspec.structs import replace

from kuik.cli.context.pushing import privacy_check
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.recover.decisions import NotRecoverable
from kuik.cli.recover.survey import WantedImage
from kuik.copies.bundled_access import with_tag_moved
from kuik.copies.image import KnownImage, Privacy
from kuik.copies.privacy import WAYS_OUT
from kuik.copying.reader import SourceReader
from kuik.credentials.clouds.hosts import cloud_of
from kuik.registry.errors import CheckReason
from kuik.resources.model import Mirror


async def readers_of(
    snapshot: ClusterSnapshot, mirror: Mirror, image: KnownImage, wanted: WantedImage, *, is_named: bool
) -> list[str]:
    """Says who will be able to read the copy.

    Raises NotRecoverable for an image that the reconciler has refused to copy, which the nodes must not undo.
    One that only may be private gets new readers if the user has named it.
    """
    sharing = image.privacy.sharing
    if sharing and sharing.objection and image.copy is None:
        raise NotRecoverable(f"it is private, and {sharing.objection}. {WAYS_OUT}")
    check = privacy_check(snapshot, mirror, image.users, SourceReader(snapshot.cluster_access))
    is_in_doubt = not is_named and await _may_be_private(snapshot, image, wanted)
    if is_in_doubt and (objection := await check.objection_if_private(image)):
        raise NotRecoverable(f"it may be private, and {objection}: name the image to recover it anyway")
    return await check.readers_at_destination(image)


async def _may_be_private(snapshot: ClusterSnapshot, image: KnownImage, wanted: WantedImage) -> bool:
    """Whether its origin has asked for a login, or its pods or nodes have one and may have needed it."""
    if image.privacy.needs_login is not None:
        return image.privacy.needs_login
    origin = image.origin
    if snapshot.config.host(origin.host).node_credentials or cloud_of(origin.host):
        return True
    for source, secrets in wanted.sources:
        if source.by:
            continue
        if await snapshot.order.may_have_login(origin, secrets):
            return True
        if (await snapshot.pull_verdict(source, secrets)).reason is CheckReason.UNAUTHORIZED:
            return True
    return False


def for_other_content(image: KnownImage, mirror: Mirror) -> KnownImage:
    """Forgets that an image is public, and who may read it. That was found out for the content of its copy."""
    if image.privacy.needs_login is False:
        image = replace(image, privacy=Privacy())
    return with_tag_moved(image, mirror)
